//! Going through the invocations of a run or a record. Each distinct one is tried, or is listed as unchecked.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    BisectError, Bisection,
    search::{Leeway, Search},
};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop, Stride},
        probe::{Call, CallError, as_taken},
    },
    finding::Finding,
    format::record::{Entry, Record},
    graph::{operators::Operators, workflow::Program},
    tensor::{Digest, counted},
};

/// A close look loads a model several times. A graph gets as many as its weights go into this.
const CLOSE_LOOK_BYTES: usize = 1 << 30;
const LEAST_CLOSE_LOOKS: usize = 2;
/// A deviation this many times the largest so far gets a close look even when none is left.
const STANDS_OUT: f64 = 2.0;

struct Walk<'a> {
    search: Search<'a>,
    tried: HashMap<*const Operators, Tried>,
}

/// The calls of one graph that have been tried.
struct Tried {
    inputs: HashSet<Vec<(String, Digest)>>,
    close_looks_left: usize,
    /// Among those that had a close look.
    largest_deviation: f64,
}

impl Tried {
    fn none_of(graph: &Operators) -> Self {
        Self {
            inputs: HashSet::new(),
            close_looks_left: (CLOSE_LOOK_BYTES / graph.model.stored_bytes().max(1)).max(LEAST_CLOSE_LOOKS),
            largest_deviation: 0.0,
        }
    }
}

/// Tries the invocations of a started run up to the first fault, or else only the one with this index.
pub fn search_each(search: Search, debugger: &mut Debugger, only: Option<usize>) -> Result<Bisection, BisectError> {
    let mut walk = Walk { search, tried: HashMap::new() };
    let walked = if let Some(replay) = debugger.pipeline.as_replay() {
        walk.through_record(replay.record(), debugger.program(), only)
    } else if let Some(index) = only {
        walk.at_invocation(debugger, index)
    } else {
        walk.through_run(debugger)
    };
    let mut search = walk.search;
    if let Err(error) = walked {
        let tried_count = search.bisection.compared.len();
        if tried_count == 0 {
            return Err(error);
        }
        let finding = Finding::from(error);
        let rest = format!("all after the first {}", counted(tried_count, "invocation"));
        search.leave_unchecked(&rest, finding.message.clone());
        search.bisection.findings.push(finding);
    }
    Ok(search.bisection)
}

impl Walk<'_> {
    fn has_found_fault(&self) -> bool {
        self.search.bisection.fault.is_some()
    }

    fn visit(&mut self, call: &Call, may_fail: bool) -> Result<(), BisectError> {
        let graph = &call.graph;
        let tried = self.tried.entry(Arc::as_ptr(graph)).or_insert_with(|| Tried::none_of(graph));
        let inputs = call.ordered_inputs().into_iter();
        if !tried
            .inputs
            .insert(inputs.map(|(name, tensor)| (name, *tensor.digest())).collect())
        {
            return Ok(());
        }
        // Two sessions at once take twice the memory, which a graph that runs only once is spared.
        let is_tried_again = tried.inputs.len() > 1;
        self.search.isolated.keep_loaded(is_tried_again.then_some(&graph.model));
        let standing_out = STANDS_OUT * tried.largest_deviation;
        let skips_up_to = if tried.close_looks_left == 0 { standing_out } else { 0.0 };
        if let Some(deviation) = self.search.try_call(call, Leeway { may_fail, skips_up_to })? {
            tried.close_looks_left = tried.close_looks_left.saturating_sub(1);
            tried.largest_deviation = tried.largest_deviation.max(deviation);
        }
        Ok(())
    }

    fn at_invocation(&mut self, debugger: &mut Debugger, index: usize) -> Result<(), BisectError> {
        let stop = debugger.go(Goal::Seek(index), |_| {}).into_result()?;
        let program = debugger.program();
        let (Stop::Paused, Some(next)) = (stop, debugger.now.run.next_invocation(&program.plan)) else {
            return Err(BisectError::NoSuchInvocation { index });
        };
        self.visit(&Call::of(program, &next).map_err(BisectError::NoGraph)?, false)
    }

    fn through_run(&mut self, debugger: &mut Debugger) -> Result<(), BisectError> {
        let program = debugger.program().clone();
        let plan = &program.plan;
        let mut goal = Goal::Settle;
        while let Stop::Paused = debugger.go(goal, |_| {}).into_result()?
            && let Some(next) = debugger.now.run.next_invocation(plan)
        {
            if let Ok(call) = Call::of(&program, &next) {
                self.visit(&call, false)?;
            }
            // The last one need not be run, since no other waits for its outputs.
            let is_last = plan.loops.is_empty() && plan.invokes().count() == next.index + 1;
            if is_last || self.has_found_fault() {
                break;
            }
            goal = Goal::Forward(Stride::Invocation);
        }
        Ok(())
    }

    /// A record has every call's inputs, so nothing need be run to come to one.
    fn through_record(&mut self, record: &Record, program: &Program, only: Option<usize>) -> Result<(), BisectError> {
        if let Some(index) = only {
            let entry = record.entries.get(index).ok_or(BisectError::NoSuchInvocation { index })?;
            let no_graph = || BisectError::NoGraph(CallError::NoGraph { component: entry.component.to_string() });
            return self.visit_entry(record, entry, graph_of(entry, program)?.ok_or_else(no_graph)?, false);
        }
        let mut entries: Vec<_> = record.entries.iter().enumerate().collect();
        // One graph after another, so that each is loaded once.
        entries.sort_by_key(|(_, entry)| program.plan.component_named(entry.graph()));
        for (index, entry) in entries {
            self.search.context.check_cancelled()?;
            let Some(graph) = graph_of(entry, program)? else {
                continue;
            };
            let was_caught = entry.error().is_some() && index + 1 < record.entries.len();
            self.visit_entry(record, entry, graph, was_caught)?;
            if self.has_found_fault() {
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
    ) -> Result<(), BisectError> {
        let mut inputs = Vec::new();
        for port in &entry.inputs {
            let Some(tensor) = record.tensor(port)? else {
                let why = format!("the recorder could not read its input `{}`", port.name);
                self.search.leave_unchecked(&entry.title(), why);
                return Ok(());
            };
            // A model that `--model` names may take other float types than the recorded one.
            inputs.push((&*port.name, as_taken(graph, &port.name, &tensor)));
        }
        self.visit(&Call::new(entry.title(), graph, inputs.into_iter()), may_fail)
    }
}

/// `None` for a call of something other than an ONNX graph.
fn graph_of<'a>(entry: &Entry, program: &'a Program) -> Result<Option<&'a Arc<Operators>>, BisectError> {
    let component = program.plan.component_named(entry.graph());
    let graph = component.and_then(|component| program.operators(component));
    graph.transpose().map_err(|faults| BisectError::Refused(faults[0].clone()))
}
