//! Two graphs on the same inputs, operator by operator, at any depth.
//!
//! After each value of the reference is compared, it is replaced by the other's. So both versions of an operator get
//! the same inputs, and one that only passes an earlier error on is not blamed for it.

mod originals;
mod ranker;

use originals::Originals;
use ranker::{Matching, Ranker};

use super::rerun::{RerunError, Site};
use crate::{
    engine::{context::Context, probe::Call},
    finding::Unchecked,
    graph::operators::Operators,
    tensor::compare::{Measure, Tolerance},
};

/// A value of the other graph that is not exactly the reference's.
#[derive(Clone)]
pub struct OperatorGap {
    /// In the other graph.
    pub site: Site,
    /// The reference's node, if the two were matched by content.
    pub reference_node: Option<String>,
    pub value: String,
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
pub struct Contender {
    pub call: Call,
    pub context: Context,
}

pub fn rank(reference: &Contender, other: &Contender, tolerance: Tolerance) -> Result<Ranking, RerunError> {
    let matching = Matching::new(&reference.call.graph, &other.call.graph);
    let mut prober = other.call.prober(&other.context)?;
    let originals = Originals::take(&mut prober, &other.call, |name, tensor| matching.needs(name, tensor))?;
    let mut unchecked: Vec<_> = prober.closed.iter().map(|closed| closed.unchecked(matching.other)).collect();

    prober = reference.call.prober(&reference.context)?;
    let mut ranker = Ranker::new(&matching, originals, tolerance);
    let swept = prober.sweep_call(&reference.call, &mut ranker);
    let mut ranking = ranker.finish()?;
    prober.note_closed(&mut unchecked);
    ranking.unchecked = unchecked;

    // What differs before a node that fails still holds.
    if let Err(failure) = swept {
        let note = format!("not all operators were compared: {}", failure.error);
        ranking.notes.push(note);
    }
    let draws_numbers = |graph: &Operators| graph.nodes.iter().any(|node| node.is_random);
    if draws_numbers(matching.reference) || draws_numbers(matching.other) {
        let note = "a graph draws random numbers, and drew new ones when its operators were compared";
        ranking.notes.push(note.into());
    }
    if !matching.by_content.is_empty() {
        let note = "the graphs name their values differently, so layers were matched by their outputs";
        ranking.notes.push(note.into());
    }
    Ok(ranking)
}
