//! What depends on the length of an input, and what decides the length of a result.

use std::collections::HashSet;

use crate::{
    engine::census::Census,
    graph::{
        operators::{NodeId, ValueId},
        precision::Typed,
    },
};

/// How many terms an operator adds up for one element of its result.
#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    Fixed(usize),
    /// As many as an input is long, for all that the graph says.
    Free,
}

/// `shapes` is a census without pins, so it knows only the extents that every input gives.
pub fn terms(shapes: &Census, node: NodeId) -> Terms {
    let graph = &shapes.graph;
    let (operator, proto) = (&graph.nodes[node], graph.proto(node));
    let extents = |position: usize| shapes.facts[operator.input(position)?].extents();
    let along = |position: usize, axes: &[i64]| {
        let extents = extents(position)?;
        let rank = extents.len() as i64;
        let extent = |&axis: &i64| *extents.get(axis.checked_rem_euclid(rank)? as usize)?;
        axes.iter()
            .map(extent)
            .try_fold(1usize, |count, extent| Some(count.saturating_mul(extent?)))
    };
    let from_axis = |first: i64| along(0, &Vec::from_iter(first..extents(0)?.len() as i64));
    let int = |name: &str| proto.find(name).map(|attribute| attribute.i());

    let count = match proto.op_type() {
        "MatMul" => along(0, &[-1]).or_else(|| along(1, &[-2]).filter(|_| extents(1).is_some_and(|all| all.len() > 1))),
        "Gemm" => along(0, &[1 - int("transA").unwrap_or(0).min(1)]).or(along(1, &[int("transB").unwrap_or(0)])),
        "Einsum" => einsum_terms(shapes, node),
        "DFT" => from_axis(1),
        "GlobalAveragePool" => from_axis(2),
        "Softmax" | "LogSoftmax" if graph.opset(node) < Some(13) => match int("axis").unwrap_or(1) {
            axis @ 0.. => from_axis(axis),
            axis => along(0, &Vec::from_iter(axis.max(-64)..0)),
        },
        "Softmax" | "LogSoftmax" => along(0, &[int("axis").unwrap_or(-1)]),
        _ => {
            let axes = match operator.input(1) {
                Some(axes) => shapes.facts[axes]
                    .value()
                    .cloned()
                    .or(graph.constant(axes))
                    .and_then(|axes| axes.integers()),
                None => Some(proto.find("axes").map(|axes| axes.ints.clone()).unwrap_or_default()),
            };
            axes.and_then(|axes| if axes.is_empty() { from_axis(0) } else { along(0, &axes) })
        }
    };
    count.map_or(Terms::Free, Terms::Fixed)
}

fn einsum_terms(shapes: &Census, node: NodeId) -> Option<usize> {
    let graph = &shapes.graph;
    let equation = String::from_utf8_lossy(graph.proto(node).find("equation")?.s()).replace(' ', "");
    let (operands, result) = equation.split_once("->")?;
    let extent_of = |letter: char| {
        operands.split(',').enumerate().find_map(|(position, letters)| {
            let extents = shapes.facts[graph.nodes[node].input(position)?].extents()?;
            let index = letters.find(letter)?;
            // Past an ellipsis, the axes are counted from the end.
            let is_past_ellipsis = letters[..index].contains('.');
            let axis = if is_past_ellipsis {
                extents.len().checked_sub(letters.len() - index)?
            } else {
                index
            };
            *extents.get(axis)?
        })
    };
    let summed: HashSet<_> = operands
        .chars()
        .filter(|&letter| letter.is_ascii_alphabetic() && !result.contains(letter))
        .collect();
    summed
        .into_iter()
        .try_fold(1usize, |count, letter| Some(count.saturating_mul(extent_of(letter)?)))
}

/// The operands of an operator that say how large its result is.
fn size_operands(op: &str) -> &'static [usize] {
    match op {
        "Range" => &[0, 1, 2],
        "ConstantOfShape" | "Loop" => &[0],
        "Expand" | "Pad" | "Reshape" | "Tile" => &[1],
        "Slice" => &[1, 2],
        "Resize" => &[2, 3],
        _ => &[],
    }
}

/// The nodes whose floats are rounded to a size, as a speech model's durations are.
///
/// The least error moves some such number past a whole one, on some input, and the result has another shape.
pub fn deciding_sizes(typed: &Typed) -> HashSet<NodeId> {
    let graph = &typed.graph;
    let sizes_of = |node: NodeId| {
        let positions = size_operands(graph.proto(node).op_type()).iter();
        positions.filter_map(move |&position| graph.nodes[node].input(position))
    };
    let mut open: Vec<_> = graph.nodes.keys().flat_map(sizes_of).collect();
    let mut nodes = HashSet::new();
    let is_float = |value: ValueId| typed.float(value).is_some();
    while let Some(value) = open.pop() {
        let Some(node) = graph.producer(value) else { continue };
        let (operator, proto) = (&graph.nodes[node], graph.proto(node));
        if proto.is("Shape") || proto.is("Size") || !nodes.insert(node) {
            continue;
        }
        // A count of the elements that pass a test, as in a detector, depends on every layer and on none of them finely.
        let follows_floats = is_float(value) || proto.is("Cast");
        let results = operator.bodies.iter().flat_map(|&body| graph.bodies[body].results());
        open.extend(
            operator
                .reads()
                .chain(results)
                .filter(|&operand| follows_floats || !is_float(operand)),
        );
    }
    nodes.retain(|&node| {
        let operator = &graph.nodes[node];
        operator.makes().any(is_float) || graph.proto(node).is("Cast")
    });
    nodes
}
