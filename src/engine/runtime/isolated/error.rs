//! Why a trial could not be made, which says nothing about the model.

use std::io;

use crate::{
    engine::{
        context::Cancelled,
        runtime::{child::ChildError, rules::BISECT_TRIAL},
    },
    finding::Finding,
    format::onnx::ModelError,
};

#[derive(Debug, thiserror::Error)]
pub enum IsolatedError {
    #[error(transparent)]
    Folder(#[from] io::Error),
    #[error(transparent)]
    OptimisedModel(#[from] ModelError),
    #[error(transparent)]
    Child(ChildError),
    #[error("its process was killed, perhaps for lack of memory")]
    Killed,
    /// The child found no runtime, or could not use a file.
    #[error("{why}")]
    InChild { why: String },
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl From<IsolatedError> for Finding {
    fn from(error: IsolatedError) -> Self {
        match error {
            IsolatedError::Cancelled(cancelled) => cancelled.into(),
            why => Self::error(&BISECT_TRIAL, format!("a trial could not be made: {why}")),
        }
    }
}
