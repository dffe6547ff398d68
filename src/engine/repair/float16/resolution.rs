//! What float16 is too coarse for, though it is in range: epsilons, the tails of exponentials, and positions.

use std::collections::HashSet;

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::{conversion::float_operands, growth::Growth, reasons::Reasons};
use crate::{
    engine::repair::Kept,
    graph::{
        operators::{NodeId, Operators, ValueId},
        precision::masks::{only_moves, passes_mask_on},
    },
    tensor::{DType, brief},
};

/// What an epsilon passes through on its way to the division that it guards.
const EPSILON_PATH: [&str; 10] = [
    "Sqrt",
    "Pow",
    "Reciprocal",
    "Expand",
    "Reshape",
    "Unsqueeze",
    "Squeeze",
    "Cast",
    "Identity",
    "Tile",
];

/// Their results fall towards 0 as fast as an exponential.
const VANISHING: [&str; 4] = ["Exp", "Sigmoid", "Softmax", "Softplus"];

/// Whether something holds of each value.
type Marks = TiVec<ValueId, bool>;

fn unmarked(graph: &Operators) -> Marks {
    ti_vec![false; graph.values.len()]
}

/// Goes through the graph in order, and marks the results of each node for which `holds`, given the marks so far.
fn mark_results(graph: &Operators, mut marks: Marks, holds: impl Fn(NodeId, &Marks) -> bool) -> Marks {
    for &node in &graph.order {
        let is_marked = holds(node, &marks);
        for value in graph.nodes[node].makes() {
            marks[value] = is_marked;
        }
    }
    marks
}

/// The operator that makes the value.
fn made_by(graph: &Operators, value: ValueId) -> Option<&str> {
    Some(graph.proto(graph.producer(value)?).op_type())
}

fn takes_angle(graph: &Operators, node: NodeId) -> bool {
    graph.proto(node).is("Sin") || graph.proto(node).is("Cos")
}

impl Reasons<'_> {
    /// An epsilon matters only where all else is 0, as on a row of padding that the samples may not have.
    pub fn keep_epsilon_path(&mut self, epsilon: ValueId) {
        let graph = &self.typed.graph;
        let name = &graph.values[epsilon].name;
        let why = format!("the constant `{name}`, {}, underflows", brief(self.peaks[epsilon]));
        // Each value with whether it is still the epsilon itself.
        let mut open = vec![(epsilon, true)];
        let mut seen = HashSet::new();
        while let Some((value, is_epsilon)) = open.pop() {
            let is_inverse = matches!(made_by(graph, value), Some("Reciprocal" | "Pow" | "Div"));
            for &reader in &graph.values[value].readers {
                let operator = &graph.nodes[reader];
                let op = graph.proto(reader).op_type();
                let divides = op == "Div" && operator.input(1) == Some(value);
                let inverts = divides && operator.input(0).is_some_and(|dividend| graph.constant(dividend).is_some());
                let passes_on = is_epsilon || inverts || EPSILON_PATH.contains(&op);
                let is_guarded = divides || op == "Log" || (op == "Mul" && is_inverse);
                let is_on_path = (passes_on || is_guarded) && !operator.is_holder();
                if !is_on_path || !seen.insert(reader) {
                    continue;
                }
                self.keep(reader, &why);
                if passes_on {
                    open.extend(operator.makes().map(|made| (made, is_epsilon && op == "Cast")));
                }
            }
        }
    }

    /// The tail of a softmax or a sigmoid is 0 in float16, and its logarithm is then infinite.
    pub fn keep_vanishing(&mut self) {
        let graph = &self.typed.graph;
        let vanishes = mark_results(graph, unmarked(graph), |node, vanishes| {
            let op = graph.proto(node).op_type();
            let passes_on = passes_mask_on(op) || matches!(op, "ReduceMean" | "ReduceSum");
            VANISHING.contains(&op) || (passes_on && graph.nodes[node].reads().any(|value| vanishes[value]))
        });

        let mut is_needed = unmarked(graph);
        for &node in graph.order.iter().rev() {
            let operator = &graph.nodes[node];
            let op = graph.proto(node).op_type();
            let is_logarithm = op == "Log" && operator.reads().any(|value| vanishes[value]);
            let feeds_logarithm = operator.makes().any(|value| is_needed[value]);
            if !is_logarithm && !feeds_logarithm {
                continue;
            }
            self.keep(node, "it is part of the logarithm of a number that float16 would round to 0");
            if !VANISHING.contains(&op) {
                for value in operator.reads() {
                    is_needed[value] |= vanishes[value];
                }
            }
        }
    }

    /// A position multiplies the error of its frequency. So its constants must not be rounded either.
    pub fn keep_frequencies(&mut self, growth: &TiSlice<ValueId, Growth>) {
        let typed = self.typed;
        let graph = &typed.graph;
        let is_part_of_angle = |&operand: &ValueId| {
            // A constant varies once it is expanded to the size of a batch.
            let is_moved = made_by(graph, operand).is_some_and(only_moves);
            is_moved || matches!(growth[operand], Growth::Constant | Growth::LongSum)
        };
        let sines = graph.order.iter().filter(|&&node| takes_angle(graph, node));
        let angles = sines.filter_map(|&node| graph.nodes[node].input(0));
        let mut open: Vec<_> = angles.filter(|&angle| growth[angle] == Growth::LongSum).collect();
        let mut nodes = Kept::new();
        while let Some(value) = open.pop() {
            if let Some(node) = graph.producer(value)
                && nodes.insert(node)
            {
                self.keep(node, "it computes frequencies, whose error each position multiplies");
                open.extend(float_operands(typed, node).filter(is_part_of_angle));
            }
        }
        self.with_weights.extend(nodes);
    }

    /// float16 has no odd number past 2048. Positions and sizes may grow past that on longer inputs than the samples.
    pub fn keep_counting(&mut self) {
        let typed = self.typed;
        let graph = &typed.graph;
        let counts = self.counts();
        let mut is_needed = unmarked(graph);
        for &node in graph.order.iter().rev() {
            let operator = &graph.nodes[node];
            let proto = graph.proto(node);
            let is_integer = |value: ValueId| typed.types[value].is_some_and(DType::is_integer);
            let casts_to_integers = proto.is("Cast") && operator.makes().all(is_integer);
            let must_be_exact =
                takes_angle(graph, node) || casts_to_integers || operator.makes().any(|value| is_needed[value]);
            if must_be_exact && operator.makes().all(|value| counts[value]) {
                self.keep(node, "it computes with positions or sizes, which float16 holds exactly only up to 2048");
                for value in float_operands(typed, node) {
                    is_needed[value] = true;
                }
            }
            if proto.is("Resize") || proto.is("Upsample") {
                for setting in operator.reads().skip(1) {
                    is_needed[setting] = true;
                }
            }
        }
    }

    /// Marks the values that are computed from positions, sizes and constants alone.
    fn counts(&self) -> Marks {
        let typed = self.typed;
        let graph = &typed.graph;
        let varies = graph.varying();
        let mut flat_inputs = unmarked(graph);
        for (input, _) in graph.inputs() {
            flat_inputs[input] = graph.signature(input).shape.is_some_and(|shape| shape.len() <= 1);
        }
        mark_results(graph, flat_inputs, |node, counts| {
            let proto = graph.proto(node);
            let starts = proto.is("Range") || (proto.is("Cast") && typed.cast_source(node).is_none());
            let reads_count = float_operands(typed, node).any(|value| counts[value]);
            let reads_activation = float_operands(typed, node).any(|value| varies[value] && !counts[value]);
            starts || (reads_count && !reads_activation)
        })
    }
}
