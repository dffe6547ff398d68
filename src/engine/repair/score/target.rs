//! How close to full precision a repair must come.

use std::fmt;

use super::Score;
use crate::tensor::brief;

/// In decibels of signal to noise.
#[derive(Clone, Copy)]
pub enum Target {
    Whole(f64),
    EachChannel(f64),
}

impl Target {
    pub fn of(min_snr: Option<f64>, is_quantised: bool) -> Self {
        match min_snr {
            Some(snr) => Self::Whole(snr),
            None if is_quantised => Self::EachChannel(30.0),
            None => Self::Whole(40.0),
        }
    }

    /// The figure that is compared with the target.
    pub fn figure(self, score: &Score) -> f64 {
        match self {
            Self::Whole(_) => score.snr,
            Self::EachChannel(_) => score.worst_snr,
        }
    }

    pub fn decibels(self) -> f64 {
        let (Self::Whole(snr) | Self::EachChannel(snr)) = self;
        snr
    }

    /// The same kind of target at another level.
    pub fn at(self, snr: f64) -> Self {
        match self {
            Self::Whole(_) => Self::Whole(snr),
            Self::EachChannel(_) => Self::EachChannel(snr),
        }
    }

    pub fn raised(self, decibels: f64) -> Self {
        self.at(self.decibels() + decibels)
    }

    pub fn is_met(self, score: &Score) -> bool {
        self.figure(score) >= self.decibels()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(snr) => write!(f, "{} dB", brief(*snr)),
            Self::EachChannel(snr) => write!(f, "{} dB in each channel", brief(*snr)),
        }
    }
}
