//! One step of each scheduler. All that it remembers is in the cells `history` and `first_latent`.

use super::{Scheduler, floats, numbers, settings::Method};
use crate::tensor::Tensor;

/// PNDM's weights for its last one to four outputs, newest first.
const ADAMS_BASHFORTH: [(f64, &[f64]); 4] =
    [(1.0, &[1.0]), (2.0, &[3.0, -1.0]), (12.0, &[23.0, -16.0, 5.0]), (24.0, &[55.0, -59.0, 37.0, -9.0])];

pub struct Step<'a> {
    scheduler: &'a Scheduler,
    timesteps: Vec<f64>,
    sigmas: Vec<f64>,
    index: usize,
}

/// One element of each of a step's tensors.
struct Element {
    latent: f64,
    output: f64,
    /// Newest first.
    kept: [f64; 3],
    first_latent: f64,
    noise: f64,
}

impl<'a> Step<'a> {
    pub fn new(scheduler: &'a Scheduler, timesteps: Vec<f64>, sigmas: Vec<f64>, index: f64) -> Result<Self, String> {
        let is_inside = (0.0..timesteps.len() as f64).contains(&index) && sigmas.len() > timesteps.len();
        let step = Self { scheduler, timesteps, sigmas, index: index as usize };
        if is_inside { Ok(step) } else { Err(format!("there is no step {index} in the schedule")) }
    }

    pub fn timestep(&self) -> f64 {
        self.timesteps[self.index]
    }

    /// What brings the latent to unit variance for the UNet.
    pub fn input_scale(&self) -> f64 {
        if self.scheduler.works_in_sigmas() { 1.0 / self.sigmas[self.index].hypot(1.0) } else { 1.0 }
    }

    /// The outputs of the component `scheduler`.
    pub fn advance(
        &self,
        latent: &Tensor,
        output: &Tensor,
        history: &Tensor,
        first: &Tensor,
        noise: &Tensor,
    ) -> Vec<(&'static str, Tensor)> {
        let (count, is_pndm) = (latent.len(), self.scheduler.settings.method == Method::Pndm);
        let noise = if self.index < noise.shape()[0] {
            numbers(&noise.slice(0, self.index..self.index + 1))
        } else {
            Vec::new()
        };
        let ([latents, outputs, kept, firsts], weights) =
            ([latent, output, history, first].map(numbers), self.lms_weights());
        let at = |numbers: &[f64], index: usize| numbers.get(index).copied().unwrap_or(0.0);
        let element = |index: usize| Element {
            latent: latents[index],
            output: outputs[index],
            kept: [0, 1, 2].map(|age| at(&kept, age * count + index)),
            first_latent: at(&firsts, index),
            noise: at(&noise, index),
        };
        let (next, newest): (Vec<_>, Vec<_>) = (0..count).map(|index| self.solve(&element(index), &weights)).unzip();
        // PNDM's second step only corrects its first, and keeps nothing.
        let next_history = if is_pndm && self.index == 1 {
            history.clone()
        } else {
            floats(history.shape(), newest.into_iter().chain(kept).take(history.len()))
        };
        vec![
            ("stacked", floats(&[&[1], latent.shape()].concat(), next.clone())),
            ("next_latent", floats(latent.shape(), next)),
            ("next_history", next_history),
            ("next_first_latent", if self.index == 0 { latent } else { first }.clone()),
        ]
    }

