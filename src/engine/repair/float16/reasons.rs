//! Which nodes must stay in float32, and why.

use std::collections::BTreeMap;

use super::{
    conversion::{SMALL, computes_floats},
    growth::{Growth, MARGIN, growth_of, squares_inside},
    lengths::{Terms, deciding_sizes, terms},
    ranges::Ranges,
};
use crate::{
    engine::{
        fold::{Census, Pins},
        repair::Kept,
    },
    finding::Finding,
    graph::{
        operators::{NodeId, ValueId},
        precision::Typed,
    },
    tensor::{DType, Distance, HALF_MAX, Tensor, brief},
};

/// Whatever the inputs, a value is too near the limit from here on.
pub const KEEP_FROM: f64 = HALF_MAX / 2.0;
/// A constant underflows if rounding changes it by more than this share.
const UNDERFLOW: f64 = 0.02;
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

pub struct Reasons {
    pub why: BTreeMap<NodeId, String>,
    /// By value: whether it is a constant that float16 holds well.
    pub fits: Vec<bool>,
    /// The nodes whose weights stay in float32 too.
    pub with_weights: Kept,
}

struct Judge<'a> {
    typed: &'a Typed,
    peaks: Vec<f64>,
    why: BTreeMap<NodeId, String>,
}

fn underflows(constant: &Tensor) -> bool {
    // The small elements of a weight count for little beside its large ones.
    let may = constant.len() <= SMALL || constant.stats().absmax() < 1e-3;
    may && Distance::between(constant, &constant.cast(DType::F16)).relative() > UNDERFLOW
}

impl Reasons {
    /// Of several reasons for one node, the first is given.
    pub fn of(ranges: &Ranges) -> Result<Self, Finding> {
        let (typed, graph) = (&ranges.typed, &ranges.typed.graph);
        let mut judge = Judge {
            typed,
            peaks: ranges.peaks.clone(),
            why: BTreeMap::new(),
        };
        let mut fits = vec![false; graph.values.len()];
        let mut tiny = Vec::new();
        for value in (0..graph.values.len()).filter(|&value| typed.float(value).is_some()) {
            let Some(constant) = graph.constant(value) else {
                continue;
            };
            judge.peaks[value] = judge.peaks[value].max(constant.stats().absmax());
            if judge.peaks[value] <= HALF_MAX {
                if underflows(&constant) {
                    tiny.push(value)
                } else {
                    fits[value] = true
                }
            }
        }

        graph.order.iter().for_each(|&node| judge.keep_if_large(node));
        tiny.into_iter().for_each(|value| judge.keep_guard(value));
        judge.keep_counting();
        let with_weights: Kept = deciding_sizes(typed).into_iter().collect();
        for &node in &with_weights {
            judge.keep(node, || "it decides the size of a result, which the least error can change".into());
        }
        let shapes = Census::take(graph.clone(), Pins::default(), 0)?;
        let growth = growth_of(typed, &shapes);
        for &node in &graph.order {
            judge.keep_if_growing(node, &growth);
            judge.keep_if_summing_inside(node, &growth, &shapes);
        }
        for node in (0..graph.nodes.len()).filter(|&node| !ranges.has_run[node]) {
            judge.keep(node, || "these inputs never lead to it, so its values are not known".into());
        }
        Ok(Self { why: judge.why, fits, with_weights })
    }
}

impl Judge<'_> {
    fn keep(&mut self, node: NodeId, why: impl FnOnce() -> String) {
        if computes_floats(self.typed, node) {
            self.why.entry(node).or_insert_with(why);
        }
    }

    fn keep_if_large(&mut self, node: NodeId) {
        let graph = &self.typed.graph;
        let highest = |values: &mut dyn Iterator<Item = ValueId>| {
            values
                .map(|value| (self.peaks[value], value))
                .max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let operator = &graph.nodes[node];
        let made = highest(&mut operator.makes()).map_or(0.0, |(peak, _)| peak);
        let (read, operand) = highest(&mut operator.reads()).unwrap_or_default();
        let against = |peak: f64| {
            format!("{}, {} float16's {HALF_MAX}", brief(peak), if peak > HALF_MAX { "past" } else { "near" })
        };

        if read > HALF_MAX && graph.constant(operand).is_some() {
            self.keep(node, || {
                format!(
                    "its constant `{}` has the magnitude {}, and would be infinite",
                    graph.values[operand].name,
                    brief(read)
                )
            });
        } else if made >= KEEP_FROM {
            self.keep(node, || format!("it makes {}", against(made)));
        } else if read >= KEEP_FROM {
            self.keep(node, || format!("it reads {}", against(read)));
        }
    }

    fn keep_if_growing(&mut self, node: NodeId, growth: &[Growth]) {
        let operator = &self.typed.graph.nodes[node];
        let made = operator.makes().map(|value| ("makes", value));
        let read = operator.reads().map(|value| ("reads", value));
        let reason = made.chain(read).find_map(|(verb, value)| {
            self.typed.float(value)?;
            let peak = self.peaks[value];
            let what = match growth[value] {
                Growth::Inverse => "an inverse, which larger or smaller inputs take out of range".into(),
                Growth::LongSum => "a sum that grows with the length of the input".into(),
                Growth::Power => "a square or a power of activations, which larger inputs take out of range".into(),
                growth if peak * growth.factor()? > HALF_MAX => {
                    format!("{}, which activations {MARGIN} times as large take past {HALF_MAX}", brief(peak))
                }
                _ => return None,
            };
            Some(format!("it {verb} {what}"))
        });
        if let Some(reason) = reason {
            self.keep(node, || reason);
        }
    }

    /// No value of the graph shows the sums inside one operator.
    fn keep_if_summing_inside(&mut self, node: NodeId, growth: &[Growth], shapes: &Census) {
        let graph = &self.typed.graph;
        let Some(operand) = graph.nodes[node]
            .input(0)
            .filter(|&operand| growth[operand] != Growth::Constant)
        else {
            return;
        };
        let op = graph.proto(node).op_type();
        let largest_term = match op {
            _ if squares_inside(op) => {
                return self
                    .keep(node, || "it sums squares or powers, which not every provider does in float32".into());
            }
            "ReduceMean" | "GlobalAveragePool" => self.peaks[operand] * growth[operand].factor().unwrap_or(MARGIN),
            "Softmax" | "LogSoftmax" => 1.0,
            _ => return,
        };
        let count = match terms(shapes, node) {
            Terms::Free => "an axis of any length".into(),
            Terms::Fixed(count) if count as f64 * largest_term > HALF_MAX => format!("{count} terms"),
            Terms::Fixed(_) => return,
        };
        self.keep(node, || format!("it sums {count}, which not every provider does in float32"));
    }

    /// An epsilon matters only where all else is 0, as on a row of padding that the samples may not have.
    fn keep_guard(&mut self, constant: ValueId) {
        let graph = &self.typed.graph;
        let why = format!(
            "the constant `{}`, {}, underflows",
            graph.values[constant].name,
            brief(self.peaks[constant])
        );
        // Each value with whether it is still the constant itself.
        let mut open = vec![(constant, true)];
        let mut seen = vec![false; graph.nodes.len()];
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

    /// float16 has no odd number past 2048. Positions and sizes may grow past that on longer inputs than the samples.
    fn keep_counting(&mut self) {
        let (typed, graph) = (self.typed, &self.typed.graph);
        let varies = graph.varying();
        let mut counts = vec![false; graph.values.len()];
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

        let mut is_needed = vec![false; graph.values.len()];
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
