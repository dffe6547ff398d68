//! A graph with the tensors that one invocation gave it.

use std::{collections::BTreeMap, sync::Arc};

use super::{Prober, Values};
use crate::{
    engine::{
        census::{Census, Pins},
        run::Invocation,
        task::Context,
    },
    finding::{Finding, in_iteration},
    graph::{
        operators::{MAIN, NodeId, NodePath, Operators, ValueId},
        workflow::Program,
    },
    tensor::Tensor,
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
    #[error("`{0}` is not an ONNX graph, so it has no operators")]
    NoGraph(String),
    #[error("{}", .0.message)]
    Refused(Finding),
}

impl Call {
    /// `Invocation::outputs` may be empty.
    pub fn of(program: &Program, done: &Invocation) -> Result<Self, CallError> {
        let invoke = program.plan.invoke_at(done.op).ok_or(CallError::NoInvocation)?;
        let graph = invoke.component.and_then(|id| program.operators(id));
        let graph = graph.ok_or_else(|| CallError::NoGraph(invoke.name.to_string()))?;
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
        self.graph.values[value].body == MAIN && self.graph.main().outputs.contains(&Some(value))
    }

    /// The power of two of the size of its inputs. A prober's batches suit every call of the same class.
    pub fn size_class(&self) -> u32 {
        self.inputs.values().map(Tensor::len).sum::<usize>().max(1).ilog2()
    }

    /// Of the inputs that the graph's own declarations admit.
    pub fn pins(&self) -> Pins {
        let fitting = self
            .inputs
            .iter()
            .filter(|&(&input, tensor)| tensor.dtype().is_dense() && self.graph.signature(input).admits(tensor));
        let pin = |(&input, tensor): (&ValueId, &Tensor)| {
            (
                self.graph.values[input].name.to_string(),
                tensor.shape().iter().copied().map(Some).collect(),
            )
        };
        Pins {
            shapes: fitting.map(pin).collect(),
            ..Pins::default()
        }
    }

    /// It shows each value in the dtype that the graph gives it.
    pub fn exact_prober(&self, context: &Context) -> Result<Prober, Finding> {
        let settings = context.settings.sparing_float32(self.is_auxiliary);
        Prober::new(Census::take(self.graph.clone(), self.pins(), 0)?, &context.with_settings(settings))
    }

    pub fn prober(&self, context: &Context) -> Result<Prober, Finding> {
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
    let dtype = graph.find(port).and_then(|input| graph.signature(input).dtype);
    dtype
        .filter(|dtype| dtype.is_float() && dtype.size() > 1 && tensor.dtype().is_float())
        .map_or(tensor.clone(), |dtype| tensor.cast(dtype))
}
