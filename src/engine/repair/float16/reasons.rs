//! Which nodes must stay in float32, and why.

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::{
    conversion::{SMALL, Why, computes_floats, is_float},
    growth::{Growth, MARGIN, growth_of, squares_inside},
    lengths::{deciding_sizes, fixed_terms},
    ranges::Ranges,
};
use crate::{
    engine::{
        census::{Census, CensusError, Pins},
        repair::Kept,
    },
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
/// A weight may underflow as a whole only if all of it is smaller than this.
const TINY_WEIGHT: f64 = 1e-3;

/// The rules, applied to one graph.
pub struct Reasons<'a> {
    pub typed: &'a Typed,
    /// The largest finite magnitude of each value, constants included.
    pub peaks: TiVec<ValueId, f64>,
    /// Of several reasons for one node, the first.
    pub why: Why,
    /// Whether each value is a constant that float16 holds well.
    pub fits: TiVec<ValueId, bool>,
    /// The nodes whose weights stay in float32 too.
    pub with_weights: Kept,
}

fn underflows(constant: &Tensor) -> bool {
    // The small elements of a weight count for little beside its large ones.
    let is_weight_of_usual_size = constant.len() > SMALL && constant.stats().absmax() >= TINY_WEIGHT;
    !is_weight_of_usual_size && Distance::between(constant, &constant.cast(DType::F16)).relative() > UNDERFLOW
}

fn against_limit(peak: f64) -> String {
    let relation = if peak > HALF_MAX { "past" } else { "near" };
    format!("{}, {relation} float16's {HALF_MAX}", brief(peak))
}

impl<'a> Reasons<'a> {
    pub fn of(ranges: &'a Ranges) -> Result<Self, CensusError> {
        let typed = &ranges.typed;
        let graph = &typed.graph;
        let mut reasons = Self {
            typed,
            peaks: ranges.peaks.clone(),
            why: Why::new(),
            fits: ti_vec![false; graph.values.len()],
            with_weights: deciding_sizes(typed),
        };
        let epsilons = reasons.sort_constants();
        for &node in &graph.order {
            reasons.keep_if_large(node);
        }
        for epsilon in epsilons {
            reasons.keep_epsilon_path(epsilon);
        }
        reasons.keep_counting();
        for node in reasons.with_weights.clone() {
            reasons.keep(node, "it decides the size of a result, which the least error can change");
        }
        for node in graph.nodes.keys().filter(|&node| !ranges.has_run[node]) {
            reasons.keep(node, "it was not seen to run on these inputs, so its values are not known");
        }

        let shapes = Census::take(graph.clone(), Pins::default(), 0)?;
        let growth = growth_of(ranges, &shapes);
        for &node in &graph.order {
            reasons.keep_if_growing(node, &growth);
            reasons.keep_if_summing_inside(node, &growth, &shapes);
        }
        reasons.keep_vanishing();
        reasons.keep_frequencies(&growth);
        Ok(reasons)
    }

    pub fn keep(&mut self, node: NodeId, why: impl Into<String>) {
        if computes_floats(self.typed, node) {
            self.why.entry(node).or_insert_with(|| why.into());
        }
    }

    /// Notes the peak of each constant. Marks those that float16 holds well, and lists those that underflow.
    fn sort_constants(&mut self) -> Vec<ValueId> {
        let typed = self.typed;
        let mut epsilons = Vec::new();
        for value in typed.graph.values.keys().filter(|&value| is_float(typed, value)) {
            let Some(constant) = typed.graph.constant(value) else {
                continue;
            };
            self.peaks[value] = self.peaks[value].max(constant.stats().absmax());
            if self.peaks[value] > HALF_MAX {
                continue;
            }
            if underflows(&constant) {
                epsilons.push(value);
            } else {
                self.fits[value] = true;
            }
        }
        epsilons
    }

    /// The float with the highest peak.
    fn highest(&self, values: impl Iterator<Item = ValueId>) -> Option<ValueId> {
        let floats = values.filter(|&value| self.typed.types[value].is_some_and(DType::is_float));
        floats.max_by(|&a, &b| self.peaks[a].total_cmp(&self.peaks[b]))
    }

    fn keep_if_large(&mut self, node: NodeId) {
        let graph = &self.typed.graph;
        let operand = self.highest(graph.nodes[node].reads());
        let result = self.highest(graph.nodes[node].makes());
        let read = operand.map_or(0.0, |value| self.peaks[value]);
        let made = result.map_or(0.0, |value| self.peaks[value]);
        if let Some(operand) = operand
            && read > HALF_MAX
            && graph.constant(operand).is_some()
        {
            let name = &graph.values[operand].name;
            let why = format!("its constant `{name}` has the magnitude {}, and would be infinite", brief(read));
            self.keep(node, why);
        } else if made >= KEEP_FROM {
            self.keep(node, format!("it makes {}", against_limit(made)));
        } else if read >= KEEP_FROM {
            self.keep(node, format!("it reads {}", against_limit(read)));
        }
    }

    fn keep_if_growing(&mut self, node: NodeId, growth: &TiSlice<ValueId, Growth>) {
        let operator = &self.typed.graph.nodes[node];
        let danger = |value| {
            self.typed.float(value)?;
            growth[value].danger(self.peaks[value])
        };
        if let Some(what) = operator.makes().find_map(danger) {
            self.keep(node, format!("it makes {what}"));
        } else if let Some(what) = operator.reads().find_map(danger) {
            self.keep(node, format!("it reads {what}"));
        }
    }

    /// No value of the graph shows the sums inside one operator.
    fn keep_if_summing_inside(&mut self, node: NodeId, growth: &TiSlice<ValueId, Growth>, shapes: &Census) {
        let graph = &self.typed.graph;
        let first = graph.nodes[node].input(0);
        let Some(operand) = first.filter(|&operand| growth[operand] != Growth::Constant) else {
            return;
        };
        let op = graph.proto(node).op_type();
        if squares_inside(op) {
            return self.keep(node, "it sums squares or powers, which not every provider does in float32");
        }
        let largest_term = match op {
            "ReduceMean" | "GlobalAveragePool" => self.peaks[operand] * growth[operand].factor().unwrap_or(MARGIN),
            "Softmax" | "LogSoftmax" => 1.0,
            _ => return,
        };
        let count = match fixed_terms(shapes, node) {
            None => "an axis of any length".into(),
            Some(count) if count as f64 * largest_term > HALF_MAX => format!("{count} terms"),
            Some(_) => return,
        };
        self.keep(node, format!("it sums {count}, which not every provider does in float32"));
    }
}
