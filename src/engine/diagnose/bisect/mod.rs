//! From a model that is wrong with the optimisers on, to the optimiser at fault and the few nodes that show it.

mod anonymise;
mod baseline;
mod bisection;
mod calls;
mod case;
mod culprits;
mod diagnosis;
mod error;
mod jitter;
mod judge;
mod jumps;
mod narrow;
mod observation;
mod prepare;
mod printout;
mod report;
pub mod rules;
mod ruling;
mod search;
mod ties;
mod weigh;

use std::{path::Path, sync::Arc, time::Duration};

pub use bisection::Bisection;
pub use diagnosis::Bisect;
pub use error::BisectError;
pub use observation::Symptom;
use search::{Leeway, Search};

use crate::{
    engine::{
        debugger::Debugger,
        pipeline::{Pipeline, Request},
        probe::Call,
        runtime::isolated::DEFAULT_TIME_LIMIT,
        task::{Context, Optimize, Settings},
    },
    finding::Finding,
};

#[derive(Clone)]
pub struct Options {
    /// A provider to compare with, in place of the optimisers.
    pub against: Option<String>,
    pub anonymises: bool,
    /// For each trial.
    pub time_limit: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            against: None,
            anonymises: false,
            time_limit: DEFAULT_TIME_LIMIT,
        }
    }
}

pub struct RunToSearch<'a> {
    pub pipeline: Arc<dyn Pipeline>,
    pub request: &'a Request,
    /// The only one to try. Without it, each is tried up to the first fault.
    pub invocation: Option<usize>,
    /// Nothing is searched unless a report could be written there.
    pub report_folder: Option<&'a Path>,
}

pub fn search_call(call: &Call, options: &Options, context: &Context) -> Result<Bisection, BisectError> {
    let mut search = Search::new(options, context)?;
    search.try_call(call, Leeway::default())?;
    Ok(search.bisection)
}

/// `warnings` gets those of starting the run, whether or not the search succeeds.
pub fn search_run(
    run: RunToSearch,
    options: &Options,
    warnings: &mut Vec<Finding>,
    context: &Context,
) -> Result<Bisection, BisectError> {
    // The run only leads up to each invocation, and must not meet the fault on the way.
    let plain = Settings {
        optimize: Optimize::None,
        ..context.settings.clone()
    };
    let mut debugger = Debugger::new(run.pipeline, context.with_settings(plain).uncounted());
    let started = debugger.start(run.request);
    warnings.append(&mut debugger.invoker.warnings);
    // Only now are all the input files known, which a report must not replace.
    if let Some(folder) = run.report_folder {
        report::check_writable(folder).map_err(BisectError::Unwritable)?;
    }
    started?;
    calls::search_each(Search::new(options, context)?, &mut debugger, run.invocation)
}
