//! Two graphs on the same inputs, operator by operator, at any depth.
//!
//! After each value of B is compared, it is replaced by A's. So every operator is judged on A's inputs, and one that
//! only passes an earlier error on is not blamed for it.

mod originals;
mod ranker;

use originals::Originals;
use ranker::{Matching, Ranker};

use super::rerun::{RerunError, Site};
use crate::{
    engine::{probe::Call, task::Context},
    finding::Unchecked,
    tensor::compare::{Measure, Tolerance},
};

/// A value of A that B does not reproduce exactly.
#[derive(Clone)]
pub struct OperatorGap {
    /// In A.
    pub site: Site,
    /// B's node, if the two were matched by content.
    pub other_node: Option<String>,
    pub value: String,
    /// As between two records, B's value is the reference.
    pub measure: Measure,
    /// Its relative RMS error.
    pub added: f64,
}

#[derive(Default)]
pub struct Ranking {
    /// The first operator that differs beyond the tolerance.
    pub culprit: Option<OperatorGap>,
    /// The operators that add error, the worst first. Constants are left out, and their readers listed.
    pub gaps: Vec<OperatorGap>,
    pub unchecked: Vec<Unchecked>,
    pub notes: Vec<String>,
}

/// A graph with its inputs, and how to run it.
pub struct Contender<'a> {
    pub call: &'a Call,
    pub context: &'a Context,
}

pub fn rank(a: Contender, b: Contender, tolerance: Tolerance) -> Result<Ranking, RerunError> {
    let matching = Matching::new(&a.call.graph, &b.call.graph);
    let mut prober = a.call.prober(a.context)?;
    let originals = Originals::take(&mut prober, a.call, |name, tensor| matching.needs(name, tensor))?;
    let mut unchecked: Vec<_> = prober.closed.iter().map(|closed| closed.unchecked(matching.a)).collect();

    prober = b.call.prober(b.context)?;
    let mut ranker = Ranker::new(&matching, originals, tolerance);
    let swept = prober.sweep_call(b.call, &mut ranker);
    let mut ranking = ranker.finish()?;
    prober.note_closed(&mut unchecked);
    ranking.unchecked = unchecked;

    // What differs before a node that fails still holds.
    if let Err(failure) = swept {
        ranking
            .notes
            .push(format!("not all operators were compared: {}", failure.error));
    }
    if matching.a.nodes.iter().chain(&matching.b.nodes).any(|node| node.is_random) {
        let note = "a graph draws random numbers, and drew new ones when its operators were compared";
        ranking.notes.push(note.into());
    }
    if !matching.by_content.is_empty() {
        let note = "the graphs name their values differently, so layers were matched by their outputs";
        ranking.notes.push(note.into());
    }
    Ok(ranking)
}
