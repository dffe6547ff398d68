//! One step of each scheduler, in the words of diffusers' `step`. A step has no state but what it is given.

use ndarray::{ArrayD, ArrayRef, ArrayViewD, Axis, IxDyn};

use super::{
    schedule::{PredictionType, Scheduler},
    settings::Method,
};

type Latent = ArrayD<f64>;
type LatentRef = ArrayRef<f64, IxDyn>;

/// The weights of a linear multistep method, newest first, over a common divisor.
struct AdamsBashforth {
    weights: &'static [f64],
    divisor: f64,
}

/// PNDM's weights for its last one to four model outputs.
const ADAMS_BASHFORTH: [AdamsBashforth; 4] = [
    AdamsBashforth { weights: &[1.0], divisor: 1.0 },
    AdamsBashforth { weights: &[3.0, -1.0], divisor: 2.0 },
    AdamsBashforth { weights: &[23.0, -16.0, 5.0], divisor: 12.0 },
    AdamsBashforth { weights: &[55.0, -59.0, 37.0, -9.0], divisor: 24.0 },
];

const LMS_ORDER: usize = 4;

/// The standard deviation of the data, in LCM's boundary condition.
const SIGMA_DATA: f64 = 0.5;

#[derive(Debug, thiserror::Error)]
#[error("there is no step {0} in the schedule")]
pub struct NoSuchStep(f64);

/// A place in the schedule. The timesteps and sigmas are the run's own values, since a fork may have replaced them.
pub struct Step<'a> {
    scheduler: &'a Scheduler,
    timesteps: Vec<f64>,
    sigmas: Vec<f64>,
    pub index: usize,
}

/// Every array has the sample's shape, but for the leading axis of `history`.
pub struct StepInput {
    pub sample: Latent,
    /// The denoiser's output, after guidance.
    pub noise_pred: Latent,
    /// What earlier steps remembered, newest first. It has `Scheduler::history_length` rows.
    pub history: ArrayD<f64>,
    /// The sample that the first step was given.
    pub first_sample: Latent,
    /// Fresh noise, for the schedulers that add some.
    pub noise: Option<Latent>,
}

pub struct StepOutput {
    pub prev_sample: Latent,
    /// The history's newest row, if this step adds one.
    pub remembered: Option<Latent>,
}

/// The clean sample and the noise that the model's output implies.
struct Prediction {
    pred_original_sample: Latent,
    pred_epsilon: Latent,
}

/// The two timesteps that a DDIM update moves between.
struct Jump {
    timestep: f64,
    prev_timestep: f64,
}

impl StepInput {
    /// Age 0 is what the step before this one remembered.
    fn remembered(&self, age: usize) -> ArrayViewD<'_, f64> {
        self.history.index_axis(Axis(0), age)
    }

    /// The weighted sum of `newest` and the history. The weights are newest first.
    fn mixed_with_history(&self, newest: &LatentRef, weights: &[f64]) -> Latent {
        let mut sum = newest * weights[0];
        for (&weight, older) in weights[1..].iter().zip(self.history.outer_iter()) {
            sum.scaled_add(weight, &older);
        }
        sum
    }

    fn add_noise(&self, sample: &mut Latent, scale: f64) {
        if let Some(noise) = &self.noise {
            sample.scaled_add(scale, noise);
        }
    }
}

impl<'a> Step<'a> {
    pub fn new(
        scheduler: &'a Scheduler,
        timesteps: Vec<f64>,
        sigmas: Vec<f64>,
        index: f64,
    ) -> Result<Self, NoSuchStep> {
        let is_inside = (0.0..timesteps.len() as f64).contains(&index) && sigmas.len() > timesteps.len();
        if !is_inside {
            return Err(NoSuchStep(index));
        }
        Ok(Self {
            scheduler,
            timesteps,
            sigmas,
            index: index as usize,
        })
    }

    pub fn timestep(&self) -> f64 {
        self.timesteps[self.index]
    }

    fn sigma(&self) -> f64 {
        self.sigmas[self.index]
    }

    fn sigma_next(&self) -> f64 {
        self.sigmas[self.index + 1]
    }

    fn is_last(&self) -> bool {
        self.index + 1 == self.timesteps.len()
    }

    /// Brings the sample to the unit variance that the UNet expects.
    pub fn scale_model_input(&self, sample: Latent) -> Latent {
        if self.scheduler.works_in_sigmas() {
            sample * (1.0 / self.sigma().hypot(1.0))
        } else {
            sample
        }
    }

    pub fn advance(&self, input: &StepInput) -> StepOutput {
        match self.scheduler.settings.method {
            Method::Ddim => self.ddim(input),
            Method::Pndm => self.pndm(input),
            Method::Lcm => self.lcm(input),
            Method::DpmSolver => self.dpm_solver(input),
            Method::Euler => self.euler(input),
            Method::EulerAncestral => self.euler_ancestral(input),
            Method::Lms => self.lms(input),
            Method::FlowEuler => self.flow_euler(input),
        }
    }

