//! Fitting tensors to the ports of an export's graphs.

use std::sync::Arc;

use crate::{
    engine::run::{Backend, OnnxBackend, Ports, RunError, Sessions},
    format::onnx::{Model, Signature},
    graph::workflow::Program,
    tensor::Tensor,
};

/// One of the export's graphs.
pub struct ExportedGraph(pub Arc<Model>);

impl Backend for ExportedGraph {
    /// Exporters differ in their ports' dtypes, in the rank of a single number, and in whether the batch is fixed at 2.
    fn convert_input(&self, port: &str, tensor: &Tensor) -> Tensor {
        let Signature { dtype, shape } = self.0.input_signature(port).unwrap_or_default();
        let mut tensor = tensor.cast(dtype.unwrap_or(tensor.dtype()));
        let Some(shape) = shape else { return tensor };
        if tensor.len() == 1 {
            tensor = tensor.strided(vec![1; shape.len()], 0, &vec![0; shape.len()]);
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

pub fn unet_port(program: &Program, port: &str) -> Signature {
    let unet = program.plan.component_named("unet").and_then(|id| program.graph(id));
    unet.and_then(|model| model.input_signature(port)).unwrap_or_default()
}
