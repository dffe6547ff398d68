//! How far each value may grow on inputs that are larger or longer than the samples.
//!
//! A sample shows one size of each activation. Its square, or its sum over a sequence, may be any size on the
//! next input.

use typed_index_collections::TiVec;

use super::{
    lengths::{fixed_terms, known_value},
    origins::{accumulates, is_count, is_square, origin},
    ranges::Ranges,
};
use crate::{
    engine::census::Census,
    graph::{
        operators::{BodyId, Flow, MAIN, NodeId, Operators, ValueId},
        precision::masks::{only_moves, passes_mask_on},
    },
    tensor::{DType, HALF_MAX, brief},
};

/// Activations may be this many times those of the samples.
pub const MARGIN: f64 = 16.0;

const SQUASHING: &[&str] = &[
    "Cos",
    "Erf",
    "HardSigmoid",
    "Hardmax",
    "Sigmoid",
    "Sign",
    "Sin",
    "Softsign",
    "Tanh",
];
const EXPLODING: &[&str] = &["Cosh", "CumProd", "Det", "Exp", "ReduceProd", "Sinh"];
/// These divide by a deviation that they compute. `BatchNormalization` is given its own.
const NORMALISING: &[&str] = &[
    "BranchwiseRMSNorm",
    "EmbedLayerNormalization",
    "GatedRMSNorm",
    "GroupNorm",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "LpNormalization",
    "MeanVarianceNormalization",
    "QEmbedLayerNormalization",
    "QOrderedLayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
    "SkipGroupNorm",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
];
/// Besides the normalisations, these square or exponentiate their operand and bring it back to its size.
const SQUARING_INSIDE: &[&str] = &["CDist", "GlobalLpPool", "LRN", "LpPool", "ReduceL2", "ReduceLogSumExp"];
const SUMS: &[&str] = &["CumSum", "DFT", "ReduceL1", "ReduceL2", "ReduceSum"];
/// Besides those that a mask passes, these give a result of about their operand's size.
const KEEPING_SIZE: &[&str] = &[
    "Abs",
    "AveragePool",
    "GlobalAveragePool",
    "Mean",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "Relu",
];

/// From the mildest to the wildest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Growth {
    /// The same on every input.
    Constant,
    /// Weights that add up to 1, as a softmax gives.
    Shares,
    /// It has a bound of its own, as a `Tanh` or a mask has.
    Bounded,
    Linear,
    /// A product of two activations.
    Quadratic,
    /// It falls below float16's range as fast as its operand rises.
    Inverse,
    /// Its root is an ordinary activation again.
    Square,
    /// A position, a length, or a sum with that many terms.
    LongSum,
    /// Worse than a square.
    Power,
    /// It may come from a branch, or a row of a table, that the samples say nothing of.
    Unseen,
}

impl Growth {
    /// How many times its peak on the samples it may become. `None` has no limit.
    pub fn factor(self) -> Option<f64> {
        match self {
            Self::Constant | Self::Shares | Self::Bounded => Some(1.0),
            Self::Linear => Some(MARGIN),
            Self::Quadratic => Some(MARGIN * MARGIN),
            Self::Inverse | Self::Square | Self::LongSum | Self::Power | Self::Unseen => None,
        }
    }

    /// What a value with this growth and this peak on the samples is, if other inputs may take it out of range.
    pub fn danger(self, peak: f64) -> Option<String> {
        if let Some(factor) = self.factor() {
            let text = || format!("{}, which activations {MARGIN} times as large take past {HALF_MAX}", brief(peak));
            return (peak * factor > HALF_MAX).then(text);
        }
        let what = match self {
            Self::Inverse => "an inverse, which larger or smaller inputs take out of range",
            Self::LongSum => "a sum or a count that grows with the length of the input",
            Self::Unseen => "what other inputs may take from another branch, or a far larger row of a table",
            _ => "what grows as a square or a power of activations",
        };
        Some(what.into())
    }

    fn is_unlimited(self) -> bool {
        self >= Self::Square
    }
}

fn normalises(op: &str) -> bool {
    NORMALISING.contains(&op)
}

pub fn squares_inside(op: &str) -> bool {
    normalises(op) || SQUARING_INSIDE.contains(&op)
}

struct Analysis<'a> {
    ranges: &'a Ranges,
    graph: &'a Operators,
    shapes: &'a Census,
    varies: TiVec<ValueId, bool>,
    growth: TiVec<ValueId, Growth>,
}

