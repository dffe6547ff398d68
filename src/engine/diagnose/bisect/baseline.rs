//! What a case gives on the trusted side, and how far each of its outputs moves by rounding alone.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiSlice;

use super::{case::Case, jitter::jittered};
use crate::{
    engine::{
        probe::rounding::{self, Noise, Nudge},
        runtime::isolated::{IsolatedError, IsolatedRuntime, SessionOptions},
    },
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{
        DType, NamedTensors, Tensor,
        compare::{
            self,
            tolerance::{Arithmetic, noise, providers},
        },
    },
};

const LEAST_NUDGES: u64 = 4;
const MOST_NUDGES: u64 = 8;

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
    noise: Noise,
}

pub fn by_name(tensors: &NamedTensors) -> HashMap<&str, &Tensor> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

/// Both sides run one graph, so a tensor that is missing or has another dtype is infinitely far off.
pub fn deviation(trusted: &Tensor, other: Option<&Tensor>) -> f64 {
    match other {
        Some(other) if other.dtype() == trusted.dtype() => compare::deviation(trusted, other),
        _ => f64::INFINITY,
    }
}

/// The place of the graph's output that has this name, or else of the one whose item it names, as `s.0` does of `s`.
fn port_of(graph: &Operators, name: &str) -> usize {
    let holds_it = |port: &str| {
        name.strip_prefix(port)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let ports = graph.model.graph.output.iter().map(|port| port.name()).enumerate();
    let closest = ports.filter(|(_, port)| holds_it(port)).max_by_key(|(_, port)| port.len());
    closest.map_or(0, |(place, _)| place)
}

impl Output {
    fn new(name: String, tensor: Tensor, graph: &Operators, of_values: &TiSlice<ValueId, Arithmetic>) -> Self {
        let port = port_of(graph, &name);
        let value = graph.main().outputs.get(port).copied().flatten();
        let arithmetic = value
            .map_or(Arithmetic::Exact, |value| of_values[value])
            .max(Arithmetic::of_type(tensor.dtype()));
        let floor = if tensor.dtype().is_float() {
            providers::floor(arithmetic)
        } else {
            0.0
        };
        Self {
            name,
            tensor,
            port,
            value,
            arithmetic,
            floor,
            is_unsteady: false,
            noise: Noise::default(),
        }
    }

    pub fn deviation(&self, other: Option<&Tensor>) -> f64 {
        deviation(&self.tensor, other)
    }

    /// The deviation up to which its noise explains a float.
    pub fn allowed(&self) -> f64 {
        self.floor.max(noise::MARGIN * self.noise.largest())
    }

    /// Rounding flips other steps of a quantiser each time, so there only the tensor's noise as a whole says anything.
    fn is_within_noise(&self, suspect: &Tensor, is_quantised: bool) -> bool {
        let is_judged_whole = is_quantised && suspect.dtype().is_float();
        self.noise.covers(&self.tensor, suspect, noise::MARGIN, self.floor)
            && (is_judged_whole || self.noise.covers_each_element(&self.tensor, suspect, self.floor))
    }

    fn add_noise(&mut self, nudged: Option<&Tensor>) {
        let has_same_type =
            |nudged: &&Tensor| nudged.dtype() == self.tensor.dtype() && nudged.shape() == self.tensor.shape();
        self.noise.add(&self.tensor, nudged.filter(has_same_type));
    }
}

impl Baseline {
    pub fn new(case: &Case, graph: Arc<Operators>, outputs: NamedTensors) -> Self {
        let of_values = rounding::arithmetic_by_value(&graph);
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
            output.is_unsteady |= output.value.is_some_and(|value| self.graph.follows_from_draws(value));
        }
    }

    /// An `If` or a loop on the way to the output that computes with integers. Those cannot be made outputs.
    pub fn holder_hiding_integers(&self, index: usize) -> Option<NodeId> {
        let graph = &self.graph;
        let types = graph.types();
        let is_integer = |value: ValueId| types[value].is_some_and(DType::is_integer);
        let is_needed = graph.needed_for(self.outputs[index].value.as_slice(), |_| false);
        let computes_with_integers = |&node: &NodeId| {
            let operator = &graph.nodes[node];
            operator.reads().count() > 1 && operator.touches().all(is_integer)
        };
        let nodes = graph.order.iter().copied().filter(computes_with_integers);
        nodes
            .filter_map(|node| graph.holders(node).first().copied())
            .find(|&holder| is_needed[holder])
    }

    /// Runs it once more, and marks the outputs that come out otherwise. Gives whether there is one.
    pub fn repeat(&mut self, isolated: &mut IsolatedRuntime, trusted: &SessionOptions) -> Result<bool, IsolatedError> {
        if !self.has_been_repeated {
            let again = self.case.run(isolated, trusted)?.unwrap_or_default();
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
        isolated: &mut IsolatedRuntime,
        trusted: &SessionOptions,
    ) -> Result<bool, IsolatedError> {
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
            let is_far_beyond = is_smooth && deviation > noise::WIDE_MARGIN * output.allowed();
            let enough = if is_far_beyond { LEAST_NUDGES } else { MOST_NUDGES };
            if output.noise.nudges >= enough {
                return Ok(false);
            }
            let nudge = Nudge {
                size: noise::nudge(output.arithmetic),
                seed: output.noise.nudges,
            };
            self.measure_noise(nudge, isolated, trusted)?;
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
        isolated: &mut IsolatedRuntime,
        trusted: &SessionOptions,
    ) -> Result<(), IsolatedError> {
        let (free, pinned) = self.case.inputs.split_at(self.case.inputs.len() - self.case.pinned);
        let inputs = [nudge.of_inputs(free), pinned.to_vec()].concat();
        let mut model = nudge.of_model(&self.case.model);
        // Every other pair of nudges goes without jitter, which may break a size that is computed in floats.
        let is_jittered = nudge.seed % 4 >= 2;
        if is_jittered {
            model = jittered(&model, &self.graph, nudge);
        }
        let nudged = isolated.run(&model, &inputs, trusted)?.unwrap_or_default();
        let nudged = by_name(&nudged);
        for output in &mut self.outputs {
            if noise::nudge(output.arithmetic) == nudge.size {
                output.add_noise(nudged.get(&*output.name).copied());
            }
        }
        Ok(())
    }
}
