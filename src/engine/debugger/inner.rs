//! Replacing a value inside a graph, for one invocation of a fork.

use std::{sync::Arc, time::Instant};

use super::{Debugger, ForkError};
use crate::{
    engine::{
        pipeline,
        probe::{Call, ProbeError, Values},
        run::{Invocation, RunError, rules::RUN_INPUT},
    },
    finding::Finding,
    graph::operators::{MAIN, ValueId},
    tensor::Tensor,
};

/// A value of one invocation.
pub struct Inner {
    pub invocation: usize,
    pub op: usize,
    pub value: ValueId,
    call: Call,
}

impl Debugger {
    /// `value` or `component:value`, in the next invocation if its graph has that, and else in the latest that does.
    pub(super) fn find_inner(&self, name: &str) -> Option<Inner> {
        let program = self.program();
        let next = self.now.run.next_invocation(&program.plan);
        let mut earlier: Vec<_> = self.now.latest.iter().flatten().map(|done| &**done).collect();
        earlier.sort_by_key(|done| std::cmp::Reverse(done.index));
        next.iter().chain(earlier).find_map(|done| {
            let component = &program.plan.components[program.plan.invoke_at(done.op)?.component?].0;
            let own_name = name.strip_prefix(&format!("{component}:")).unwrap_or(name);
            let call = Call::of(program, done).ok()?;
            let value = *call.graph.values_named(own_name).first()?;
            Some(Inner { invocation: done.index, op: done.op, value, call })
        })
    }

    pub(super) fn inner_replacement(&self, Inner { call, value, .. }: &Inner, text: &str) -> Result<Tensor, ForkError> {
        let graph = &call.graph;
        let name = &graph.values[*value].name;
        if graph.values[*value].body != MAIN {
            return Err(ForkError::InsideBody(name.clone()));
        }
        // Its other outputs would be computed, and this one again with them.
        if let Some(node) = graph.producer(*value).filter(|&node| graph.nodes[node].makes().count() > 1) {
            return Err(ForkError::SeveralOutputs { node: graph.title(node) });
        }
        let old = match call.inputs.get(value).or_else(|| graph.stored(*value).ok()) {
            Some(known) => Some(known.clone()),
            None => self.evaluate(call, &call.inputs, &[*value])?.remove(value),
        };
        let old = old.ok_or_else(|| ForkError::UnreadableType(name.clone()))?;
        Ok(pipeline::replacement(name, text, &old)?)
    }

    fn evaluate(&self, call: &Call, at_hand: &Values, wanted: &[ValueId]) -> Result<Values, ProbeError> {
        call.exact_prober(&self.context().uncounted())?.evaluate(at_hand, wanted)
    }

    /// The next invocation with these values in place of its own. It runs unoptimised, since a fusion may drop them.
    pub(super) fn invoke_with(&self, replaced: Values) -> Result<Arc<Invocation>, RunError> {
        let plan = &self.program().plan;
        let not_that_graph = || {
            let message = "the step in which a value was replaced is no longer an invocation of that graph";
            Finding::error(&RUN_INPUT, message)
        };
        let mut done = self.now.run.next_invocation(plan).ok_or_else(not_that_graph)?;
        let call = self.next_call().ok_or_else(not_that_graph)?;
        let ports = plan.invoke_at(done.op).into_iter().flat_map(|invoke| &invoke.outputs);
        let outputs: Option<Vec<_>> = ports.map(|(port, _)| call.graph.find(port)).collect();
        let outputs = outputs.ok_or_else(not_that_graph)?;

        let mut values = call.inputs.clone();
        values.extend(replaced);
        let wanted: Vec<_> = outputs.iter().copied().filter(|output| !values.contains_key(output)).collect();
        let started = Instant::now();
        if !wanted.is_empty() {
            values.extend(self.evaluate(&call, &values, &wanted).map_err(Finding::from)?);
        }
        done.elapsed = started.elapsed();
        let tensor_of = |output| values.get(output).cloned().unwrap_or_else(Tensor::absent);
        done.outputs = outputs.iter().map(tensor_of).collect();
        Ok(done.into())
    }
}
