//! What a case gives on the trusted side, and how far each of its outputs moves by rounding alone.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiSlice;

use super::{case::Case, jitter::jittered};
use crate::{
    engine::{
        probe::rounding::{self, Arithmetic, MARGIN, Nudge},
        runtime::isolated::{IsolatedRuntime, SessionOptions},
    },
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{DType, NamedTensors, Tensor},
};

/// The deviation that is always put down to rounding: in float32, and in 16 bits.
pub const FLOOR: f64 = 5e-4;
const HALF_FLOOR: f64 = 4e-3;
const LEAST_NUDGES: u64 = 4;
const MOST_NUDGES: u64 = 8;
/// A few nudges say little about one element, so it gets a wider margin than its tensor does.
const ELEMENT_MARGIN: f64 = 64.0;

pub struct Baseline {
    pub case: Case,
    pub graph: Arc<Operators>,
    pub outputs: Vec<Output>,
    has_been_repeated: bool,
}

/// A tensor among the outputs. A sequence or a map has several.
pub struct Output {
    pub name: String,
    pub tensor: Tensor,
    /// The place among the graph's outputs of the one that it is, or is a part of.
    pub port: usize,
    pub value: Option<ValueId>,
    pub arithmetic: Arithmetic,
    /// The [`deviation`] that needs no excuse.
    pub floor: f64,
    /// Whether the trusted side does not repeat it.
    pub is_unsteady: bool,
    nudges: u64,
    /// By element: the most that a nudge has moved it.
    noise: Vec<f32>,
    /// The largest [spread](rounding::spread) that a nudge has caused.
    spread: f64,
}

pub fn by_name(tensors: &NamedTensors) -> HashMap<&str, &Tensor> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

/// Integers are subtracted as such, since two large ones can be the same float.
fn errors<'a>(trusted: &'a Tensor, other: &'a Tensor) -> Box<dyn Iterator<Item = f64> + 'a> {
    if trusted.dtype().is_float() {
        return Box::new(rounding::errors(trusted, other));
    }
    let pairs = trusted.scalars().zip(other.scalars());
    Box::new(pairs.map(|(a, b)| {
        if a == b {
            0.0
        } else {
            (a.to_f64() - b.to_f64()).abs().max(1.0)
        }
    }))
}

fn is_comparable(trusted: &Tensor, other: &Tensor) -> bool {
    trusted.shape() == other.shape() && trusted.dtype() == other.dtype() && trusted.dtype().is_numeric()
}

/// Of floats, the largest of the [`rounding::errors`]. Of integers, the largest difference.
pub fn deviation(trusted: &Tensor, other: Option<&Tensor>) -> f64 {
    match other {
        Some(other) if trusted == other => 0.0,
        Some(other) if is_comparable(trusted, other) => errors(trusted, other).fold(0.0, f64::max),
        _ => f64::INFINITY,
    }
}

impl Output {
    fn new(name: String, tensor: Tensor, graph: &Operators, of_values: &TiSlice<ValueId, Arithmetic>) -> Self {
        let ports = graph.model.graph.output.iter().map(|port| port.name()).enumerate();
        let holds_it = |&(_, port): &(usize, &str)| {
            name.strip_prefix(port)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let (port, _) = ports.filter(holds_it).max_by_key(|(_, port)| port.len()).unwrap_or_default();
        let value = graph.main().outputs.get(port).copied().flatten();
        let arithmetic = value
            .map_or(Arithmetic::Exact, |value| of_values[value])
            .max(Arithmetic::of_type(tensor.dtype()));
        let floor = match arithmetic {
            _ if !tensor.dtype().is_float() => 0.0,
            Arithmetic::Half => HALF_FLOOR,
            _ => FLOOR,
        };
        Self {
            name,
            tensor,
            port,
            value,
            arithmetic,
            floor,
            is_unsteady: false,
            nudges: 0,
            noise: Vec::new(),
            spread: 0.0,
        }
    }

    pub fn deviation(&self, other: Option<&Tensor>) -> f64 {
        deviation(&self.tensor, other)
    }

    /// The deviation up to which its noise explains a float.
    pub fn allowed(&self) -> f64 {
        let noise = self.noise.iter().copied().fold(0.0, f32::max);
        self.floor.max(MARGIN * f64::from(noise))
    }

    /// Whether each element that is off is one that the nudges move too. So one noisy part does not excuse the rest.
    fn moves_where_it_is_off(&self, suspect: &Tensor) -> bool {
        let mut elements = errors(&self.tensor, suspect).zip(&self.noise);
        elements.all(|(error, &noise)| error <= self.floor.max(ELEMENT_MARGIN * f64::from(noise)))
    }

    /// Rounding flips other steps of a quantiser each time, so there only the tensor's noise as a whole says anything.
    fn is_within_noise(&self, suspect: &Tensor, is_quantised: bool) -> bool {
        self.nudges > 0
            && self.deviation(Some(suspect)) <= self.allowed()
            && rounding::spread(&self.tensor, suspect) <= self.floor.max(MARGIN * self.spread)
            && ((is_quantised && suspect.dtype().is_float()) || self.moves_where_it_is_off(suspect))
    }

    fn add_noise(&mut self, nudged: Option<&Tensor>) {
        self.nudges += 1;
        self.noise.resize(self.tensor.len(), 0.0);
        // A nudge that breaks the model says nothing about rounding.
        let Some(nudged) = nudged.filter(|nudged| is_comparable(&self.tensor, nudged)) else {
            return;
        };
        self.spread = self.spread.max(rounding::spread(&self.tensor, nudged));
        for (noise, error) in self.noise.iter_mut().zip(errors(&self.tensor, nudged)) {
            if error.is_finite() {
                *noise = noise.max(error as f32);
            }
        }
    }
}

impl Baseline {
    pub fn new(case: &Case, graph: Arc<Operators>, outputs: NamedTensors) -> Self {
        let of_values = Arithmetic::of_values(&graph);
        let outputs = outputs
            .into_iter()
            .map(|(name, tensor)| Output::new(name, tensor, &graph, &of_values))
            .collect();
        Self {
            case: case.clone(),
            graph,
            outputs,
            has_been_repeated: false,
        }
    }

