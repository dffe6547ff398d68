//! The sigmas of flow matching, as diffusers' `FlowMatchEulerDiscreteScheduler` and its pipelines make them.
//!
//! σ is the share of noise in the sample, and goes from 1 to 0. A shift spends more of the steps where it is high.

use ndarray::Array1;

use super::{Course, MAX_FACTOR, karras_sigmas};
use crate::{
    engine::pipeline::diffusion::{
        error::{DiffusionError, Objection},
        settings::SchedulerSettings,
    },
    format::diffusers::Family,
};

const MAX_PATCHES: usize = 1 << 24;

fn shifted(sigma: f64, shift: f64) -> f64 {
    shift * sigma / (1.0 + (shift - 1.0) * sigma)
}

/// A larger picture gets a larger shift, by a line through two given points.
fn dynamic_shift(settings: &SchedulerSettings, patches: usize) -> Result<f64, DiffusionError> {
    let base_patches = settings.count("base_image_seq_len", 0..=MAX_PATCHES)?;
    let max_patches = settings.count("max_image_seq_len", base_patches + 1..=MAX_PATCHES)?;
    let base_shift = settings.positive("base_shift", MAX_FACTOR)?;
    let max_shift = settings.positive("max_shift", MAX_FACTOR)?;
    let slope = (max_shift - base_shift) / (max_patches - base_patches) as f64;
    let mu = base_shift + slope * (patches as f64 - base_patches as f64);
    Ok(match settings.choice("time_shift_type", &["exponential", "linear"])? {
        "exponential" => mu.exp(),
        _ => mu,
    })
}

/// One for each step.
pub fn sigmas(
    settings: &SchedulerSettings,
    course: Course,
    train_timesteps: usize,
) -> Result<Vec<f64>, DiffusionError> {
    let steps = course.steps;
    let is_dynamic = settings.flag("use_dynamic_shifting")?;
    let shift = if is_dynamic {
        dynamic_shift(settings, course.patches)?
    } else {
        settings.positive("shift", MAX_FACTOR)?
    };
    let least_trained = 1.0 / train_timesteps as f64;
    let lowest = match course.family {
        Family::Flux => 1.0 / steps as f64,
        _ if is_dynamic => least_trained,
        // As in diffusers, this end is shifted twice.
        _ => shifted(least_trained, shift),
    };
    let mut sigmas = Array1::linspace(1.0, lowest, steps).mapv(|sigma| shifted(sigma, shift));

    if let Some(setting) = settings.find("shift_terminal").filter(|setting| !setting.value.is_null()) {
        if steps == 1 {
            return Err(Objection::NeedsTwoSteps.to(setting));
        }
        let stretch = (1.0 - settings.positive("shift_terminal", 1.0)?) / (1.0 - sigmas[steps - 1]);
        sigmas.mapv_inplace(|sigma| 1.0 - (1.0 - sigma) * stretch);
    }
    let [first, last] = [sigmas[0], sigmas[steps - 1]];
    Ok(if settings.flag("use_karras_sigmas")? {
        karras_sigmas(first, last, steps)
    } else if settings.flag("use_exponential_sigmas")? {
        Array1::linspace(first.ln(), last.ln(), steps).exp().to_vec()
    } else {
        sigmas.to_vec()
    })
}
