//! A scheduler's timesteps and noise levels.

use super::{
    each, floats,
    settings::{Method, Settings},
};
use crate::{finding::Finding, tensor::Tensor};

const MAX_TRAINING_STEPS: usize = 100_000;

pub struct Scheduler {
    pub settings: Settings,
    pub timesteps: Vec<f64>,
    /// One more than the timesteps, ending in 0.
    sigmas: Vec<f64>,
    /// The share of signal that is left at each training step, and before the first.
    levels: Vec<f64>,
    level_before_first: f64,
    /// The training steps that one step covers.
    pub(super) stride: f64,
    pub(super) predicts_velocity: bool,
    pub(super) clip_range: Option<f64>,
    pub(super) timestep_scaling: f64,
    is_leading: bool,
}

impl Scheduler {
    pub fn new(settings: Settings, steps: usize) -> Result<Self, Finding> {
        let (method, training) = (settings.method, settings.count("num_train_timesteps", 2, MAX_TRAINING_STEPS)?);
        if let Some(setting) = settings.find("skip_prk_steps").filter(|setting| setting.value != true) {
            return Err(setting
                .refused("and only true is implemented")
                .help("give --scheduler-config skip_prk_steps=true".to_owned()));
        }
        let original = settings.count("original_inference_steps", 1, training)?;
        let most = if method == Method::Lcm { original } else { training - usize::from(method == Method::DpmSolver) };
        if !(1..=most).contains(&steps) {
            return Err(Finding::error(
                "run/input",
                format!("--steps is {steps}, and this scheduler takes 1 to {most}"),
            )
            .about("--steps"));
        }
        let (levels, spacing) =
            (levels(&settings, training)?, settings.choice("timestep_spacing", &["leading", "linspace", "trailing"])?);
        let (offset, last) =
            (settings.count("steps_offset", 0, training)?, steps - usize::from(method != Method::DpmSolver));
        let timestep = |at: usize| match (method, spacing) {
            (Method::Lcm, _) => ((original - at * original / steps) * (training / original) - 1) as f64,
            (_, "leading") => ((last - at) * (training / (last + 1)) + offset) as f64,
            (_, "trailing") => trailing(training, steps, at).round_ties_even() - 1.0,
            (Method::Pndm | Method::Ddim | Method::DpmSolver, _) => {
                linspace(training, last, last - at).round_ties_even()
            }
            _ => linspace(training, last, last - at),
        };
        let mut timesteps: Vec<_> = (0..steps).map(timestep).collect();
        if let Some(setting) = settings.find("steps_offset").filter(|_| timesteps[0] >= training as f64) {
            return Err(
                setting.refused(&format!("which with {steps} steps puts the first timestep past the last of training"))
            );
        }
        let training_sigmas: Vec<_> = levels.iter().map(|level| ((1.0 - level) / level).sqrt()).collect();
        let mut sigmas: Vec<_> = timesteps.iter().map(|&timestep| interpolate(&training_sigmas, timestep)).collect();
        if settings.flag("use_karras_sigmas")? {
            let ends = if method == Method::DpmSolver {
                [training_sigmas[training - 1], training_sigmas[0]]
            } else {
                [sigmas[0], sigmas[steps - 1]]
            };
            let [high, low] = ends.map(|sigma| sigma.powf(1.0 / 7.0));
            sigmas =
                (0..steps).map(|at| (high + (low - high) * at as f64 / (steps - 1).max(1) as f64).powi(7)).collect();
            timesteps = sigmas.iter().map(|&sigma| timestep_of(&training_sigmas, sigma)).collect();
            timesteps
                .iter_mut()
                .filter(|_| method == Method::DpmSolver)
                .for_each(|timestep| *timestep = timestep.round_ties_even());
        }
        if method == Method::Pndm && steps > 1 {
            timesteps.insert(1, timesteps[1]);
            sigmas.insert(1, sigmas[1]);
        }
        sigmas.push(0.0);
        Ok(Self {
            timesteps,
            sigmas,
            level_before_first: if settings.flag("set_alpha_to_one")? { 1.0 } else { levels[0] },
            levels,
            stride: (training / steps) as f64,
            predicts_velocity: settings.choice("prediction_type", &["epsilon", "v_prediction"])? == "v_prediction",
            clip_range: settings
                .flag("clip_sample")?
                .then(|| settings.positive("clip_sample_range", 1e9))
                .transpose()?,
            timestep_scaling: settings.positive("timestep_scaling", 1e9)?,
            is_leading: spacing == "leading",
            settings,
        })
    }

