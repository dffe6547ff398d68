//! What becomes of each node of the main graph.
//!
//! The runtime does not say what it has fused, but a fused node keeps the output of the last node that it replaces.

use std::collections::HashMap;

use typed_index_collections::{TiVec, ti_vec};

use crate::graph::operators::{NodeId, Operators, ValueId};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// With the node that it is in the optimised graph.
    Kept(NodeId),
    /// That node does its work, perhaps with that of others.
    Replaced(NodeId),
    /// Its result is computed as the model is loaded.
    Folded,
    /// No node could be told to stand for it.
    Removed,
}

/// A node of the original, and the one of the optimised graph that does its work.
#[derive(Clone, Copy)]
struct Pair {
    old: NodeId,
    new: NodeId,
}

struct Matching<'a> {
    before: &'a Operators,
    after: &'a Operators,
    /// By value of the original.
    varies: TiVec<ValueId, bool>,
    /// By node of the original's main graph.
    successors: TiVec<NodeId, Option<NodeId>>,
}

pub fn of_nodes(before: &Operators, after: &Operators) -> TiVec<NodeId, Fate> {
    let mut matching = Matching {
        before,
        after,
        varies: before.varying(),
        successors: ti_vec![None; before.main().nodes.len()],
    };
    for pair in matching.match_by_names() {
        // A node that is as it was has taken over nothing; what fed it was removed.
        if !matching.has_same_op(pair) {
            matching.match_fused_makers(pair);
        }
    }
    matching.fates()
}

impl Matching<'_> {
    /// The same value in the optimised graph.
    fn twin(&self, value: ValueId) -> Option<ValueId> {
        self.after.find(&self.before.values[value].name)
    }

    fn has_same_op(&self, Pair { old, new }: Pair) -> bool {
        self.before.proto(old).full_op() == self.after.proto(new).full_op()
    }

    /// Gives whether the old node had no successor yet.
    fn claim(&mut self, Pair { old, new }: Pair) -> bool {
        let is_free = self.successors[old].is_none();
        if is_free {
            self.successors[old] = Some(new);
        }
        is_free
    }

    /// Pairs the nodes that have an output or a name in common.
    fn match_by_names(&mut self) -> Vec<Pair> {
        let Self { before, after, .. } = *self;
        let named = before.main().order.iter().map(|&old| (before.proto(old).name(), old));
        let by_name: HashMap<_, _> = named.filter(|(name, _)| !name.is_empty()).collect();
        let mut pairs = Vec::new();
        for &new in &after.main().order {
            let proto = after.proto(new);
            // A convolution in the blocked layout has a new output, and is named after the old one.
            let old_output = proto.name().strip_suffix("_nchwc");
            let outputs = proto.output.iter().map(String::as_str).chain(old_output);
            let makers = outputs.filter_map(|name| before.producer(before.find(name)?));
            for old in makers.chain(by_name.get(proto.name()).copied()) {
                if self.claim(Pair { old, new }) {
                    pairs.push(Pair { old, new });
                }
            }
        }
        pairs
    }

    /// The new node has also taken over those that fed the old one through values that are gone.
    fn match_fused_makers(&mut self, Pair { old, new }: Pair) {
        let before = self.before;
        let mut open = vec![old];
        while let Some(reader) = open.pop() {
            for value in before.nodes[reader].reads() {
                let has_vanished = self.varies[value] && self.twin(value).is_none();
                if has_vanished
                    && let Some(maker) = before.producer(value)
                    && self.claim(Pair { old: maker, new })
                {
                    open.push(maker);
                }
            }
        }
    }

    fn is_constant(&self, value: ValueId) -> bool {
        !self.varies[value] || self.twin(value).is_some_and(|twin| self.after.storage(twin).is_some())
    }

    fn fates(&self) -> TiVec<NodeId, Fate> {
        let mut predecessor_counts: TiVec<NodeId, usize> = ti_vec![0; self.after.nodes.len()];
        for &new in self.successors.iter().flatten() {
            predecessor_counts[new] += 1;
        }
        let fate = |old: NodeId| match self.successors[old] {
            // A fused node may have the name and the type of one of its parts.
            Some(new) if predecessor_counts[new] == 1 && self.has_same_op(Pair { old, new }) => Fate::Kept(new),
            Some(new) => Fate::Replaced(new),
            None if self.before.nodes[old].makes().all(|value| self.is_constant(value)) => Fate::Folded,
            None => Fate::Removed,
        };
        self.successors.keys().map(fate).collect()
    }
}
