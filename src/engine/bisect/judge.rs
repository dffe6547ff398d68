//! Whether a case shows a fault. Rounding noise is not one.

use std::sync::Arc;

use super::case::Case;
use crate::{
    engine::{
        Progress, random,
        runtime::Optimize,
        trial::{Ending, Named, Setup, Trials},
    },
    finding::{Finding, Verdict},
    format::onnx::{Model, proto::TensorProto},
    graph::operators::Operators,
    tensor::{DType, Distance, Scalar, Tensor, brief},
};

/// The deviation that is always put down to rounding: in float32, and in 16 bits.
const FLOOR: f64 = 5e-4;
const HALF_FLOOR: f64 = 2e-2;
/// A fault must be this many times what a change in the last digits of the inputs causes.
const MARGIN: f64 = 4.0;
const NUDGES: u64 = 2;
/// The weights that are nudged too: biases and gains, but no matrices, and no scalars such as an exponent.
const NUDGED_WEIGHTS: std::ops::RangeInclusive<usize> = 16..=8192;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Symptom {
    Values,
    /// ONNX Runtime gives an error, as it loads the graph or when it first runs it.
    Load,
    /// It takes the process down, or hangs.
    Crash,
    /// It fails on the first side too.
    Error,
}

#[derive(Clone, Default)]
pub struct Observation {
    pub symptom: Option<Symptom>,
    pub detail: String,
    /// The [`deviation`] up to which the sides agree.
    pub allowed: f64,
    /// Whether the first side crashes or hangs.
    pub is_fatal: bool,
    /// Whether the first side does not even load.
    is_unloadable: bool,
    /// Whether the first side does not repeat its own result.
    is_unsteady: bool,
}

pub struct Judge {
    pub trials: Trials,
    /// The trusted one, and the suspect.
    pub sides: [Setup; 2],
    floor: f64,
    /// The relative change that stands for another order of rounding.
    nudge: f64,
    /// Whether the first case was sensitive enough to rounding that its parts must be tried for that too.
    is_noisy: Option<bool>,
    /// The last case's outputs on the first side, and its noise once that is measured.
    baseline: Option<(Case, Named, Option<f64>)>,
}

impl Observation {
    pub fn verdict(&self) -> Verdict {
        match self.symptom {
            Some(_) => Verdict::Failed,
            None if self.is_unsteady => Verdict::Unchecked(self.detail.clone()),
            None => Verdict::Passed,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.symptom, self.is_fatal, self.is_unloadable) == (other.symptom, other.is_fatal, other.is_unloadable)
    }
}

/// Of floats, the largest error of an element against its own size plus the tensor's. Else the share that differs.
///
/// `repro.py` computes the same.
fn deviation(trusted: &Tensor, suspect: &Tensor) -> f64 {
    if trusted == suspect {
        return 0.0;
    }
    if trusted.shape() != suspect.shape() || trusted.dtype() != suspect.dtype() || !trusted.dtype().is_numeric() {
        return f64::INFINITY;
    }
    let pairs = trusted.scalars().zip(suspect.scalars());
    if !trusted.dtype().is_float() {
        return pairs.filter(|(a, b)| a != b).count() as f64 / trusted.len() as f64;
    }
    let size = trusted.stats().mean.hypot(trusted.stats().deviation);
    let size = if size > 0.0 { size.min(1.0) } else { 1.0 };
    let error = |(a, b): (Scalar, Scalar)| match (a.to_f64(), b.to_f64()) {
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs() / (a.abs() + size),
        _ => f64::INFINITY,
    };
    pairs.map(error).fold(0.0, f64::max)
}

/// The output that deviates most, by its index.
fn worst(trusted: &Named, suspect: &Named) -> (usize, f64) {
    if trusted.len() != suspect.len() {
        return (0, f64::INFINITY);
    }
    let deviations = trusted.iter().zip(suspect).map(|((_, a), (_, b))| deviation(a, b));
    deviations.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
}

