//! Fitting tensors to the ports of an export's graphs.

use std::sync::Arc;

use crate::{
    engine::run::{Backend, OnnxBackend, Ports, Sessions},
    finding::Finding,
    format::onnx::{Model, Signature},
    graph::workflow::{ComponentId, Program},
    tensor::Tensor,
};

/// One of the export's graphs.
pub struct ExportedGraph(pub Arc<Model>);

impl Backend for ExportedGraph {
    /// Exporters differ in their ports' dtypes, in the rank of a single number, and in whether the batch is fixed at 2.
    fn convert_input(&self, port: &str, tensor: &Tensor) -> Tensor {
        let Signature { dtype, shape } = signature(&self.0, port);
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

    fn load(&self, component: ComponentId, sessions: &mut Sessions) -> Result<(), Finding> {
        OnnxBackend.load(component, sessions)
    }

    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, Finding> {
        OnnxBackend.invoke(ports, sessions)
    }
}

fn signature(model: &Model, port: &str) -> Signature {
    model
        .graph
        .input
        .iter()
        .find(|input| input.name() == port)
        .map(|input| input.signature())
        .unwrap_or_default()
}

pub fn unet_port(program: &Program, port: &str) -> Signature {
    let unet = program.plan.component_named("unet").and_then(|id| program.graph(id));
    unet.map(|model| signature(model, port)).unwrap_or_default()
}
