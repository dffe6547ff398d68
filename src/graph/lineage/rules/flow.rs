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

/// The stages that no later one can be reached without.
const MILESTONES: [Stage; 3] = [Stage::Source, Stage::Stored, Stage::Loaded];

impl Judge<'_> {
    /// A node with the id of an earlier one is in no port, so these rules pass over it.
    fn is_first(&self, node: Vertex) -> bool {
        let is_in_a_port = self.lineage.parents(node).chain(self.lineage.children(node)).next().is_some();
        is_in_a_port || self.ids.get(self.about.id) == Some(&node)
    }

    pub(super) fn flow(&mut self, cycles: &[Vec<Vertex>]) {
        let nodes = self.lineage.nodes();
        for node in nodes.keys() {
            self.at_node(node).producers(node);
        }
        for cycle in cycles {
            self.cycle(cycle);
        }
        let ancestors = self.ancestor_stages();
        for node in nodes.keys() {
            self.at_node(node).place_in_chain(node, ancestors[node]);
        }
    }

    fn names(&self, vertices: &[Vertex]) -> String {
        listed(vertices.iter().map(|&vertex| self.lineage.item(vertex).id()))
    }

    fn producers(&mut self, node: Vertex) {
        let lineage = self.lineage;
        let stage = lineage.nodes()[node].stage;
        let Some(first) = lineage.parents(node).next() else {
            if stage != Stage::Source && self.is_first(node) {
                let what = format!("is {stage}, but no edge outputs it");
                self.refuse(&NO_PRODUCER, "node_id", what);
            }
            return;
        };
        if lineage.parents(node).any(|producer| producer != first) {
            let mut producers: Vec<_> = lineage.parents(node).collect();
            producers.dedup();
            let what = format!("is the output of the edges {}", self.names(&producers));
            self.refuse(&MULTIPLE_PRODUCERS, "node_id", what);
        }
    }

    fn cycle(&mut self, cycle: &[Vertex]) {
        let mut members = cycle.to_vec();
        members.retain(|&vertex| self.lineage.node(vertex).is_some());
        members.sort_unstable();
        let what = format!("is its own ancestor, on a cycle of {}", self.names(&members));
        for node in members {
            self.at_node(node).refuse(&CYCLE, "node_id", &what);
        }
    }

    /// What must come before a node of its stage, and what after it.
    fn place_in_chain(&mut self, node: Vertex, ancestors: Stages) {
        let lineage = self.lineage;
        let stage = lineage.nodes()[node].stage;

        let is_lacking = |&earlier: &Stage| earlier < stage && !ancestors.has(earlier);
        let mut lacking = MILESTONES.into_iter().filter(is_lacking).peekable();
        if lacking.peek().is_some() && self.is_first(node) {
            let what = format!("is {stage}, but none of its ancestors is {}", listed(lacking));
            self.refuse(&ANCESTRY, "stage", what);
        }
        let is_binding = |user| matches!(lineage.item(user), Item::Binding(_));
        if stage == Stage::Executed && !lineage.children(node).any(is_binding) && self.is_first(node) {
            self.refuse(&EXECUTED_UNUSED, "node_id", "is executed, but is an input of no binding");
        }
        if stage == Stage::Source && lineage.disposition_of(node).is_none() && self.is_first(node) {
            self.refuse(&DISPOSITION_MISSING, "node_id", "is a source, but has no disposition");
        }
    }

    /// The stages among each vertex's ancestors. A vertex is visited again only when it gains one.
    fn ancestor_stages(&self) -> TiVec<Vertex, Stages> {
        let lineage = self.lineage;
        let mut stages: TiVec<Vertex, _> = ti_vec![Stages::NONE; lineage.vertex_count()];
        let mut pending: Vec<_> = lineage.order().rev().collect();
        while let Some(vertex) = pending.pop() {
            let own = lineage.node(vertex).map_or(Stages::NONE, |node| Stages::of(node.stage));
            let passed = stages[vertex].union(own);
            for child in lineage.children(vertex) {
                let gained = stages[child].union(passed);
                if gained != stages[child] {
                    stages[child] = gained;
                    pending.push(child);
                }
            }
        }
        stages
    }
}

/// A set of stages, with a bit for each.
#[derive(Clone, Copy, PartialEq)]
struct Stages(u8);

impl Stages {
    const NONE: Self = Self(0);

    fn of(stage: Stage) -> Self {
        Self(1 << stage as u8)
    }

    fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn has(self, stage: Stage) -> bool {
        self.union(Self::of(stage)) == self
    }
}