fn difference_text(trusted: &Named, suspect: &Named, output: usize) -> String {
    match trusted
        .get(output)
        .zip(suspect.get(output))
        .filter(|_| trusted.len() == suspect.len())
    {
        Some(((name, a), (_, b))) if a.to_string() != b.to_string() => format!("`{name}` is {b} and not {a}"),
        Some(((name, a), (_, b))) => format!("`{name}` is off: {}", Distance::between(a, b)),
        None => "a sequence has another length".into(),
    }
}

/// Whole numbers stay as they are, since they are often masks or positions.
fn nudged(tensor: &Tensor, by: f64, seed: u64) -> Tensor {
    if !tensor.dtype().is_float() || tensor.dtype().size() == 1 {
        return tensor.clone();
    }
    let nudge = |(x, index): (Scalar, u64)| match x.to_f64() {
        x if x.fract() == 0.0 => Scalar::Float(x),
        x => Scalar::Float(x * (1.0 + by * (2.0 * random::uniform(seed, index) - 1.0))),
    };
    Tensor::from_scalars(tensor.dtype(), tensor.shape().to_vec(), tensor.scalars().zip(0..).map(nudge))
}

fn nudged_model(model: &Model, by: f64, seed: u64) -> Model {
    let mut proto = model.to_proto();
    let refer_to_file = model.referrer();
    proto.visit_tensors(&mut |weight| match model.values(weight) {
        Ok(tensor) if NUDGED_WEIGHTS.contains(&tensor.len()) => {
            *weight = TensorProto::of(weight.name(), &nudged(&tensor, by, seed))
        }
        _ => refer_to_file(weight),
    });
    model.derived(proto)
}

impl Judge {
    pub fn new(trials: Trials, sides: [Setup; 2], graph: &Operators) -> Self {
        let is_half = graph
            .types()
            .iter()
            .any(|dtype| matches!(dtype, Some(DType::F16 | DType::BF16)));
        let is_quantised = graph.order.iter().any(|&node| graph.quantises(node));
        let nudge = if is_half {
            1e-3
        } else if is_quantised {
            1e-4
        } else {
            1e-6
        };
        Self {
            trials,
            sides,
            floor: if is_half { HALF_FLOOR } else { FLOOR },
            nudge,
            is_noisy: None,
            baseline: None,
        }
    }

    pub fn observe(&mut self, case: &Case) -> Result<Observation, Finding> {
        self.observe_with(case, &self.sides[1].clone())
    }

    /// With nothing taken from an earlier trial.
    pub fn observe_anew(&mut self, case: &Case) -> Result<Observation, Finding> {
        self.baseline = None;
        self.observe(case)
    }

    pub fn observe_with(&mut self, case: &Case, suspect: &Setup) -> Result<Observation, Finding> {
        let (trusted, mut noise) = match self
            .baseline
            .take()
            .filter(|(known, ..)| Arc::ptr_eq(&known.model, &case.model))
        {
            Some((_, outputs, noise)) => (outputs, noise),
            None => match self.trials.run(&case.model, &case.inputs, &self.sides[0])? {
                Ending::Ran(outputs) => (outputs, None),
                failure => return Ok(self.own_failure(&failure)),
            },
        };
        let side = self.side_text(suspect);
        let failure = |symptom, detail| Observation {
            symptom: Some(symptom),
            detail,
            allowed: self.floor,
            ..Observation::default()
        };
        let observation = match self.trials.run(&case.model, &case.inputs, suspect)? {
            Ending::Unloadable(why) => failure(Symptom::Load, format!("{side} it does not load: {why}")),
            Ending::Failed(why) => failure(Symptom::Load, format!("{side} it fails as it runs: {why}")),
            Ending::Crashed(why) => failure(Symptom::Crash, format!("{side} {why}")),
            Ending::Ran(outputs) => self.weigh(case, &trusted, &outputs, &mut noise, &side)?,
        };
        self.baseline = Some((case.clone(), trusted, noise));
        Ok(observation)
    }

    fn side_text(&self, side: &Setup) -> String {
        match side.optimize {
            _ if self.sides[0].provider != self.sides[1].provider => format!("on {},", side.provider),
            Optimize::None => "with the optimisers off,".into(),
            _ => "with the optimisers on,".into(),
        }
    }

