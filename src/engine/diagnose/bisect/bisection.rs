//! What a search has found.

use std::sync::Arc;

use super::{
    Options,
    case::Case,
    judge::Sides,
    observation::{Observation, Symptom},
    rules::{BISECT_ERROR, BISECT_FAULT},
};
use crate::{
    engine::{context::Optimize, diagnose::optimised::Optimised},
    finding::{Checks, Claim, Finding, listed},
    tensor::counted,
};

#[derive(Default)]
pub struct Bisection {
    /// For each invocation that was tried: what was compared, and on which inputs.
    pub compared: Vec<String>,
    pub fault: Option<Fault>,
    pub trials: usize,
    pub checks: Checks,
    pub findings: Vec<Finding>,
    pub(super) options: Options,
    /// ONNX Runtime's description of its own build.
    pub(super) runtime_build: &'static str,
}

pub struct Fault {
    pub symptom: Symptom,
    /// The lowest that shows it.
    pub level: Option<Optimize>,
    pub detail: String,
    pub is_intermittent: bool,
    pub culprits: Vec<String>,
    /// Those of the reduced model, by their names in the original.
    pub nodes: Vec<String>,
    /// The reduced model, before and after the optimisers.
    pub view: Option<Arc<Optimised>>,
    /// What the anonymous case still has of the user's values.
    pub kept_values: Option<Vec<String>>,
    pub(super) case: Case,
    /// How the case shows the fault, in words that name only what the case does.
    pub(super) shown: Observation,
    pub(super) sides: Sides,
}

impl Bisection {
    pub fn headline(&self) -> String {
        let trials = counted(self.trials, "trial");
        match &self.fault {
            Some(fault) if fault.is_intermittent => {
                format!("the fault comes and goes, so nothing is blamed; {trials}")
            }
            Some(fault) => format!("{}; reduced to {} in {trials}", fault.cause(), counted(fault.nodes.len(), "node")),
            None => {
                let conclusion = self.checks.headline(Claim { passed: "no fault was found", failed: "" });
                format!("{conclusion}; {}, {trials}", counted(self.compared.len(), "invocation"))
            }
        }
    }
}

impl Fault {
    /// The report is of the case that shows the fault by itself.
    pub(super) fn take_pinned_case(&mut self) {
        if let Some(pinned) = self.shown.pinned.take() {
            self.case = pinned;
        }
    }

    pub(super) fn finding(&self, title: &str) -> Finding {
        let rule = match self.symptom {
            Symptom::Error => &BISECT_ERROR,
            Symptom::Values | Symptom::Load | Symptom::Crash => &BISECT_FAULT,
        };
        Finding::error(rule, format!("in {title}, {}", self.detail))
    }

    fn cause(&self) -> String {
        match self.level.map(Optimize::name) {
            Some(level) if self.culprits.is_empty() => {
                format!("the fault shows from level {level} on, and no optimiser was found to cure it")
            }
            Some(level) => format!("turning off {} cures it; it shows from level {level} on", listed(&self.culprits)),
            None if self.symptom == Symptom::Error => "the model fails with the optimisers off too".into(),
            None => format!("{} and {} differ", self.sides.trusted.provider, self.sides.suspect.provider),
        }
    }

    /// Python that works round it today.
    pub fn workaround(&self) -> Vec<String> {
        let Some(level) = self.level else { return Vec::new() };
        if !self.culprits.is_empty() {
            return vec![format!(
                "session = onnxruntime.InferenceSession(path, disabled_optimizers={:?})",
                self.culprits
            )];
        }
        let level_below = match level {
            Optimize::None | Optimize::Basic => "DISABLE_ALL",
            Optimize::Extended => "ENABLE_BASIC",
            Optimize::All => "ENABLE_EXTENDED",
        };
        vec![
            "options = onnxruntime.SessionOptions()".into(),
            format!("options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_{level_below}"),
            "session = onnxruntime.InferenceSession(path, options)".into(),
        ]
    }
}
