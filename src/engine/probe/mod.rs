//! Seeing the values inside a graph, by running excerpts of it in ONNX Runtime. The model's file is never changed.

mod excerpt;
mod sample;

use std::{collections::HashMap, ops::ControlFlow};

pub use sample::sample;

use super::{
    Progress,
    fold::Census,
    runtime::{Announce, Optimize, Runtime, Session, Settings},
};
use crate::{
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{Tensor, byte_count},
};

/// A value of unknown size is taken to need this share of the budget.
const UNKNOWN_SHARE: usize = 64;

pub type Values = HashMap<ValueId, Tensor>;

pub struct Prober<'a> {
    graph: &'a Operators,
    runtime: &'static Runtime,
    settings: Settings,
    progress: &'a Progress,
}

impl<'a> Prober<'a> {
    pub fn new(
        graph: &'a Operators,
        settings: &Settings,
        progress: &'a Progress,
        announce: &Announce,
    ) -> Result<Self, Finding> {
        let runtime = Runtime::get(settings, &progress.interrupt, announce)?;
        // Each operator must run as it is written.
        Ok(Self { graph, runtime, settings: Settings { optimize: Optimize::None, ..settings.clone() }, progress })
    }

    /// Runs the nodes between what is at hand and what is wanted. A value that is no tensor of numbers is left out.
    pub fn evaluate(&self, at_hand: &Values, wanted: &[ValueId]) -> Result<Values, Finding> {
        let (model, inputs) = excerpt::cut(self.graph, at_hand, wanted);
        let (name, interrupt) = (|value: &ValueId| &*self.graph.values[*value].name, &self.progress.interrupt);
        let mut session = Session::load(self.runtime, &model, &self.settings, interrupt, "probing")?;
        let inputs = inputs.iter().map(|value| (name(value), &at_hand[value]));
        let failed =
            |error: String| Finding::error("run/kernel", error.split_whitespace().collect::<Vec<_>>().join(" "));
        let results = session.run_any(inputs, wanted.iter().map(name), interrupt).map_err(failed)?;
        Ok(wanted.iter().zip(results).filter_map(|(&value, tensor)| Some((value, tensor?))).collect())
    }

    /// Visits the nodes in order, each with the values that it reads and makes.
    ///
    /// They run in batches whose values and weights fit the budget, and only what later nodes read is kept.
    /// The error names the first node that could not be run.
    pub fn sweep(
        &self,
        mut at_hand: Values,
        nodes: &[NodeId],
        sizes: &Census,
        mut visit: impl FnMut(NodeId, &Values) -> ControlFlow<()>,
    ) -> Result<(), (NodeId, Finding)> {
        let made = |nodes: &[NodeId]| nodes.iter().flat_map(|&node| self.graph.nodes[node].makes()).collect::<Vec<_>>();
        let (mut rest, mut most) = (nodes, usize::MAX);
        self.progress.expect(nodes.len() as u64);
        while let Some(&first) = rest.first() {
            let batch = &rest[..self.batch_len(rest, sizes).min(most)];
            let wanted = made(batch);
            match if wanted.is_empty() { Ok(Values::new()) } else { self.evaluate(&at_hand, &wanted) } {
                _ if self.progress.interrupt.is_raised() => {
                    return Err((first, Finding::error("run/interrupted", "probing was cancelled")));
                }
                Ok(values) => at_hand.extend(values),
                Err(finding) if batch.len() == 1 => return Err((first, finding)),
                // Closes in on the node that fails, so that all before it are seen.
                Err(_) => {
                    most = batch.len().div_ceil(2);
                    continue;
                }
            }
            if batch.iter().try_for_each(|&node| visit(node, &at_hand)).is_break() {
                break;
            }
            _ = self.progress.advance(batch.len() as u64);
            rest = &rest[batch.len()..];
            let needed = self.graph.needed_for(&made(rest), |value| at_hand.contains_key(&value));
            at_hand.retain(|&value, _| self.graph.values[value].readers.iter().any(|&reader| needed[reader]));
        }
        Ok(())
    }

    fn batch_len(&self, nodes: &[NodeId], sizes: &Census) -> usize {
        let budget = self.settings.probe_budget;
        let size = |value: ValueId| {
            let known = sizes.facts[value].dtype.zip(sizes.facts[value].complete_shape());
            known.and_then(|(dtype, shape)| byte_count(dtype, &shape)).unwrap_or(budget / UNKNOWN_SHARE)
        };
        let mut spent = 0usize;
        let fits = |&&node: &&NodeId| {
            let operator = &self.graph.nodes[node];
            let weights = operator.reads().filter(|&value| self.graph.initializer(value).is_some());
            spent = operator.makes().chain(weights).map(size).fold(spent, usize::saturating_add);
            // ONNX Runtime holds each value once, and we hold a copy.
            spent <= budget / 2
        };
        nodes.iter().take_while(fits).count().max(1)
    }
}