    fn own_failure(&self, ending: &Ending) -> Observation {
        Observation {
            symptom: Some(Symptom::Error),
            detail: format!("even {} it fails: {}", self.side_text(&self.sides[0]), ending.why().unwrap_or_default()),
            is_fatal: matches!(ending, Ending::Crashed(_)),
            is_unloadable: matches!(ending, Ending::Unloadable(_)),
            ..Observation::default()
        }
    }

    fn weigh(
        &mut self,
        case: &Case,
        trusted: &Named,
        suspect: &Named,
        noise: &mut Option<f64>,
        side: &str,
    ) -> Result<Observation, Finding> {
        let (output, deviation) = worst(trusted, suspect);
        let is_float = trusted.get(output).is_some_and(|(_, tensor)| tensor.dtype().is_float());
        let floor = if is_float { self.floor } else { 0.0 };
        let mut observation = Observation { allowed: floor, ..Observation::default() };
        let has_inexact = trusted
            .iter()
            .zip(suspect)
            .any(|((_, a), (_, b))| !a.dtype().is_float() && a != b);
        if deviation <= floor && !has_inexact {
            observation.detail = format!("{side} every output is the same, to within {}", brief(deviation));
            return Ok(observation);
        }
        let difference = difference_text(trusted, suspect, output);
        if self.is_noisy.is_none() && self.deviation_of(case, trusted)? > floor {
            observation.detail = "it gives other results each time, with nothing changed".into();
            return Ok(Observation { is_unsteady: true, ..observation });
        }
        if noise.is_none() && self.is_noisy != Some(false) {
            *noise = Some(self.noise(case, trusted)?);
        }
        let noise = MARGIN * noise.unwrap_or(0.0);
        self.is_noisy.get_or_insert(noise > floor);
        observation.allowed = floor.max(noise);
        if deviation > noise {
            observation.symptom = Some(Symptom::Values);
            observation.detail = format!("{side} {difference}");
        } else {
            let nudge = brief(self.nudge);
            observation.detail = format!(
                "{side} {difference}; that is rounding, since changing inputs and biases by {nudge} of their size can do as much"
            );
        }
        Ok(observation)
    }

    /// Of one more run on the first side.
    fn deviation_of(&mut self, case: &Case, trusted: &Named) -> Result<f64, Finding> {
        Ok(match self.trials.run(&case.model, &case.inputs, &self.sides[0])? {
            Ending::Ran(outputs) => worst(trusted, &outputs).1,
            _ => f64::INFINITY,
        })
    }

    /// How far the outputs move when the last digits of the inputs do. In a quantised model that can be far.
    fn noise(&mut self, case: &Case, trusted: &Named) -> Result<f64, Finding> {
        let mut noise = 0.0_f64;
        for seed in 0..NUDGES {
            let inputs = case
                .inputs
                .iter()
                .map(|(name, tensor)| (name.clone(), nudged(tensor, self.nudge, seed)))
                .collect();
            let deviation = self.deviation_of(
                &Case {
                    model: nudged_model(&case.model, self.nudge, seed).into(),
                    inputs,
                },
                trusted,
            )?;
            // A nudge that breaks the model says nothing about rounding.
            noise = noise.max(if deviation.is_finite() { deviation } else { 0.0 });
        }
        Ok(noise)
    }

    /// Makes the lowest level that shows the symptom the suspect, and gives it.
    pub fn lower_level(&mut self, case: &Case, symptom: Symptom, progress: &Progress) -> Result<Optimize, Finding> {
        for level in [Optimize::Basic, Optimize::Extended] {
            let lower = self.sides[1].at(level);
            let shows = self.observe_with(case, &lower)?.symptom == Some(symptom);
            let result = if shows { "the fault shows" } else { "it does not show" };
            progress.note_result(format!("level {}", level.name()), result);
            if shows {
                self.sides[1] = lower;
                break;
            }
        }
        Ok(self.sides[1].optimize)
    }
}
