//! Whether a graph uses an infinity or a NaN on purpose, as an attention mask or a bound does.

use std::collections::HashSet;

use crate::graph::{
    operators::{BodyId, MAIN, NodeId, Operators, ValueId},
    precision::masks,
};

/// These write a fill value into chosen places, or read no values at all.
const FILLERS: &[&str] = &["Where", "Pad", "ScatterElements", "ScatterND", "Shape", "Size", "IsNaN"];
/// These take an infinity as a bound.
const COMPARERS: &[&str] = &[
    "Clip",
    "Min",
    "Max",
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "ReduceMin",
    "ReduceMax",
    "ArgMin",
    "ArgMax",
    "TopK",
    "MaxPool",
    "NonMaxSuppression",
];
/// These give no weight to a score of -inf.
const NORMALISERS: &[&str] = &[
    "Softmax",
    "LogSoftmax",
    "BiasSoftmax",
    "ReduceLogSumExp",
    "Exp",
    "Sigmoid",
    "Attention",
    "MultiHeadAttention",
    "GroupQueryAttention",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Special {
    Nan,
    Infinity,
    NegativeInfinity,
}

impl Special {
    fn negated(self) -> Self {
        match self {
            Self::Nan => Self::Nan,
            Self::Infinity => Self::NegativeInfinity,
            Self::NegativeInfinity => Self::Infinity,
        }
    }
}

/// What a node does with a special value in one of its inputs.
enum Use {
    Intended,
    /// Its outputs hold this one.
    PassedOn(Special),
    Arithmetic,
}

/// Whether every path from the value ends in a node that is meant to be given it.
pub fn is_intended(graph: &Operators, value: ValueId, special: Special) -> bool {
    let mut seen = HashSet::new();
    let mut open = vec![(value, special)];
    while let Some((value, special)) = open.pop() {
        if !seen.insert((value, special)) {
            continue;
        }
        let Some(results) = holder_outputs(graph, value) else {
            return false;
        };
        open.extend(results.into_iter().map(|result| (result, special)));
        for &reader in &graph.values[value].readers {
            let operator = &graph.nodes[reader];
            // A node that holds a reader is listed as one too, and then has no such input.
            for position in (0..operator.inputs.len()).filter(|&position| operator.input(position) == Some(value)) {
                if let Some(parameter) = parameter(graph, reader, position) {
                    open.push((parameter, special));
                    continue;
                }
                match use_by(graph, reader, position, special) {
                    Use::Intended => {}
                    Use::PassedOn(passed) => open.extend(operator.makes().map(|made| (made, passed))),
                    Use::Arithmetic => return false,
                }
            }
        }
    }
    true
}

fn use_by(graph: &Operators, node: NodeId, position: usize, special: Special) -> Use {
    let op = graph.proto(node).op_type();
    match (op, special) {
        _ if FILLERS.contains(&op) => Use::Intended,
        _ if masks::moves_elements(op) => Use::PassedOn(special),
        (_, Special::Nan) => Use::Arithmetic,
        _ if COMPARERS.contains(&op) => Use::Intended,
        ("Neg", _) => Use::PassedOn(special.negated()),
        ("Sub", _) if position == 1 => Use::PassedOn(special.negated()),
        ("Add" | "Sum" | "Sub", _) => Use::PassedOn(special),
        (_, Special::NegativeInfinity) if NORMALISERS.contains(&op) => Use::Intended,
        _ => Use::Arithmetic,
    }
}

/// What an operand is called inside a function's body, or inside a `Loop` or `Scan`.
fn parameter(graph: &Operators, holder: NodeId, position: usize) -> Option<ValueId> {
    let &body = graph.nodes[holder].bodies.first()?;
    *graph.bodies[body].inputs.get(position)?
}

/// What the value is called outside the bodies that return it. `None` if it is an output of the model.
fn holder_outputs(graph: &Operators, value: ValueId) -> Option<Vec<ValueId>> {
    let own = graph.values[value].body;
    if own == MAIN && graph.main().outputs.contains(&Some(value)) {
        return None;
    }
    let held = graph.values[value]
        .readers
        .iter()
        .flat_map(|&reader| &graph.nodes[reader].bodies);
    Some(held.chain([&own]).flat_map(|&body| returned_as(graph, body, value)).collect())
}

fn returned_as(graph: &Operators, body: BodyId, value: ValueId) -> Vec<ValueId> {
    let Some(holder) = graph.bodies[body].holder() else {
        return Vec::new();
    };
    // The first output of a Loop's body is its condition.
    let results = graph.bodies[body].outputs.iter().skip(graph.proto(holder).is("Loop").into());
    let pairs = results.zip(&graph.nodes[holder].outputs);
    pairs
        .filter(|(result, _)| **result == Some(value))
        .filter_map(|(_, &output)| output)
        .collect()
}
