//! Fitting tensors to the ports of an export's graphs.

use std::sync::Arc;

use crate::{
    engine::run::{Backend, OnnxBackend, Ports, RunError, Sessions},
    format::{
        diffusers::Family,
        onnx::{Model, Signature},
    },
    graph::workflow::Program,
    tensor::Tensor,
};

/// One of the export's graphs, which is open if the run calls it.
pub struct ExportedGraph(pub Option<Arc<Model>>);

impl Backend for ExportedGraph {
    /// Exporters differ in their ports' dtypes, in the rank of a single number or of positions, and in whether the
    /// batch is fixed at 2.
    fn convert_input(&self, port: &str, tensor: &Tensor) -> Tensor {
        let Signature { dtype, shape } = self
            .0
            .as_ref()
            .and_then(|model| model.input_signature(port))
            .unwrap_or_default();
        let mut tensor = tensor.cast(dtype.unwrap_or(tensor.dtype()));
        let Some(shape) = shape else { return tensor };
        if tensor.len() == 1 {
            tensor = tensor.strided(vec![1; shape.len()], 0, &vec![0; shape.len()]);
        }
        if port.ends_with("_ids") && tensor.rank() + 1 == shape.len() {
            tensor = tensor.reshaped([&[1], tensor.shape()].concat());
        }
        match (shape.first().and_then(|batch| batch.fixed()), tensor.shape().first()) {
            (Some(2), Some(1)) => Tensor::concat(&[&tensor, &tensor], 0),
            _ => tensor,
        }
    }

    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        OnnxBackend.invoke(ports, sessions)
    }
}

pub fn port_of(program: &Program, component: &str, port: &str) -> Signature {
    let graph = program.plan.component_named(component).and_then(|id| program.graph(id));
    graph.and_then(|model| model.input_signature(port)).unwrap_or_default()
}

/// The denoiser's port for the latent.
pub fn sample_port(family: Family) -> &'static str {
    if family.is_flow_matching() {
        "hidden_states"
    } else {
        "sample"
    }
}

/// `None` unless the port fixes it.
pub fn extent(port: &Signature, axis: usize) -> Option<usize> {
    port.shape.as_ref()?.get(axis)?.fixed()
}
