//! Numbers that are past float16's range on purpose.
//!
//! An attention mask holds the lowest float32, or some such number as -1e9, to say "nothing". A converter clamps it,
//! and a model that is exported in half precision has its own lowest number there.

use crate::{
    graph::operators::{Operators, Step, Use, ValueId},
    tensor::{HALF_MAX, Tensor},
};

/// No measurement is this large, so it stands for infinity.
const TYPE_LIMIT: f64 = 1e30;
/// A positive number makes a mask when it is subtracted. A smaller one is more likely a gain.
const LEAST_POSITIVE_MASK: f64 = 1e9;
/// The low numbers of two masks, and their sum.
const MOST_LEVELS: usize = 3;

/// Operators whose results are their operands' elements, moved about.
const MOVERS: &[&str] = &[
    "Cast",
    "CastLike",
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
];
/// Operators that choose each element of their result among those of their operands.
const CHOOSERS: &[&str] = &[
    "Clip",
    "Dropout",
    "Max",
    "Min",
    "Pad",
    "ScatterElements",
    "ScatterND",
    "Where",
];
/// To these, a constant that has become infinite is as good a bound as it was before.
const BOUNDED: &[&str] = &[
    "Clip",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Min",
];
/// What else a mask is built and applied with.
const ARITHMETIC: &[&str] = &["Add", "Div", "Mul", "Neg", "Sub", "Sum"];
/// Operators that ignore the elements that a mask has lowered. So does every kind of `Attention`.
const SELECTORS: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "BiasSoftmax",
    "GlobalMaxPool",
    "Hardmax",
    "LogSoftmax",
    "MaxPool",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMin",
    "Softmax",
    "TopK",
];

/// What a tensor's own numbers say of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Mask {
    /// It holds the limit of float32.
    Certain,
    /// It holds one large number among zeros and ones, or a few low ones among zeros. Only its use can tell.
    Possible,
}

impl Mask {
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let stats = tensor.stats();
        let large = if -stats.min >= stats.max { stats.min } else { stats.max };
        if large.is_nan() || (large > -HALF_MAX && large < LEAST_POSITIVE_MASK) {
            return None;
        }
        let is_certain = large.abs() >= TYPE_LIMIT;
        let mut fits = true;
        tensor.for_each_f64(|x| {
            let is_plain = if is_certain {
                x.abs() < HALF_MAX
            } else {
                x == 0.0 || x == 1.0
            };
            fits &= is_plain || x.is_infinite() || x.abs() == large.abs();
        });
        if fits && is_certain {
            return Some(Self::Certain);
        }
        (fits || is_sum_of_masks(tensor)).then_some(Self::Possible)
    }
}

/// As when a causal mask and one of padding, each with its own number, have been added up.
fn is_sum_of_masks(tensor: &Tensor) -> bool {
    let mut levels = Vec::new();
    let mut fits = tensor.stats().max == 0.0;
    tensor.for_each_f64(|x| {
        if fits && x != 0.0 && !levels.contains(&x) {
            levels.push(x);
            fits = x <= -HALF_MAX && levels.len() <= MOST_LEVELS;
        }
    });
    fits
}

/// The mask with its finite numbers within the limit, so that 0 times any of them is still 0.
pub(super) fn clamped(mask: &Tensor, limit: f32) -> Tensor {
    let clamp = |x: f32| if x.is_finite() { x.clamp(-limit, limit) } else { x };
    Tensor::from_f32(mask.shape().to_vec(), mask.to_f32().into_iter().map(clamp))
}

pub fn moves_elements(op: &str) -> bool {
    MOVERS.contains(&op)
}

/// Whether the operator only compares its operands, element by element.
pub fn takes_bound(op: &str) -> bool {
    BOUNDED.contains(&op)
}

/// Whether the operator computes no new number.
pub fn only_moves(op: &str) -> bool {
    moves_elements(op) || CHOOSERS.contains(&op)
}

/// Whether the operator's result is masked where an operand is.
pub fn passes_mask_on(op: &str) -> bool {
    only_moves(op) || ARITHMETIC.contains(&op)
}

/// Whether the value gets to a softmax or the like by the ways that a mask takes.
pub fn leads_to_selection(graph: &Operators, value: ValueId) -> bool {
    graph.any_path(value, (), |used, ()| {
        let Use::Operand { node, .. } = used else {
            return Step::Ends;
        };
        match graph.proto(node).op_type() {
            _ if graph.nodes[node].is_holder() => Step::Ends,
            op if SELECTORS.contains(&op) || op.ends_with("Attention") => Step::Found,
            op if passes_mask_on(op) => Step::PassesOn(()),
            _ => Step::Ends,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::onnx::proto::NodeProto,
        graph::edit::tests::{body, choice, operators},
    };

    #[test]
    fn a_mask_leaves_a_branch_by_its_own_output() {
        let inner = vec![
            NodeProto::of("Neg", &["mask"], "lowered"),
            NodeProto::of("Neg", &["gain"], "scaled"),
        ];
        let nodes = vec![
            choice(&body(&[], inner, &["lowered", "scaled"]), &["scores", "other"]),
            NodeProto::of("Softmax", &["scores"], "weights"),
        ];
        let graph = operators(body(&["x", "mask", "gain"], nodes, &["weights", "other"]));

        assert!(leads_to_selection(&graph, graph.find("mask").unwrap()));
        assert!(!leads_to_selection(&graph, graph.find("gain").unwrap()));
    }
}