    pub(super) fn level(&self, timestep: f64) -> f64 {
        if timestep < 0.0 {
            self.level_before_first
        } else {
            self.levels[(timestep as usize).min(self.levels.len() - 1)]
        }
    }

    /// Whether the latent is signal plus σ times noise, and not kept at unit variance.
    pub(super) fn works_in_sigmas(&self) -> bool {
        matches!(self.settings.method, Method::Euler | Method::EulerAncestral | Method::Lms)
    }

    pub(super) fn adds_noise(&self) -> bool {
        matches!(self.settings.method, Method::EulerAncestral | Method::Lcm)
    }

    /// The outputs of the component `schedule`.
    pub(super) fn start(&self, noise: &Tensor) -> Vec<(&'static str, Tensor)> {
        let scale = match (self.works_in_sigmas(), self.is_leading) {
            (false, _) => 1.0,
            (true, true) => self.sigmas[0].hypot(1.0),
            (true, false) => self.sigmas[0],
        };
        let kept = match self.settings.method {
            Method::Pndm | Method::Lms => 3,
            Method::DpmSolver => 1,
            _ => 0,
        };
        vec![
            ("timesteps", floats(&[self.timesteps.len()], self.timesteps.clone())),
            ("sigmas", floats(&[self.sigmas.len()], self.sigmas.clone())),
            ("step_count", Tensor::from_i64(vec![1], [self.timesteps.len() as i64])),
            ("start", each(noise, |x| x * scale)),
            ("history", floats(&[&[kept], noise.shape()].concat(), vec![0.0; kept * noise.len()])),
        ]
    }
}

/// `numpy.linspace(0, training - 1, last + 1)[index]`, in NumPy's order of operations, whose error decides the halves.
fn linspace(training: usize, last: usize, index: usize) -> f64 {
    let stop = (training - 1) as f64;
    match index {
        0 => 0.0,
        _ if index == last => stop,
        _ => index as f64 * (stop / last as f64),
    }
}

/// `numpy.arange(training, 0, -training / steps)[index]`. NumPy takes its step from the first two elements.
fn trailing(training: usize, steps: usize, index: usize) -> f64 {
    let first = training as f64;
    let second = first - first / steps as f64;
    first + index as f64 * (second - first)
}

fn levels(settings: &Settings, training: usize) -> Result<Vec<f64>, Finding> {
    let power = if settings.choice("beta_schedule", &["linear", "scaled_linear"])? == "linear" { 1.0 } else { 2.0 };
    let [first, last] =
        [settings.positive("beta_start", 1.0)?, settings.positive("beta_end", 1.0)?].map(|beta| beta.powf(1.0 / power));
    let betas = (0..training).map(|at| (first + (last - first) * at as f64 / (training - 1) as f64).powf(power));
    let next_level = |level: &mut f64, beta: f64| {
        *level *= 1.0 - beta;
        Some(*level)
    };
    Ok(betas.scan(1.0, next_level).collect())
}

fn interpolate(values: &[f64], at: f64) -> f64 {
    let below = (at as usize).min(values.len() - 2);
    values[below] + (values[below + 1] - values[below]) * (at - below as f64)
}

/// Linear in the logarithm of σ.
fn timestep_of(sigmas: &[f64], sigma: f64) -> f64 {
    let below = sigmas.partition_point(|&other| other <= sigma).clamp(1, sigmas.len() - 1) - 1;
    below as f64 + ((sigma / sigmas[below]).ln() / (sigmas[below + 1] / sigmas[below]).ln()).clamp(0.0, 1.0)
}
