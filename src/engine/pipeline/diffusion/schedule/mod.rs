//! A scheduler's timesteps and sigmas, as diffusers' `set_timesteps` makes them.

mod flow;

use ndarray::{Array1, Axis};

use super::{
    error::{DiffusionError, Objection},
    settings::{Method, SchedulerSettings},
};
use crate::format::diffusers::Family;

const MAX_TRAIN_TIMESTEPS: usize = 100_000;

/// The bound on settings that have no natural one.
const MAX_FACTOR: f64 = 1e9;

/// Karras et al. space the sigmas evenly in their 7th roots.
const KARRAS_RHO: i32 = 7;

/// What the denoiser's output stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum PredictionType {
    Epsilon,
    Velocity,
    Sample,
}

#[derive(Clone, Copy, PartialEq)]
enum Spacing {
    Leading,
    Linspace,
    Trailing,
}

/// What a run asks of the scheduler.
#[derive(Clone, Copy)]
pub struct Course {
    pub family: Family,
    pub steps: usize,
    /// The share of the steps that are run, from the end. It is 1 for a run that starts from noise.
    pub strength: f64,
    /// How many the transformer reads.
    pub patches: usize,
}

pub struct Scheduler {
    pub settings: SchedulerSettings,
    /// Those that are run.
    pub timesteps: Vec<f64>,
    /// One more than the timesteps, ending in 0.
    pub(super) sigmas: Vec<f64>,
    /// Those of the steps that a run from a picture leaves out.
    pub(super) skipped_sigmas: Vec<f64>,
    /// The share of the variance that is signal, at each training timestep.
    alphas_cumprod: Array1<f64>,
    /// The share of the variance that is signal past the end of the schedule.
    final_alpha_cumprod: f64,
    spacing: Spacing,
    /// The training timesteps that one step covers.
    pub(super) step_ratio: f64,
    pub(super) prediction_type: PredictionType,
    /// `None` unless `clip_sample` is set.
    pub(super) clip_sample_range: Option<f64>,
    pub(super) timestep_scaling: f64,
}

impl Course {
    /// LCM's pipeline runs all its steps, and spreads them over a part of the schedule.
    fn shortens_schedule(self, method: Method) -> bool {
        self.family == Family::LatentConsistency && method == Method::Lcm
    }

    /// The families of diffusers round in opposite directions.
    fn skipped_steps(self, method: Method) -> usize {
        let run = self.steps as f64 * self.strength;
        if self.shortens_schedule(method) {
            0
        } else if self.family.is_flow_matching() {
            (self.steps as f64 - run) as usize
        } else {
            self.steps - run as usize
        }
    }
}

impl Scheduler {
    pub fn new(settings: SchedulerSettings, course: Course) -> Result<Self, DiffusionError> {
        let method = settings.method;
        let mut scheduler = match method {
            Method::FlowEuler => Self::of_flow(settings, course)?,
            _ => Self::of_betas(settings, course)?,
        };
        let skipped = course.skipped_steps(method);
        if skipped == course.steps {
            return Err(DiffusionError::NoStepLeft { strength: course.strength, steps: course.steps });
        }
        scheduler.timesteps.drain(..skipped);
        scheduler.skipped_sigmas = scheduler.sigmas.drain(..skipped).collect();
        Ok(scheduler)
    }

    /// Only its sigmas matter.
    fn of_flow(settings: SchedulerSettings, course: Course) -> Result<Self, DiffusionError> {
        let train_timesteps = settings.count("num_train_timesteps", 2..=MAX_TRAIN_TIMESTEPS)?;
        if !(1..=train_timesteps).contains(&course.steps) {
            return Err(DiffusionError::Steps { steps: course.steps, most: train_timesteps });
        }
        let mut sigmas = flow::sigmas(&settings, course, train_timesteps)?;
        let timesteps = sigmas.iter().map(|sigma| sigma * train_timesteps as f64).collect();
        sigmas.push(0.0);
        settings.flag("stochastic_sampling")?;
        Ok(Self {
            timesteps,
            sigmas,
            skipped_sigmas: Vec::new(),
            alphas_cumprod: Array1::ones(1),
            final_alpha_cumprod: 1.0,
            spacing: Spacing::Linspace,
            step_ratio: 0.0,
            prediction_type: PredictionType::Velocity,
            clip_sample_range: None,
            timestep_scaling: 0.0,
            settings,
        })
    }

    fn of_betas(settings: SchedulerSettings, course: Course) -> Result<Self, DiffusionError> {
        let steps = course.steps;
        let grid = Grid::new(&settings, course)?;
        let alphas_cumprod = alphas_cumprod(&settings, grid.train_timesteps)?;
        let train_sigmas = ((1.0 - &alphas_cumprod) / &alphas_cumprod).sqrt().to_vec();
        let (timesteps, sigmas) = grid.timesteps_and_sigmas(&settings, &train_sigmas)?;
        Ok(Self {
            timesteps,
            sigmas,
            skipped_sigmas: Vec::new(),
            final_alpha_cumprod: if settings.flag("set_alpha_to_one")? {
                1.0
            } else {
                alphas_cumprod[0]
            },
            alphas_cumprod,
            spacing: grid.spacing,
            step_ratio: (grid.train_timesteps / steps) as f64,
            prediction_type: prediction_type(&settings)?,
            clip_sample_range: clip_sample_range(&settings)?,
            timestep_scaling: settings.positive("timestep_scaling", MAX_FACTOR)?,
            settings,
        })
    }

