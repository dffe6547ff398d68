//! Reading a journal: the record of a program, in version 3 of the format. `lineage_journal` has its frames.

mod adapter;
mod components;
mod tensors;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use bytes::Bytes;
use lineage_journal::{
    frames::{self, Frame},
    framing::{Break, Framed, Frames},
};
use tensors::Tensors;

use super::{Call, Damage, End, Entry, Port, Record, part_of};

/// What a record keeps of its journal.
pub struct Journal {
    pub tensors: Tensors,
    /// Where each model, weight and adapter lies in the file, by its key: an offset and a length.
    pub kept: BTreeMap<String, (usize, usize)>,
}

/// A session, with what became of it.
struct Made {
    session: frames::Session,
    loaded: Option<frames::Loaded>,
    /// Whether a call was made, or a session was loaded, after its load had ended.
    is_followed: bool,
}

struct Reading {
    file: Bytes,
    journal: Journal,
    header: frames::Header,
    end: Option<frames::End>,
    sessions: Vec<Made>,
    session_places: HashMap<u64, usize>,
    /// The sessions that have failed, and that nothing has followed yet.
    last_failures: Vec<usize>,
    entries: Vec<Entry>,
    least_call_id: Option<u64>,
    /// By id: the places among the entries of the calls that have not returned.
    open_calls: HashMap<u64, usize>,
    /// By key: an adapter's parameters, which ONNX Runtime adds to the inputs of a call.
    adapter_ports: HashMap<String, Vec<Port>>,
}

impl Record {
    pub(super) fn read_journal(&mut self) -> Result<(), Damage> {
        let mut reading = Reading::new(self.bytes.clone());
        let soundness = reading.read_frames();
        // Without a whole last frame, a call that has not returned may only have lost its outputs.
        let has_stopped = reading.end.as_ref().is_some_and(|end| end.stopped.is_some());
        let is_torn = matches!(soundness, Err(Flaw::Broken(_) | Flaw::Blanked));
        if has_stopped || is_torn {
            reading.drop_open_calls();
        }
        self.lacks_start = reading.keep_last_calls();

        let entries = reading.entries.len();
        let has_seen_end = soundness.is_ok() && !has_stopped;
        components::name(&reading.sessions, &reading.journal, has_seen_end, &mut self.header);
        for entry in &mut reading.entries {
            let session = entry.call.as_ref().map_or(0, |call| call.session);
            entry.component.clone_from(&self.header.sessions[session].component);
        }
        // Finding the parts of a module in a graph goes by the statistics of every tensor.
        if reading.header.export.is_some() {
            let ports = reading
                .entries
                .iter_mut()
                .flat_map(|entry| entry.inputs.iter_mut().chain(&mut entry.outputs));
            ports.for_each(|port| reading.journal.tensors.measure(port));
        }
        self.header.program = reading.header.written_by;
        self.header.path = reading.header.program;
        self.header.export = reading.header.export;
        self.header.has_tensors = true;
        self.entries = reading.entries;
        self.journal = Some(reading.journal);
        match soundness {
            Ok(()) => self.end = reading.end.map(ending),
            Err(Flaw::NoEnd | Flaw::Broken(Break::Cut)) => return Err(Damage::CutShort { entries }),
            Err(Flaw::Broken(Break::Damaged { offset })) => return Err(Damage::Frame { offset, entries }),
            Err(Flaw::Blanked) => return Err(Damage::Blanked),
        }
        Ok(())
    }

    /// A model, a weight or an adapter. `None` if the record lacks it, or if it is damaged.
    pub(super) fn kept(&self, key: &str) -> Option<Bytes> {
        let &(offset, len) = self.journal.as_ref()?.kept.get(key)?;
        part_of(&self.bytes, offset, len).filter(|bytes| frames::key_of(bytes) == key)
    }

