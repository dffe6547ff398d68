//! From a model that is wrong with the optimisers on, to the optimiser at fault and the few nodes that show it.

mod anonymise;
mod baseline;
mod bisection;
mod calls;
mod case;
mod culprits;
mod diagnosis;
mod error;
pub mod examination;
mod jitter;
mod judge;
mod jumps;
mod narrow;
mod noise;
mod observation;
mod prepare;
mod printout;
mod report;
pub mod rules;
mod ruling;
mod search;
mod ties;
mod weigh;

use std::time::Duration;

pub use bisection::Bisection;
pub use diagnosis::Bisect;
use error::BisectError;
use observation::Symptom;

#[derive(Clone, Default)]
pub struct Options {
    /// A provider to compare with, in place of the optimisers.
    against: Option<String>,
    anonymises: bool,
    /// For each trial.
    time_limit: Duration,
}
