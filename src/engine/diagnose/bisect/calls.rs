//! Going through the invocations of a run or a record. Each distinct one is tried, or is listed as unchecked.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Bisection, Bisector, Leeway};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop, Stride},
        probe::{Call, as_taken},
        run::rules::RUN_INPUT,
        runtime::isolated::IsolatedRuntime,
        task::Cancelled,
    },
    finding::{Finding, Verdict},
    format::record::{Entry, Record},
    graph::{operators::Operators, workflow::Program},
    tensor::{Digest, counted},
};

/// A close look loads a model several times. A graph gets as many as its weights go into this, and at least two.
const CLOSE_LOOK_BYTES: usize = 1 << 30;
const LEAST_CLOSE_LOOKS: usize = 2;
const STANDS_OUT: f64 = 2.0;

type GraphKey = *const Operators;

struct Walk<'a> {
    bisector: &'a Bisector<'a>,
    trials: IsolatedRuntime,
    bisection: Bisection,
    /// Each with the digests of its inputs.
    tried: HashSet<(GraphKey, Vec<(String, Digest)>)>,
    /// For each graph that has been tried.
    close_looks: HashMap<GraphKey, CloseLooks>,
}

struct CloseLooks {
    left: usize,
    /// Among the deviations that had one.
    largest: f64,
}

fn no_such_invocation(index: usize) -> Finding {
    Finding::error(&RUN_INPUT, format!("the run has no invocation {index}")).about("--invocation")
}

impl CloseLooks {
    fn for_graph(graph: &Operators) -> Self {
        Self {
            left: (CLOSE_LOOK_BYTES / graph.model.stored_bytes().max(1)).max(LEAST_CLOSE_LOOKS),
            largest: 0.0,
        }
    }

    /// A deviation that stands out from the earlier ones gets a close look even when none is left.
    fn skips_up_to(&self) -> f64 {
        if self.left == 0 { STANDS_OUT * self.largest } else { 0.0 }
    }

    fn spend(&mut self, deviation: f64) {
        self.left = self.left.saturating_sub(1);
        self.largest = self.largest.max(deviation);
    }
}

fn graph_of<'a>(entry: &Entry, program: &'a Program) -> Option<Result<&'a Arc<Operators>, &'a Vec<Finding>>> {
    program.operators(program.plan.component_named(entry.graph())?)
}

impl Bisector<'_> {
    /// Tries the invocations of a started run up to the first fault, or else only the one with this index.
    pub fn search_run(&self, debugger: &mut Debugger, only: Option<usize>) -> Result<Bisection, Finding> {
        let mut walk = Walk {
            bisector: self,
            trials: IsolatedRuntime::new(self.options.time_limit, &self.context.progress)?,
            bisection: Bisection::default(),
            tried: HashSet::new(),
            close_looks: HashMap::new(),
        };
        let walked = match (debugger.pipeline.as_replay().map(|replay| replay.record().clone()), only) {
            (Some(record), _) => walk.through_record(&record, debugger.program(), only),
            (None, Some(index)) => walk.at_invocation(debugger, index),
            (None, None) => walk.through_run(debugger),
        };
        let mut bisection = walk.bisection;
        match walked {
            Err(finding) if bisection.compared.is_empty() => return Err(finding),
            Err(finding) => {
                let what = format!("all after the first {}", counted(bisection.compared.len(), "invocation"));
                bisection.checks.add(what, Verdict::Unchecked(finding.message.clone()));
                bisection.findings.push(finding);
            }
            Ok(()) => {}
        }
        Ok(bisection)
    }
}