    /// The first model, weight or adapter in it that does not have its digest.
    pub fn verify_kept(&self) -> Result<(), super::RecordError> {
        let mut keys = self.journal.iter().flat_map(|journal| journal.kept.keys());
        match keys.find(|key| self.kept(key).is_none()) {
            Some(_) => Err(self.error(Damage::Kept)),
            None => Ok(()),
        }
    }
}

enum Flaw {
    /// The recording was killed, or still goes on.
    NoEnd,
    Broken(Break),
    /// It has more zeros between its frames than it had when it was ended.
    Blanked,
}

fn ending(end: frames::End) -> End {
    let is_finished = end.failure.is_none() && end.stopped.is_none();
    let outcome = match (end.stopped, end.failure) {
        (Some(why), _) => format!("stopped: the recording ended before the program: {why}"),
        (None, Some(failure)) => format!("{}{failure}", End::FAILED),
        (None, None) => "finished".into(),
    };
    End { is_finished, outcome, outputs: Vec::new() }
}

impl Reading {
    fn new(file: Bytes) -> Self {
        Self {
            journal: Journal {
                tensors: Tensors::new(file.clone()),
                kept: BTreeMap::new(),
            },
            file,
            header: frames::Header::default(),
            end: None,
            sessions: Vec::new(),
            session_places: HashMap::new(),
            last_failures: Vec::new(),
            entries: Vec::new(),
            least_call_id: None,
            open_calls: HashMap::new(),
            adapter_ports: HashMap::new(),
        }
    }

    fn read_frames(&mut self) -> Result<(), Flaw> {
        let file = self.file.clone();
        let mut frames = Frames::of(&file);
        while self.end.as_ref().is_none_or(|end| (frames.length as u64) < end.length) {
            let Some(framed) = frames.next() else { break };
            let damaged = Flaw::Broken(Break::Damaged { offset: framed.range.start });
            self.read_frame(&framed).ok_or(damaged)?;
        }
        if let Some(broken) = frames.broken {
            return Err(Flaw::Broken(broken));
        }
        match &self.end {
            None if frames.is_last_unfinished => Err(Flaw::Broken(Break::Cut)),
            None => Err(Flaw::NoEnd),
            Some(end) if (file.len() as u64) < end.length => Err(Flaw::Broken(Break::Cut)),
            Some(end) if frames.length as u64 != end.length || frames.gaps as u64 > end.gaps => Err(Flaw::Blanked),
            Some(_) => Ok(()),
        }
    }

    /// `None` if it does not fit what came before it.
    fn read_frame(&mut self, framed: &Framed) -> Option<()> {
        let mut data = framed.data_at..framed.range.end;
        match framed.parse().ok()? {
            Frame::Header(header) => self.header = header,
            Frame::End(end) => self.end = Some(end),
            Frame::Kept(kept) => _ = self.journal.kept.insert(kept.key, (data.start, kept.bytes)),
            Frame::Session(session) => {
                self.session_places.insert(session.id, self.sessions.len());
                self.sessions.push(Made {
                    session: *session,
                    loaded: None,
                    is_followed: false,
                });
            }
            Frame::Loaded(loaded) => {
                let place = *self.session_places.get(&loaded.session)?;
                match loaded.error {
                    Some(_) => self.last_failures.push(place),
                    None => self.go_on(),
                }
                self.sessions[place].loaded = Some(loaded);
            }
            Frame::Call(call) => self.read_call(call, &mut data)?,
            Frame::Return(returned) => self.read_return(returned, &mut data)?,
            Frame::Tensors(tensors) => {
                for stored in tensors {
                    self.journal.tensors.add(stored, &mut data)?;
                }
            }
        }
        Some(())
    }

    /// The program has got past the loads that failed.
    fn go_on(&mut self) {
        for place in self.last_failures.drain(..) {
            self.sessions[place].is_followed = true;
        }
    }

