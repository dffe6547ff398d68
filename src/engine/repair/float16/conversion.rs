//! The float16 model for any choice of nodes.

use std::sync::Arc;

use typed_index_collections::TiVec;

use crate::{
    engine::repair::{Kept, bench::Candidate},
    finding::Finding,
    format::onnx::proto::ModelProto,
    graph::{
        operators::{MAIN, NodeId, Source, ValueId},
        precision::{Precision, Typed, mark_as_mixed},
    },
    tensor::DType,
};

/// A constant with more elements is a weight. It is stored in float16 even for a node that computes in float32.
pub const SMALL: usize = 1024;

/// A graph that computes in float32 throughout.
pub struct Original {
    pub typed: Typed,
    /// By value: whether it is a constant that float16 holds well.
    pub fits: TiVec<ValueId, bool>,
    /// The float32 copy of a float16 model, which `typed` describes.
    pub _widened: Option<Candidate>,
}

#[derive(Clone)]
pub struct Conversion {
    pub original: Arc<Original>,
    /// The nodes whose weights stay in float32 too, while they themselves do.
    pub with_weights: Kept,
    /// Whether a search has added to what the rules keep.
    pub is_searched: bool,
}

/// Whether keeping the node in float32 would change anything.
pub fn computes_floats(typed: &Typed, node: NodeId) -> bool {
    let operator = &typed.graph.nodes[node];
    let is_float = |value: ValueId| typed.float(value).is_some();
    let reads_floats = operator.reads().any(is_float) && !typed.takes_any_float(node);
    typed.can_narrow(node)
        && typed.cast_source(node).is_none()
        && !typed.graph.proto(node).is("Constant")
        && (reads_floats || operator.makes().any(is_float))
}

impl Conversion {
    pub fn typed(&self) -> &Typed {
        &self.original.typed
    }

    /// The nodes that can be kept, in the graph's order.
    pub fn float_nodes(&self) -> impl Iterator<Item = NodeId> {
        let typed = self.typed();
        typed.graph.order.iter().copied().filter(|&node| computes_floats(typed, node))
    }

    pub fn model(&self, kept: &Kept) -> Result<ModelProto, Finding> {
        let typed = self.typed();
        let compute = |node| {
            let is_half = typed.can_narrow(node) && !kept.contains(&node);
            if is_half { DType::F16 } else { DType::F32 }
        };
        let mut precision = Precision::of(typed, compute);
        for (value, stored) in precision.stored.iter_mut_enumerated() {
            *stored = self.is_stored_in_half(value, kept).then_some(DType::F16);
        }
        let mut model = typed.rewrite(&precision)?;
        mark_as_mixed(&mut model, DType::F16);
        Ok(model)
    }

    pub fn converts_nothing(&self, kept: &Kept) -> bool {
        self.float_nodes().all(|node| kept.contains(&node))
            && !self.original.fits.keys().any(|value| self.is_stored_in_half(value, kept))
    }

    pub fn has_weights(&self) -> bool {
        self.original.fits.keys().any(|value| self.is_weight(value))
    }

    fn is_weight(&self, value: ValueId) -> bool {
        self.original.fits[value] && self.typed().graph.constant(value).is_some_and(|tensor| tensor.len() > SMALL)
    }

    /// Whether each reader, past any casts, takes the value freely and is one of which `holds` is true.
    fn all_readers(&self, value: ValueId, holds: &impl Fn(NodeId) -> bool) -> bool {
        let typed = self.typed();
        let graph = &typed.graph;
        let is_output = graph.bodies[graph.values[value].body].results().any(|result| result == value);
        let is_fine = |&reader: &NodeId| match typed.cast_source(reader) {
            Some(_) => graph.nodes[reader].makes().all(|cast| self.all_readers(cast, holds)),
            None => graph.nodes[reader].is_holder() || holds(reader),
        };
        !is_output && typed.is_read_freely(value) && graph.values[value].readers.iter().all(is_fine)
    }

    fn is_stored_in_half(&self, value: ValueId, kept: &Kept) -> bool {
        let graph = &self.typed().graph;
        if !self.original.fits[value] || self.typed().float(value) != Some(DType::F32) {
            return false;
        }
        let is_weight = self.is_weight(value);
        let is_port = graph.values[value].body == MAIN && matches!(graph.values[value].source, Source::Input { .. });
        let takes_half = |reader| !kept.contains(&reader) || (is_weight && !self.with_weights.contains(&reader));
        graph.sparse_initializer(value).is_none() && (is_weight || !is_port) && self.all_readers(value, &takes_half)
    }
}
