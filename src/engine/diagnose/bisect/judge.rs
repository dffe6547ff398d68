//! Whether a case shows a fault: it runs on the trusted side and on the suspect, and what comes of it is weighed.

use std::sync::Arc;

use super::{
    baseline::Baseline,
    case::Case,
    ruling::{Ruled, Ruling, Weighing},
    weigh::Weigher,
};
use crate::{
    engine::{
        runtime::isolated::{Failure, FailureKind, IsolatedRuntime, SessionOptions},
        task::{Optimize, Progress},
    },
    finding::{Checks, Finding, Verdict},
    graph::operators::Operators,
    tensor::{brief, compare::tolerance::providers::NOTICEABLE},
};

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
    /// The outputs that show the fault, by their places, each with the deviation up to which it would not.
    pub allowed: Vec<(usize, f64)>,
    /// Set if the fault shows in this case, which is the observed one cut at its jumps.
    pub pinned: Option<Case>,
    /// Whether the first side crashes or hangs.
    pub is_fatal: bool,
    /// The largest deviation, if further trials were made to weigh it.
    pub weighed: Option<f64>,
    /// Whether the first side does not even load.
    is_unloadable: bool,
    /// The outputs that could not be judged, each with the reason.
    unchecked: Vec<(String, String)>,
    has_sound_output: bool,
}

pub struct Judge<'a> {
    pub trials: &'a mut IsolatedRuntime,
    /// The trusted one, and the suspect.
    pub sides: [SessionOptions; 2],
    /// A deviation up to this gets no further trials, and is unchecked if it needs them.
    pub skips_up_to: f64,
    /// The user's own, which need not be built again.
    graph: Arc<Operators>,
    /// Whether the trusted side has been seen to repeat its outputs.
    is_steady: bool,
    /// Of the last case.
    baseline: Option<Baseline>,
}

impl Observation {
    /// One verdict for the invocation, and one for each output that could not be judged.
    pub fn add_to(&self, checks: &mut Checks, title: &str) {
        if self.symptom.is_some() {
            return checks.add(title, Verdict::Failed);
        }
        if self.has_sound_output {
            checks.add(title, Verdict::Passed);
        } else if self.unchecked.is_empty() {
            checks.add(title, Verdict::Unchecked("it gives no tensor".into()));
        }
        for (output, why) in &self.unchecked {
            checks.add(format_args!("`{output}` of {title}"), Verdict::Unchecked(why.clone()));
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.symptom, self.is_fatal, self.is_unloadable) == (other.symptom, other.is_fatal, other.is_unloadable)
    }

    fn of(weighing: Weighing, side: &str) -> Self {
        let mut observation = Self { pinned: weighing.pinned, ..Self::default() };
        for output in &weighing.outputs {
            match &output.ruling {
                Ruling::Agrees(_) | Ruling::Rounding(_) => observation.has_sound_output = true,
                Ruling::Swamped(why) => {
                    observation.has_sound_output = true;
                    observation
                        .unchecked
                        .push((output.name.clone(), format!("rounding swamps it, though {why}")));
                }
                Ruling::Unchecked(why) => observation.unchecked.push((output.name.clone(), why.clone())),
                Ruling::Fault(allowed) => observation.allowed.push((output.port, *allowed)),
            }
        }
        observation.symptom = (!observation.allowed.is_empty()).then_some(Symptom::Values);
        observation.detail = format!("{side} {}", summary(&weighing.outputs));
        observation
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

impl<'a> Judge<'a> {
    pub fn new(trials: &'a mut IsolatedRuntime, sides: [SessionOptions; 2], graph: &Arc<Operators>) -> Self {
        Self {
            trials,
            sides,
            skips_up_to: 0.0,
            graph: graph.clone(),
            is_steady: false,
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

    pub fn observe_with(&mut self, case: &Case, suspect: &SessionOptions) -> Result<Observation, Finding> {
        let known = self.baseline.take();
        let mut baseline = match known.filter(|known| Arc::ptr_eq(&known.case.model, &case.model)) {
            Some(known) => known,
            None => match self.trials.run(&case.model, &case.inputs, &self.sides[0])? {
                Ok(outputs) => Baseline::new(case, self.graph_of(case)?, outputs),
                Err(failure) => return Ok(self.own_failure(&failure)),
            },
        };
        if suspect.provider != self.sides[0].provider {
            baseline.distrust_draws();
        }
        let side = self.side_text(suspect);
        let failure = |symptom, detail| Observation {
            symptom: Some(symptom),
            detail,
            ..Observation::default()
        };
        let observation = match self.trials.run(&case.model, &case.inputs, suspect)? {
            Err(Failure { kind, why }) => match kind {
                FailureKind::Load => failure(Symptom::Load, format!("{side} it does not load: {why}")),
                FailureKind::Run => failure(Symptom::Load, format!("{side} it fails as it runs: {why}")),
                FailureKind::Crash => failure(Symptom::Crash, format!("{side} {why}")),
            },
            Ok(outputs) => {
                let mut weighing = Weighing::at_a_glance(&baseline, &outputs);
                let deviation = baseline.deviation(&outputs);
                let is_suspicious = weighing.has_fault() || deviation > NOTICEABLE;
                let weighed = (is_suspicious && deviation > self.skips_up_to).then_some(deviation);
                if weighed.is_some() {
                    if weighing.has_fault() && !self.is_steady {
                        self.is_steady = !baseline.repeat(self.trials, &self.sides[0])?;
                    }
                    let mut weigher = Weigher {
                        trials: self.trials,
                        trusted: &self.sides[0],
                        suspect,
                    };
                    weighing = weigher.weigh(&mut baseline, &outputs)?;
                } else {
                    weighing.leave_open(&baseline);
                }
                Observation { weighed, ..Observation::of(weighing, &side) }
            }
        };
        self.baseline = Some(baseline);
        Ok(observation)
    }

    fn graph_of(&self, case: &Case) -> Result<Arc<Operators>, Finding> {
        if Arc::ptr_eq(&self.graph.model, &case.model) {
            Ok(self.graph.clone())
        } else {
            case.graph()
        }
    }

    fn side_text(&self, side: &SessionOptions) -> String {
        match side.optimize {
            _ if self.sides[0].provider != self.sides[1].provider => format!("on {},", side.provider),
            Optimize::None => "with the optimisers off,".into(),
            _ => "with the optimisers on,".into(),
        }
    }

    fn own_failure(&self, failure: &Failure) -> Observation {
        Observation {
            symptom: Some(Symptom::Error),
            detail: format!("even {} it fails: {}", self.side_text(&self.sides[0]), failure.why),
            is_fatal: failure.kind == FailureKind::Crash,
            is_unloadable: failure.kind == FailureKind::Load,
            ..Observation::default()
        }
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
