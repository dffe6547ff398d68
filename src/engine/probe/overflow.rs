//! The first value of an invocation that is past the range of the emulated type, whether or not an output shows it.
//!
//! `x / sqrt(inf)` is 0, so finite outputs prove nothing. Each operator runs on rounded operands, and its result is seen
//! before it is rounded itself. That tells an overflow from an infinity that float32 has too, such as the logarithm of 0.

use std::ops::ControlFlow;

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Blame, Call, ProbeError, ProberCache, Values, Visitor,
    sweep::stop_if,
    underflow::{ByZero, first_from_rounding},
};
use crate::{
    engine::context::{Cancelled, Context},
    finding::Unchecked,
    graph::{
        operators::{Flow, NodeId, NodePath, ValueId},
        precision::{
            Emulation, Typed, is_convertible,
            masks::{Mask, leads_to_selection, passes_mask_on, takes_bound},
        },
    },
    tensor::{HALF_MAX, Tensor, brief},
};

/// For the invocations of one graph.
#[derive(Default)]
pub struct OverflowSearch {
    /// By the size class of the calls.
    prober: ProberCache<u32>,
    pub unchecked: Vec<Unchecked>,
}

#[derive(Default)]
pub struct PastRange {
    /// In the order in which the values are made, and each once.
    pub overflows: Vec<Blame>,
    /// The first division by what rounding has made 0.
    pub underflow: Option<Blame>,
}

struct Searcher<'a> {
    call: &'a Call,
    typed: Typed,
    emulation: Emulation,
    /// Whether only the values that the graph has in the type are rounded.
    is_mixed: bool,
    /// By value: whether a mask has lowered some of its elements. Those may fall to -inf without harm.
    is_masked: TiVec<ValueId, bool>,
    stops_at_first: bool,
    found: Vec<Blame>,
    by_zero: Vec<ByZero>,
}

impl OverflowSearch {
    /// `None` without emulation. Where the probe fails, the invocation is noted as unchecked.
    pub fn find(&mut self, call: &Call, context: &Context) -> Result<Option<Blame>, Cancelled> {
        let found = self.search_or_note(call, true, context)?;
        Ok(found.overflows.into_iter().next().or(found.underflow))
    }

    /// The same, but it goes on past the first.
    pub fn find_all(&mut self, call: &Call, context: &Context) -> Result<PastRange, Cancelled> {
        self.search_or_note(call, false, context)
    }

    fn search_or_note(&mut self, call: &Call, stops_at_first: bool, context: &Context) -> Result<PastRange, Cancelled> {
        let Some(emulation) = context.settings.sparing_float32(call.is_auxiliary).emulation else {
            return Ok(PastRange::default());
        };
        let searched = self.search(call, emulation, stops_at_first, context);
        context.check_cancelled()?;
        Ok(searched.unwrap_or_else(|error| {
            let what = format!("overflows inside {}", call.title);
            // Every later invocation is likely to fail alike.
            let why = format!("the probe fails: {error}");
            if self.unchecked.iter().all(|earlier| earlier.why != why) {
                self.unchecked.push(Unchecked::new(what, why));
            }
            PastRange::default()
        }))
    }

    fn search(
        &mut self,
        call: &Call,
        emulation: Emulation,
        stops_at_first: bool,
        context: &Context,
    ) -> Result<PastRange, ProbeError> {
        let graph = &call.graph;
        let prober = self.prober.get(call.size_class(), || {
            let mut context = context.clone();
            context.settings.emulation = Some(emulation.sparing_outputs());
            // The emulation is already that of an auxiliary graph, if this is one.
            Call { is_auxiliary: false, ..call.clone() }.prober(&context)
        })?;
        let typed = Typed::as_written(graph);
        let mut searcher = Searcher {
            call,
            is_mixed: emulation.is_mixed(graph, &typed.types),
            typed,
            emulation,
            is_masked: ti_vec![false; graph.values.len()],
            stops_at_first,
            found: Vec::new(),
            by_zero: Vec::new(),
        };
        let swept = prober.sweep_call(call, &mut searcher);
        prober.note_closed(&mut self.unchecked);
        swept?;
        let underflow = match searcher.has_enough() {
            true => None,
            false => first_from_rounding(&searcher.by_zero, call, context)?,
        };
        Ok(PastRange { overflows: searcher.found, underflow })
    }
}

fn any_element(tensor: &Tensor, holds: impl Fn(f64) -> bool) -> bool {
    let mut found = false;
    tensor.for_each_f64(|x| found |= holds(x));
    found
}

