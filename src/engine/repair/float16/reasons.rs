//! Which nodes must stay in float32, and why.

use std::collections::BTreeMap;

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::{
    conversion::{SMALL, computes_floats},
    growth::{Growth, MARGIN, growth_of, squares_inside},
    lengths::{Terms, deciding_sizes, terms},
    ranges::Ranges,
};
use crate::{
    engine::{
        census::{Census, Pins},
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

pub struct Reasons {
    pub why: BTreeMap<NodeId, String>,
    /// By value: whether it is a constant that float16 holds well.
    pub fits: TiVec<ValueId, bool>,
    /// The nodes whose weights stay in float32 too.
    pub with_weights: Kept,
}

pub struct Judge<'a> {
    pub typed: &'a Typed,
    pub peaks: TiVec<ValueId, f64>,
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
        let mut fits: TiVec<ValueId, _> = ti_vec![false; graph.values.len()];
        let mut tiny = Vec::new();
        for value in graph.values.keys().filter(|&value| typed.float(value).is_some()) {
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
        let mut with_weights: Kept = deciding_sizes(typed).into_iter().collect();
        for &node in &with_weights {
            judge.keep(node, || "it decides the size of a result, which the least error can change".into());
        }
        let shapes = Census::take(graph.clone(), Pins::default(), 0)?;
        let growth = growth_of(ranges, &shapes);
        for node in graph.nodes.keys().filter(|&node| !ranges.has_run[node]) {
            judge.keep(node, || "it was not seen to run on these inputs, so its values are not known".into());
        }
        for &node in &graph.order {
            judge.keep_if_growing(node, &growth);
            judge.keep_if_summing_inside(node, &growth, &shapes);
        }
        judge.keep_vanishing();
        with_weights.extend(judge.keep_frequencies(&growth));
        Ok(Self { why: judge.why, fits, with_weights })
    }
}

impl Judge<'_> {
    pub fn keep(&mut self, node: NodeId, why: impl FnOnce() -> String) {
        if computes_floats(self.typed, node) {
            self.why.entry(node).or_insert_with(why);
        }
    }

    fn keep_if_large(&mut self, node: NodeId) {
        let graph = &self.typed.graph;
        let highest = |values: &mut dyn Iterator<Item = ValueId>| {
            values
                .filter(|&value| self.typed.types[value].is_some_and(DType::is_float))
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

    fn keep_if_growing(&mut self, node: NodeId, growth: &TiSlice<ValueId, Growth>) {
        let operator = &self.typed.graph.nodes[node];
        let made = operator.makes().map(|value| ("makes", value));
        let read = operator.reads().map(|value| ("reads", value));
        let reason = made.chain(read).find_map(|(verb, value)| {
            self.typed.float(value)?;
            let peak = self.peaks[value];
            let what = match growth[value] {
                Growth::Inverse => "an inverse, which larger or smaller inputs take out of range".into(),
                Growth::LongSum => "a sum or a count that grows with the length of the input".into(),
                Growth::Square | Growth::Power => "what grows as a square or a power of activations".into(),
                Growth::Unseen => {
                    "what other inputs may take from another branch, or a far larger row of a table".into()
                }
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
    fn keep_if_summing_inside(&mut self, node: NodeId, growth: &TiSlice<ValueId, Growth>, shapes: &Census) {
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
}
