//! The rules about the graph as a whole.

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Judge,
    catalogue::flow::{ANCESTRY, CYCLE, DISPOSITION_MISSING, EXECUTED_UNUSED, MULTIPLE_PRODUCERS, NO_PRODUCER},
};
use crate::{
    finding::listed,
    format::manifest::Stage,
    graph::lineage::{Item, Vertex},
};

impl Judge<'_> {
    /// A node with the id of an earlier one is in no port, so these rules pass over it.
    pub(super) fn is_first(&self, node: Vertex) -> bool {
        self.lineage.parents(node).chain(self.lineage.children(node)).next().is_some()
            || self.ids.get(self.about_node(node).id) == Some(&node)
    }

    pub(super) fn flow(&mut self, cycles: &[Vec<Vertex>]) {
        let (lineage, nodes) = (self.lineage, self.lineage.nodes());
        let names = |vertices: &[Vertex]| listed(vertices.iter().map(|&vertex| lineage.item(vertex).id()));
        for (index, node) in nodes.iter_enumerated() {
            match lineage.parents(index).take(2).count() {
                0 if node.stage != Stage::Source && self.is_first(index) => {
                    self.refuse(
                        &NO_PRODUCER,
                        self.about_node(index),
                        "node_id",
                        format_args!("is {}, but no edge outputs it", node.stage),
                    );
                }
                2 => {
                    let mut producers: Vec<_> = lineage.parents(index).collect();
                    producers.dedup();
                    if producers.len() > 1 {
                        self.refuse(
                            &MULTIPLE_PRODUCERS,
                            self.about_node(index),
                            "node_id",
                            format_args!("is the output of the edges {}", names(&producers)),
                        );
                    }
                }
                _ => {}
            }
        }
        for cycle in cycles {
            let mut members: Vec<_> = cycle.iter().copied().filter(|&vertex| lineage.node(vertex).is_some()).collect();
            members.sort_unstable();
            let what = format!("is its own ancestor, on a cycle of {}", names(&members));
            members
                .iter()
                .for_each(|&node| _ = self.refuse(&CYCLE, self.about_node(node), "node_id", &what));
        }
        let ancestors = self.ancestor_stages();
        for (index, node) in nodes.iter_enumerated() {
            let needed = [Stage::Source, Stage::Stored, Stage::Loaded]
                .into_iter()
                .filter(|&stage| stage < node.stage);
            let mut lacking = needed.filter(|&stage| ancestors[index] & 1 << stage as u8 == 0).peekable();
            if lacking.peek().is_some() && self.is_first(index) {
                self.refuse(
                    &ANCESTRY,
                    self.about_node(index),
                    "stage",
                    format_args!("is {}, but none of its ancestors is {}", node.stage, listed(lacking)),
                );
            }
            let is_bound = || {
                lineage
                    .children(index)
                    .any(|user| matches!(lineage.item(user), Item::Binding(_)))
            };
            if node.stage == Stage::Executed && !is_bound() && self.is_first(index) {
                self.refuse(
                    &EXECUTED_UNUSED,
                    self.about_node(index),
                    "node_id",
                    "is executed, but is an input of no binding",
                );
            }
            if node.stage == Stage::Source && lineage.disposition_of(index).is_none() && self.is_first(index) {
                self.refuse(
                    &DISPOSITION_MISSING,
                    self.about_node(index),
                    "node_id",
                    "is a source, but has no disposition",
                );
            }
        }
    }

    /// For each vertex, a bit for each stage among its ancestors. A vertex is visited again only when it gains a bit.
    fn ancestor_stages(&self) -> TiVec<Vertex, u8> {
        let lineage = self.lineage;
        let mut stages: TiVec<Vertex, u8> = ti_vec![0; lineage.vertex_count()];
        let mut pending: Vec<_> = lineage.order().rev().collect();
        while let Some(vertex) = pending.pop() {
            let passed = stages[vertex] | lineage.node(vertex).map_or(0, |node| 1 << node.stage as u8);
            for child in lineage.children(vertex) {
                if passed & !stages[child] != 0 {
                    stages[child] |= passed;
                    pending.push(child);
                }
            }
        }
        stages
    }
}