impl Searcher<'_> {
    fn has_enough(&self) -> bool {
        self.stops_at_first && !self.found.is_empty()
    }

    /// A constant that no input replaces, as the file has it, since emulation may have clamped it.
    fn weight(&self, value: ValueId) -> Option<Tensor> {
        if self.call.inputs.contains_key(&value) {
            return None;
        }
        self.call.graph.constant(value)
    }

    /// `None` unless it is a float.
    fn tensor(&self, value: ValueId, values: &Values) -> Option<Tensor> {
        let tensor = self.weight(value).or_else(|| values.get(&value).cloned())?;
        is_convertible(tensor.dtype()).then_some(tensor)
    }

    fn is_rounded(&self, value: ValueId, slot_takes_half: bool) -> bool {
        if self.is_mixed {
            self.typed.types[value] == Some(self.emulation.dtype)
        } else {
            slot_takes_half
        }
    }

    /// Whether the value is given or written as a mask, and the node uses it as one.
    fn is_mask(&self, value: ValueId, node: NodeId, values: &Values) -> bool {
        let graph = &self.call.graph;
        let computes = |maker| !matches!(graph.proto(maker).op_type(), "Constant" | "ConstantOfShape" | "Cast");
        if graph.producer(value).is_some_and(computes) {
            return false;
        }
        self.tensor(value, values).is_some_and(|tensor| match Mask::of(&tensor) {
            None => false,
            Some(Mask::Certain) => true,
            Some(Mask::Possible) => {
                let is_uniform = tensor.stats().min == tensor.stats().max;
                !(is_uniform && self.applies_everywhere(node, value, values)) && leads_to_selection(graph, value)
            }
        })
    }

    /// Whether the node takes one large number for an offset or a gain. A mask picks its places, as by zeros and ones.
    fn applies_everywhere(&self, node: NodeId, number: ValueId, values: &Values) -> bool {
        let graph = &self.call.graph;
        let is_data = |other: Tensor| any_element(&other, |x| x != 0.0 && x.abs() != 1.0);
        match graph.proto(node).op_type() {
            "Add" | "Sub" | "Div" => true,
            "Mul" => {
                let others = graph.nodes[node].reads().filter(|&operand| operand != number);
                others.filter_map(|other| self.tensor(other, values)).any(is_data)
            }
            _ => false,
        }
    }

    /// Says how far it is past the range.
    fn excess(&self, value: ValueId, tensor: &Tensor) -> Option<String> {
        let stats = tensor.stats();
        let is_too_low = !self.is_masked[value] && self.emulation.overflows(stats.min);
        let worst = if self.emulation.overflows(stats.max) && (!is_too_low || stats.max >= -stats.min) {
            stats.max
        } else if is_too_low {
            stats.min
        } else {
            return None;
        };
        let limit = brief(self.emulation.limit().into());
        Some(format!("{}, past {}'s {limit}", brief(worst), self.emulation.dtype))
    }

    /// An input, a weight, or the result of an operator that has no half precision.
    fn bad_operand(&self, path: &NodePath, values: &Values) -> Option<Blame> {
        let graph = &self.call.graph;
        if graph.reads_only_shape(path.node) {
            return None;
        }
        let op = graph.proto(path.node).op_type();
        graph.nodes[path.node].operands().find_map(|(position, value)| {
            let is_unused = op == "CastLike" && position == 1;
            if is_unused || !self.is_rounded(value, self.typed.takes_half(path.node, position)) {
                return None;
            }
            let excess = self.excess(value, &self.tensor(value, values)?)?;
            let is_input = self.call.inputs.contains_key(&value);
            let is_weight = self.weight(value).is_some();
            if (is_weight && takes_bound(op)) || self.is_mask(value, path.node, values) {
                return None;
            }
            let (role, culprit) = match (is_input, is_weight) {
                (true, _) => ("input", None),
                (_, true) => ("weight", None),
                _ => ("value", Some(path.clone())),
            };
            let name = &graph.values[value].name;
            let text = format!("the {role} `{name}` holds {excess}; {} reads it", graph.path_title(path));
            Some(Blame { culprit, ..Blame::on(path, value, text) })
        })
    }

    fn bad_result(&self, path: &NodePath, values: &Values) -> Option<Blame> {
        let graph = &self.call.graph;
        // A constant is judged where it is read.
        if graph.proto(path.node).is("Constant") {
            return None;
        }
        graph.nodes[path.node].results().find_map(|(position, value)| {
            if !self.is_rounded(value, self.typed.gives_half(path.node, position)) {
                return None;
            }
            let tensor = self.tensor(value, values)?;
            let fault = self
                .excess(value, &tensor)
                .or_else(|| self.new_infinities(path.node, value, &tensor, values))?;
            let text = format!("{} overflows: it gives {fault}", graph.path_title(path));
            (!self.is_mask(value, path.node, values)).then(|| Blame::on(path, value, text))
        })
    }

    /// A result that is past even float32's range.
    fn new_infinities(&self, node: NodeId, value: ValueId, result: &Tensor, values: &Values) -> Option<String> {
        let count = result.stats().infinities;
        if count == 0 || (self.is_masked[value] && !any_element(result, |x| x == f64::INFINITY)) {
            return None;
        }
        let graph = &self.call.graph;
        let is_logarithm = matches!(graph.proto(node).op_type(), "Log" | "Atanh" | "ReduceLogSum");
        // The largest of no elements is -inf.
        let is_of_nothing = self.operands(node, values).all(|operand| operand.is_empty());
        let is_exact = is_logarithm || is_of_nothing || self.divides_by_zero(node, values);
        (!is_exact && self.reads_finite(node, values)).then(|| format!("{count} Inf from finite inputs"))
    }

    fn operands(&self, node: NodeId, values: &Values) -> impl Iterator<Item = Tensor> {
        self.call.graph.nodes[node]
            .reads()
            .filter_map(|operand| self.tensor(operand, values))
    }

    fn reads_finite(&self, node: NodeId, values: &Values) -> bool {
        self.operands(node, values)
            .all(|operand| operand.stats().nonfinite() == 0 && !self.emulation.overflows(operand.stats().absmax()))
    }

    /// The zero may be one only once it is rounded.
    fn divides_by_zero(&self, node: NodeId, values: &Values) -> bool {
        let graph = &self.call.graph;
        let operator = &graph.nodes[node];
        let is_negative = |exponent: ValueId| {
            let exponent = values.get(&exponent).cloned().or(graph.constant(exponent));
            exponent.is_some_and(|exponent| exponent.stats().min < 0.0)
        };
        let position = match graph.proto(node).op_type() {
            "Reciprocal" => 0,
            "Pow" if operator.input(1).is_some_and(is_negative) => 0,
            "Div" => 1,
            _ => return false,
        };
        let divisor = operator.input(position).and_then(|divisor| self.tensor(divisor, values));
        divisor.is_some_and(|divisor| any_element(&divisor, |x| self.emulation.round(x) == 0.0))
    }

    fn division_by_zero(&self, path: &NodePath, values: &Values) -> Option<ByZero> {
        let value = self.call.graph.nodes[path.node].makes().next()?;
        let stats = *values.get(&value).filter(|result| result.dtype().is_float())?.stats();
        let is_by_zero = stats.nonfinite() > 0 && self.divides_by_zero(path.node, values);
        (is_by_zero && self.reads_finite(path.node, values)).then(|| ByZero { path: path.clone(), value, stats })
    }

    fn follow_masks(&mut self, node: NodeId, values: &Values) {
        let graph = &self.call.graph;
        let operator = &graph.nodes[node];
        let has_mask = |operand: ValueId| self.is_masked[operand] || self.is_mask(operand, node, values);
        let reads_mask = passes_mask_on(graph.proto(node).op_type()) && operator.reads().any(has_mask);
        for value in operator.makes() {
            // A bound that nothing comes near, as of a `Clip`, leaves no trace in the result.
            let shows_mask = |result: &Tensor| {
                is_convertible(result.dtype())
                    && (result.stats().absmax() >= HALF_MAX / 2.0 || result.stats().infinities > 0)
            };
            self.is_masked[value] = reads_mask && values.get(&value).is_some_and(shows_mask);
        }
    }
}

impl Visitor for Searcher<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        self.follow_masks(path.node, values);
        self.by_zero.extend(self.division_by_zero(path, values));
        let blames = [self.bad_operand(path, values), self.bad_result(path, values)];
        for blame in blames.into_iter().flatten() {
            if self.found.iter().all(|known| known.value != blame.value) {
                self.found.push(blame);
            }
        }
        stop_if(self.has_enough())
    }

    /// A holder computes nothing itself.
    fn left(&mut self, _: &NodePath, _: &Values) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn copied(&mut self, flows: &[Flow]) {
        let copies: Vec<_> = flows.iter().map(|flow| (flow.to, self.is_masked[flow.from])).collect();
        for (value, is_masked) in copies {
            self.is_masked[value] = is_masked;
        }
    }

    fn stacked(&mut self, flow: Flow, iteration: u64, _: &Values) {
        self.is_masked[flow.to] = self.is_masked[flow.from] || (iteration > 0 && self.is_masked[flow.to]);
    }
}
