//! Which sources a node descends from, asked for many nodes without walking the same chains again.

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    format::manifest::Stage,
    graph::lineage::{Lineage, Vertex},
};

/// Steps for all questions together, beside an allowance for each byte of the file. An accepted manifest lists every
/// pair that a walk finds, so only a web of joins far denser than any model's can use this up.
const STEPS: usize = 20_000_000;

pub struct Origins<'a> {
    lineage: &'a Lineage,
    /// For each vertex, the nearest ancestor that is a source or has other than one parent.
    fork: TiVec<Vertex, Vertex>,
    /// The question during which each vertex was last seen.
    seen: TiVec<Vertex, u32>,
    question: u32,
    steps_left: usize,
}

impl<'a> Origins<'a> {
    pub fn new(lineage: &'a Lineage) -> Self {
        let mut fork: TiVec<Vertex, _> = lineage.vertices().collect();
        for vertex in lineage.order().filter(|&vertex| !lineage.is_at(vertex, Stage::Source)) {
            let mut parents = lineage.parents(vertex);
            if let (Some(only), None) = (parents.next(), parents.next()) {
                fork[vertex] = fork[only];
            }
        }
        let seen = ti_vec![0; fork.len()];
        let steps_left = STEPS + lineage.document.source().bytes.len() / 4;
        Self { lineage, fork, seen, question: 0, steps_left }
    }

    /// `None` once the steps are used up.
    pub fn of(&mut self, vertex: Vertex) -> Option<Vec<Vertex>> {
        self.question += 1;
        let mut pending = vec![vertex];
        let mut sources = Vec::new();
        while let Some(vertex) = pending.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            let fork = self.fork[vertex];
            if std::mem::replace(&mut self.seen[fork], self.question) != self.question {
                if self.lineage.is_at(fork, Stage::Source) {
                    sources.push(fork);
                }
                pending.extend(self.lineage.parents(fork));
            }
        }
        Some(sources)
    }

    pub fn gave_up(&self) -> bool {
        self.steps_left == 0
    }
}
