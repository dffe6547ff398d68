//! The built-in components: the scheduler, and the small steps between an export's graphs.

use std::sync::Arc;

use ndarray::{Array1, ArrayD, Axis, aview1, concatenate};

use super::{
    ports::unet_port,
    schedule::Scheduler,
    solver::{NoSuchStep, Step, StepInput},
};
use crate::{
    engine::run::{Backend, Ports, Sessions},
    finding::Finding,
    tensor::{DType, NotAnArray, Tensor, dims},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Native {
    Schedule,
    ModelInput,
    Scheduler,
    Guidance,
    GuidanceEmbedding,
    JoinEncoders,
    Pair,
    Unpair,
    Unscale,
    ToPicture,
}

/// In the order of the variants. Records hold these names.
const NAMES: [(Native, &str); 10] = [
    (Native::Schedule, "schedule"),
    (Native::ModelInput, "model_input"),
    (Native::Scheduler, "scheduler"),
    (Native::Guidance, "guidance"),
    (Native::GuidanceEmbedding, "guidance_embedding"),
    (Native::JoinEncoders, "join_encoders"),
    (Native::Pair, "pair"),
    (Native::Unpair, "unpair"),
    (Native::Unscale, "unscale"),
    (Native::ToPicture, "to_picture"),
];

impl Native {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, known)| *known == name).map(|&(native, _)| native)
    }
}

pub struct NativeBackend {
    pub native: Native,
    pub scheduler: Arc<Scheduler>,
    pub scaling_factor: f64,
}

impl Backend for NativeBackend {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> std::result::Result<Vec<Tensor>, Finding> {
        let outputs = self.compute(&Inputs(ports)).map_err(|error| ports.adapter_fault(error))?;
        ports.pick_outputs(&outputs)
    }
}

impl NativeBackend {
    fn compute(&self, inputs: &Inputs) -> Result<Outputs> {
        match self.native {
            Native::Schedule => schedule(inputs, &self.scheduler),
            Native::ModelInput => model_input(inputs, &self.scheduler),
            Native::Scheduler => scheduler_step(inputs, &self.scheduler),
            Native::Guidance => guidance(inputs),
            Native::GuidanceEmbedding => guidance_embedding(inputs),
            Native::JoinEncoders => join_encoders(inputs),
            Native::Pair => pair(inputs),
            Native::Unpair => unpair(inputs),
            Native::Unscale => unscale(inputs, self.scaling_factor),
            Native::ToPicture => to_picture(inputs),
        }
    }
}

