//! From a fault of the whole model to the lowest level, the fewest nodes and the optimisers that show it.

use super::{
    BisectError, Options,
    bisection::Fault,
    case::{Case, Cutter},
    culprits,
    judge::Judge,
    observation::{Observation, Symptom},
};
use crate::{
    engine::{
        context::{Context, Optimize},
        diagnose::optimised::Optimised,
        minimise::{least, minimise},
        probe::Call,
        runtime::onnx::Runtime,
    },
    graph::operators::NodeId,
    tensor::counted,
};

/// A fault is looked for this many more times, in case it comes and goes.
const REPEATS: usize = 2;
/// The level, the nodes, the optimisers, and what is left.
const STAGES: u64 = 4;

pub struct Narrowing<'a> {
    /// With the smallest case so far, even after an error.
    pub fault: Fault,
    whole: Case,
    cutter: Cutter<'a>,
    pub judge: Judge<'a>,
    context: &'a Context,
}

impl<'a> Narrowing<'a> {
    pub fn new(
        call: &'a Call,
        symptom: Symptom,
        observed: Observation,
        mut judge: Judge<'a>,
        context: &'a Context,
    ) -> Self {
        judge.isolated.keep_loaded(None);
        judge.skips_up_to = 0.0;
        let whole = Case::whole(call);
        let cutter = Cutter::new(call, context);
        let fault = Fault {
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
        Self { fault, whole, cutter, judge, context }
    }

    pub fn into_fault(mut self) -> Fault {
        self.fault.take_pinned_case();
        Fault { sides: self.judge.sides, ..self.fault }
    }

    pub fn narrow(&mut self, options: &Options, runtime: &Runtime) -> Result<(), BisectError> {
        let progress = &self.context.progress;
        progress.expect(STAGES);
        for _ in 0..REPEATS {
            let again = self.judge.observe_anew(&self.whole)?;
            self.fault.is_intermittent |= again.symptom != Some(self.fault.symptom);
        }
        if self.fault.is_intermittent {
            return Ok(());
        }
        let blames_optimisers = options.against.is_none() && self.fault.symptom != Symptom::Error;
        if blames_optimisers {
            self.lower_level()?;
        }
        progress.advance(1)?;
        self.reduce()?;
        progress.advance(1)?;
        if blames_optimisers {
            let names = runtime.optimisers(&self.context.settings.provider)?;
            self.fault.culprits = culprits::find(&mut self.judge, &self.fault.case, &self.whole, names, progress)?;
        }
        progress.advance(1)?;
        self.fault.take_pinned_case();
        if let Ok(graph) = self.fault.case.graph() {
            self.fault.view = Some(Optimised::take(graph, &self.judge.sides.suspect, self.judge.isolated)?.into());
        }
        if options.anonymises {
            progress.note("replacing names and values".into());
            self.anonymise()?;
        }
        Ok(())
    }

    /// Makes the lowest level that shows the symptom the suspect.
    fn lower_level(&mut self) -> Result<(), BisectError> {
        for level in [Optimize::Basic, Optimize::Extended] {
            let lower = self.judge.sides.suspect.at(level);
            let shows = self.judge.observe_with(&self.whole, &lower)?.symptom == Some(self.fault.symptom);
            self.note(format!("level {}", level.name()), shows);
            if shows {
                self.judge.sides.suspect = lower;
                break;
            }
        }
        self.fault.level = Some(self.judge.sides.suspect.optimize);
        Ok(())
    }

    /// Cuts the ends off by binary search, and then whatever can go from the middle.
    fn reduce(&mut self) -> Result<(), BisectError> {
        // A graph that crashes even unoptimised would take us down, so then only its end is cut off.
        if !self.fault.shown.is_fatal()
            && let Some(failing) = self.cutter.gather_values()?
            && self.try_nodes(&[failing])?
        {
            return Ok(());
        }
        let mut nodes = self.cutter.all_nodes();
        let leading = least(1..nodes.len(), |count| self.try_nodes(&nodes[..count]))?;
        nodes.truncate(leading);
        let trailing = least(1..nodes.len(), |count| self.try_nodes(&nodes[nodes.len() - count..]))?;
        nodes.drain(..nodes.len() - trailing);
        minimise(&mut nodes, |fewer| self.try_nodes(fewer))?;
        // If no node could go, the case is still the user's own file.
        self.try_nodes(&nodes)?;
        Ok(())
    }

    /// Whether these nodes alone show the fault. If so, they become its case.
    fn try_nodes(&mut self, nodes: &[NodeId]) -> Result<bool, BisectError> {
        let Some(case) = self.cutter.case(nodes)? else {
            return Ok(false);
        };
        let observed = self.judge.observe(&case)?;
        let shows = observed.is_like(&self.fault.shown);
        self.note(counted(nodes.len(), "node"), shows);
        if shows {
            self.fault.nodes = self.cutter.labels(nodes);
            self.fault.case = case;
            self.fault.shown = observed;
        }
        Ok(shows)
    }

    fn note(&self, tried: String, shows: bool) {
        let result = if shows { "the fault shows" } else { "it does not show" };
        self.context.progress.note_result(tried, result);
    }
}
