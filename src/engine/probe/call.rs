//! A graph with the tensors that one invocation gave it.

use std::sync::Arc;

use super::{Prober, Values};
use crate::{
    engine::{
        Progress,
        fold::{Census, Pins},
        run::Invocation,
        runtime::{Announce, Settings},
    },
    finding::{Finding, in_iteration},
    graph::{
        operators::{Operators, ValueId},
        workflow::Package,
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
}

impl Call {
    /// `Invocation::outputs` may be empty.
    pub fn of(package: &Package, done: &Invocation) -> Result<Self, String> {
        let invoke = package.plan.invoke_at(done.op).ok_or("that step invokes no component")?;
        let graph = invoke.component.and_then(|id| package.operators(id));
        let graph = graph.ok_or_else(|| format!("`{}` is not an ONNX graph, so it has no operators", invoke.name))?;
        let graph = graph.map_err(|faults| faults[0].message.clone())?;
        let title = in_iteration(&invoke.name, done.iteration);
        let inputs = invoke.inputs.iter().map(|(port, _)| &**port).zip(done.inputs.iter().cloned());
        let outputs = invoke.outputs.iter().map(|(port, _)| &**port).zip(done.outputs.iter().cloned());
        Ok(Self { outputs: by_value(graph, outputs), ..Self::new(title, graph, inputs) })
    }

    pub fn new<'a>(title: String, graph: &Arc<Operators>, inputs: impl Iterator<Item = (&'a str, Tensor)>) -> Self {
        Self { title, graph: graph.clone(), inputs: by_value(graph, inputs), outputs: Values::new() }
    }

    /// Of the inputs that the graph's own declarations admit.
    pub fn pins(&self) -> Pins {
        let fitting = self.inputs.iter().filter(|&(&input, tensor)| self.graph.signature(input).admits(tensor));
        let pin = |(&input, tensor): (&ValueId, &Tensor)| {
            (self.graph.values[input].name.to_string(), tensor.shape().iter().copied().map(Some).collect())
        };
        Pins { shapes: fitting.map(pin).collect(), ..Pins::default() }
    }

    pub fn prober(&self, settings: &Settings, progress: &Progress, announce: &Announce) -> Result<Prober, Finding> {
        Ok(Prober::new(Census::take(self.graph.clone(), self.pins(), 0)?, settings, progress, announce)?.widening())
    }
}

fn by_value<'a>(graph: &Operators, ports: impl Iterator<Item = (&'a str, Tensor)>) -> Values {
    ports.filter_map(|(port, tensor)| Some((graph.find(port)?, tensor))).collect()
}
