//! What depends on the length of an input, and what decides the length of a result.

use std::collections::HashSet;

use super::conversion::{is_float, makes_floats};
use crate::{
    engine::{census::Census, repair::Kept},
    format::onnx::proto::NodeProto,
    graph::{
        operators::{NodeId, ValueId},
        precision::Typed,
    },
    tensor::Tensor,
};

/// The axes of an operand that has more than this are not looked at.
const MAX_RANK: i64 = 64;

/// One node, with what a census without pins knows of its operands: only the extents that every input gives.
struct Summing<'a> {
    shapes: &'a Census,
    node: NodeId,
}

/// How many terms an operator adds up for one element of its result.
///
/// `None` if they are as many as an input is long, for all that the graph says.
pub fn fixed_terms(shapes: &Census, node: NodeId) -> Option<usize> {
    Summing { shapes, node }.count()
}

/// The value, if the census has computed it or the file holds it.
pub fn known_value(shapes: &Census, value: ValueId) -> Option<Tensor> {
    shapes.facts[value].value().cloned().or_else(|| shapes.graph.constant(value))
}

fn product(mut extents: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    extents.try_fold(1usize, |count, extent| Some(count.saturating_mul(extent?)))
}

impl Summing<'_> {
    fn count(&self) -> Option<usize> {
        let graph = &self.shapes.graph;
        let proto = graph.proto(self.node);
        let attribute = |name: &str| proto.find(name).map(|attribute| attribute.i());
        match proto.op_type() {
            "MatMul" if self.rank(1) > Some(1) => self.along(0, [-1]).or_else(|| self.along(1, [-2])),
            "MatMul" => self.along(0, [-1]),
            "Gemm" => {
                let axis_of_a = if attribute("transA").unwrap_or(0) == 0 { 1 } else { 0 };
                let axis_of_b = attribute("transB").unwrap_or(0);
                self.along(0, [axis_of_a]).or_else(|| self.along(1, [axis_of_b]))
            }
            "Einsum" => self.of_einsum(proto.find("equation")?.s()),
            "DFT" => self.along_all_from(1),
            "GlobalAveragePool" => self.along_all_from(2),
            "Softmax" | "LogSoftmax" if graph.opset(self.node) < Some(13) => match attribute("axis").unwrap_or(1) {
                axis @ 0.. => self.along_all_from(axis),
                axis => self.along(0, axis.max(-MAX_RANK)..0),
            },
            "Softmax" | "LogSoftmax" => self.along(0, [attribute("axis").unwrap_or(-1)]),
            _ => self.of_reduction(proto),
        }
    }

    fn operand(&self, position: usize) -> Option<ValueId> {
        self.shapes.graph.nodes[self.node].input(position)
    }

    fn rank(&self, position: usize) -> Option<i64> {
        Some(self.shapes.facts[self.operand(position)?].extents()?.len() as i64)
    }

    /// How many elements the operand at this position has along these axes.
    fn along(&self, position: usize, axes: impl IntoIterator<Item = i64>) -> Option<usize> {
        let extents = self.shapes.facts[self.operand(position)?].extents()?;
        let extent = |axis: i64| *extents.get(axis.checked_rem_euclid(extents.len() as i64)? as usize)?;
        product(axes.into_iter().map(extent))
    }

    fn along_all_from(&self, first_axis: i64) -> Option<usize> {
        self.along(0, first_axis..self.rank(0)?)
    }

    fn of_reduction(&self, proto: &NodeProto) -> Option<usize> {
        let axes = match self.operand(1) {
            Some(axes) => known_value(self.shapes, axes)?.integers()?,
            None => proto.find("axes").map(|axes| axes.ints.clone()).unwrap_or_default(),
        };
        if axes.is_empty() {
            self.along_all_from(0)
        } else {
            self.along(0, axes)
        }
    }

    fn of_einsum(&self, equation: &[u8]) -> Option<usize> {
        let equation = String::from_utf8_lossy(equation).replace(' ', "");
        let (operands, result) = equation.split_once("->")?;
        let extent_of = |letter: char| {
            operands.split(',').enumerate().find_map(|(position, letters)| {
                let extents = self.shapes.facts[self.operand(position)?].extents()?;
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
        let is_summed = |&letter: &char| letter.is_ascii_alphabetic() && !result.contains(letter);
        let summed: HashSet<_> = operands.chars().filter(is_summed).collect();
        product(summed.into_iter().map(extent_of))
    }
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
pub fn deciding_sizes(typed: &Typed) -> Kept {
    let graph = &typed.graph;
    let sizes_of = |node: NodeId| {
        let positions = size_operands(graph.proto(node).op_type()).iter();
        positions.filter_map(move |&position| graph.nodes[node].input(position))
    };
    let mut open: Vec<_> = graph.nodes.keys().flat_map(sizes_of).collect();
    let mut nodes = Kept::new();
    while let Some(value) = open.pop() {
        let Some(node) = graph.producer(value) else { continue };
        let operator = &graph.nodes[node];
        let proto = graph.proto(node);
        if graph.reads_only_shape(node) || !nodes.insert(node) {
            continue;
        }
        // A count of the elements that pass a test, as in a detector, depends on every layer and on none of
        // them finely.
        let follows_floats = is_float(typed, value) || proto.is("Cast");
        let results = operator.bodies.iter().flat_map(|&body| graph.bodies[body].results());
        let sources = operator.reads().chain(results);
        open.extend(sources.filter(|&source| follows_floats || !is_float(typed, source)));
    }
    nodes.retain(|&node| makes_floats(typed, node) || graph.proto(node).is("Cast"));
    nodes
}
