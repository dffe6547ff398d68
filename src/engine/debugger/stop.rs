//! Why a run has stopped.

use super::Firing;
use crate::{
    engine::{context::Cancelled, run::RunError},
    finding::Finding,
    graph::workflow::StepId,
};

#[derive(Clone)]
pub enum Stop {
    Paused,
    Interrupted,
    Breakpoint(StepId),
    /// A condition holds before the next invocation, or at the end of the run.
    Condition(Firing),
    /// A condition holds on the outputs of the last invocation.
    Nonfinite(Firing),
    Finished,
    Failed(RunError),
}

/// Why a run did not get to where it was sent.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error(transparent)]
    Failed(#[from] RunError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl Stop {
    /// A failure and an interrupt are errors. Any other stop is one that was asked for.
    pub fn into_result(self) -> Result<Self, Unfinished> {
        match self {
            Self::Failed(error) => Err(Unfinished::Failed(error)),
            Self::Interrupted => Err(Cancelled.into()),
            stop => Ok(stop),
        }
    }
}

impl From<Unfinished> for Finding {
    fn from(unfinished: Unfinished) -> Self {
        match unfinished {
            Unfinished::Failed(error) => error.into(),
            Unfinished::Cancelled(cancelled) => cancelled.into(),
        }
    }
}
