//! What came of running one case on both sides.

use super::{
    case::Case,
    ruling::{Ruled, Ruling, Weighing},
};
use crate::{
    engine::runtime::isolated::{Failure, FailureKind},
    finding::{Checks, Verdict},
    tensor::brief,
};

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Symptom {
    Values,
    /// ONNX Runtime gives an error, as it loads the graph or when it first runs it.
    Load,
    /// It takes the process down, or hangs.
    Crash,
    /// It fails on the trusted side too.
    Error,
}

#[derive(Default)]
pub struct Observation {
    pub symptom: Option<Symptom>,
    pub detail: String,
    /// Set if the fault shows in this case, which is the observed one cut at its jumps.
    pub pinned: Option<Case>,
    /// The largest deviation, if further trials were made to weigh it.
    pub weighed: Option<f64>,
    trusted_failure: Option<FailureKind>,
    outputs: Vec<Ruled>,
}

/// `side` is the start of a sentence, such as `with the optimisers on,`.
impl Observation {
    pub fn of_trusted_failure(Failure { kind, why }: Failure, side: &str) -> Self {
        Self {
            symptom: Some(Symptom::Error),
            detail: format!("even {side} it fails: {why}"),
            trusted_failure: Some(kind),
            ..Self::default()
        }
    }

    pub fn of_suspect_failure(Failure { kind, why }: Failure, side: &str) -> Self {
        let (symptom, detail) = match kind {
            FailureKind::Load => (Symptom::Load, format!("{side} it does not load: {why}")),
            FailureKind::Run => (Symptom::Load, format!("{side} it fails as it runs: {why}")),
            FailureKind::Crash => (Symptom::Crash, format!("{side} {why}")),
        };
        Self { symptom: Some(symptom), detail, ..Self::default() }
    }

    pub fn of_weighing(weighing: Weighing, side: &str) -> Self {
        Self {
            symptom: weighing.has_fault().then_some(Symptom::Values),
            detail: format!("{side} {}", summary(&weighing.outputs)),
            pinned: weighing.pinned,
            outputs: weighing.outputs,
            ..Self::default()
        }
    }
}

impl Observation {
    /// The outputs that show the fault, by their places, each with the deviation up to which it would not.
    pub fn allowed(&self) -> Vec<(usize, f64)> {
        let of_fault = |output: &Ruled| match output.ruling {
            Ruling::Fault(allowed) => Some((output.port, allowed)),
            _ => None,
        };
        self.outputs.iter().filter_map(of_fault).collect()
    }

    /// One verdict for the invocation, and one for each output that could not be judged.
    pub fn add_to(&self, checks: &mut Checks, title: &str) {
        if self.symptom.is_some() {
            return checks.add(title, Verdict::Failed);
        }
        if self.outputs.is_empty() {
            checks.add(title, Verdict::Unchecked("it gives no tensor".into()));
        } else if self.outputs.iter().any(|output| !matches!(output.ruling, Ruling::Unchecked(_))) {
            checks.add(title, Verdict::Passed);
        }
        for Ruled { name, ruling, .. } in &self.outputs {
            let why = match ruling {
                Ruling::Swamped(evidence) => format!("rounding swamps it, though {evidence}"),
                Ruling::Unchecked(why) => why.clone(),
                _ => continue,
            };
            checks.add(format_args!("`{name}` of {title}"), Verdict::Unchecked(why));
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.symptom == other.symptom && self.trusted_failure == other.trusted_failure
    }

    /// Whether even the trusted side crashes or hangs.
    pub fn is_fatal(&self) -> bool {
        self.trusted_failure == Some(FailureKind::Crash)
    }
}

/// Of the output that says most: a fault, or else one that is unchecked, or else one that was excused.
fn summary(outputs: &[Ruled]) -> String {
    let mut unchecked = None;
    let mut excused = None;
    let mut largest = 0.0_f64;
    for Ruled { name, ruling, difference, .. } in outputs {
        match ruling {
            Ruling::Fault(_) => return difference.clone(),
            Ruling::Unchecked(why) => _ = unchecked.get_or_insert(format!("`{name}` is unchecked, since {why}")),
            Ruling::Swamped(why) => _ = unchecked.get_or_insert(format!("{difference}; it is unchecked, though {why}")),
            Ruling::Rounding(why) => _ = excused.get_or_insert(format!("{difference}; that is rounding, since {why}")),
            Ruling::Agrees(deviation) => largest = largest.max(*deviation),
        }
    }
    unchecked
        .or(excused)
        .unwrap_or_else(|| format!("every output is the same, to within {} of its size", brief(largest)))
}
