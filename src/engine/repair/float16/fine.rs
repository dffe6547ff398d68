//! What float16 is too coarse for, though it is in range: epsilons, the tails of exponentials, and positions.

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::{growth::Growth, reasons::Judge};
use crate::{
    engine::repair::Kept,
    graph::{
        operators::{NodeId, ValueId},
        precision::masks::{only_moves, passes_mask_on},
    },
    tensor::{DType, brief},
};

/// What an epsilon passes through on its way to the division that it guards.
const GUARD_PATH: [&str; 10] = [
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

/// One for each of the list, and none of them set.
fn flags<Id, T>(list: &TiSlice<Id, T>) -> TiVec<Id, bool> {
    ti_vec![false; list.len()]
}

impl Judge<'_> {
    /// An epsilon matters only where all else is 0, as on a row of padding that the samples may not have.
    pub fn keep_guard(&mut self, constant: ValueId) {
        let graph = &self.typed.graph;
        let why = format!(
            "the constant `{}`, {}, underflows",
            graph.values[constant].name,
            brief(self.peaks[constant])
        );
        // Each value with whether it is still the constant itself.
        let mut open = vec![(constant, true)];
        let mut seen = flags(&graph.nodes);
        while let Some((value, is_constant)) = open.pop() {
            for &reader in &graph.values[value].readers {
                let operator = &graph.nodes[reader];
                let op = graph.proto(reader).op_type();
                let is_inverse = graph
                    .producer(value)
                    .is_some_and(|maker| matches!(graph.proto(maker).op_type(), "Reciprocal" | "Pow" | "Div"));
                let divides = op == "Div" && operator.input(1) == Some(value);
                let passes_on = GUARD_PATH.contains(&op)
                    || (divides && operator.input(0).is_some_and(|one| graph.constant(one).is_some()));
                let is_guarded = is_constant || passes_on || divides || op == "Log" || (op == "Mul" && is_inverse);
                if !is_guarded || operator.is_holder() || std::mem::replace(&mut seen[reader], true) {
                    continue;
                }
                self.keep(reader, || why.clone());
                if is_constant || passes_on {
                    open.extend(operator.makes().map(|made| (made, is_constant && op == "Cast")));
                }
            }
        }
    }

    /// The tail of a softmax or a sigmoid is 0 in float16, and its logarithm is then infinite.
    pub fn keep_vanishing(&mut self) {
        let graph = &self.typed.graph;
        let mut vanishes = flags(&graph.values);
        let passes_on = |op: &str| passes_mask_on(op) || matches!(op, "ReduceMean" | "ReduceSum");
        for &node in &graph.order {
            let (operator, op) = (&graph.nodes[node], graph.proto(node).op_type());
            let goes_on = passes_on(op) && operator.reads().any(|value| vanishes[value]);
            operator
                .makes()
                .for_each(|value| vanishes[value] = goes_on || VANISHING.contains(&op));
        }

        let mut is_needed = flags(&graph.values);
        for &node in graph.order.iter().rev() {
            let (operator, op) = (&graph.nodes[node], graph.proto(node).op_type());
            let is_logarithm = op == "Log" && operator.reads().any(|value| vanishes[value]);
            if is_logarithm || operator.makes().any(|value| is_needed[value]) {
                self.keep(node, || "it is part of the logarithm of a number that float16 would round to 0".into());
                if !VANISHING.contains(&op) {
                    operator.reads().for_each(|value| is_needed[value] |= vanishes[value]);
                }
            }
        }
    }

    /// A position multiplies the error of its frequency. Gives the nodes whose constants must not be rounded either.
    pub fn keep_frequencies(&mut self, growth: &TiSlice<ValueId, Growth>) -> Kept {
        let (typed, graph) = (self.typed, &self.typed.graph);
        let is_angle = |&node: &NodeId| graph.proto(node).is("Sin") || graph.proto(node).is("Cos");
        let angles = graph
            .order
            .iter()
            .copied()
            .filter(is_angle)
            .filter_map(|node| graph.nodes[node].input(0));
        let mut open: Vec<_> = angles.filter(|&angle| growth[angle] == Growth::LongSum).collect();
        let mut nodes = Kept::new();
        while let Some(value) = open.pop() {
            let Some(node) = graph.producer(value).filter(|&node| nodes.insert(node)) else {
                continue;
            };
            self.keep(node, || "it computes frequencies, whose error each position multiplies".into());
            let follows = |&operand: &ValueId| {
                // A constant varies once it is expanded to the size of a batch.
                let is_moved = graph
                    .producer(operand)
                    .is_some_and(|maker| only_moves(graph.proto(maker).op_type()));
                let is_part = matches!(growth[operand], Growth::Constant | Growth::LongSum);
                typed.float(operand).is_some() && (is_part || is_moved)
            };
            open.extend(graph.nodes[node].reads().filter(follows));
        }
        nodes
    }

    /// float16 has no odd number past 2048. Positions and sizes may grow past that on longer inputs than the samples.
    pub fn keep_counting(&mut self) {
        let (typed, graph) = (self.typed, &self.typed.graph);
        let varies = graph.varying();
        let mut counts = flags(&graph.values);
        for (input, _) in graph.inputs() {
            counts[input] = graph.signature(input).shape.is_some_and(|shape| shape.len() <= 1);
        }
        for &node in &graph.order {
            let (operator, proto) = (&graph.nodes[node], graph.proto(node));
            let floats = || operator.reads().filter(|&value| typed.float(value).is_some());
            let starts = proto.is("Range") || (proto.is("Cast") && typed.cast_source(node).is_none());
            let goes_on = floats().any(|value| counts[value]) && floats().all(|value| counts[value] || !varies[value]);
            operator.makes().for_each(|value| counts[value] = starts || goes_on);
        }

        let mut is_needed = flags(&graph.values);
        for &node in graph.order.iter().rev() {
            let (operator, proto) = (&graph.nodes[node], graph.proto(node));
            let is_counted = operator.makes().all(|value| counts[value]);
            let is_angle = proto.is("Sin") || proto.is("Cos");
            let to_integers =
                proto.is("Cast") && operator.makes().all(|value| typed.types[value].is_some_and(DType::is_integer));
            if is_counted && (is_angle || to_integers || operator.makes().any(|value| is_needed[value])) {
                self.keep(node, || {
                    "it computes with positions or sizes, which float16 holds exactly only up to 2048".into()
                });
                operator
                    .reads()
                    .filter(|&value| typed.float(value).is_some())
                    .for_each(|value| is_needed[value] = true);
            }
            if proto.is("Resize") || proto.is("Upsample") {
                operator.reads().skip(1).for_each(|value| is_needed[value] = true);
            }
        }
    }
}
