//! The largest magnitude of every value of a graph, over all its invocations.

use std::ops::ControlFlow;

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    engine::{
        probe::{Call, ProbeError, ProberCache, Values, each_node},
        repair::bench::Bench,
    },
    graph::{
        operators::{NodeId, NodePath, ValueId},
        precision::Typed,
    },
    tensor::Tensor,
};

pub struct Ranges {
    pub typed: Typed,
    /// The largest finite magnitude.
    pub peaks: TiVec<ValueId, f64>,
    /// Whether it is a `MatMul` whose first operand was always one-hot, as an alignment of text to sound is.
    pub only_picks: TiVec<NodeId, bool>,
    pub has_run: TiVec<NodeId, bool>,
    /// By the size class of the calls.
    prober: ProberCache<u32>,
}

fn is_one_hot(tensor: &Tensor) -> bool {
    let stats = tensor.stats();
    let width = tensor.shape().last().copied().unwrap_or(1);
    width > 1 && stats.min == 0.0 && stats.max == 1.0 && stats.mean * width as f64 <= 1.001
}

impl Ranges {
    pub fn new(typed: Typed) -> Self {
        Self {
            peaks: ti_vec![0.0; typed.graph.values.len()],
            only_picks: typed
                .graph
                .nodes
                .keys()
                .map(|node| typed.graph.proto(node).is("MatMul"))
                .collect(),
            has_run: ti_vec![false; typed.graph.nodes.len()],
            typed,
            prober: ProberCache::default(),
        }
    }

    /// Lets go of the sessions that measured it.
    pub fn into_typed(self) -> Typed {
        self.typed
    }

    pub fn observe(&mut self, call: &Call, bench: &Bench) -> Result<(), ProbeError> {
        let graph = &self.typed.graph;
        let call = call.on(graph);
        let prober = self
            .prober
            .get(call.size_class(), || call.exact_prober(&bench.exact.uncounted()))?;
        bench.progress.note(format!("measuring the values of {}", call.title));

        let visit = |path: &NodePath, values: &Values| {
            let operator = &graph.nodes[path.node];
            self.has_run[path.node] = true;
            for value in operator.touches() {
                let is_number = |tensor: &&Tensor| tensor.dtype().is_float() || tensor.dtype().is_integer();
                if let Some(tensor) = values.get(&value).filter(is_number) {
                    self.peaks[value] = self.peaks[value].max(tensor.stats().absmax());
                }
            }
            if self.only_picks[path.node] {
                let weights = operator.input(0).and_then(|weights| values.get(&weights));
                self.only_picks[path.node] = weights.is_some_and(is_one_hot);
            }
            ControlFlow::Continue(())
        };
        Ok(prober.sweep_call(&call, &mut each_node(visit))?)
    }
}