    /// `alphas_cumprod[timestep]`, where a negative timestep is past the end of the schedule.
    pub(super) fn alpha_prod(&self, timestep: f64) -> f64 {
        if timestep < 0.0 {
            return self.final_alpha_cumprod;
        }
        self.alphas_cumprod[(timestep as usize).min(self.alphas_cumprod.len() - 1)]
    }

    /// Whether the sample is signal plus σ times noise, and not kept at unit variance.
    pub(super) fn works_in_sigmas(&self) -> bool {
        matches!(self.settings.method, Method::Euler | Method::EulerAncestral | Method::Lms)
    }

    pub(super) fn adds_noise(&self) -> bool {
        matches!(self.settings.method, Method::EulerAncestral | Method::Lcm)
            || self.settings.flag("stochastic_sampling").is_ok_and(|is_on| is_on)
    }

    /// How many earlier steps a step looks back on.
    pub(super) fn history_length(&self) -> usize {
        match self.settings.method {
            Method::Pndm | Method::Lms => 3,
            Method::DpmSolver => 1,
            Method::Ddim | Method::Euler | Method::EulerAncestral | Method::Lcm | Method::FlowEuler => 0,
        }
    }

    /// The standard deviation of the first sample.
    pub(super) fn init_noise_sigma(&self) -> f64 {
        if !self.works_in_sigmas() {
            return 1.0;
        }
        match self.spacing {
            Spacing::Leading => self.sigmas[0].hypot(1.0),
            Spacing::Linspace | Spacing::Trailing => self.sigmas[0],
        }
    }
}

/// How a run's steps are spread over the training timesteps.
struct Grid {
    method: Method,
    spacing: Spacing,
    steps: usize,
    train_timesteps: usize,
    steps_offset: usize,
    /// The steps of the schedule that an LCM was distilled on.
    original_steps: usize,
    /// How many of those, from the clean end, this run chooses among.
    usable_steps: usize,
}

impl Grid {
    fn new(settings: &SchedulerSettings, course: Course) -> Result<Self, DiffusionError> {
        let steps = course.steps;
        let train_timesteps = settings.count("num_train_timesteps", 2..=MAX_TRAIN_TIMESTEPS)?;
        if let Some(setting) = settings.find("skip_prk_steps")
            && setting.value != true
        {
            return Err(Objection::MustBeOn.to(setting));
        }
        let original_steps = settings.count("original_inference_steps", 1..=train_timesteps)?;
        let usable_steps = match course.shortens_schedule(settings.method) {
            true => (original_steps as f64 * course.strength) as usize,
            false => original_steps,
        };
        let max_steps = match settings.method {
            Method::Lcm if usable_steps == 0 => {
                return Err(DiffusionError::NoStepLeft { strength: course.strength, steps });
            }
            Method::Lcm => usable_steps,
            Method::DpmSolver => train_timesteps - 1,
            _ => train_timesteps,
        };
        if !(1..=max_steps).contains(&steps) {
            return Err(DiffusionError::Steps { steps, most: max_steps });
        }
        let spacing = match settings.choice("timestep_spacing", &["leading", "linspace", "trailing"])? {
            "leading" => Spacing::Leading,
            "trailing" => Spacing::Trailing,
            _ => Spacing::Linspace,
        };
        Ok(Self {
            method: settings.method,
            spacing,
            steps,
            train_timesteps,
            steps_offset: settings.count("steps_offset", 0..=train_timesteps)?,
            original_steps,
            usable_steps,
        })
    }

    fn timesteps_and_sigmas(
        &self,
        settings: &SchedulerSettings,
        train_sigmas: &[f64],
    ) -> Result<(Vec<f64>, Vec<f64>), DiffusionError> {
        let steps = self.steps;
        let mut timesteps: Vec<f64> = (0..steps).map(|index| self.timestep(index)).collect();
        if let Some(offset) = settings.find("steps_offset")
            && timesteps[0] >= self.train_timesteps as f64
        {
            return Err(Objection::PastTraining { steps }.to(offset));
        }
        let sigma_at = |&timestep: &f64| timestep_to_sigma(train_sigmas, timestep);
        let mut sigmas: Vec<f64> = timesteps.iter().map(sigma_at).collect();
        if settings.flag("use_karras_sigmas")? {
            sigmas = match self.method {
                Method::DpmSolver => karras_sigmas(train_sigmas[self.train_timesteps - 1], train_sigmas[0], steps),
                _ => karras_sigmas(sigmas[0], sigmas[steps - 1], steps),
            };
            let timestep_at = |&sigma: &f64| self.rounded(sigma_to_timestep(train_sigmas, sigma));
            timesteps = sigmas.iter().map(timestep_at).collect();
        }
        if self.method == Method::Pndm && steps > 1 {
            // PNDM runs its second timestep twice.
            timesteps.insert(1, timesteps[1]);
            sigmas.insert(1, sigmas[1]);
        }
        sigmas.push(0.0);
        Ok((timesteps, sigmas))
    }

