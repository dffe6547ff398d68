//! The built-in components: the scheduler, and the small steps between an export's graphs.

mod conditioning;
mod pixels;
mod stepping;

use ndarray::ArrayD;
pub use stepping::FLUX_TIME_UNIT;

use super::{schedule::Scheduler, solver::NoSuchStep};
use crate::{
    engine::{
        pipeline::native::{bound_outputs, input},
        run::{Backend, Ports, RunError, Sessions},
    },
    format::diffusers::{Family, LatentSpace},
    tensor::{NotAnArray, SizeError, Tensor, dims},
};

pub struct Denoising {
    pub scheduler: Scheduler,
    pub family: Family,
    pub space: LatentSpace,
    /// Whether the picture leaves no trace in the first sample, as when inpainting at full strength.
    pub starts_from_noise: bool,
    /// The rows and the width of the zeros that stand for an absent T5.
    pub absent_t5: [usize; 2],
}

impl Backend for Denoising {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> std::result::Result<Vec<Tensor>, RunError> {
        let made = match &*ports.invoke.name {
            "schedule" => stepping::schedule(ports, self),
            "model_input" => stepping::model_input(ports, self),
            "unpack" => stepping::unpack(ports),
            "scheduler" => stepping::scheduler_step(ports, &self.scheduler),
            "keep_unmasked" => stepping::keep_unmasked(ports, &self.scheduler),
            "guidance" => conditioning::guidance(ports),
            "guidance_embedding" => conditioning::guidance_embedding(ports),
            "join_encoders" => conditioning::join_encoders(ports),
            "join_with_t5" => conditioning::join_with_t5(ports, self.absent_t5),
            "positions" => conditioning::positions(ports),
            "pair" => conditioning::pair(ports),
            "unpair" => conditioning::unpair(ports),
            "scale_mean" => pixels::scale_mean(ports, self.space),
            "shrink_mask" => pixels::shrink_mask(ports, self.space),
            "blank_masked" => pixels::blank_masked(ports),
            "join_channels" => pixels::join_channels(ports),
            "unscale" => pixels::unscale(ports, self.space),
            "to_picture" => pixels::to_picture(ports),
            other => unreachable!("the plan has no built-in component `{other}`"),
        };
        Ok(bound_outputs(ports, &made.map_err(|why| ports.adapter_error(why))?))
    }
}

#[derive(Debug, thiserror::Error)]
enum ComponentError {
    #[error("its port `{0}` is empty")]
    EmptyPort(&'static str),
    #[error("`{port}` is {found}, but must have the shape {}", dims(.expected))]
    WrongShape {
        port: &'static str,
        found: Tensor,
        expected: Vec<usize>,
    },
    #[error("`{port}` is {found}, which is not {wanted}")]
    Unusable {
        port: &'static str,
        found: Tensor,
        wanted: &'static str,
    },
    #[error("{first} and {second} do not join on axis {axis}")]
    DoNotJoin { first: Tensor, second: Tensor, axis: usize },
    #[error(transparent)]
    TooLarge(#[from] SizeError),
    #[error("the denoiser gives {0} for a batch of 2")]
    NotAPair(Tensor),
    #[error("the UNet's port `timestep_cond` declares no width")]
    NoEmbeddingWidth,
    #[error(transparent)]
    NotAnArray(#[from] NotAnArray),
    #[error(transparent)]
    NoSuchStep(#[from] NoSuchStep),
}

type Result<T> = std::result::Result<T, ComponentError>;

fn array(ports: &Ports, port: &'static str) -> Result<ArrayD<f64>> {
    Ok(input(ports, port).to_array()?)
}

/// The shape is checked because ndarray would broadcast some other shapes, and panic on the rest.
fn array_of_shape(ports: &Ports, port: &'static str, shape: &[usize]) -> Result<ArrayD<f64>> {
    require_shape(port, input(ports, port), shape)?;
    array(ports, port)
}

fn numbers(ports: &Ports, port: &str) -> Vec<f64> {
    input(ports, port).scalars().map(|scalar| scalar.to_f64()).collect()
}

fn number(ports: &Ports, port: &'static str) -> Result<f64> {
    numbers(ports, port).first().copied().ok_or(ComponentError::EmptyPort(port))
}

fn require_shape(port: &'static str, tensor: &Tensor, shape: &[usize]) -> Result<()> {
    if tensor.shape() != shape {
        return Err(ComponentError::WrongShape {
            port,
            found: tensor.clone(),
            expected: shape.to_vec(),
        });
    }
    Ok(())
}

fn unusable(ports: &Ports, port: &'static str, wanted: &'static str) -> ComponentError {
    ComponentError::Unusable { port, found: input(ports, port).clone(), wanted }
}

fn joined(first: &Tensor, second: &Tensor, axis: usize) -> Result<Tensor> {
    if first.rank() <= axis || !first.joins(second, axis) {
        return Err(ComponentError::DoNotJoin { first: first.clone(), second: second.clone(), axis });
    }
    Ok(Tensor::concat(&[first, second], axis))
}
