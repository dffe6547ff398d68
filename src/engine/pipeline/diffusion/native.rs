//! The built-in components: the scheduler, and the small steps between an export's graphs.

use ndarray::{Array1, ArrayD, Axis, aview1, concatenate};

use super::{
    ports::unet_port,
    schedule::Scheduler,
    solver::{NoSuchStep, Step, StepInput},
};
use crate::{
    engine::{
        pipeline::native::{Outputs, bound_outputs, input},
        run::{Backend, Ports, RunError, Sessions},
    },
    tensor::{DType, NotAnArray, Tensor, dims},
};

pub struct Denoising {
    pub scheduler: Scheduler,
    /// What the VAE's latents were multiplied by in training.
    pub scaling_factor: f64,
}

impl Backend for Denoising {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> std::result::Result<Vec<Tensor>, RunError> {
        let made = match &*ports.invoke.name {
            "schedule" => schedule(ports, &self.scheduler),
            "model_input" => model_input(ports, &self.scheduler),
            "scheduler" => scheduler_step(ports, &self.scheduler),
            "guidance" => guidance(ports),
            "guidance_embedding" => guidance_embedding(ports),
            "join_encoders" => join_encoders(ports),
            "pair" => pair(ports),
            "unpair" => unpair(ports),
            "unscale" => unscale(ports, self.scaling_factor),
            "to_picture" => to_picture(ports),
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
    #[error("the encoders give {first} and {second}, which do not join")]
    EncodersDiffer { first: Tensor, second: Tensor },
    #[error("{first} and {second} do not make one batch")]
    NotOneBatch { first: Tensor, second: Tensor },
    #[error("the UNet gives {0} for a batch of 2")]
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

fn step_of<'a>(ports: &Ports, scheduler: &'a Scheduler) -> Result<Step<'a>> {
    let timesteps = numbers(ports, "timesteps");
    let sigmas = numbers(ports, "sigmas");
    Ok(Step::new(scheduler, timesteps, sigmas, number(ports, "step")?)?)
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

/// The shape of `rows` arrays of one shape, stacked.
fn stacked_shape(rows: usize, shape: &[usize]) -> Vec<usize> {
    [&[rows], shape].concat()
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::from_array(&ArrayD::zeros(shape))
}

/// The schedule, and the loop's first state.
fn schedule(ports: &Ports, scheduler: &Scheduler) -> Result<Outputs> {
    let sample = array(ports, "noise")? * scheduler.init_noise_sigma();
    Ok(vec![
        ("timesteps", Tensor::from_array(&aview1(&scheduler.timesteps))),
        ("sigmas", Tensor::from_array(&aview1(&scheduler.sigmas))),
        ("step_count", Tensor::from_i64(vec![1], [scheduler.timesteps.len() as i64])),
        ("start", Tensor::from_array(&sample)),
        ("history", zeros(&stacked_shape(scheduler.history_length(), sample.shape()))),
    ])
}

fn model_input(ports: &Ports, scheduler: &Scheduler) -> Result<Outputs> {
    let step = step_of(ports, scheduler)?;
    let sample = step.scale_model_input(array(ports, "latent")?);
    Ok(vec![
        ("sample", Tensor::from_array(&sample)),
        ("timestep", Tensor::from_array(&aview1(&[step.timestep()]))),
    ])
}

/// One step of the scheduler. All that it remembers is in the cells `history` and `first_latent`.
fn scheduler_step(ports: &Ports, scheduler: &Scheduler) -> Result<Outputs> {
    let step = step_of(ports, scheduler)?;
    let latent = input(ports, "latent");
    let shape = latent.shape();
    let output = step.advance(&StepInput {
        sample: latent.to_array()?,
        noise_pred: array_of_shape(ports, "estimate", shape)?,
        history: array_of_shape(ports, "history", &stacked_shape(scheduler.history_length(), shape))?,
        first_sample: array_of_shape(ports, "first_latent", shape)?,
        noise: if scheduler.adds_noise() {
            Some(step_noise(ports, step.index, shape)?)
        } else {
            None
        },
    });

    let history = input(ports, "history");
    let next_history = match output.remembered {
        Some(newest) => push_front(history, newest),
        None => history.clone(),
    };
    let first_latent = if step.index == 0 {
        latent
    } else {
        input(ports, "first_latent")
    };
    Ok(vec![
        ("next_latent", Tensor::from_array(&output.prev_sample)),
        ("stacked", Tensor::from_array(&output.prev_sample.insert_axis(Axis(0)))),
        ("next_history", next_history),
        ("next_first_latent", first_latent.clone()),
    ])
}

/// Converts only this step's row, since the whole tensor has a latent for every step.
fn step_noise(ports: &Ports, index: usize, latent_shape: &[usize]) -> Result<ArrayD<f64>> {
    let all_steps = input(ports, "step_noise");
    let rows = all_steps.shape().first().copied().unwrap_or(0);
    require_shape("step_noise", all_steps, &stacked_shape(rows.max(index + 1), latent_shape))?;
    Ok(all_steps.index_axis(0, index).to_array()?)
}

/// The history with a new first row, and without its oldest.
fn push_front(history: &Tensor, newest: ArrayD<f64>) -> Tensor {
    let newest = Tensor::from_array(&newest.insert_axis(Axis(0)));
    let kept = history.slice(0, 0..history.shape()[0] - 1).cast(DType::F32);
    Tensor::concat(&[&newest, &kept], 0)
}

/// Classifier-free guidance. As in diffusers, a scale below 1 turns it off.
fn guidance(ports: &Ports) -> Result<Outputs> {
    let noise_pred_text = array(ports, "conditional")?;
    let guidance_scale = number(ports, "scale")?.max(1.0);
    let noise_pred_uncond = array_of_shape(ports, "unconditional", noise_pred_text.shape())?;
    let noise_pred = &noise_pred_uncond + guidance_scale * (noise_pred_text - &noise_pred_uncond);
    Ok(vec![("guided", Tensor::from_array(&noise_pred))])
}

/// An LCM takes the guidance scale as an embedding: the sines, then the cosines, and a zero if the width is odd.
fn guidance_embedding(ports: &Ports) -> Result<Outputs> {
    let width = unet_port(ports.program, "timestep_cond")
        .shape
        .and_then(|shape| shape.last()?.fixed());
    let width = width
        .filter(|width| (4..1 << 16).contains(width))
        .ok_or(ComponentError::NoEmbeddingWidth)?;
    let half = width / 2;
    let frequencies = Array1::from_shape_fn(half, |index| 10000f64.powf(-(index as f64) / (half - 1) as f64));
    let angles = 1000.0 * (number(ports, "scale")? - 1.0) * frequencies;
    let embedding = concatenate![Axis(0), angles.sin(), angles.cos(), Array1::zeros(width % 2)];
    Ok(vec![("timestep_cond", Tensor::from_array(&embedding.insert_axis(Axis(0))))])
}

/// Joins the hidden states of SDXL's two encoders. `is_zero` stands for an absent negative prompt.
fn join_encoders(ports: &Ports) -> Result<Outputs> {
    let first = input(ports, "first").cast(DType::F32);
    let second = input(ports, "second").cast(DType::F32);
    let text_embeds = input(ports, "pooled").cast(DType::F32);
    if first.rank() != 3 || !first.joins(&second, 2) {
        return Err(ComponentError::EncodersDiffer { first, second });
    }
    let states = Tensor::concat(&[&first, &second], 2);
    if ports.input("is_zero").is_some() && number(ports, "is_zero")? == 1.0 {
        return Ok(vec![
            ("states", zeros_like(&states)?),
            ("text_embeds", zeros_like(&text_embeds)?),
        ]);
    }
    Ok(vec![("states", states), ("text_embeds", text_embeds)])
}

fn zeros_like(tensor: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_array(&tensor.map_to_array(|_| 0.0)?))
}

/// Makes one batch of two tensors, for a UNet whose batch is fixed at 2.
fn pair(ports: &Ports) -> Result<Outputs> {
    let first = input(ports, "first");
    let second = input(ports, "second");
    if first.rank() == 0 || !first.joins(second, 0) {
        return Err(ComponentError::NotOneBatch { first: first.clone(), second: second.clone() });
    }
    Ok(vec![("both", Tensor::concat(&[first, second], 0))])
}

fn unpair(ports: &Ports) -> Result<Outputs> {
    let both = input(ports, "both");
    if both.shape().first() != Some(&2) {
        return Err(ComponentError::NotAPair(both.clone()));
    }
    Ok(vec![("first", both.slice(0, 0..1)), ("second", both.slice(0, 1..2))])
}

/// Undoes the scaling that the VAE's latents had in training.
fn unscale(ports: &Ports, scaling_factor: f64) -> Result<Outputs> {
    let latent_sample = array(ports, "latent")? / scaling_factor;
    Ok(vec![("latent_sample", Tensor::from_array(&latent_sample))])
}

/// From the decoder's −1 to 1, to 0 to 1. NaN stays NaN.
fn to_picture(ports: &Ports) -> Result<Outputs> {
    let image = array(ports, "sample")?.mapv_into(|value| (value / 2.0 + 0.5).clamp(0.0, 1.0));
    Ok(vec![("picture", Tensor::from_array(&image))])
}
