//! From a model that is wrong with the optimisers on, to the optimiser at fault and the few nodes that show it.

mod anonymise;
mod baseline;
mod calls;
mod case;
mod culprits;
mod jitter;
mod judge;
mod jumps;
mod prepare;
mod report;
pub mod rules;
mod ruling;
mod ties;
mod weigh;

use std::{sync::Arc, time::Duration};

use case::{Case, Cutter};
pub use judge::Symptom;
use judge::{Judge, Observation};
pub use report::check_writable;

use super::optimised::Optimised;
use crate::{
    engine::{
        minimise::{least, minimise},
        probe::Call,
        runtime::{
            isolated::{IsolatedRuntime, SessionOptions},
            onnx::Runtime,
        },
        task::{Context, Optimize},
    },
    finding::{Checks, Finding, Unchecked, Verdict, listed},
    graph::operators::NodeId,
    tensor::counted,
};
use rules::{BISECT_ERROR, BISECT_FAULT};

/// A fault is looked for this many more times, in case it comes and goes.
const REPEATS: usize = 2;

#[derive(Clone)]
pub struct Options {
    /// A provider to compare with, in place of the optimisers.
    pub against: Option<String>,
    pub anonymises: bool,
    pub time_limit: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            against: None,
            anonymises: false,
            time_limit: crate::engine::runtime::isolated::DEFAULT_TIME_LIMIT,
        }
    }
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
    case: Case,
    /// How the case shows the fault, in words that name only what the case does.
    shown: Observation,
    sides: [SessionOptions; 2],
}

#[derive(Default)]
pub struct Bisection {
    /// For each invocation that was tried: what was compared, and on which inputs.
    pub compared: Vec<String>,
    pub fault: Option<Fault>,
    pub trials: usize,
    pub checks: Checks,
    pub findings: Vec<Finding>,
    runtime: &'static str,
}

/// How one of a run's many invocations is let off.
#[derive(Clone, Copy, Default)]
struct Leeway {
    /// Whether it raised in the recorded program, which went on.
    may_fail: bool,
    /// As [`Judge::skips_up_to`].
    skips_up_to: f64,
}

pub struct Bisector<'a> {
    pub options: &'a Options,
    pub context: &'a Context,
}