/// Each output port with its tensor.
type Outputs = Vec<(&'static str, Tensor)>;

#[derive(Debug, thiserror::Error)]
enum ComponentError {
    #[error("its port `{0}` is not bound")]
    UnboundPort(&'static str),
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

/// The tensors at a component's input ports.
struct Inputs<'tensor>(&'tensor Ports<'tensor>);

impl<'tensor> Inputs<'tensor> {
    fn optional(&self, port: &str) -> Option<&'tensor Tensor> {
        self.0.input(port)
    }

    fn tensor(&self, port: &'static str) -> Result<&'tensor Tensor> {
        self.optional(port).ok_or(ComponentError::UnboundPort(port))
    }

    fn array(&self, port: &'static str) -> Result<ArrayD<f64>> {
        Ok(self.tensor(port)?.to_array()?)
    }

    /// The shape is checked because ndarray would broadcast some other shapes, and panic on the rest.
    fn array_of_shape(&self, port: &'static str, shape: &[usize]) -> Result<ArrayD<f64>> {
        let tensor = self.tensor(port)?;
        require_shape(port, tensor, shape)?;
        Ok(tensor.to_array()?)
    }

    fn numbers(&self, port: &'static str) -> Result<Vec<f64>> {
        Ok(self.tensor(port)?.scalars().map(|scalar| scalar.to_f64()).collect())
    }

    fn number(&self, port: &'static str) -> Result<f64> {
        self.numbers(port)?.first().copied().ok_or(ComponentError::EmptyPort(port))
    }

    fn step<'a>(&self, scheduler: &'a Scheduler) -> Result<Step<'a>> {
        Ok(Step::new(
            scheduler,
            self.numbers("timesteps")?,
            self.numbers("sigmas")?,
            self.number("step")?,
        )?)
    }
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
fn schedule(inputs: &Inputs, scheduler: &Scheduler) -> Result<Outputs> {
    let sample = inputs.array("noise")? * scheduler.init_noise_sigma();
    Ok(vec![
        ("timesteps", Tensor::from_array(&aview1(&scheduler.timesteps))),
        ("sigmas", Tensor::from_array(&aview1(&scheduler.sigmas))),
        ("step_count", Tensor::from_i64(vec![1], [scheduler.timesteps.len() as i64])),
        ("start", Tensor::from_array(&sample)),
        ("history", zeros(&stacked_shape(scheduler.history_length(), sample.shape()))),
    ])
}

fn model_input(inputs: &Inputs, scheduler: &Scheduler) -> Result<Outputs> {
    let step = inputs.step(scheduler)?;
    let sample = step.scale_model_input(inputs.array("latent")?);
    Ok(vec![
        ("sample", Tensor::from_array(&sample)),
        ("timestep", Tensor::from_array(&aview1(&[step.timestep()]))),
    ])
}

/// One step of the scheduler. All that it remembers is in the cells `history` and `first_latent`.
fn scheduler_step(inputs: &Inputs, scheduler: &Scheduler) -> Result<Outputs> {
    let step = inputs.step(scheduler)?;
    let latent = inputs.tensor("latent")?;
    let shape = latent.shape();
    let output = step.advance(&StepInput {
        sample: latent.to_array()?,
        noise_pred: inputs.array_of_shape("estimate", shape)?,
        history: inputs.array_of_shape("history", &stacked_shape(scheduler.history_length(), shape))?,
        first_sample: inputs.array_of_shape("first_latent", shape)?,
        noise: if scheduler.adds_noise() {
            Some(step_noise(inputs, step.index, shape)?)
        } else {
            None
        },
    });

    let history = inputs.tensor("history")?;
    let next_history = match output.remembered {
        Some(newest) => push_front(history, newest),
        None => history.clone(),
    };
    let first_latent = if step.index == 0 {
        latent
    } else {
        inputs.tensor("first_latent")?
    };
    Ok(vec![
        ("next_latent", Tensor::from_array(&output.prev_sample)),
        ("stacked", Tensor::from_array(&output.prev_sample.insert_axis(Axis(0)))),
        ("next_history", next_history),
        ("next_first_latent", first_latent.clone()),
    ])
}

/// Converts only this step's row, since the whole tensor has a latent for every step.
fn step_noise(inputs: &Inputs, index: usize, latent_shape: &[usize]) -> Result<ArrayD<f64>> {
    let all_steps = inputs.tensor("step_noise")?;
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
fn guidance(inputs: &Inputs) -> Result<Outputs> {
    let noise_pred_text = inputs.array("conditional")?;
    let guidance_scale = inputs.number("scale")?.max(1.0);
    let noise_pred_uncond = inputs.array_of_shape("unconditional", noise_pred_text.shape())?;
    let noise_pred = &noise_pred_uncond + guidance_scale * (noise_pred_text - &noise_pred_uncond);
    Ok(vec![("guided", Tensor::from_array(&noise_pred))])
}

/// An LCM takes the guidance scale as an embedding: all the sines, then all the cosines, and a zero if the width is odd.
fn guidance_embedding(inputs: &Inputs) -> Result<Outputs> {
    let width = unet_port(inputs.0.program, "timestep_cond")
        .shape
        .and_then(|shape| shape.last()?.fixed());
    let width = width
        .filter(|width| (4..1 << 16).contains(width))
        .ok_or(ComponentError::NoEmbeddingWidth)?;
    let half = width / 2;
    let frequencies = Array1::from_shape_fn(half, |index| 10000f64.powf(-(index as f64) / (half - 1) as f64));
    let angles = 1000.0 * (inputs.number("scale")? - 1.0) * frequencies;
    let embedding = concatenate![Axis(0), angles.sin(), angles.cos(), Array1::zeros(width % 2)];
    Ok(vec![("timestep_cond", Tensor::from_array(&embedding.insert_axis(Axis(0))))])
}

/// Joins the hidden states of SDXL's two encoders. `is_zero` stands for an absent negative prompt.
fn join_encoders(inputs: &Inputs) -> Result<Outputs> {
    let first = inputs.tensor("first")?.cast(DType::F32);
    let second = inputs.tensor("second")?.cast(DType::F32);
    let text_embeds = inputs.tensor("pooled")?.cast(DType::F32);
    if first.rank() != 3 || !first.joins(&second, 2) {
        return Err(ComponentError::EncodersDiffer { first, second });
    }
    let states = Tensor::concat(&[&first, &second], 2);
    if inputs.optional("is_zero").is_some() && inputs.number("is_zero")? == 1.0 {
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
fn pair(inputs: &Inputs) -> Result<Outputs> {
    let first = inputs.tensor("first")?;
    let second = inputs.tensor("second")?;
    if first.rank() == 0 || !first.joins(second, 0) {
        return Err(ComponentError::NotOneBatch { first: first.clone(), second: second.clone() });
    }
    Ok(vec![("both", Tensor::concat(&[first, second], 0))])
}

fn unpair(inputs: &Inputs) -> Result<Outputs> {
    let both = inputs.tensor("both")?;
    if both.shape().first() != Some(&2) {
        return Err(ComponentError::NotAPair(both.clone()));
    }
    Ok(vec![("first", both.slice(0, 0..1)), ("second", both.slice(0, 1..2))])
}

/// Undoes the scaling that the VAE's latents had in training.
fn unscale(inputs: &Inputs, scaling_factor: f64) -> Result<Outputs> {
    let latent_sample = inputs.array("latent")? / scaling_factor;
    Ok(vec![("latent_sample", Tensor::from_array(&latent_sample))])
}

/// From the decoder's −1 to 1, to 0 to 1. NaN stays NaN.
fn to_picture(inputs: &Inputs) -> Result<Outputs> {
    let image = inputs.array("sample")?.mapv_into(|value| (value / 2.0 + 0.5).clamp(0.0, 1.0));
    Ok(vec![("picture", Tensor::from_array(&image))])
}