    /// A clean latent with as much noise as this step's sample has: diffusers' `add_noise` and `scale_noise`.
    pub fn noised(&self, clean: Latent, noise: &LatentRef) -> Latent {
        let sigma = self.sigma();
        let (of_signal, of_noise) = match self.scheduler.settings.method {
            Method::Euler | Method::EulerAncestral | Method::Lms => (1.0, sigma),
            Method::DpmSolver => (1.0 / sigma.hypot(1.0), sigma / sigma.hypot(1.0)),
            Method::FlowEuler => (1.0 - sigma, sigma),
            Method::Ddim | Method::Pndm | Method::Lcm => {
                let alpha_prod = self.scheduler.alpha_prod(self.timestep());
                (alpha_prod.sqrt(), (1.0 - alpha_prod).sqrt())
            }
        };
        clean * of_signal + noise * of_noise
    }

    /// `None` after the last.
    pub fn following(self) -> Option<Self> {
        (!self.is_last()).then(|| Self { index: self.index + 1, ..self })
    }

    /// The model gives the velocity from the clean sample to the noise.
    fn flow_euler(&self, input: &StepInput) -> StepOutput {
        let sigma_next = self.sigma_next();
        let prev_sample = match &input.noise {
            Some(noise) => (1.0 - sigma_next) * (&input.sample - &input.noise_pred * self.sigma()) + noise * sigma_next,
            None => &input.sample + &input.noise_pred * (sigma_next - self.sigma()),
        };
        StepOutput { prev_sample, remembered: None }
    }

    fn ddim(&self, input: &StepInput) -> StepOutput {
        let prev_sample = self.ddim_update(&input.sample, &input.noise_pred, self.usual_jump());
        StepOutput { prev_sample, remembered: None }
    }

    fn pndm(&self, input: &StepInput) -> StepOutput {
        if self.index == 1 {
            // The second step redoes the first with the mean of both model outputs, and remembers nothing.
            let noise_pred = (&input.noise_pred + &input.remembered(0)) / 2.0;
            let jump = Jump {
                timestep: self.timestep() + self.scheduler.step_ratio,
                prev_timestep: self.timestep(),
            };
            return StepOutput {
                prev_sample: self.ddim_update(&input.first_sample, &noise_pred, jump),
                remembered: None,
            };
        }
        let order = self.index.clamp(1, ADAMS_BASHFORTH.len());
        let AdamsBashforth { weights, divisor } = ADAMS_BASHFORTH[order - 1];
        let noise_pred = input.mixed_with_history(&input.noise_pred, weights) / divisor;
        let prev_sample = self.ddim_update(&input.sample, &noise_pred, self.usual_jump());
        StepOutput {
            prev_sample,
            remembered: Some(input.noise_pred.clone()),
        }
    }

    fn lcm(&self, input: &StepInput) -> StepOutput {
        let scaled_timestep = self.timestep() * self.scheduler.timestep_scaling;
        let c_skip = SIGMA_DATA.powi(2) / (scaled_timestep.powi(2) + SIGMA_DATA.powi(2));
        let c_out = scaled_timestep / scaled_timestep.hypot(SIGMA_DATA);
        let alpha_prod = self.scheduler.alpha_prod(self.timestep());
        let Prediction { pred_original_sample, .. } = self.predict(&input.sample, &input.noise_pred, alpha_prod);
        let denoised = c_out * pred_original_sample + c_skip * &input.sample;

        let alpha_prod_prev = match self.timesteps.get(self.index + 1) {
            Some(&prev_timestep) => self.scheduler.alpha_prod(prev_timestep),
            None => 1.0,
        };
        let mut prev_sample = alpha_prod_prev.sqrt() * denoised;
        input.add_noise(&mut prev_sample, (1.0 - alpha_prod_prev).sqrt());
        StepOutput { prev_sample, remembered: None }
    }

    /// DPM-Solver++ (2M). The first and last steps are of first order.
    fn dpm_solver(&self, input: &StepInput) -> StepOutput {
        let sigma = self.sigma();
        let sigma_next = self.sigma_next();
        let alpha_prod = 1.0 / (sigma.powi(2) + 1.0);
        let Prediction { pred_original_sample, .. } = self.predict(&input.sample, &input.noise_pred, alpha_prod);
        let denoised = if self.index == 0 || self.is_last() {
            pred_original_sample.clone()
        } else {
            // The lengths of this step and of the one before, in ln σ.
            let h = (sigma / sigma_next).ln();
            let h_last = (self.sigmas[self.index - 1] / sigma).ln();
            &pred_original_sample + (&pred_original_sample - &input.remembered(0)) * (h / (2.0 * h_last))
        };
        let ratio = sigma_next / sigma;
        let prev_sample = (ratio * sigma.hypot(1.0) * &input.sample + (1.0 - ratio) * denoised) / sigma_next.hypot(1.0);
        StepOutput {
            prev_sample,
            remembered: Some(pred_original_sample),
        }
    }