impl Bisector<'_> {
    /// Adds what it finds in one invocation.
    pub fn search(&self, call: &Call, bisection: &mut Bisection) -> Result<(), Finding> {
        let mut trials = IsolatedRuntime::new(self.options.time_limit, &self.context.progress)?;
        self.search_with(call, Leeway::default(), &mut trials, bisection).map(drop)
    }

    /// The trusted one, and the suspect.
    fn sides(&self) -> [SessionOptions; 2] {
        let own = SessionOptions::of(&self.context.settings);
        match &self.options.against {
            Some(provider) => [own.clone(), own.on(provider)],
            None => [own.at(Optimize::None), own.at(Optimize::All)],
        }
    }

    /// Gives the deviation that it took further trials to weigh.
    fn search_with(
        &self,
        call: &Call,
        leeway: Leeway,
        trials: &mut IsolatedRuntime,
        bisection: &mut Bisection,
    ) -> Result<Option<f64>, Finding> {
        let runtime = Runtime::get(self.context)?;
        bisection.runtime = runtime.build_info();
        if let Some((name, _)) = call.named_inputs().find(|(_, tensor)| !tensor.dtype().is_dense()) {
            bisection
                .checks
                .add(&call.title, Verdict::Unchecked(format!("its input `{name}` is not a tensor")));
            return Ok(None);
        }
        let prepared = prepare::prepared(call)?;
        let call = prepared.as_ref().unwrap_or(call);
        let sides = self.sides();
        sides.iter().try_for_each(|side| runtime.check_provider(&side.provider))?;
        let mut judge = Judge::new(trials, sides, &call.graph);
        judge.skips_up_to = leeway.skips_up_to;
        let mut cutter = Cutter::new(call, self.context);
        let whole = cutter.whole();
        let observed = judge.observe(&whole)?;
        let weighed = observed.weighed;
        bisection.trials = judge.trials.trial_count();
        self.context.progress.note(format!("{}: {}", call.title, observed.detail));
        let inputs = listed(call.ordered_inputs().iter().map(|(name, tensor)| format!("{name} {tensor}")));
        bisection
            .compared
            .push(format!("{}, on {inputs}: {}", call.title, observed.detail));
        if leeway.may_fail && observed.symptom == Some(Symptom::Error) {
            let why = format!("the program caught its error and went on; {}", observed.detail);
            bisection.checks.add(&call.title, Verdict::Unchecked(why));
            return Ok(None);
        }
        observed.add_to(&mut bisection.checks, &call.title);
        if let Some(symptom) = observed.symptom {
            judge.trials.keep_loaded(None);
            judge.skips_up_to = 0.0;
            let mut fault = Fault {
                symptom,
                level: None,
                detail: observed.detail.clone(),
                is_intermittent: false,
                culprits: Vec::new(),
                nodes: cutter.labels(&cutter.all_nodes()),
                view: None,
                kept_values: None,
                case: whole.clone(),
                shown: observed,
                sides: judge.sides.clone(),
            };
            if let Err(finding) = self.narrow(&mut fault, &whole, &mut cutter, &mut judge, runtime) {
                bisection
                    .checks
                    .unchecked
                    .push(Unchecked::new("the rest of the search", &finding.message));
            }
            fault.take_pinned_case();
            fault.sides = judge.sides.clone();
            bisection.findings.push(fault.finding(&call.title));
            bisection.fault = Some(fault);
        }
        bisection.trials = judge.trials.trial_count();
        Ok(weighed)
    }

    /// After an error, `fault` has the smallest case so far.
    fn narrow(
        &self,
        fault: &mut Fault,
        whole: &Case,
        cutter: &mut Cutter,
        judge: &mut Judge,
        runtime: &Runtime,
    ) -> Result<(), Finding> {
        self.context.progress.expect(4);
        for _ in 0..REPEATS {
            fault.is_intermittent |= judge.observe_anew(whole)?.symptom != Some(fault.symptom);
        }
        if fault.is_intermittent {
            return Ok(());
        }
        let blames_optimisers = self.options.against.is_none() && fault.symptom != Symptom::Error;
        if blames_optimisers {
            fault.level = Some(judge.lower_level(whole, fault.symptom, &self.context.progress)?);
        }
        self.context.progress.advance(1)?;
        self.reduce(fault, cutter, judge)?;
        self.context.progress.advance(1)?;
        if blames_optimisers {
            let names = runtime.optimisers(&self.context.settings.provider)?;
            fault.culprits = culprits::find(judge, &fault.case, whole, &names, &self.context.progress)?;
        }
        self.context.progress.advance(1)?;
        fault.take_pinned_case();
        if let Ok(graph) = fault.case.graph() {
            fault.view = Some(Optimised::take(graph, &judge.sides[1], judge.trials)?.into());
        }
        if self.options.anonymises {
            self.context.progress.note("replacing names and values".into());
            anonymise::anonymise(fault, judge)?;
        }
        Ok(())
    }

    /// Cuts the ends off by binary search, and then whatever can go from the middle.
    fn reduce(&self, fault: &mut Fault, cutter: &mut Cutter, judge: &mut Judge) -> Result<(), Finding> {
        // A graph that crashes even unoptimised would take us down, so then only its end is cut off.
        let failing = if fault.shown.is_fatal {
            None
        } else {
            cutter.gather_values()?
        };
        let mut nodes = cutter.all_nodes();
        let mut shows = |nodes: &[NodeId]| {
            let Some(case) = cutter.case(nodes)? else {
                return Ok(false);
            };
            let observed = judge.observe(&case)?;
            let shows = observed.is_like(&fault.shown);
            let result = if shows { "the fault shows" } else { "it does not show" };
            self.context.progress.note_result(counted(nodes.len(), "node"), result);
            if shows {
                fault.nodes = cutter.labels(nodes);
                fault.case = case;
                fault.shown = observed;
            }
            Ok::<_, Finding>(shows)
        };
        if let Some(node) = failing
            && shows(&[node])?
        {
            return Ok(());
        }
        nodes.truncate(least(1..nodes.len(), |count| shows(&nodes[..count]))?);
        let count = least(1..nodes.len(), |count| shows(&nodes[nodes.len() - count..]))?;
        nodes.drain(..nodes.len() - count);
        minimise(&mut nodes, &mut shows)?;
        // If no node could go, the case is still the user's own file.
        shows(&nodes).map(drop)
    }
}

impl Fault {
    /// The report is of the case that shows the fault by itself.
    fn take_pinned_case(&mut self) {
        if let Some(pinned) = self.shown.pinned.take() {
            self.case = pinned;
        }
    }

    fn finding(&self, title: &str) -> Finding {
        let rule = if self.symptom == Symptom::Error {
            &BISECT_ERROR
        } else {
            &BISECT_FAULT
        };
        Finding::error(rule, format!("in {title}, {}", self.detail))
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
        let below = ["DISABLE_ALL", "DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED"][level as usize];
        vec![
            "options = onnxruntime.SessionOptions()".into(),
            format!("options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_{below}"),
            "session = onnxruntime.InferenceSession(path, options)".into(),
        ]
    }
}

impl Bisection {
    pub fn headline(&self) -> String {
        let trials = counted(self.trials, "trial");
        let Some(fault) = &self.fault else {
            let claim = crate::finding::Claim { passed: "no fault was found", failed: "" };
            return format!(
                "{}; {}, {trials}",
                self.checks.headline(claim),
                counted(self.compared.len(), "invocation")
            );
        };
        let cause = match (fault.level, &fault.culprits[..]) {
            _ if fault.is_intermittent => return format!("the fault comes and goes, so nothing is blamed; {trials}"),
            (Some(level), []) => {
                format!("the fault shows from level {} on, and no optimiser was found to cure it", level.name())
            }
            (Some(level), culprits) => {
                format!("turning off {} cures it; it shows from level {} on", listed(culprits), level.name())
            }
            (None, _) if fault.symptom == Symptom::Error => "the model fails with the optimisers off too".into(),
            (None, _) => format!("{} and {} differ", fault.sides[0].provider, fault.sides[1].provider),
        };
        format!("{cause}; reduced to {} in {trials}", counted(fault.nodes.len(), "node"))
    }
}