    /// The next latent, and what the history keeps.
    fn solve(&self, element: &Element, lms_weights: &[f64]) -> (f64, f64) {
        let (&Element { latent, output, kept, first_latent, noise }, Scheduler { stride, timestep_scaling, .. }) =
            (element, self.scheduler);
        let (timestep, is_last) = (self.timestep(), self.index + 1 == self.timesteps.len());
        let (sigma, next_sigma) = (self.sigmas[self.index], self.sigmas[self.index + 1]);
        let slope = if self.scheduler.predicts_velocity {
            output / sigma.hypot(1.0) + latent * sigma / (sigma * sigma + 1.0)
        } else {
            output
        };
        let mixed = |newest: f64, weights: &[f64]| {
            weights.iter().zip([newest].into_iter().chain(kept)).map(|(weight, x)| weight * x).sum::<f64>()
        };
        match self.scheduler.settings.method {
            Method::Ddim => (self.moved(latent, output, timestep, timestep - stride), output),
            Method::Pndm if self.index == 1 => {
                (self.moved(first_latent, (output + kept[0]) / 2.0, timestep + stride, timestep), output)
            }
            Method::Pndm => {
                let (divisor, weights) = ADAMS_BASHFORTH[self.index.clamp(1, 4) - 1];
                (self.moved(latent, mixed(output, weights) / divisor, timestep, timestep - stride), output)
            }
            Method::Lcm => {
                let (scaled, (clean, _)) =
                    (timestep * timestep_scaling, self.estimates(latent, output, self.scheduler.level(timestep)));
                let denoised = scaled / scaled.hypot(0.5) * clean + 0.25 / (scaled * scaled + 0.25) * latent;
                let level = if is_last { 1.0 } else { self.scheduler.level(self.timesteps[self.index + 1]) };
                (level.sqrt() * denoised + (1.0 - level).sqrt() * noise, output)
            }
            Method::DpmSolver => {
                let (clean, _) = self.estimates(latent, output, 1.0 / (sigma * sigma + 1.0));
                let reach = || (sigma / next_sigma).ln() / (2.0 * (self.sigmas[self.index - 1] / sigma).ln());
                let target = if self.index == 0 || is_last { clean } else { clean + (clean - kept[0]) * reach() };
                let ratio = next_sigma / sigma;
                ((ratio * sigma.hypot(1.0) * latent + (1.0 - ratio) * target) / next_sigma.hypot(1.0), clean)
            }
            Method::Euler => (latent + (next_sigma - sigma) * slope, slope),
            Method::EulerAncestral => {
                let (down, up) =
                    (next_sigma * next_sigma / sigma, next_sigma * (1.0 - (next_sigma / sigma).powi(2)).sqrt());
                (latent + (down - sigma) * slope + up * noise, slope)
            }
            Method::Lms => (latent + mixed(slope, lms_weights), slope),
        }
    }

    /// The clean latent and the noise that the model's output implies, at this level of signal.
    fn estimates(&self, latent: f64, output: f64, level: f64) -> (f64, f64) {
        let (signal, rest) = (level.sqrt(), (1.0 - level).sqrt());
        let noise = if self.scheduler.predicts_velocity { signal * output + rest * latent } else { output };
        let clean = (latent - rest * noise) / signal;
        (self.scheduler.clip_range.map_or(clean, |range| clean.clamp(-range, range)), noise)
    }

    fn moved(&self, latent: f64, output: f64, from: f64, to: f64) -> f64 {
        let ((clean, noise), level) =
            (self.estimates(latent, output, self.scheduler.level(from)), self.scheduler.level(to));
        level.sqrt() * clean + (1.0 - level).sqrt() * noise
    }

    /// The integral over this step of each Lagrange polynomial through the last σ. They are at most cubic, so Simpson's rule is exact.
    fn lms_weights(&self) -> Vec<f64> {
        let points: Vec<_> = self.sigmas[..=self.index].iter().rev().take(4).copied().collect();
        let (from, to) = (self.sigmas[self.index], self.sigmas[self.index + 1]);
        let weight = |own: usize| {
            let others = || (0..points.len()).filter(move |&other| other != own);
            let basis = |sigma: f64| {
                others().map(|other| (sigma - points[other]) / (points[own] - points[other])).product::<f64>()
            };
            (to - from) / 6.0 * (basis(from) + 4.0 * basis((from + to) / 2.0) + basis(to))
        };
        (0..points.len()).map(weight).collect()
    }
}
