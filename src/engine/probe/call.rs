//! A graph with the tensors that one invocation gave it.

use std::{collections::BTreeMap, sync::Arc};

use super::{ProbeError, Prober, Values};
use crate::{
    engine::{
        census::{Census, Pins},
        context::Context,
        run::Invocation,
    },
    finding::{Finding, in_iteration},
    graph::{
        operators::{NodeId, NodePath, Operators, ValueId},
        workflow::Program,
    },
    tensor::{DType, Tensor},
};

#[derive(Clone)]
pub struct Call {
    /// `unet, iteration 3`
    pub title: String,
    pub graph: Arc<Operators>,
    pub inputs: Values,
    /// Empty if it has not run yet.
    pub outputs: Values,
    /// The iteration to show of each `Loop` or `Scan`. Of any other, the last is shown.
    pub iterations: BTreeMap<NodeId, u64>,
    /// See [`Program::is_auxiliary`].
    pub is_auxiliary: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("that step invokes no component")]
    NoInvocation,
    #[error("`{component}` is not an ONNX graph, so it has no operators")]
    NoGraph { component: String },
    #[error("{}", .0.message)]
    Refused(Finding),
}

impl Call {
    /// `Invocation::outputs` may be empty.
    pub fn of(program: &Program, done: &Invocation) -> Result<Self, CallError> {
        let invoke = program.plan.invoke_at(done.op).ok_or(CallError::NoInvocation)?;
        let graph = invoke.component.and_then(|id| program.operators(id));
        let graph = graph.ok_or_else(|| CallError::NoGraph { component: invoke.name.to_string() })?;
        let graph = graph.map_err(|faults| CallError::Refused(faults[0].clone()))?;
        let title = in_iteration(&invoke.name, done.iteration);
        let inputs = invoke.inputs.iter().map(|(port, _)| &**port).zip(done.inputs.iter().cloned());
        let outputs = invoke.outputs.iter().map(|(port, _)| &**port).zip(done.outputs.iter().cloned());
        let is_auxiliary = invoke.component.is_some_and(|id| program.is_auxiliary(id));
        Ok(Self {
            outputs: by_value(graph, outputs),
            is_auxiliary,
            ..Self::new(title, graph, inputs)
        })
    }

    pub fn new<'a>(title: String, graph: &Arc<Operators>, inputs: impl Iterator<Item = (&'a str, Tensor)>) -> Self {
        Self {
            title,
            graph: graph.clone(),
            inputs: by_value(graph, inputs),
            outputs: Values::new(),
            iterations: BTreeMap::new(),
            is_auxiliary: false,
        }
    }

    /// Another graph on the same tensors, as far as it has the same inputs. Each is given its own float type.
    pub fn on(&self, graph: &Arc<Operators>) -> Self {
        let inputs = self.named_inputs().map(|(name, tensor)| (name, as_taken(graph, name, tensor)));
        Self::new(self.title.clone(), graph, inputs)
    }

    pub fn named_inputs(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.inputs
            .iter()
            .map(|(&value, tensor)| (&*self.graph.values[value].name, tensor))
    }

    /// By name, in the order of the graph's inputs.
    pub fn ordered_inputs(&self) -> Vec<(String, Tensor)> {
        let given = self.graph.inputs().filter_map(|(input, _)| {
            Some((self.graph.values[input].name.to_string(), self.inputs.get(&input)?.clone()))
        });
        given.collect()
    }

    /// Whether this run of a node is in the iterations that were asked for.
    pub(super) fn shows(&self, path: &NodePath) -> bool {
        let is_asked = |(node, iteration)| self.iterations.get(&node).is_none_or(|&asked| asked == iteration);
        self.iterations.is_empty() || self.graph.loops_of(path).all(is_asked)
    }

    /// Whether the value is an output of the graph that the invocation takes.
    pub(super) fn reads_output(&self, value: ValueId) -> bool {
        if !self.outputs.is_empty() {
            return self.outputs.contains_key(&value);
        }
        self.graph.is_output(value)
    }

    /// The power of two of the size of its inputs. A prober's batches suit every call of the same class.
    pub fn size_class(&self) -> u32 {
        self.inputs.values().map(Tensor::len).sum::<usize>().max(1).ilog2()
    }

    /// Of the inputs that the graph's own declarations admit.
    pub fn pins(&self) -> Pins {
        let mut pins = Pins::default();
        for (&input, tensor) in &self.inputs {
            if tensor.dtype().is_dense() && self.graph.signature(input).admits(tensor) {
                let shape = tensor.shape().iter().copied().map(Some).collect();
                pins.shapes.insert(self.graph.values[input].name.to_string(), shape);
            }
        }
        pins
    }

    /// It shows each value in the dtype that the graph gives it.
    pub fn exact_prober(&self, context: &Context) -> Result<Prober, ProbeError> {
        let settings = context.settings.sparing_float32(self.is_auxiliary);
        let sizes = Census::take(self.graph.clone(), self.pins(), 0)?;
        Prober::new(sizes, &context.with_settings(settings))
    }

    /// It shows a computed float16 value in float32, as the CPU provider hands it on.
    pub fn prober(&self, context: &Context) -> Result<Prober, ProbeError> {
        Ok(self.exact_prober(context)?.widening())
    }
}

fn by_value<'a>(graph: &Operators, ports: impl Iterator<Item = (&'a str, Tensor)>) -> Values {
    let values = ports.filter_map(|(port, tensor)| Some((graph.find(port)?, tensor.contiguous())));
    // An input that is left out has its default.
    values
        .filter(|(value, tensor)| !tensor.is_absent() || graph.storage(*value).is_none())
        .collect()
}

/// A half-precision copy of a graph takes the same numbers in its own float type.
pub fn as_taken(graph: &Operators, port: &str, tensor: &Tensor) -> Tensor {
    let is_wide_float = |dtype: DType| dtype.is_float() && dtype.size() > 1;
    match graph.find(port).and_then(|input| graph.signature(input).dtype) {
        Some(dtype) if is_wide_float(dtype) && tensor.dtype().is_float() => tensor.cast(dtype),
        _ => tensor.clone(),
    }
}
