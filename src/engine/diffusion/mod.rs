//! What an export needs beside its graphs: its inputs, its scheduler, and the small steps between the graphs.

mod components;
mod inputs;
mod schedule;
mod settings;
mod solver;

use components::{ComponentError, Inputs, Outputs};
pub use inputs::prepare;
pub use schedule::Scheduler;
pub use settings::Setting;

use super::run::Run;
use crate::{
    format::onnx::{Model, Signature},
    graph::workflow::{Invoke, Package},
    tensor::Tensor,
};

fn port_type(model: &Model, port: &str) -> Signature {
    model.graph.input.iter().find(|input| input.name() == port).map(|input| input.signature()).unwrap_or_default()
}

fn port_of(package: &Package, component: &str, port: &str) -> Signature {
    package
        .component_named(component)
        .and_then(|id| package.graph(id))
        .map(|model| port_type(model, port))
        .unwrap_or_default()
}

/// Exporters differ in their ports' dtypes, in the rank of a single number, and in whether the batch is fixed at 2.
pub fn at_port(model: &Model, port: &str, tensor: &Tensor) -> Tensor {
    let Signature { dtype, shape } = port_type(model, port);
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

/// Runs a built-in component, and gives the outputs that the invocation binds.
pub fn run<'a>(
    package: &Package,
    run: &Run,
    invoke: &Invoke,
    given: &dyn Fn(&str) -> Option<&'a Tensor>,
) -> Result<Vec<Tensor>, ComponentError> {
    let export = package.export().ok_or(ComponentError::NotInExport)?;
    let scheduler = run.scheduler.as_deref().ok_or(ComponentError::NotInExport)?;
    let inputs = &Inputs(given);
    let outputs = match &*invoke.name {
        "schedule" => components::schedule(inputs, scheduler),
        "model_input" => components::model_input(inputs, scheduler),
        "scheduler" => components::scheduler_step(inputs, scheduler),
        "guidance" => components::guidance(inputs),
        "guidance_embedding" => components::guidance_embedding(inputs, guidance_embedding_width(package)),
        "join_encoders" => components::join_encoders(inputs),
        "pair" => components::pair(inputs),
        "unpair" => components::unpair(inputs),
        "unscale" => components::unscale(inputs, export.scaling_factor),
        "to_picture" => components::to_picture(inputs),
        other => Err(ComponentError::UnknownComponent(other.to_owned())),
    }?;
    invoke.outputs.iter().map(|(port, _)| output_at(&outputs, port)).collect()
}

fn output_at(outputs: &Outputs, port: &str) -> Result<Tensor, ComponentError> {
    match outputs.iter().find(|(name, _)| *name == port) {
        Some((_, tensor)) => Ok(tensor.clone()),
        None => Err(ComponentError::UnknownPort(port.to_owned())),
    }
}

fn guidance_embedding_width(package: &Package) -> Option<usize> {
    port_of(package, "unet", "timestep_cond").shape?.last()?.fixed()
}