    fn read_call(&mut self, call: frames::Call<'static>, data: &mut Range<usize>) -> Option<()> {
        self.go_on();
        let session = *self.session_places.get(&call.session)?;
        let mut inputs = Vec::with_capacity(call.inputs.len());
        for (name, value) in call.inputs {
            inputs.push(self.journal.tensors.port(&name, value, data)?);
        }
        for key in call.adapters {
            inputs.extend_from_slice(self.adapter(key));
        }
        self.least_call_id = Some(self.least_call_id.map_or(call.id, |least| least.min(call.id)));
        self.open_calls.insert(call.id, self.entries.len());
        self.entries.push(Entry {
            iteration: Some(call.iteration),
            inputs,
            call: Some(Call {
                session,
                site: call.site.into(),
                thread: call.thread.into(),
                error: Some(Call::NEVER_RETURNED.into()),
                wanted: call.wanted.into_owned().into_iter().map(String::from).collect(),
                in_place: Vec::new(),
                flushes_subnormals: call.flushes_subnormals,
                process: (call.process != self.sessions[session].session.process).then_some(call.process),
            }),
            ..Entry::default()
        });
        Some(())
    }

    fn read_return(&mut self, returned: frames::Return<'static>, data: &mut Range<usize>) -> Option<()> {
        let place = self.open_calls.remove(&returned.call);
        let wanted = place.and_then(|place| Some(self.entries[place].call.as_ref()?.wanted.clone()));
        // `--last` may have dropped the call, and later frames may still refer to its outputs.
        let names = wanted.into_iter().flatten().chain(std::iter::repeat(String::new()));
        let mut outputs = Vec::with_capacity(returned.outputs.len());
        for (value, name) in returned.outputs.into_iter().zip(names) {
            outputs.push(self.journal.tensors.port(&name, value, data)?);
        }
        let Some(place) = place else { return Some(()) };

        let entry = &mut self.entries[place];
        let call = entry.call.as_mut()?;
        for (output, input) in returned.in_place {
            call.in_place
                .push((outputs.get(output)?.name.clone(), entry.inputs.get(input)?.name.clone()));
        }
        call.error = returned.error;
        if call.error.is_none() {
            call.wanted = Vec::new();
        }
        entry.microseconds = returned.microseconds;
        entry.outputs = outputs;
        Some(())
    }

    /// One that is not in the record, or cannot be read, is an input that the recorder could not read.
    fn adapter(&mut self, key: String) -> &[Port] {
        let Self { file, journal, adapter_ports, .. } = self;
        adapter_ports.entry(key).or_insert_with_key(|key| {
            let mut ports = || {
                let &(offset, len) = journal.kept.get(key)?;
                let bytes = part_of(file, offset, len).filter(|bytes| frames::key_of(bytes) == *key)?;
                let add = |parameter: adapter::Parameter| journal.tensors.port_of_parameter(parameter, offset);
                adapter::parameters(&bytes)?.into_iter().map(add).collect::<Option<Vec<_>>>()
            };
            ports().unwrap_or_else(|| vec![Port::unseen("a LoRA adapter", "unknown".into(), Vec::new())])
        })
    }

    fn drop_open_calls(&mut self) {
        let mut places: Vec<_> = self.open_calls.drain().map(|(_, place)| place).collect();
        places.sort_unstable();
        let mut place = 0;
        self.entries.retain(|_| {
            place += 1;
            places.binary_search(&(place - 1)).is_err()
        });
    }

    /// Gives whether any have been dropped, now or as the journal was written.
    fn keep_last_calls(&mut self) -> bool {
        let Some((last, first_id)) = self.header.last.zip(self.least_call_id) else {
            return false;
        };
        let dropped = self.entries.len().saturating_sub(last);
        self.entries.drain(..dropped);
        // Sessions and calls are numbered together, and no session is dropped.
        let sessions_before = self.sessions.iter().filter(|made| made.session.id < first_id).count();
        dropped > 0 || first_id > sessions_before as u64
    }
}
