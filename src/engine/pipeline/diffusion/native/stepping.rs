//! The built-in steps that move the latent along the schedule.

use ndarray::{ArrayD, Axis, aview1};

use super::{Denoising, Result, array, array_of_shape, joined, number, numbers, require_shape, unusable};
use crate::{
    engine::{
        pipeline::{
            diffusion::{
                packing::{self, Extents},
                schedule::Scheduler,
                solver::{Step, StepInput},
            },
            native::{Outputs, input},
        },
        run::Ports,
    },
    format::diffusers::Family,
    tensor::{DType, Tensor},
};

/// Flux's pipeline divides the timestep by this, whatever the scheduler counts to.
pub const FLUX_TIME_UNIT: f64 = 1000.0;

fn step_of<'a>(ports: &Ports, scheduler: &'a Scheduler) -> Result<Step<'a>> {
    let timesteps = numbers(ports, "timesteps");
    let sigmas = numbers(ports, "sigmas");
    Ok(Step::new(scheduler, timesteps, sigmas, number(ports, "step")?)?)
}

/// The shape of `rows` arrays of one shape, stacked.
fn stacked_shape(rows: usize, shape: &[usize]) -> Vec<usize> {
    [&[rows], shape].concat()
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::from_array(&ArrayD::zeros(shape))
}

pub fn packable(ports: &Ports, port: &'static str) -> Result<Extents> {
    let extents = packing::extents_of(input(ports, port));
    let even = extents.filter(|[_, height, width]| height % 2 == 0 && width % 2 == 0);
    even.ok_or_else(|| unusable(ports, port, "one latent with even sides"))
}

/// The schedule, and the loop's first state.
pub fn schedule(ports: &Ports, denoising: &Denoising) -> Result<Outputs> {
    let scheduler = &denoising.scheduler;
    let noise = array(ports, "noise")?;
    let sample = if denoising.starts_from_noise {
        noise * scheduler.init_noise_sigma()
    } else {
        let first = Step::new(scheduler, scheduler.timesteps.clone(), scheduler.sigmas.clone(), 0.0)?;
        first.noised(array_of_shape(ports, "image_latent", noise.shape())?, &noise)
    };
    Ok(vec![
        ("timesteps", Tensor::from_array(&aview1(&scheduler.timesteps))),
        ("sigmas", Tensor::from_array(&aview1(&scheduler.sigmas))),
        ("step_count", Tensor::from_i64(vec![1], [scheduler.timesteps.len() as i64])),
        ("start", Tensor::from_array(&sample)),
        ("history", zeros(&stacked_shape(scheduler.history_length(), sample.shape()))),
    ])
}

pub fn model_input(ports: &Ports, denoising: &Denoising) -> Result<Outputs> {
    let step = step_of(ports, &denoising.scheduler)?;
    let mut sample = Tensor::from_array(&step.scale_model_input(array(ports, "latent")?));
    let mut timestep = step.timestep();
    if let Some(channels) = ports.input("mask_channels") {
        sample = joined(&sample, channels, 1)?;
    }
    if denoising.family == Family::Flux {
        sample = packing::pack(&sample, packable(ports, "latent")?);
        timestep /= FLUX_TIME_UNIT;
    }
    Ok(vec![
        ("sample", sample),
        ("timestep", Tensor::from_array(&aview1(&[timestep]))),
    ])
}

pub fn unpack(ports: &Ports) -> Result<Outputs> {
    let extents = packable(ports, "latent")?;
    let packed = input(ports, "packed");
    require_shape("packed", packed, &packing::packed_shape(extents))?;
    Ok(vec![("unpacked", packing::unpack(packed, extents, extents[0]))])
}

/// Outside the mask, the latent becomes the picture's, with as much noise as the next step expects.
pub fn keep_unmasked(ports: &Ports, scheduler: &Scheduler) -> Result<Outputs> {
    let painted = array(ports, "latent")?;
    let [_, height, width] =
        packing::extents_of(input(ports, "latent")).ok_or_else(|| unusable(ports, "latent", "one latent"))?;
    let mask = array_of_shape(ports, "mask", &[1, 1, height, width])?;
    let mut kept = array_of_shape(ports, "image_latent", painted.shape())?;
    if let Some(next) = step_of(ports, scheduler)?.following() {
        kept = next.noised(kept, &array_of_shape(ports, "noise", painted.shape())?);
    }
    let blended = kept * &(1.0 - &mask) + painted * &mask;
    Ok(vec![
        ("next_latent", Tensor::from_array(&blended)),
        ("stacked", Tensor::from_array(&blended.insert_axis(Axis(0)))),
    ])
}

/// One step of the scheduler. All that it remembers is in the cells `history` and `first_latent`.
pub fn scheduler_step(ports: &Ports, scheduler: &Scheduler) -> Result<Outputs> {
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