    /// The largest among the outputs.
    pub fn deviation(&self, suspect: &NamedTensors) -> f64 {
        let tensors = by_name(suspect);
        let of_output = |output: &Output| output.deviation(tensors.get(&*output.name).copied());
        self.outputs.iter().map(of_output).fold(0.0, f64::max)
    }

    /// The graph's values for these places among the outputs.
    pub fn values_of(&self, outputs: &[usize]) -> Vec<ValueId> {
        outputs.iter().filter_map(|&index| self.outputs[index].value).collect()
    }

    /// Two providers draw other numbers from one seed.
    pub fn distrust_draws(&mut self) {
        for output in &mut self.outputs {
            output.is_unsteady |= rounding::follows_from_draws(&self.graph, output.value);
        }
    }

    /// An `If` or a loop on the way to the output that computes with integers. Those cannot be made outputs.
    pub fn hider_of_integers(&self, index: usize) -> Option<NodeId> {
        let graph = &self.graph;
        let types = graph.types();
        let is_integer = |value: ValueId| types[value].is_some_and(DType::is_integer);
        let is_needed = graph.needed_for(self.outputs[index].value.as_slice(), |_| false);
        let computes = |&node: &NodeId| {
            let operator = &graph.nodes[node];
            operator.reads().count() > 1 && operator.reads().chain(operator.makes()).all(is_integer)
        };
        let nodes = graph.order.iter().copied().filter(computes);
        nodes
            .filter_map(|node| graph.holders(node).first().copied())
            .find(|&holder| is_needed[holder])
    }

    /// Runs it once more, and marks the outputs that come out otherwise. Gives whether there is one.
    pub fn repeat(&mut self, trials: &mut IsolatedRuntime, trusted: &SessionOptions) -> Result<bool, Finding> {
        if !self.has_been_repeated {
            let again = trials.run(&self.case.model, &self.case.inputs, trusted)?.unwrap_or_default();
            let again = by_name(&again);
            for output in &mut self.outputs {
                output.is_unsteady |= output.deviation(again.get(&*output.name).copied()) > output.floor;
            }
            self.has_been_repeated = true;
        }
        Ok(self.outputs.iter().any(|output| output.is_unsteady))
    }

    /// Whether changing the last digits of the inputs, biases and inexact results can do to this output what the suspect did.
    pub fn noise_explains(
        &mut self,
        index: usize,
        suspect: &Tensor,
        trials: &mut IsolatedRuntime,
        trusted: &SessionOptions,
    ) -> Result<bool, Finding> {
        let deviation = self.outputs[index].deviation(Some(suspect));
        if self.outputs[index].arithmetic == Arithmetic::Exact || deviation.is_infinite() {
            return Ok(false);
        }
        let is_quantised = self.quantises_on_the_way_to(index);
        loop {
            let output = &self.outputs[index];
            if output.is_within_noise(suspect, is_quantised) {
                return Ok(true);
            }
            // The noise of a smooth function shows at once. A jump may take more nudges.
            let is_smooth = suspect.dtype().is_float() && !is_quantised;
            let is_far_beyond = is_smooth && deviation > ELEMENT_MARGIN * output.allowed();
            if output.nudges >= if is_far_beyond { LEAST_NUDGES } else { MOST_NUDGES } {
                return Ok(false);
            }
            let nudge = Nudge {
                size: output.arithmetic.nudge(),
                seed: output.nudges,
            };
            self.measure_noise(nudge, trials, trusted)?;
        }
    }

    fn quantises_on_the_way_to(&self, index: usize) -> bool {
        let output = &self.outputs[index];
        let is_needed = self.graph.needed_for(output.value.as_slice(), |_| false);
        let leads_there = |node| is_needed[self.graph.outermost(node)];
        let mut nodes = self.graph.order.iter().copied();
        nodes.any(|node| self.graph.quantises(node) && leads_there(node))
    }

    /// It counts for every output that takes a nudge of this size.
    fn measure_noise(
        &mut self,
        nudge: Nudge,
        trials: &mut IsolatedRuntime,
        trusted: &SessionOptions,
    ) -> Result<(), Finding> {
        let (free, pinned) = self.case.inputs.split_at(self.case.inputs.len() - self.case.pinned);
        let inputs = [nudge.of_inputs(free), pinned.to_vec()].concat();
        let mut model = nudge.of_model(&self.case.model);
        // Half of the nudges go without, since it may break a size that is computed in floats.
        if nudge.seed % 4 >= 2 {
            model = jittered(&model, &self.graph, nudge);
        }
        let nudged = trials.run(&model, &inputs, trusted)?.unwrap_or_default();
        let nudged = by_name(&nudged);
        for output in &mut self.outputs {
            if output.arithmetic.nudge() == nudge.size {
                output.add_noise(nudged.get(&*output.name).copied());
            }
        }
        Ok(())
    }
}
