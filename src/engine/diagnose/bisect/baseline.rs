//! What a case gives on the trusted side, and how far each of its outputs moves by rounding alone.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiSlice;

use super::case::Case;
use crate::{
    engine::probe::rounding::{self, Noise},
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{
        DType, NamedTensors, Tensor,
        compare::{
            self,
            tolerance::{Arithmetic, noise, providers},
        },
    },
};

pub struct Baseline {
    pub case: Case,
    pub graph: Arc<Operators>,
    pub outputs: Vec<Output>,
    pub has_been_repeated: bool,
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
    pub noise: Noise,
}

pub type ByName<'a> = HashMap<&'a str, &'a Tensor>;

pub fn by_name(tensors: &NamedTensors) -> ByName<'_> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

/// Both sides run one graph, so a tensor that is missing or has another dtype is infinitely far off.
pub fn deviation(reference: &Tensor, other: Option<&Tensor>) -> f64 {
    match other {
        Some(other) if other.dtype() == reference.dtype() => compare::deviation(reference, other),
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

/// What rounding the inputs of a model's products to 8 bits may change in its output.
const INTEGERS_FOR_FLOATS: f64 = 0.1;

/// Whether a `MatMulNBits` on the way asks for integers, which it gets only once its codes are folded to a constant.
fn gets_integer_kernel(graph: &Operators, value: ValueId) -> bool {
    let waits_for_folding = |&node: &NodeId| {
        let proto = graph.proto(node);
        let asks = proto.op_type() == "MatMulNBits" && proto.find("accuracy_level").is_some_and(|level| level.i() == 4);
        asks && graph.nodes[node].input(1).is_some_and(|codes| graph.producer(codes).is_some())
    };
    let kernels: Vec<_> = graph.order.iter().copied().filter(waits_for_folding).collect();
    !kernels.is_empty() && {
        let is_needed = graph.needed_for(&[value], |_| false);
        kernels.iter().any(|&node| is_needed[graph.outermost(node)])
    }
}

impl Output {
    fn new(name: String, tensor: Tensor, graph: &Operators, of_values: &TiSlice<ValueId, Arithmetic>) -> Self {
        let port = port_of(graph, &name);
        let value = graph.main().outputs.get(port).copied().flatten();
        let arithmetic = value
            .map_or(Arithmetic::Exact, |value| of_values[value])
            .max(Arithmetic::of_type(tensor.dtype()));
        let floor = match tensor.dtype().is_float() {
            true if value.is_some_and(|value| gets_integer_kernel(graph, value)) => INTEGERS_FOR_FLOATS,
            true => providers::floor(arithmetic),
            false => 0.0,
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
    pub fn is_within_noise(&self, suspect: &Tensor, is_quantised: bool) -> bool {
        let is_judged_whole = is_quantised && suspect.dtype().is_float();
        self.noise.covers(&self.tensor, suspect, noise::MARGIN, self.floor)
            && (is_judged_whole || self.noise.covers_each_element(&self.tensor, suspect, self.floor))
    }

    pub fn add_noise(&mut self, nudged: Option<&Tensor>) {
        let has_same_type =
            |nudged: &&Tensor| nudged.dtype() == self.tensor.dtype() && nudged.shape() == self.tensor.shape();
        self.noise.add(&self.tensor, nudged.filter(has_same_type));
    }
}

impl Baseline {
    pub fn new(case: Case, graph: Arc<Operators>, outputs: NamedTensors) -> Self {
        let of_values = rounding::arithmetic_by_value(&graph);
        let output = |(name, tensor)| Output::new(name, tensor, &graph, &of_values);
        let outputs = outputs.into_iter().map(output).collect();
        Self { case, graph, outputs, has_been_repeated: false }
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

    pub fn quantises_on_the_way_to(&self, index: usize) -> bool {
        let output = &self.outputs[index];
        let is_needed = self.graph.needed_for(output.value.as_slice(), |_| false);
        let leads_there = |node| is_needed[self.graph.outermost(node)];
        let mut nodes = self.graph.order.iter().copied();
        nodes.any(|node| self.graph.quantises(node) && leads_there(node))
    }
}
