//! Recording calls. Each has one frame from before it is made, and one from after.

use std::{borrow::Cow, hint::black_box, path::Path, sync::atomic::Ordering, time::Instant};

use lineage_journal::{
    Error, Journal,
    frames::{self, Frame},
};

use crate::{
    compose::Composer,
    follow::{Memory, Port, Side},
    guard::process_id,
    model::Models,
    session::Session,
    value::Value,
};

pub struct Recording {
    pub journal: Journal,
    pub models: Models,
    memory: Memory,
}

pub type Names<'a> = Vec<Cow<'a, str>>;

/// What a call is about to be made with.
pub struct Request<'a> {
    pub site: &'a str,
    pub thread: &'a str,
    pub inputs: &'a [(Cow<'a, str>, Value<'a>)],
    pub wanted: &'a [Cow<'a, str>],
    /// The keys of the active adapters.
    pub adapters: Vec<String>,
}

/// A call that has not returned yet.
pub struct Call {
    id: u64,
    session: u64,
    is_on_cpu: bool,
    /// Of each input that has numbers in the program's memory.
    places: Vec<Option<(usize, usize)>>,
    started: Instant,
}

impl Recording {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        Ok(Self {
            journal: Journal::open(folder)?,
            models: Models::default(),
            memory: Memory::default(),
        })
    }

    pub fn begin_call(&self, session: &Session, request: Request) -> Result<Call, Error> {
        let turn = self.journal.turn()?;
        let side = Side { session: session.id, is_output: false };
        let ports = request
            .inputs
            .iter()
            .map(|(name, value)| Port { name, value, is_in_place: false });
        let mut composer = self.composer(turn.trims(), side, session.is_on_cpu());
        let values = composer.add_ports(&ports.collect::<Vec<_>>());
        let names = request.inputs.iter().map(|(name, _)| Cow::Borrowed(&**name));

        let id = self.journal.next_id();
        let call = frames::Call {
            id,
            session: session.id,
            iteration: session.calls.fetch_add(1, Ordering::Relaxed),
            process: process_id(),
            thread: request.thread.into(),
            site: request.site.into(),
            inputs: names.zip(values).collect(),
            wanted: request.wanted.into(),
            adapters: request.adapters,
            flushes_subnormals: flushes_subnormals(),
        };
        composer.append(turn, &Frame::Call(call))?;
        Ok(Call {
            id,
            session: session.id,
            is_on_cpu: session.is_on_cpu(),
            places: request.inputs.iter().map(|(_, value)| place_of(value)).collect(),
            started: Instant::now(),
        })
    }

    /// `outputs` are those that the call wanted, in their order, or else its error.
    pub fn end_call(&self, call: Call, outputs: Result<&[(Cow<str>, Value)], String>) -> Result<(), Error> {
        let microseconds = call.started.elapsed().as_micros() as u64;
        let (outputs, error) = match outputs {
            Ok(outputs) => (outputs, None),
            Err(error) => (&[][..], Some(error)),
        };
        let mut in_place = Vec::new();
        let mut ports = Vec::new();
        for (output, (name, value)) in outputs.iter().enumerate() {
            let input = call.input_under(value);
            in_place.extend(input.map(|input| (output, input)));
            ports.push(Port { name, value, is_in_place: input.is_some() });
        }

        let turn = self.journal.turn()?;
        let side = Side { session: call.session, is_output: true };
        let mut composer = self.composer(turn.trims(), side, call.is_on_cpu);
        let returned = frames::Return {
            call: call.id,
            microseconds,
            error,
            outputs: composer.add_ports(&ports),
            in_place,
        };
        composer.append(turn, &Frame::Return(returned))
    }

    fn composer(&self, trims: u64, side: Side, is_on_cpu: bool) -> Composer<'_> {
        self.memory.forget_if_trimmed(trims);
        let follows = !self.journal.settings.stores_whole;
        Composer::new(&self.memory, side, follows, is_on_cpu)
    }
}

impl Call {
    /// The input that an output was written over.
    fn input_under(&self, output: &Value) -> Option<usize> {
        let place = place_of(output)?;
        self.places.iter().position(|&input| input == Some(place))
    }
}

/// An option of any session may have made it so, or a library that was built with `-ffast-math`.
fn flushes_subnormals() -> bool {
    // Comparing a subnormal number is fast, where computing with one is not.
    black_box(f32::from_bits(1)) == 0.0
}

fn place_of(value: &Value) -> Option<(usize, usize)> {
    let numbers = value.numbers()?;
    (matches!(numbers.bytes, Cow::Borrowed(_)) && !numbers.bytes.is_empty()).then(|| numbers.place())
}
