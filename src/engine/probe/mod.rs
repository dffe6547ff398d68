//! Seeing the values inside a graph, by running excerpts of it in ONNX Runtime. The model's file is never changed.

mod blame;
mod call;
mod control;
mod excerpt;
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
pub use call::{Call, CallError, as_taken};
use excerpt::Excerpt;
pub use inspect::Probe;
pub use overflow::OverflowSearch;
use sessions::Sessions;
pub use spool::{Spool, Spooled};
pub use summary::Summary;
pub use sweep::{Closed, Failure, Visitor, each_node};
use typed_index_collections::{TiVec, ti_vec};
pub use verify_folds::{FoldVerification, verify_folds};
pub use watch::Watch;

use super::{
    census::Census,
    runtime::onnx::Runtime,
    task::{Context, Optimize, Progress, Settings},
};
use crate::{
    finding::Finding,
    graph::operators::{NodeId, Operators, Origin, ValueId},
    tensor::{DType, Tensor, byte_count},
};

/// A value of unknown size is taken to need this share of the budget.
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
    /// By node: its place in the graph's order.
    turns: TiVec<NodeId, usize>,
    sessions: Sessions,
    /// The nodes that ran whole, so that the nodes inside them were not seen.
    pub closed: Vec<Closed>,
}

impl Prober {
    /// `sizes` is a census of the graph with the shapes that it will be given.
    pub fn new(sizes: Census, context: &Context) -> Result<Self, Finding> {
        let graph = sizes.graph.clone();
        let mut turns = ti_vec![0; graph.nodes.len()];
        graph.order.iter().enumerate().for_each(|(turn, &node)| turns[node] = turn);
        let runtime = Runtime::get(context)?;
        // Each operator must run as it is written.
        let emulation = context.settings.emulation.map(|emulation| emulation.as_for(&graph));
        let unoptimised = Settings {
            optimize: Optimize::None,
            is_frugal: true,
            emulation,
            ..context.settings.clone()
        };
        Ok(Self {
            is_widened: ti_vec![false; graph.values.len()],
            graph,
            sizes,
            progress: context.progress.clone(),
            // ONNX Runtime holds each value once, we hold a copy, and a third is left for what earlier batches hand on.
            budget: context.settings.probe_budget / 3,
            turns,
            sessions: Sessions::new(runtime, context.settings.probe_budget / 3, context.with_settings(unoptimised)),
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
    pub fn evaluate(&mut self, at_hand: &Values, wanted: &[ValueId]) -> Result<Values, Finding> {
        let excerpt = Excerpt::new(&self.graph, at_hand, wanted, &self.is_widened, &self.turns);
        // Its values count too: the allocator cannot give their memory back while the session's own lies among it.
        let bytes = excerpt
            .stored
            .iter()
            .chain(wanted)
            .map(|&value| self.size_of(value))
            .fold(0, usize::saturating_add);
        let results = self.sessions.run(&excerpt, bytes)?;
        Ok(wanted
            .iter()
            .zip(results)
            .filter_map(|(&value, tensor)| Some((value, tensor?)))
            .collect())
    }

    fn size_of(&self, value: ValueId) -> usize {
        let fact = &self.sizes.facts[value];
        let dtype = if self.is_widened[value] {
            Some(DType::F32)
        } else {
            fact.dtype
        };
        let size = dtype
            .zip(fact.complete_shape())
            .and_then(|(dtype, shape)| byte_count(dtype, &shape));
        size.unwrap_or(self.budget * 3 / UNKNOWN_SHARE)
    }

    /// How many of the nodes fit the budget together, with their weights. A holder ends a batch.
    fn batch_len(&self, nodes: &[NodeId]) -> usize {
        let mut spent = 0usize;
        let fits = |&&node: &&NodeId| {
            let operator = &self.graph.nodes[node];
            let weights = operator.reads().filter(|&value| self.graph.storage(value).is_some());
            spent = operator
                .makes()
                .chain(weights)
                .map(|value| self.size_of(value))
                .fold(spent, usize::saturating_add);
            spent <= self.budget && !operator.is_holder()
        };
        nodes.iter().take_while(fits).count().max(1)
    }
}
