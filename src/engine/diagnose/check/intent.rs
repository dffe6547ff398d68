//! Whether a graph uses an infinity or a NaN on purpose, as an attention mask or a bound does.

use crate::graph::{
    operators::{NodeId, Operators, Step, Use, ValueId},
    precision::masks,
};

/// These write a fill value into chosen places, or read no values at all.
const FILLERS: &[&str] = &["Where", "Pad", "ScatterElements", "ScatterND", "Shape", "Size", "IsNaN"];
/// These too take an infinity as a bound, besides the comparisons of [`masks::takes_bound`].
const COMPARERS: &[&str] = &[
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Special {
    Nan,
    Infinity,
    NegativeInfinity,
}

impl Special {
    pub fn of(nonfinite: f64) -> Self {
        match nonfinite {
            f64::INFINITY => Self::Infinity,
            f64::NEG_INFINITY => Self::NegativeInfinity,
            _ => Self::Nan,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nan => "NaN",
            Self::Infinity => "Inf",
            Self::NegativeInfinity => "-Inf",
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Nan => Self::Nan,
            Self::Infinity => Self::NegativeInfinity,
            Self::NegativeInfinity => Self::Infinity,
        }
    }
}

/// Whether every path from the value ends in a node that is meant to be given it.
pub fn is_intended(graph: &Operators, value: ValueId, special: Special) -> bool {
    !graph.any_path(value, special, |used, special| match used {
        Use::Operand { node, position } => find_misuse(graph, node, position, special),
        Use::ModelOutput => Step::Found,
    })
}

/// A path ends where the special value is meant to be, and is found where it goes into arithmetic.
fn find_misuse(graph: &Operators, node: NodeId, position: usize, special: Special) -> Step<Special> {
    let op = graph.proto(node).op_type();
    match (op, special) {
        _ if FILLERS.contains(&op) => Step::Ends,
        _ if masks::moves_elements(op) => Step::PassesOn(special),
        (_, Special::Nan) => Step::Found,
        _ if masks::takes_bound(op) || COMPARERS.contains(&op) => Step::Ends,
        ("Neg", _) => Step::PassesOn(special.negated()),
        ("Sub", _) if position == 1 => Step::PassesOn(special.negated()),
        ("Add" | "Sum" | "Sub", _) => Step::PassesOn(special),
        (_, Special::NegativeInfinity) if NORMALISERS.contains(&op) => Step::Ends,
        _ => Step::Found,
    }
}
