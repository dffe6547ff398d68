//! How far each value may grow on inputs that are larger or longer than the samples.
//!
//! A sample shows one size of each activation. Its square, or its sum over a sequence, may be any size on the next input.

use super::lengths::{Terms, terms};
use crate::{
    engine::fold::Census,
    graph::{
        operators::{BodyId, MAIN, NodeId, Operators, ValueId},
        precision::{
            Typed,
            masks::{only_moves, passes_mask_on},
        },
    },
    tensor::DType,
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
const EXPLODING: &[&str] = &["Cosh", "CumProd", "Det", "Exp", "ReduceProd", "ReduceSumSquare", "Sinh"];
/// Besides the normalisations, these square or exponentiate their operand and bring it back to its size.
const SQUARING_INSIDE: &[&str] = &["CDist", "GlobalLpPool", "LRN", "LpPool", "ReduceL2", "ReduceLogSumExp"];
const SUMS: &[&str] = &["CumSum", "ReduceL1", "ReduceLogSum", "ReduceSum"];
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
    /// A sum with as many terms as the input is long.
    LongSum,
    /// A square, or worse.
    Power,
}

impl Growth {
    /// How many times its peak on the samples it may become. `None` has no limit.
    pub fn factor(self) -> Option<f64> {
        match self {
            Self::Constant | Self::Shares | Self::Bounded => Some(1.0),
            Self::Linear => Some(MARGIN),
            Self::Quadratic => Some(MARGIN * MARGIN),
            Self::Inverse | Self::LongSum | Self::Power => None,
        }
    }
}

pub fn squares_inside(op: &str) -> bool {
    let is_norm = op.ends_with("Normalization") || op.ends_with("Norm");
    (is_norm && op != "BatchNormalization") || SQUARING_INSIDE.contains(&op)
}

struct Analysis<'a> {
    typed: &'a Typed,
    graph: &'a Operators,
    shapes: &'a Census,
    varies: Vec<bool>,
    growth: Vec<Growth>,
}

