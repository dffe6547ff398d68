//! How close to full precision a repair must come.

use std::fmt;

use super::Score;
use crate::tensor::brief;

#[derive(Clone, Copy)]
pub struct Target {
    /// Of signal to noise.
    pub decibels: f64,
    /// Whether each channel must reach it, and not only each output as a whole.
    pub is_by_channel: bool,
}

impl Target {
    pub fn of(min_snr: Option<f64>, is_quantised: bool) -> Self {
        match min_snr {
            Some(decibels) => Self { decibels, is_by_channel: false },
            None if is_quantised => Self { decibels: 30.0, is_by_channel: true },
            None => Self { decibels: 40.0, is_by_channel: false },
        }
    }

    /// The figure that is compared with the target.
    pub fn figure(self, score: &Score) -> f64 {
        if self.is_by_channel { score.worst_snr } else { score.snr }
    }

    pub fn raised(self, more: f64) -> Self {
        Self { decibels: self.decibels + more, ..self }
    }

    pub fn is_met(self, score: &Score) -> bool {
        self.figure(score) >= self.decibels
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scope = if self.is_by_channel { " in each channel" } else { "" };
        write!(f, "{} dB{scope}", brief(self.decibels))
    }
}