    fn euler(&self, input: &StepInput) -> StepOutput {
        let dt = self.sigma_next() - self.sigma();
        StepOutput {
            prev_sample: &input.sample + self.derivative(input) * dt,
            remembered: None,
        }
    }

    fn euler_ancestral(&self, input: &StepInput) -> StepOutput {
        let sigma = self.sigma();
        let sigma_next = self.sigma_next();
        let sigma_down = sigma_next.powi(2) / sigma;
        let sigma_up = sigma_next * (1.0 - (sigma_next / sigma).powi(2)).sqrt();
        let dt = sigma_down - sigma;
        let mut prev_sample = &input.sample + self.derivative(input) * dt;
        input.add_noise(&mut prev_sample, sigma_up);
        StepOutput { prev_sample, remembered: None }
    }

    fn lms(&self, input: &StepInput) -> StepOutput {
        let derivative = self.derivative(input);
        let prev_sample = &input.sample + input.mixed_with_history(&derivative, &self.lms_coefficients());
        StepOutput { prev_sample, remembered: Some(derivative) }
    }

    /// d sample / d σ, for the schedulers that work in sigmas.
    fn derivative(&self, input: &StepInput) -> Latent {
        let StepInput { sample, noise_pred, .. } = input;
        let sigma = self.sigma();
        match self.scheduler.prediction_type {
            PredictionType::Epsilon => noise_pred.clone(),
            PredictionType::Velocity => noise_pred / sigma.hypot(1.0) + sample * sigma / (sigma.powi(2) + 1.0),
            PredictionType::Sample => (sample - noise_pred) / sigma,
        }
    }

    /// Splits the sample into √alpha_prod · pred_original_sample + √(1 − alpha_prod) · pred_epsilon.
    fn predict(&self, sample: &LatentRef, noise_pred: &LatentRef, alpha_prod: f64) -> Prediction {
        let sqrt_alpha_prod = alpha_prod.sqrt();
        let sqrt_beta_prod = (1.0 - alpha_prod).sqrt();
        let pred_epsilon = match self.scheduler.prediction_type {
            PredictionType::Epsilon => noise_pred.to_owned(),
            PredictionType::Velocity => noise_pred * sqrt_alpha_prod + sample * sqrt_beta_prod,
            PredictionType::Sample => (sample.to_owned() - noise_pred * sqrt_alpha_prod) / sqrt_beta_prod,
        };
        let mut pred_original_sample = match self.scheduler.prediction_type {
            PredictionType::Sample => noise_pred.to_owned(),
            _ => (sample.to_owned() - &pred_epsilon * sqrt_beta_prod) / sqrt_alpha_prod,
        };
        // As in diffusers, clipping leaves `pred_epsilon` alone.
        if let Some(range) = self.scheduler.clip_sample_range {
            pred_original_sample.mapv_inplace(|value| value.clamp(-range, range));
        }
        Prediction { pred_original_sample, pred_epsilon }
    }

    /// As in diffusers, the target is one `step_ratio` back even where the schedule's next timestep is something else.
    fn usual_jump(&self) -> Jump {
        Jump {
            timestep: self.timestep(),
            prev_timestep: self.timestep() - self.scheduler.step_ratio,
        }
    }

    fn ddim_update(&self, sample: &LatentRef, noise_pred: &LatentRef, jump: Jump) -> Latent {
        let alpha_prod = self.scheduler.alpha_prod(jump.timestep);
        let alpha_prod_prev = self.scheduler.alpha_prod(jump.prev_timestep);
        let Prediction { pred_original_sample, pred_epsilon } = self.predict(sample, noise_pred, alpha_prod);
        alpha_prod_prev.sqrt() * pred_original_sample + (1.0 - alpha_prod_prev).sqrt() * pred_epsilon
    }

    /// The integral over this step of each Lagrange polynomial through the latest sigmas, newest first.
    fn lms_coefficients(&self) -> Vec<f64> {
        // As in diffusers, skipped steps count as nodes, with no derivative.
        let sigmas = self.scheduler.skipped_sigmas.iter().chain(&self.sigmas[..=self.index]);
        let nodes: Vec<f64> = sigmas.rev().take(LMS_ORDER).copied().collect();
        (0..nodes.len())
            .map(|node| simpson(|sigma| lagrange_basis(&nodes, node, sigma), self.sigma(), self.sigma_next()))
            .collect()
    }
}

/// At `x`, the polynomial that is 1 at the node `own` and 0 at the others.
fn lagrange_basis(nodes: &[f64], own: usize, x: f64) -> f64 {
    let others = (0..nodes.len()).filter(|&other| other != own);
    others.map(|other| (x - nodes[other]) / (nodes[own] - nodes[other])).product()
}

/// The integral by Simpson's rule, which is exact for polynomials up to cubics.
fn simpson(function: impl Fn(f64) -> f64, from: f64, to: f64) -> f64 {
    (to - from) / 6.0 * (function(from) + 4.0 * function((from + to) / 2.0) + function(to))
}