    fn timestep(&self, index: usize) -> f64 {
        let Self {
            steps,
            train_timesteps,
            original_steps,
            usable_steps,
            ..
        } = *self;
        if self.method == Method::Lcm {
            let original_step = usable_steps - (index as f64 * (usable_steps as f64 / steps as f64)) as usize;
            return (original_step * (train_timesteps / original_steps) - 1) as f64;
        }
        // DPM-Solver spaces one point more than it has steps, and drops the lowest.
        let points = if self.method == Method::DpmSolver {
            steps + 1
        } else {
            steps
        };
        let point = points - 1 - index;
        match self.spacing {
            Spacing::Leading => (point * (train_timesteps / points) + self.steps_offset) as f64,
            Spacing::Linspace => self.rounded(numpy_linspace((train_timesteps - 1) as f64, points, point)),
            Spacing::Trailing => numpy_countdown(train_timesteps as f64, steps, index).round_ties_even() - 1.0,
        }
    }

    /// Some schedulers keep their timesteps as integers. NumPy rounds a half to the even number.
    fn rounded(&self, timestep: f64) -> f64 {
        match self.method {
            Method::Pndm | Method::Ddim | Method::DpmSolver | Method::Lcm => timestep.round_ties_even(),
            Method::Euler | Method::EulerAncestral | Method::Lms | Method::FlowEuler => timestep,
        }
    }
}

/// `numpy.linspace(0, stop, points)[index]`, in NumPy's order of operations, whose error decides how halves round.
fn numpy_linspace(stop: f64, points: usize, index: usize) -> f64 {
    let last = points - 1;
    if index == 0 {
        0.0
    } else if index == last {
        stop
    } else {
        index as f64 * (stop / last as f64)
    }
}

/// `numpy.arange(start, 0, -start / steps)[index]`. NumPy takes its step from the first two elements.
fn numpy_countdown(start: f64, steps: usize, index: usize) -> f64 {
    let second = start - start / steps as f64;
    start + index as f64 * (second - start)
}

fn prediction_type(settings: &SchedulerSettings) -> Result<PredictionType, DiffusionError> {
    let choices: &[&str] = match settings.method {
        // diffusers has no `sample` prediction for these two either.
        Method::Pndm | Method::EulerAncestral => &["epsilon", "v_prediction"],
        _ => &["epsilon", "v_prediction", "sample"],
    };
    Ok(match settings.choice("prediction_type", choices)? {
        "v_prediction" => PredictionType::Velocity,
        "sample" => PredictionType::Sample,
        _ => PredictionType::Epsilon,
    })
}

fn clip_sample_range(settings: &SchedulerSettings) -> Result<Option<f64>, DiffusionError> {
    if !settings.flag("clip_sample")? {
        return Ok(None);
    }
    settings.positive("clip_sample_range", MAX_FACTOR).map(Some)
}

fn alphas_cumprod(settings: &SchedulerSettings, train_timesteps: usize) -> Result<Array1<f64>, DiffusionError> {
    let beta_schedule = settings.choice("beta_schedule", &["linear", "scaled_linear"])?;
    let beta_start = settings.positive("beta_start", 1.0)?;
    let beta_end = settings.positive("beta_end", 1.0)?;
    let betas = match beta_schedule {
        "linear" => Array1::linspace(beta_start, beta_end, train_timesteps),
        _ => Array1::linspace(beta_start.sqrt(), beta_end.sqrt(), train_timesteps).pow2(),
    };
    let alphas = 1.0 - betas;
    Ok(alphas.cumprod(Axis(0)))
}

fn karras_sigmas(sigma_max: f64, sigma_min: f64, steps: usize) -> Vec<f64> {
    let inverse_rho = 1.0 / f64::from(KARRAS_RHO);
    Array1::linspace(sigma_max.powf(inverse_rho), sigma_min.powf(inverse_rho), steps)
        .powi(KARRAS_RHO)
        .to_vec()
}

/// Between two whole timesteps, σ is linear.
fn timestep_to_sigma(train_sigmas: &[f64], timestep: f64) -> f64 {
    let below = (timestep as usize).min(train_sigmas.len() - 2);
    let fraction = timestep - below as f64;
    train_sigmas[below] + (train_sigmas[below + 1] - train_sigmas[below]) * fraction
}

/// Between two whole timesteps, the timestep is linear in ln σ.
fn sigma_to_timestep(train_sigmas: &[f64], sigma: f64) -> f64 {
    let above = train_sigmas
        .partition_point(|&other| other <= sigma)
        .clamp(1, train_sigmas.len() - 1);
    let below = above - 1;
    let fraction = (sigma / train_sigmas[below]).ln() / (train_sigmas[above] / train_sigmas[below]).ln();
    below as f64 + fraction.clamp(0.0, 1.0)
}