impl Walk<'_> {
    fn visit(&mut self, call: &Call, may_fail: bool) -> Result<(), Finding> {
        let key = Arc::as_ptr(&call.graph);
        let inputs = call.ordered_inputs().into_iter();
        let digests = inputs.map(|(name, tensor)| (name, *tensor.digest())).collect();
        if !self.tried.insert((key, digests)) {
            return Ok(());
        }
        // Two sessions at once take twice the memory, which a graph that runs only once is spared.
        let is_tried_again = self.close_looks.contains_key(&key);
        self.trials.keep_loaded(is_tried_again.then_some(&call.graph.model));
        let looks = self
            .close_looks
            .entry(key)
            .or_insert_with(|| CloseLooks::for_graph(&call.graph));
        let leeway = Leeway { may_fail, skips_up_to: looks.skips_up_to() };
        if let Some(deviation) = self.bisector.search_with(call, leeway, &mut self.trials, &mut self.bisection)? {
            looks.spend(deviation);
        }
        Ok(())
    }

    fn at_invocation(&mut self, debugger: &mut Debugger, index: usize) -> Result<(), Finding> {
        let program = debugger.program().clone();
        let stop = debugger.go(Goal::Seek(index), |_| {});
        match (stop, debugger.now.run.next_invocation(&program.plan)) {
            (Stop::Paused, Some(next)) => {
                let no_graph = |why: String| Finding::error(&RUN_INPUT, why).about("--invocation");
                self.visit(&Call::of(&program, &next).map_err(|why| no_graph(why.to_string()))?, false)
            }
            (Stop::Failed(finding), _) => Err(finding),
            (Stop::Finished, _) => Err(no_such_invocation(index)),
            _ => Err(Cancelled.into()),
        }
    }

    fn through_run(&mut self, debugger: &mut Debugger) -> Result<(), Finding> {
        let program = debugger.program().clone();
        let mut stop = debugger.go(Goal::Settle, |_| {});
        while let (Stop::Paused, Some(next)) = (&stop, debugger.now.run.next_invocation(&program.plan)) {
            if let Ok(call) = Call::of(&program, &next) {
                self.visit(&call, false)?;
            }
            let is_last = program.plan.loops.is_empty() && program.plan.invokes().count() == next.index + 1;
            if self.bisection.fault.is_some() || is_last {
                return Ok(());
            }
            stop = debugger.go(Goal::Forward(Stride::Invocation), |_| {});
        }
        match stop {
            Stop::Failed(finding) => Err(finding),
            Stop::Finished => Ok(()),
            _ => Err(Cancelled.into()),
        }
    }

    /// A record has every call's inputs, so nothing need be run to come to one.
    fn through_record(&mut self, record: &Record, program: &Program, only: Option<usize>) -> Result<(), Finding> {
        let mut order: Vec<_> = match only {
            Some(index) if index >= record.entries.len() => return Err(no_such_invocation(index)),
            Some(index) => vec![index],
            None => (0..record.entries.len()).collect(),
        };
        // One graph after another, so that each is loaded once.
        order.sort_by_key(|&index| program.plan.component_named(record.entries[index].graph()));
        for index in order {
            self.bisector.context.check_cancelled()?;
            let entry = &record.entries[index];
            let was_caught = only.is_none() && entry.error().is_some() && index + 1 < record.entries.len();
            match graph_of(entry, program) {
                Some(Ok(graph)) => self.visit_entry(record, entry, graph, was_caught)?,
                Some(Err(faults)) => return Err(faults[0].clone()),
                None if only.is_some() => {
                    let message = format!("`{}` is not an ONNX graph, so it has no operators", entry.component);
                    return Err(Finding::error(&RUN_INPUT, message).about("--invocation"));
                }
                None => {}
            }
            if self.bisection.fault.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn visit_entry(
        &mut self,
        record: &Record,
        entry: &Entry,
        graph: &Arc<Operators>,
        may_fail: bool,
    ) -> Result<(), Finding> {
        let mut inputs = Vec::new();
        for port in &entry.inputs {
            let Some(tensor) = record.tensor(port)? else {
                let why = format!("the recorder could not read its input `{}`", port.name);
                self.bisection.checks.add(entry.title(), Verdict::Unchecked(why));
                return Ok(());
            };
            // A model that `--model` names may take other float types than the recorded one.
            inputs.push((&*port.name, as_taken(graph, &port.name, &tensor)));
        }
        self.visit(&Call::new(entry.title(), graph, inputs.into_iter()), may_fail)
    }
}
