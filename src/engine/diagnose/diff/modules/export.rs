//! Running the export whole: with the optimisers off, as the user would run it, and nudged, to see its noise.

use super::{
    error::ModuleDiffError,
    inputs,
    outputs::{self, HeldOutput, Made},
};
use crate::{
    engine::{
        context::{Cancelled, Context, Optimize, Settings},
        probe::rounding::{Noise, Nudge},
        runtime::onnx::{OrtError, Runtime, RuntimeError, Session},
    },
    finding::Verdict,
    format::onnx::Model,
    graph::operators::Operators,
    tensor::{
        NamedTensors, Tensor,
        compare::{
            deviation,
            tolerance::{Arithmetic, export, noise},
        },
    },
};

const NUDGES: u64 = 4;

pub struct Export<'a> {
    pub graph: &'a Operators,
    /// The module's outputs, by their paths.
    pub expected: &'a NamedTensors,
    pub context: &'a Context,
}

/// One run of the whole graph.
#[derive(Default)]
pub struct Examined {
    pub feed: NamedTensors,
    pub outputs: Vec<HeldOutput>,
    /// ONNX Runtime's error, if the graph does not run.
    pub failure: Option<String>,
    /// Set only if the graph has agreed with the optimisers off.
    pub is_optimised: bool,
}

impl Examined {
    pub fn wrong(&self) -> impl Iterator<Item = &HeldOutput> {
        self.outputs.iter().filter(|output| output.verdict == Verdict::Failed)
    }

    pub fn agrees(&self) -> bool {
        self.failure.is_none() && self.wrong().next().is_none()
    }

    pub fn symptom(&self) -> String {
        match &self.failure {
            Some(why) => format!("the graph fails: {why}"),
            None => self.wrong().next().map(|output| output.detail.clone()).unwrap_or_default(),
        }
    }

    /// The relative error up to which a value of the graph is taken for a module's tensor.
    pub fn matching_tolerance(&self) -> f64 {
        let coarsest = self.outputs.iter().map(|output| output.arithmetic).max().unwrap_or_default();
        let (least, most) = export::matching(coarsest).into_inner();
        let worst = self.wrong().filter_map(|output| output.relative_error).reduce(f64::max);
        worst.map_or(most, |error| (error / export::NEARER).clamp(least, most))
    }
}

