//! What moves up and down the ladder as one: a weight with every node that reads it, and their spans in a quantised
//! graph.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::unionfind::UnionFind;

use crate::{
    engine::repair::{
        forms::{WeightId, Weights},
        quantised::{Matching, Span},
    },
    graph::operators::NodeId,
};

#[derive(Default)]
pub struct Unit {
    /// Those of the float graph that read its weights, or else those that end its spans. It is named after the first.
    pub nodes: Vec<NodeId>,
    pub weights: Vec<WeightId>,
    /// Places among the matching's spans.
    pub spans: Vec<usize>,
    /// Whether the user's quantiser has changed it.
    pub is_quantised: bool,
}

impl Unit {
    pub fn can_shrink(&self, weights: &Weights) -> bool {
        self.weights.iter().any(|&id| weights.all[id].can_shrink())
    }
}

/// What two pieces may share, and so be one unit.
#[derive(PartialEq, Eq, Hash)]
enum Tie {
    Weight(WeightId),
    /// A node that reads or makes rescaled values, which mean something only beside the factors that cancel them.
    Rescaled(NodeId),
}

/// The pieces that are tied together, each group and the groups in order.
fn groups(ties: Vec<Vec<Tie>>) -> Vec<Vec<usize>> {
    let mut sets = UnionFind::new(ties.len());
    let mut firsts = HashMap::new();
    for (piece, ties) in ties.into_iter().enumerate() {
        ties.into_iter()
            .for_each(|tie| _ = sets.union(piece, *firsts.entry(tie).or_insert(piece)));
    }
    let mut groups = BTreeMap::<usize, Vec<usize>>::new();
    for (piece, root) in sets.into_labeling().into_iter().enumerate() {
        groups.entry(root).or_default().push(piece);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort();
    groups
}

fn weights_of<'a>(weights: &Weights, nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<WeightId> {
    let read = nodes.into_iter().flat_map(|&node| weights.read_by(node));
    Vec::from_iter(read.map(|(id, _)| id).collect::<BTreeSet<_>>())
}

pub fn of_float(weights: &Weights) -> Vec<Unit> {
    let order = weights.graph.order.iter().copied();
    let readers: Vec<_> = order.filter(|&node| weights.read_by(node).next().is_some()).collect();
    let ties = readers
        .iter()
        .map(|node| weights_of(weights, [node]).into_iter().map(Tie::Weight).collect());
    let unit = |group: Vec<usize>| {
        let nodes: Vec<_> = group.into_iter().map(|piece| readers[piece]).collect();
        Unit {
            weights: weights_of(weights, &nodes),
            nodes,
            ..Unit::default()
        }
    };
    let units = groups(ties.collect()).into_iter().map(unit);
    units.filter(|unit| unit.can_shrink(weights)).collect()
}

/// With the weights that the quantiser has left as floats.
pub fn of_quantised(weights: &Weights, matching: &Matching) -> Vec<Unit> {
    let ties_of = |span: &Span| {
        let nodes = span.original_nodes.iter().copied();
        let rescaled = nodes.filter(|&node| matching.rescaling.touches(&matching.reference, node));
        let read = weights_of(weights, &span.original_nodes);
        read.into_iter().map(Tie::Weight).chain(rescaled.map(Tie::Rescaled)).collect()
    };
    let unit = |group: Vec<usize>| {
        let spans = || group.iter().map(|&span| &matching.spans[span]);
        let readers = spans().flat_map(|span| &span.original_nodes).copied();
        let readers = readers.filter(|&node| weights.read_by(node).next().is_some());
        let mut nodes: Vec<_> = readers.collect();
        if nodes.is_empty() {
            nodes.extend(spans().map(|span| span.node));
        }
        Unit {
            nodes,
            weights: weights_of(weights, spans().flat_map(|span| &span.original_nodes)),
            is_quantised: spans().any(|span| span.is_quantised),
            spans: group,
        }
    };
    let units = groups(matching.spans.iter().map(ties_of).collect()).into_iter().map(unit);
    units.filter(|unit| unit.is_quantised || unit.can_shrink(weights)).collect()
}
