//! Whether the layers of a list are applied in the order of their numbers.

use std::collections::BTreeMap;

use typed_index_collections::{TiVec, ti_vec};

use super::{
    mistake::Mistake,
    outcome::{Doubt, Judged},
};
use crate::graph::operators::{BodyId, NodeId};

/// One use of a weight in a list of layers.
struct InList {
    index: usize,
    layer: u64,
    depth: usize,
}

/// By the rest of their name: the weights of one list of layers.
type List = BTreeMap<String, Vec<InList>>;

impl Judged<'_> {
    /// The most layers that lie on a path from the inputs to each node.
    fn depths(&self) -> TiVec<NodeId, usize> {
        let mut depths = ti_vec![0; self.graph.nodes.len()];
        for applied in self.uses.iter().filter(|applied| applied.role().leads()) {
            depths[applied.route.node] = 1;
        }
        for &node in &self.graph.order {
            let before = self.graph.nodes[node].reads().filter_map(|value| self.graph.producer(value));
            depths[node] += before.map(|producer| depths[producer]).max().unwrap_or(0);
        }
        depths
    }

    /// The weights that are applied just once, by their body and the name of their list.
    fn lists(&self) -> BTreeMap<(BodyId, String), List> {
        let depths = self.depths();
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for (index, recipe) in self.sound().into_iter().filter(|&(index, _)| self.uses[index].role().leads()) {
            // Depths are counted within one function or subgraph.
            let body = self.graph.nodes[self.uses[index].route.node].body;
            by_source.entry((body, recipe.anchor())).or_default().push(index);
        }
        let mut lists = BTreeMap::<_, List>::new();
        for ((body, source), indices) in by_source {
            let (Some(source), &[index]) = (source, &indices[..]) else {
                continue;
            };
            if self.sources.has_twin(source) {
                continue;
            }
            let words: Vec<_> = self.sources[source].full_name.split('.').collect();
            for (at, layer) in words.iter().enumerate().filter_map(|(at, word)| Some((at, word.parse().ok()?))) {
                let kinds = lists.entry((body, words[..at].join("."))).or_default();
                let kind = kinds.entry(words[at + 1..].join(".")).or_default();
                kind.push(InList {
                    index,
                    layer,
                    depth: depths[self.uses[index].route.node],
                });
            }
        }
        lists
    }

    /// Where no node has a name, a weight that runs against the order of its list is in another layer's place.
    pub(super) fn check_order(&mut self) {
        for mut kinds in self.lists().into_values() {
            kinds.values_mut().for_each(|layers| layers.sort_by_key(|weight| weight.layer));
            let ascends = |layers: &&Vec<InList>| layers.len() > 1 && layers.is_sorted_by(|a, b| a.depth < b.depth);
            let ascending = kinds.values().filter(ascends).count();
            let pairs = kinds.values().flat_map(|layers| layers.windows(2));
            let inverted: Vec<_> = pairs.filter(|pair| pair[0].depth > pair[1].depth).collect();
            let descends = |layers: &&Vec<InList>| layers.windows(2).any(|pair| pair[0].depth > pair[1].depth);
            let is_against_the_rest = ascending > kinds.values().filter(descends).count();
            for pair in inverted {
                let earlier = pair[0].index;
                let later = pair[1].index;
                if self.matches[earlier].is_placed_by_node || self.matches[later].is_placed_by_node {
                    continue;
                }
                if is_against_the_rest {
                    let other = self.matches[later].sources()[0];
                    self.fail(earlier, Mistake::OutOfOrder(self.sources[other].full_name.to_owned()));
                } else {
                    self.matches[earlier].doubt = Some(Doubt::Order);
                }
            }
        }
    }
}
