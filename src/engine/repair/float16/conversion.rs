//! The float16 model for any choice of nodes.

use std::{collections::BTreeMap, sync::Arc};

use typed_index_collections::TiVec;

use crate::{
    engine::repair::{Kept, Layer, Part, bench::Candidate},
    graph::{
        operators::{MAIN, NodeId, Source, ValueId},
        precision::Typed,
    },
    tensor::DType,
};

/// A constant with more elements is a weight. It is stored in float16 even for a node that computes in float32.
pub const SMALL: usize = 1024;

/// The reason for each node that is kept.
pub type Why = BTreeMap<NodeId, String>;

/// A graph that computes in float32 throughout.
pub struct Original {
    pub typed: Typed,
    /// Whether each value is a constant that float16 holds well.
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

/// Whether the value is one of the floats that are converted.
pub fn is_float(typed: &Typed, value: ValueId) -> bool {
    typed.float(value).is_some()
}

pub fn float_operands(typed: &Typed, node: NodeId) -> impl Iterator<Item = ValueId> {
    typed.graph.nodes[node].reads().filter(|&value| is_float(typed, value))
}

pub fn reads_floats(typed: &Typed, node: NodeId) -> bool {
    float_operands(typed, node).next().is_some()
}

pub fn makes_floats(typed: &Typed, node: NodeId) -> bool {
    typed.graph.nodes[node].makes().any(|value| is_float(typed, value))
}

/// Whether keeping the node in float32 would change anything.
pub fn computes_floats(typed: &Typed, node: NodeId) -> bool {
    let has_floats = makes_floats(typed, node) || (reads_floats(typed, node) && !typed.takes_any_float(node));
    has_floats && typed.can_narrow(node) && !only_feeds(typed, node)
}

/// Whether the node is a constant, or a cast from one float to another.
fn only_feeds(typed: &Typed, node: NodeId) -> bool {
    typed.graph.proto(node).is("Constant") || typed.cast_source(node).is_some()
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

    /// Becomes the part's remedy, and adds the nodes to those that it keeps. One that it has already gets the
    /// new reason.
    pub fn apply(self, part: &mut Part, mut why: Why) {
        part.kept.extend(why.keys());
        for layer in part.layers.iter() {
            why.entry(layer.id).or_insert_with(|| layer.why.clone());
        }
        let graph = &self.typed().graph;
        let layer = |&node: &NodeId| Some(Layer::new(graph, node, why.remove(&node)?, self.with_feeders(node)));
        part.layers = Arc::new(graph.order.iter().filter_map(layer).collect());
        part.remedy = Arc::new(self);
    }

    /// The names of the node, and of the constants that feed it. Another converter would round those.
    ///
    /// The casts between them are left out. The runtime's converter drops such a cast only if it is not listed.
    fn with_feeders(&self, node: NodeId) -> Vec<String> {
        let typed = self.typed();
        let mut names = Vec::new();
        let mut open = vec![node];
        while let Some(node) = open.pop() {
            if typed.cast_source(node).is_none() {
                names.push(typed.graph.label(node));
            }
            let makers = float_operands(typed, node).filter_map(|value| typed.graph.producer(value));
            open.extend(makers.filter(|&maker| only_feeds(typed, maker)));
        }
        names
    }

    pub fn is_weight(&self, value: ValueId) -> bool {
        self.original.fits[value] && self.typed().graph.constant(value).is_some_and(|tensor| tensor.len() > SMALL)
    }

    /// Whether each reader, past any casts, takes the value freely and is one of which `holds` is true.
    fn all_readers(&self, value: ValueId, holds: &impl Fn(NodeId) -> bool) -> bool {
        let typed = self.typed();
        let graph = &typed.graph;
        let is_output = graph.bodies[graph.values[value].body].results().any(|result| result == value);
        let is_suitable = |&reader: &NodeId| match typed.cast_source(reader) {
            Some(_) => graph.nodes[reader].makes().all(|cast| self.all_readers(cast, holds)),
            None => graph.nodes[reader].is_holder() || holds(reader),
        };
        !is_output && typed.is_read_freely(value) && graph.values[value].readers.iter().all(is_suitable)
    }

    pub fn is_stored_in_half(&self, value: ValueId, kept: &Kept) -> bool {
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