impl Export<'_> {
    /// Gives the run that the verdict rests on.
    pub fn examine(&self, arguments: &NamedTensors) -> Result<Examined, ModuleDiffError> {
        let unoptimised = self.examine_unoptimised(arguments)?;
        let level = self.context.settings.level();
        if !unoptimised.agrees() || level == Optimize::None {
            return Ok(unoptimised);
        }
        let feed = unoptimised.feed;
        let optimised = match self.load(&self.graph.model, level) {
            Ok(mut session) => self.examine_on(&mut session, feed)?,
            Err(why) => Examined {
                feed,
                failure: Some(why.to_string()),
                ..Examined::default()
            },
        };
        Ok(Examined { is_optimised: true, ..optimised })
    }

    fn examine_unoptimised(&self, arguments: &NamedTensors) -> Result<Examined, ModuleDiffError> {
        let feeds = inputs::feeds(self.graph, arguments, self.expected)?;
        let mut session = self.load(&self.graph.model, Optimize::None)?;
        let tried = feeds.into_iter().map(|feed| self.examine_on(&mut session, feed));
        let mut tried = tried.collect::<Result<Vec<_>, _>>()?;
        // To take the one that agrees would pass a graph that reads the wrong argument.
        if tried.iter().any(|other| other.agrees() != tried[0].agrees()) {
            return Err(ModuleDiffError::AmbiguousInputs);
        }
        Ok(tried.swap_remove(0))
    }

    fn examine_on(&self, session: &mut Session, feed: NamedTensors) -> Result<Examined, ModuleDiffError> {
        let mut examined = Examined { feed, ..Examined::default() };
        match self.run(session, &examined.feed)? {
            Ok(made) => {
                examined.outputs = outputs::hold(self.graph, self.expected, &made);
                self.excuse_by_noise(&mut examined, &made)?;
            }
            Err(why) => examined.failure = Some(why.reason()),
        }
        Ok(examined)
    }

    fn load(&self, model: &Model, optimize: Optimize) -> Result<Session, RuntimeError> {
        let settings = Settings {
            optimize: Some(optimize),
            is_frugal: true,
            ..self.context.settings.clone()
        };
        Session::load(Runtime::get(self.context)?, model, "the export", &self.context.with_settings(settings))
    }

    /// That the graph fails is an answer, and so the inner error.
    fn run(&self, session: &mut Session, feed: &NamedTensors) -> Result<Result<Vec<Made>, OrtError>, Cancelled> {
        let names = self.graph.model.graph.output.iter().map(|output| output.name());
        let inputs = feed.iter().map(|(name, tensor)| (&**name, tensor));
        let ran = session.run(inputs, names.clone(), self.context.interrupt());
        self.context.check_cancelled()?;
        let leaves_of = |(port, tensor): (&str, Tensor)| {
            let value = self.graph.find(port);
            let leaves = tensor.leaves(port).into_iter();
            leaves.map(move |(name, tensor)| Made { name, value, tensor })
        };
        Ok(ran.map(|tensors| names.zip(tensors).flat_map(leaves_of).collect()))
    }

    /// What quantising or random numbers have changed is a difference from PyTorch, and no rounding.
    fn may_be_rounding(&self, output: &HeldOutput) -> bool {
        output.relative_error.is_some()
            && output.arithmetic != Arithmetic::Quantised
            && !output.value.is_some_and(|value| self.graph.follows_from_draws(value))
    }

    /// Excuses each wrong output that a change in the last digits of the inputs moves as much.
    fn excuse_by_noise(&self, examined: &mut Examined, made: &[Made]) -> Result<(), ModuleDiffError> {
        let Examined { outputs, feed, .. } = examined;
        let mut doubtful: Vec<_> = (0..made.len()).filter(|&index| self.may_be_rounding(&outputs[index])).collect();
        let Some(size) = finest_nudge(outputs, &doubtful) else {
            return Ok(());
        };
        Nudge { size, seed: 0 }.repeat(&self.graph.model, feed, |nudge, model, feed| {
            let nudged = self.run(&mut self.load(&model, Optimize::None)?, &feed)?.unwrap_or_default();
            doubtful.retain(|&index| match nudged.get(index) {
                Some(nudged) => self.stays_in_doubt(&mut outputs[index], &made[index].tensor, &nudged.tensor),
                None => false,
            });
            let is_last = nudge.seed + 1 == NUDGES;
            Ok(if is_last {
                None
            } else {
                finest_nudge(outputs, &doubtful)
            })
        })
    }

    /// Excuses the output if this nudge covers it. Otherwise gives whether a further one may.
    fn stays_in_doubt(&self, output: &mut HeldOutput, made: &Tensor, nudged: &Tensor) -> bool {
        let Some(place) = output.partner else { return false };
        let is_within = |margin| is_within_noise(made, &self.expected[place].1, nudged, margin);
        if is_within(noise::MARGIN) {
            output.excuse();
            return false;
        }
        // A nudge that moves nothing does not show that further ones are of no use.
        nudged == made || is_within(noise::WIDE_MARGIN)
    }
}

/// `None` if no output is in doubt.
fn finest_nudge(outputs: &[HeldOutput], doubtful: &[usize]) -> Option<f64> {
    let sizes = doubtful.iter().map(|&index| noise::nudge(outputs[index].arithmetic));
    sizes.reduce(f64::min)
}

/// Each nudge is judged alone. One that makes an element infinite says nothing about rounding.
fn is_within_noise(reference: &Tensor, other: &Tensor, nudged: &Tensor, margin: f64) -> bool {
    if deviation(reference, nudged).is_infinite() {
        return false;
    }
    let mut noise = Noise::default();
    noise.add(reference, Some(nudged));
    noise.covers(reference, other, margin, 0.0)
}