pub fn growth_of(ranges: &Ranges, shapes: &Census) -> TiVec<ValueId, Growth> {
    let typed = &ranges.typed;
    let varies = typed.graph.varying();
    let at_first = |(&varies, &dtype): (&bool, &Option<DType>)| match (varies, dtype) {
        (false, _) => Growth::Constant,
        (true, Some(DType::Bool)) => Growth::Bounded,
        (true, _) => Growth::Linear,
    };
    let growth = varies.iter().zip(&typed.types).map(at_first).collect();
    let mut analysis = Analysis {
        ranges,
        graph: &typed.graph,
        shapes,
        varies,
        growth,
    };
    analysis.visit(MAIN);
    analysis.growth
}

impl Analysis<'_> {
    fn visit(&mut self, body: BodyId) {
        let graph = self.graph;
        for &node in &graph.bodies[body].order {
            if graph.nodes[node].is_holder() {
                self.visit_holder(node);
                continue;
            }
            let is_seen = self.ranges.has_run[node] || only_moves(graph.proto(node).op_type());
            let growth = if is_seen { self.of_result(node) } else { Growth::Unseen };
            for value in graph.nodes[node].makes() {
                if self.varies[value] && self.is_float(value) {
                    self.growth[value] = growth;
                }
            }
        }
    }

    fn visit_holder(&mut self, holder: NodeId) {
        let graph = self.graph;
        for &body in &graph.nodes[holder].bodies {
            self.pass(graph.flows_into(body));
            if graph.iterates(holder) {
                self.find_sums(holder, body);
            }
            self.visit(body);
            self.pass(graph.flows_out_of(body));
        }
    }

    fn pass(&mut self, flows: impl Iterator<Item = Flow>) {
        for Flow { from, to } in flows {
            self.growth[to] = self.growth[to].max(self.growth[from]);
        }
    }

    fn operand(&self, node: NodeId, position: usize) -> Growth {
        let operand = self.graph.nodes[node].input(position);
        operand.map_or(Growth::Constant, |value| self.growth[value])
    }

    fn is_float(&self, value: ValueId) -> bool {
        self.ranges.typed.types[value].is_some_and(DType::is_float)
    }

    fn float_operands(&self, node: NodeId) -> impl Iterator<Item = Growth> {
        let floats = self.graph.nodes[node].reads().filter(|&value| self.is_float(value));
        floats.map(|value| self.growth[value])
    }

    fn of_result(&self, node: NodeId) -> Growth {
        let operator = &self.graph.nodes[node];
        let proto = self.graph.proto(node);
        let first = self.operand(node, 0);
        let wildest = self.float_operands(node).max().unwrap_or(Growth::Linear);
        let is_long = || fixed_terms(self.shapes, node).is_none();
        let has_both_bounds = || {
            let as_operands = operator.input(1).is_some() && operator.input(2).is_some();
            let as_attributes = proto.find("min").is_some() && proto.find("max").is_some();
            as_operands || as_attributes
        };
        let averages = || self.ranges.only_picks[node] || self.float_operands(node).any(|of| of == Growth::Shares);
        let adds_up = || proto.find("reduction").is_some_and(|reduction| reduction.s() == b"add");
        let counts = || operator.input(0).is_some_and(|value| is_count(self.ranges, self.shapes, value));
        match proto.op_type() {
            "Softmax" => Growth::Shares,
            "Cast" | "CastLike" if counts() => Growth::LongSum,
            "Cast" | "CastLike" => first,
            "Range" => Growth::LongSum,
            "ConstantOfShape" => Growth::Bounded,
            "Clip" if has_both_bounds() => Growth::Bounded,
            op if SQUASHING.contains(&op) => Growth::Bounded,
            op if EXPLODING.contains(&op) && first > Growth::Bounded => Growth::Power,
            op if normalises(op) => Growth::Linear,
            "Log" | "ReduceLogSum" => first.min(Growth::Linear),
            "Sqrt" => root_of(first),
            "Reciprocal" => Growth::Inverse,
            "Pow" => self.of_power(node),
            "Div" => self.of_quotient(node),
            "Mul" => self.of_product(node),
            "MatMul" | "Gemm" | "Einsum" if !averages() && is_long() => self.of_product(node).max(Growth::LongSum),
            "MatMul" | "Gemm" | "Einsum" => self.of_product(node).max(Growth::Linear),
            "ReduceSumSquare" if is_long() => square_of(first).max(Growth::LongSum),
            "ReduceSumSquare" => square_of(first).max(Growth::Linear),
            op if SUMS.contains(&op) && is_long() => wildest.max(Growth::LongSum),
            "ScatterND" | "ScatterElements" if adds_up() => wildest.max(Growth::LongSum),
            _ if proto.is("Gather") && wildest == Growth::Constant && self.has_larger_rows(node) => Growth::Unseen,
            op if only_moves(op) && wildest == Growth::Constant => Growth::Linear,
            op if passes_mask_on(op) || KEEPING_SIZE.contains(&op) => wildest,
            _ => wildest.max(Growth::Linear),
        }
    }

    /// Whether other indices may pick far larger rows of the node's table.
    fn has_larger_rows(&self, node: NodeId) -> bool {
        let operator = &self.graph.nodes[node];
        let table = operator.input(0).and_then(|table| self.graph.constant(table));
        let largest = table.map_or(0.0, |table| table.stats().absmax());
        operator.makes().any(|picked| largest > self.ranges.peaks[picked] * MARGIN)
    }

    fn of_power(&self, node: NodeId) -> Growth {
        let base = self.operand(node, 0);
        let exponent = self.graph.nodes[node].input(1);
        match exponent.and_then(|exponent| Some(*known_value(self.shapes, exponent)?.stats())) {
            Some(stats) if stats.min < 0.0 => Growth::Inverse,
            Some(stats) if stats.max <= 0.5 => root_of(base),
            Some(stats) if stats.max <= 1.0 || base <= Growth::Bounded => base,
            Some(stats) if stats.max == 2.0 => square_of(base),
            _ => Growth::Power,
        }
    }

    fn of_quotient(&self, node: NodeId) -> Growth {
        let graph = self.graph;
        let operator = &graph.nodes[node];
        let divisor_maker = operator.input(1).and_then(|divisor| graph.producer(divisor));
        let is_own_sum =
            |sum: NodeId| graph.proto(sum).is("ReduceSum") && graph.nodes[sum].input(0) == operator.input(0);
        match (self.operand(node, 0), self.operand(node, 1)) {
            (dividend, Growth::Constant) => dividend,
            (Growth::Constant, _) => Growth::Inverse,
            _ if divisor_maker.is_some_and(is_own_sum) => Growth::Shares,
            // A mean, or a normalisation.
            (_, divisor) if divisor.is_unlimited() => Growth::Linear,
            (dividend, _) => dividend.max(Growth::Linear),
        }
    }

    fn of_product(&self, node: NodeId) -> Growth {
        let graph = self.graph;
        let [first, second] = [0, 1].map(|position| self.operand(node, position));
        let is_noise = |operand: ValueId| {
            let maker = graph.producer(origin(graph, &self.varies, operand));
            maker.is_some_and(|maker| graph.nodes[maker].is_random)
        };
        let milder = first.min(second);
        let wilder = first.max(second);
        if milder > Growth::Bounded && is_square(graph, &self.varies, node) {
            return square_of(wilder);
        }
        match (milder, wilder) {
            // A normalisation.
            (Growth::Linear | Growth::Quadratic, Growth::Inverse) => Growth::Linear,
            (Growth::Inverse, wilder) if wilder.is_unlimited() => Growth::Linear,
            // The exponential of a learnt deviation.
            (_, Growth::Power) if graph.nodes[node].reads().any(is_noise) => Growth::Linear,
            (Growth::Linear, Growth::Linear) => Growth::Quadratic,
            (Growth::Linear | Growth::Quadratic | Growth::Square, Growth::Square) => Growth::Power,
            (Growth::Shares, Growth::Bounded) => Growth::Shares,
            (_, wilder) => wilder,
        }
    }

    /// Marks what a `Loop` or a `Scan` adds to in each iteration.
    fn find_sums(&mut self, holder: NodeId, body: BodyId) {
        let graph = self.graph;
        let proto = graph.proto(holder);
        let body = &graph.bodies[body];
        let scanned = proto.find("num_scan_inputs").map_or(0, |count| count.i() as usize);
        let states = match &body.inputs[..body.inputs.len().saturating_sub(scanned)] {
            [_iteration, states @ ..] if proto.is("Loop") => states,
            states => states,
        };
        let limits = |op: &str| SQUASHING.contains(&op) || normalises(op) || op == "Softmax";
        for Flow { from: next, to: state } in Flow::pairs(&body.outputs, states) {
            if accumulates(graph, state, next, limits) {
                self.growth[state] = self.growth[state].max(Growth::LongSum);
            }
        }
    }
}

fn square_of(growth: Growth) -> Growth {
    match growth {
        Growth::Linear | Growth::Quadratic => Growth::Square,
        Growth::Square | Growth::LongSum => Growth::Power,
        other => other,
    }
}

fn root_of(growth: Growth) -> Growth {
    match growth {
        Growth::Quadratic | Growth::Square => Growth::Linear,
        other => other,
    }
}
