//! What carries out an invocation. The run loop knows backends by this trait alone.

use std::{error::Error, sync::Arc};

use super::{Run, RunError, RunErrorKind, sessions::Sessions};
use crate::{
    engine::{context::Settings, runtime::onnx::OrtError},
    finding::{Finding, Unchecked},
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

    /// Gives a tensor for each of the step's output ports, in their order.
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError>;

    /// Whether the same tensors at its ports always give the same outputs, so that a fork may take its parent's.
    fn reads_only_ports(&self) -> bool {
        true
    }

    /// Looks at the outputs once they have been timed. It may put equal tensors in their places.
    fn review(&self, _ports: &Ports, _outputs: &mut [Tensor], _settings: &Settings) -> Option<Review> {
        None
    }
}

/// What a backend has to say against outputs that it has given.
pub struct Review {
    /// Of a component's findings on one topic, only the first is shown.
    pub topic: &'static str,
    pub finding: Finding,
    /// What the run no longer vouches for.
    pub unchecked: Option<Unchecked>,
}

/// One invocation, as its backend sees it.
pub struct Ports<'a> {
    pub program: &'a Program,
    pub component: ComponentId,
    pub invoke: &'a Invoke,
    /// In the order of the step's input ports.
    pub inputs: &'a [Tensor],
    /// As it is before the invocation.
    pub run: &'a Run,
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

    pub fn graph(&self) -> Option<&'a Arc<Model>> {
        self.program.graph(self.component)
    }

    /// ONNX Runtime checks inputs against the graph itself. We look only once it has failed, to say it in our terms.
    pub fn runtime_error(&self, why: OrtError) -> RunError {
        if let Some(mismatch) = self.port_mismatch() {
            return mismatch;
        }
        let present = self.named_inputs().filter(|(_, tensor)| !tensor.is_absent());
        let given = present
            .take(PORTS_SHOWN)
            .map(|(port, tensor)| (port.to_owned(), tensor.clone()));
        RunErrorKind::Kernel {
            component: self.invoke.name.text.clone(),
            given: given.collect(),
            why,
        }
        .into()
    }

    fn port_mismatch(&self) -> Option<RunError> {
        let model = self.graph()?;
        self.invoke.inputs.iter().zip(self.inputs).find_map(|((port, read), tensor)| {
            let signature = model.input_signature(port)?;
            if tensor.is_absent() || signature.admits(tensor) {
                return None;
            }
            let kind = RunErrorKind::GraphPort {
                component: self.invoke.name.text.clone(),
                port: port.text.clone(),
                signature,
                value: self.program.plan.values[read.value].name.text.clone(),
                given: tensor.clone(),
            };
            Some(kind.at(&port.origin))
        })
    }

    /// For a backend that is native code.
    pub fn adapter_error(&self, why: impl Error + Send + Sync + 'static) -> RunError {
        RunError::from(RunErrorKind::Adapter {
            component: self.invoke.name.text.clone(),
            abi: self.declaration().implementation.abi_text().unwrap_or_default(),
            why: Arc::new(why),
        })
    }
}

/// Runs the component's graph in ONNX Runtime.
pub struct OnnxBackend;

impl Backend for OnnxBackend {
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let interrupt = sessions.context.interrupt().clone();
        let session = sessions.get(ports.component)?;
        let outputs = session.run(ports.named_inputs(), ports.output_names(), &interrupt);
        outputs.map_err(|error| ports.runtime_error(error))
    }
}
