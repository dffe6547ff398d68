//! Why the operators of a run could not be timed.

use std::io;

use crate::{
    engine::{
        probe::rules::RUN_UNMEASURED,
        runtime::onnx::{OrtError, RuntimeError},
    },
    finding::Finding,
};

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Kernel(#[from] OrtError),
    /// There is no folder for the profiler's file.
    #[error(transparent)]
    Folder(#[from] io::Error),
    #[error("the run invokes no operator")]
    NoOperator,
    #[error("ONNX Runtime wrote no profile")]
    NotWritten,
}

impl From<ProfileError> for Finding {
    fn from(error: ProfileError) -> Self {
        match error {
            ProfileError::Runtime(error) => error.into(),
            why => Self::error(&RUN_UNMEASURED, format!("the operators could not be timed: {why}")).about("--profile"),
        }
    }
}
