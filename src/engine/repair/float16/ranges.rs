//! The largest magnitude of every value of a graph, over all its invocations.

use std::{ops::ControlFlow, sync::Arc};

use typed_index_collections::{TiVec, ti_vec};

use super::conversion::{Original, computes_floats};
use crate::{
    engine::{
        probe::{Call, ProbeError, ProberCache, Values, each_node},
        repair::{
            RepairError,
            bench::{Bench, Candidate},
        },
    },
    finding::Unchecked,
    graph::{
        operators::{NodeId, NodePath, Operators, ValueId},
        precision::{Precision, Typed, masks::only_moves},
    },
    tensor::{DType, Tensor, counted},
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
    /// The float32 copy that is measured, if the graph has other floats.
    pub widened: Option<Candidate>,
}

fn is_one_hot(tensor: &Tensor) -> bool {
    let stats = tensor.stats();
    let width = tensor.shape().last().copied().unwrap_or(1);
    width > 1 && stats.min == 0.0 && stats.max == 1.0 && stats.mean * width as f64 <= 1.001
}

impl Ranges {
    /// Of the graph in float32 throughout, before any invocation.
    pub fn of(graph: &Arc<Operators>) -> Result<Self, RepairError> {
        let mut typed = Typed::of(graph)?;
        let mut widened = None;
        let is_wide = |value| typed.float(value).is_none_or(|dtype| dtype == DType::F32);
        if !typed.graph.values.keys().all(is_wide) {
            let proto = typed.rewrite(&Precision::of(&typed, |_| DType::F32))?;
            let copy = widened.insert(Candidate::of(&graph.model, proto)?);
            typed = Typed::of(&Arc::new(Operators::of(copy.model.clone())?))?;
        }
        let graph = &typed.graph;
        Ok(Self {
            peaks: ti_vec![0.0; graph.values.len()],
            only_picks: graph.nodes.keys().map(|node| graph.proto(node).is("MatMul")).collect(),
            has_run: ti_vec![false; graph.nodes.len()],
            typed,
            widened,
            prober: ProberCache::default(),
        })
    }

    /// Lets go of the sessions that measured it.
    pub fn into_original(self, fits: TiVec<ValueId, bool>) -> Original {
        Original { typed: self.typed, fits, _widened: self.widened }
    }

    pub fn branches_not_taken(&self, component: &str) -> Option<Unchecked> {
        let Self { typed, has_run, .. } = self;
        let graph = &typed.graph;
        let is_in_branch = |&node: &NodeId| graph.holders(node).iter().any(|&holder| graph.proto(holder).is("If"));
        let is_skipped =
            |&node: &NodeId| !has_run[node] && computes_floats(typed, node) && !only_moves(graph.proto(node).op_type());
        let count = graph.nodes.keys().filter(is_skipped).filter(is_in_branch).count();
        let why = "these inputs never take their branch, so they stay in float32";
        (count > 0).then(|| Unchecked::new(format!("{} of `{component}`", counted(count, "node")), why))
    }

    pub fn observe(&mut self, call: &Call, bench: &Bench) -> Result<(), ProbeError> {
        let graph = &self.typed.graph;
        let call = call.on(graph);
        let load = || call.exact_prober(&bench.exact.uncounted());
        let prober = self.prober.get(call.size_class(), load)?;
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