/// By value.
pub fn growth_of(typed: &Typed, shapes: &Census) -> Vec<Growth> {
    let varies = typed.graph.varying();
    let at_first = |(&varies, &dtype): (&bool, &Option<DType>)| match (varies, dtype) {
        (false, _) => Growth::Constant,
        (true, Some(DType::Bool)) => Growth::Bounded,
        (true, _) => Growth::Linear,
    };
    let growth = varies.iter().zip(&typed.types).map(at_first).collect();
    let mut analysis = Analysis { typed, graph: &typed.graph, shapes, varies, growth };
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
            let growth = self.of_result(node);
            for value in graph.nodes[node].makes() {
                if self.varies[value] && self.typed.float(value).is_some() {
                    self.growth[value] = growth;
                }
            }
        }
    }

    fn visit_holder(&mut self, holder: NodeId) {
        let graph = self.graph;
        let operator = &graph.nodes[holder];
        for &body in &operator.bodies {
            for (parameter, operand) in graph.bodies[body].inputs.iter().zip(&operator.inputs) {
                self.pass(*operand, *parameter);
            }
            self.visit(body);
            // The first output of a Loop's body is its condition.
            let results = graph.bodies[body].outputs.iter().skip(graph.proto(holder).is("Loop").into());
            for (result, output) in results.zip(&operator.outputs) {
                self.pass(*result, *output);
            }
        }
    }

    fn pass(&mut self, from: Option<ValueId>, to: Option<ValueId>) {
        if let Some((from, to)) = from.zip(to) {
            self.growth[to] = self.growth[to].max(self.growth[from]);
        }
    }

    fn operand(&self, node: NodeId, position: usize) -> Growth {
        self.graph.nodes[node]
            .input(position)
            .map_or(Growth::Constant, |value| self.growth[value])
    }

    fn float_operands(&self, node: NodeId) -> impl Iterator<Item = Growth> {
        let floats = self.graph.nodes[node]
            .reads()
            .filter(|&value| self.typed.float(value).is_some());
        floats.map(|value| self.growth[value])
    }

    fn of_result(&self, node: NodeId) -> Growth {
        let (operator, proto) = (&self.graph.nodes[node], self.graph.proto(node));
        let first = self.operand(node, 0);
        let wildest = self.float_operands(node).max().unwrap_or(Growth::Linear);
        let is_long = || terms(self.shapes, node) == Terms::Free;
        let has_both_bounds = || {
            (operator.input(1).is_some() && operator.input(2).is_some())
                || proto.find("min").and(proto.find("max")).is_some()
        };
        let adds_up = || proto.find("reduction").is_some_and(|reduction| reduction.s() == b"add");
        match proto.op_type() {
            "Softmax" => Growth::Shares,
            "Cast" | "CastLike" => first,
            "ConstantOfShape" => Growth::Bounded,
            "Clip" if has_both_bounds() => Growth::Bounded,
            op if SQUASHING.contains(&op) => Growth::Bounded,
            op if EXPLODING.contains(&op) && first > Growth::Bounded => Growth::Power,
            op if squares_inside(op) => Growth::Linear,
            "Sqrt" | "Log" | "LogSoftmax" => first.min(Growth::Linear),
            "Reciprocal" => Growth::Inverse,
            "Pow" => self.of_power(node),
            "Div" => self.of_quotient(node),
            "Mul" if operator.input(0) == operator.input(1) && first > Growth::Bounded => Growth::Power,
            "Mul" => self.of_product(node),
            "MatMul" | "Gemm" | "Einsum" => {
                let is_average = self.float_operands(node).any(|growth| growth == Growth::Shares);
                if !is_average && is_long() {
                    return Growth::LongSum;
                }
                self.of_product(node).clamp(Growth::Linear, Growth::Quadratic)
            }
            op if SUMS.contains(&op) && is_long() => wildest.max(Growth::LongSum),
            op if SUMS.contains(&op) => wildest.max(Growth::Linear),
            "ScatterND" | "ScatterElements" if adds_up() => wildest.max(Growth::LongSum),
            "Add" | "Sub" | "Sum" if operator.reads().any(|value| self.is_loop_state(value)) => {
                wildest.max(Growth::LongSum)
            }
            // Other indices pick other rows of a table.
            op if only_moves(op) && wildest == Growth::Constant => Growth::Linear,
            op if passes_mask_on(op) || KEEPING_SIZE.contains(&op) => wildest,
            _ => wildest.clamp(Growth::Linear, Growth::Quadratic),
        }
    }

    fn of_power(&self, node: NodeId) -> Growth {
        let base = self.operand(node, 0);
        let exponent = self.graph.nodes[node].input(1).and_then(|exponent| {
            let known = self.shapes.facts[exponent].value().cloned();
            known.or_else(|| self.graph.constant(exponent))
        });
        match exponent.map(|exponent| *exponent.stats()) {
            Some(stats) if stats.min < 0.0 => Growth::Inverse,
            Some(stats) if stats.max < 1.0 => base.min(Growth::Linear),
            Some(stats) if stats.max == 1.0 || base <= Growth::Bounded => base,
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
            (Growth::LongSum, _) | (_, Growth::LongSum | Growth::Power) => Growth::Linear,
            (dividend, _) => dividend.max(Growth::Linear),
        }
    }

    fn of_product(&self, node: NodeId) -> Growth {
        let (first, second) = (self.operand(node, 0), self.operand(node, 1));
        match (first.min(second), first.max(second)) {
            (Growth::Linear | Growth::Quadratic, Growth::Inverse) | (Growth::Inverse, Growth::LongSum) => {
                Growth::Linear
            }
            (Growth::Linear, Growth::Linear) => Growth::Quadratic,
            (Growth::Shares, Growth::Bounded) => Growth::Shares,
            (_, wilder) => wilder,
        }
    }

    /// Whether the value is handed from one iteration of a `Loop` or a `Scan` to the next.
    fn is_loop_state(&self, value: ValueId) -> bool {
        let graph = self.graph;
        let body = &graph.bodies[graph.values[value].body];
        let Some(holder) = body.holder().filter(|&holder| graph.iterates(holder)) else {
            return false;
        };
        let scanned = graph
            .proto(holder)
            .find("num_scan_inputs")
            .map_or(0, |count| count.i() as usize);
        body.inputs[..body.inputs.len().saturating_sub(scanned)].contains(&Some(value))
    }
}
