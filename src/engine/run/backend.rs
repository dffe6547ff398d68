//! What carries out an invocation. The run loop knows backends by this trait alone.

use super::{
    rules::{RUN_ADAPTER, RUN_PORT},
    sessions::Sessions,
};
use crate::{
    engine::runtime::{onnx::OrtError, rules::RUN_KERNEL},
    finding::Finding,
    format::{onnx::Model, workflow::Component},
    graph::workflow::{ComponentId, Invoke, Program},
    tensor::Tensor,
};

/// In a message about a failure.
const PORTS_SHOWN: usize = 12;

/// It keeps nothing between invocations: all state is in cells, so that a run can be copied and rewound.
pub trait Backend: Send + Sync {
    /// The tensor as the port takes it. The debugger shows and records the result.
    fn convert_input(&self, _port: &str, tensor: &Tensor) -> Tensor {
        tensor.clone()
    }

    /// Does what only the first invocation needs, so that it does not count in that invocation's time.
    fn load(&self, _component: ComponentId, _sessions: &mut Sessions) -> Result<(), Finding> {
        Ok(())
    }

    /// Gives a tensor for each of the step's output ports, in their order.
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, Finding>;

    /// Looks at the outputs once they have been timed. It may put equal tensors in their places, and give a warning.
    fn review(&self, _ports: &Ports, _outputs: &mut [Tensor]) -> Option<Finding> {
        None
    }
}

/// One invocation, as its backend sees it.
pub struct Ports<'a> {
    pub program: &'a Program,
    pub component: ComponentId,
    pub invoke: &'a Invoke,
    /// In the order of the step's input ports.
    pub inputs: &'a [Tensor],
    /// How many invocations came before it.
    pub index: usize,
    pub is_edited: bool,
}

impl<'a> Ports<'a> {
    pub fn input(&self, port: &str) -> Option<&'a Tensor> {
        let index = self.invoke.inputs.iter().position(|(bound, _)| &**bound == port)?;
        Some(&self.inputs[index])
    }

    pub fn named_inputs(&self) -> impl Iterator<Item = (&'a str, &'a Tensor)> + use<'a> {
        self.invoke.inputs.iter().map(|(port, _)| &**port).zip(self.inputs)
    }

    pub fn output_names(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.invoke.outputs.iter().map(|(port, _)| &**port)
    }

    pub fn declaration(&self) -> &'a Component {
        &self.program.plan.components[self.component].1
    }

    /// Of all that native code has made, what the step binds.
    pub fn pick_outputs(&self, made: &[(&str, Tensor)]) -> Result<Vec<Tensor>, Finding> {
        let pick = |port: &str| match made.iter().find(|(name, _)| *name == port) {
            Some((_, tensor)) => Ok(tensor.clone()),
            None => Err(self.adapter_fault(format!("it has no port `{port}`"))),
        };
        self.output_names().map(pick).collect()
    }

    pub fn runtime_fault(&self, error: &OrtError) -> Finding {
        let model = self.program.graph(self.component);
        model
            .and_then(|model| port_mismatch(self, model))
            .unwrap_or_else(|| kernel_failure(self, error))
    }

    /// For a backend that is native code.
    pub fn adapter_fault(&self, why: impl std::fmt::Display) -> Finding {
        let name = &self.invoke.name;
        let abi = self.declaration().implementation.abi_text().unwrap_or_default();
        Finding::error(&RUN_ADAPTER, format!("the adapter `{name}` ({abi}): {why}")).about(name.to_string())
    }
}

/// Runs the component's graph in ONNX Runtime.
pub struct OnnxBackend;

impl Backend for OnnxBackend {
    fn load(&self, component: ComponentId, sessions: &mut Sessions) -> Result<(), Finding> {
        sessions.get(component).map(drop)
    }

    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, Finding> {
        let interrupt = sessions.context.interrupt().clone();
        let result = sessions
            .get(ports.component)?
            .run(ports.named_inputs(), ports.output_names(), &interrupt);
        result.map_err(|error| ports.runtime_fault(&error))
    }
}

/// ONNX Runtime checks inputs against the graph itself. We look only once it has failed, to say it in our own terms.
fn port_mismatch(ports: &Ports, model: &Model) -> Option<Finding> {
    let name = &ports.invoke.name;
    ports.invoke.inputs.iter().zip(ports.inputs).find_map(|((port, read), tensor)| {
        let signature = model.graph.input.iter().find(|input| input.name() == &**port)?.signature();
        if tensor.is_absent() || signature.admits(tensor) {
            return None;
        }
        let value = &ports.program.plan.values[read.value].name;
        let message = format!("the port `{port}` of `{name}` is {signature} in its graph, but `{value}` is {tensor}");
        Some(Finding::error(&RUN_PORT, message).about(name.to_string()).at(&port.origin))
    })
}

fn kernel_failure(ports: &Ports, error: &OrtError) -> Finding {
    let name = &ports.invoke.name;
    let present = ports.named_inputs().filter(|(_, tensor)| !tensor.is_absent());
    let given: Vec<_> = present
        .take(PORTS_SHOWN)
        .map(|(port, tensor)| format!("`{port}` {tensor}"))
        .collect();
    let help = (!given.is_empty()).then(|| format!("it was given {}", given.join(", ")));
    Finding::error(&RUN_KERNEL, format!("`{name}` failed in ONNX Runtime: {}", error.reason()))
        .about(name.to_string())
        .help(help)
}
