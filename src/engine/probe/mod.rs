//! Seeing the values inside a graph, by running excerpts of it in ONNX Runtime. The model's file is never changed.

mod blame;
mod cache;
mod call;
mod control;
mod error;
mod evaluation;
mod inspect;
mod overflow;
pub mod pairs;
pub mod rounding;
pub mod rules;
mod sessions;
mod spool;
mod summary;
mod sweep;
mod underflow;
mod verify_folds;
mod watch;

use std::{collections::HashMap, sync::Arc};

pub use blame::Blame;
pub use cache::ProberCache;
pub use call::{Call, CallError, as_taken};
pub use error::{Failure, ProbeError};
use evaluation::Evaluation;
pub use inspect::Probe;
pub use overflow::{OverflowSearch, PastRange};
use sessions::Sessions;
pub use spool::{Spool, Spooled};
pub use summary::Summary;
pub use sweep::{Closed, Visitor, each_node, made_by, stop_if};
use typed_index_collections::{TiVec, ti_vec};
pub use verify_folds::{FoldVerification, verify_folds};
pub use watch::Watch;

use super::{
    census::Census,
    context::{Context, Optimize, Progress},
    runtime::onnx::Runtime,
};
use crate::{
    graph::operators::{NodeId, Operators, Origin, ValueId},
    tensor::{DType, Tensor, byte_count},
};

/// ONNX Runtime holds each value of a batch once, we hold a copy, and a third is left for what earlier batches hand on.
const BUDGET_PARTS: usize = 3;
/// A value of unknown size is taken to need this share of the whole budget.
const UNKNOWN_SHARE: usize = 64;

pub type Values = HashMap<ValueId, Tensor>;

pub struct Prober {
    graph: Arc<Operators>,
    sizes: Census,
    progress: Progress,
    /// The bytes that one batch may take.
    budget: usize,
    /// By value: whether it is a float16 one that is seen through a cast to float32.
    ///
    /// The CPU provider computes most float16 operators in float32 and drops the casts between them. Made an output,
    /// such a value would be rounded, perhaps to an infinity that its reader never gets. The cast shows what it does get.
    is_widened: TiVec<ValueId, bool>,
    sessions: Sessions,
    /// The nodes that ran whole, so that the nodes inside them were not seen.
    pub closed: Vec<Closed>,
}

impl Prober {
    /// `sizes` is a census of the graph with the shapes that it will be given.
    pub fn new(sizes: Census, context: &Context) -> Result<Self, ProbeError> {
        let graph = sizes.graph.clone();
        let runtime = Runtime::get(context)?;
        // Each operator must run as it is written.
        let mut unoptimised = context.clone();
        unoptimised.settings.optimize = Some(Optimize::None);
        unoptimised.settings.is_frugal = true;
        unoptimised.settings.emulation = context.settings.emulation.map(|emulation| emulation.as_for(&graph));
        let budget = context.settings.probe_budget / BUDGET_PARTS;
        Ok(Self {
            is_widened: ti_vec![false; graph.values.len()],
            graph,
            sizes,
            progress: context.progress.clone(),
            budget,
            sessions: Sessions::new(runtime, budget, unoptimised),
            closed: Vec::new(),
        })
    }

    fn widening(mut self) -> Self {
        let graph = &self.graph;
        // ONNX Runtime inlines a function, so nothing is rounded on the way into one.
        let is_parameter =
            |value: ValueId| matches!(graph.bodies[graph.values[value].body].origin, Origin::Call { .. });
        let is_computed = |value: ValueId| graph.producer(value).is_some() || is_parameter(value);
        let is_half = |value: ValueId| self.sizes.facts[value].dtype == Some(DType::F16);
        self.is_widened = graph.values.keys().map(|value| is_half(value) && is_computed(value)).collect();
        self
    }

    /// Runs the nodes between what is at hand and what is wanted. A value of a type that we do not read is left out.
    pub fn evaluate(&mut self, at_hand: &Values, wanted: &[ValueId]) -> Result<Values, ProbeError> {
        let evaluation = Evaluation::new(&self.graph, at_hand, wanted, &self.is_widened);
        // Its values count too: the allocator cannot give their memory back while the session's own lies among it.
        let bytes = self.total_size(evaluation.stored.iter().chain(wanted).copied());
        let results = wanted.iter().zip(self.sessions.run(&evaluation, bytes)?);
        Ok(results.filter_map(|(&value, tensor)| Some((value, tensor?))).collect())
    }

    fn total_size(&self, values: impl Iterator<Item = ValueId>) -> usize {
        values.map(|value| self.size_of(value)).fold(0, usize::saturating_add)
    }

    fn size_of(&self, value: ValueId) -> usize {
        let fact = &self.sizes.facts[value];
        let dtype = if self.is_widened[value] {
            Some(DType::F32)
        } else {
            fact.dtype
        };
        let size = dtype.and_then(|dtype| byte_count(dtype, &fact.complete_shape()?));
        size.unwrap_or(self.budget * BUDGET_PARTS / UNKNOWN_SHARE)
    }

    /// How many of the nodes fit the budget together, with their weights. A holder ends a batch.
    fn batch_len(&self, nodes: &[NodeId]) -> usize {
        let mut spent = 0usize;
        let fits = |&&node: &&NodeId| {
            let operator = &self.graph.nodes[node];
            let weights = operator.reads().filter(|&value| self.graph.storage(value).is_some());
            spent = spent.saturating_add(self.total_size(operator.makes().chain(weights)));
            spent <= self.budget && !operator.is_holder()
        };
        nodes.iter().take_while(fits).count().max(1)
    }
}
