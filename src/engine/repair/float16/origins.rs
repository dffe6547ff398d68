//! Where a value comes from: the same activation as another, a count of positions, or its own last iteration.

use std::collections::HashSet;

use typed_index_collections::TiSlice;

use super::ranges::Ranges;
use crate::{
    engine::census::Census,
    graph::{
        operators::{NodeId, Operators, ValueId},
        precision::masks::{only_moves, passes_mask_on},
    },
};

/// With constants for their other operands, these give their operand again, in another size, sign or shape.
const RESTATING: &[&str] = &[
    "Abs",
    "Add",
    "Cast",
    "Div",
    "Flatten",
    "Identity",
    "Mul",
    "Neg",
    "Relu",
    "Squeeze",
    "Sub",
    "Transpose",
    "Unsqueeze",
];
const COUNTING: &[&str] = &["CumSum", "NonZero", "Range", "ReduceSum", "Shape", "Size"];

/// The activation that the value only restates.
pub fn origin(graph: &Operators, varies: &TiSlice<ValueId, bool>, mut value: ValueId) -> ValueId {
    while let Some(operand) = restated(graph, varies, value) {
        value = operand;
    }
    value
}

/// The operand that the value's producer gives again, if that is all that it does.
fn restated(graph: &Operators, varies: &TiSlice<ValueId, bool>, value: ValueId) -> Option<ValueId> {
    let maker = graph.producer(value)?;
    let operator = &graph.nodes[maker];
    let op = graph.proto(maker).op_type();
    if matches!(op, "Reshape" | "Expand") {
        return operator.input(0);
    }
    if !RESTATING.contains(&op) || operator.inputs.iter().flatten().count() > 2 {
        return None;
    }
    let varying: Vec<_> = operator.reads().filter(|&operand| varies[operand]).collect();
    match varying[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// Whether the node multiplies an activation by itself, however that is spelt.
pub fn is_square(graph: &Operators, varies: &TiSlice<ValueId, bool>, node: NodeId) -> bool {
    let origin_of = |position| Some(origin(graph, varies, graph.nodes[node].input(position)?));
    let Some((first, second)) = origin_of(0).zip(origin_of(1)) else {
        return false;
    };
    let is_computed_twice = |(a, b): (NodeId, NodeId)| {
        a != b && graph.proto(a).op_type() == graph.proto(b).op_type() && graph.nodes[a].inputs == graph.nodes[b].inputs
    };
    first == second || graph.producer(first).zip(graph.producer(second)).is_some_and(is_computed_twice)
}

/// Whether the integers are lengths or positions, which grow with the input.
pub fn is_count(ranges: &Ranges, shapes: &Census, integers: ValueId) -> bool {
    let graph = &ranges.typed.graph;
    let mut open = vec![integers];
    let mut seen = HashSet::new();
    while let Some(value) = open.pop() {
        let is_wide = ranges.typed.types[value].is_some_and(|dtype| dtype.is_integer() && dtype.size() > 2);
        let is_known = shapes.facts[value].value().is_some();
        if !is_wide || is_known || !seen.insert(value) {
            continue;
        }
        let Some(maker) = graph.producer(value) else {
            // A mask has only zeros and ones, and a picture has more axes.
            let is_flat = shapes.facts[value].extents().is_none_or(|extents| extents.len() <= 2);
            if is_flat && ranges.peaks[value] > 1.0 && graph.constant(value).is_none() {
                return true;
            }
            continue;
        };
        let operator = &graph.nodes[maker];
        match graph.proto(maker).op_type() {
            op if COUNTING.contains(&op) => return true,
            "Abs" | "Concat" | "Max" | "Min" | "Where" => open.extend(operator.reads()),
            op if only_moves(op) => open.extend(operator.input(0)),
            op if passes_mask_on(op) => open.extend(operator.reads()),
            _ => {}
        }
    }
    false
}

/// Whether a loop's `state` gets to `next` by way of a sum, and of no operator that `limits` it.
pub fn accumulates(graph: &Operators, state: ValueId, next: ValueId, limits: impl Fn(&str) -> bool) -> bool {
    // Each value with whether something has been added on the way to it.
    let mut open = vec![(state, false)];
    let mut seen = HashSet::new();
    while let Some((value, has_grown)) = open.pop() {
        if value == next && has_grown {
            return true;
        }
        if !seen.insert((value, has_grown)) {
            continue;
        }
        for &reader in &graph.values[value].readers {
            let operator = &graph.nodes[reader];
            let op = graph.proto(reader).op_type();
            let adds = matches!(op, "Add" | "Gemm" | "Sub" | "Sum") || operator.is_holder();
            if !limits(op) && op != "Shape" {
                open.extend(operator.makes().map(|made| (made, has_grown || adds)));
            }
        }
    }
    false
}
