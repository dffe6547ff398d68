//! Why a trace cannot start, and why what it recovered cannot be saved.

use std::path::PathBuf;

use super::rules::TRACE_INPUT;
use crate::{
    finding::{Finding, listed},
    format::{
        files::{WriteError, unwritable},
        manifest::ManifestError,
        onnx::ValuesError,
        weights::PartsError,
    },
};

const USAGE: &str = "trace CHECKPOINT MODEL";

/// A missing or short part stops a trace, so that it is not taken for missing weights.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Parts(#[from] PartsError),
    /// With the first fault that checking the file has found.
    #[error(transparent)]
    RefusedFile(Finding),
    #[error("{} is {format}, so the arguments are in the wrong order: {}", path.display(), USAGE)]
    WrongOrder { path: PathBuf, format: String },
    #[error("{} is a folder with no ONNX or GGUF model, and the model comes second: {}", folder.display(), USAGE)]
    NoModel { folder: PathBuf },
    #[error("{} holds several GGUF models, so name one: {}", folder.display(), listed(names))]
    SeveralModels { folder: PathBuf, names: Vec<String> },
    #[error("`{tensor}` of {file} cannot be read: {cause}")]
    UnreadableWeight {
        tensor: String,
        file: String,
        cause: Box<ValuesError>,
    },
}

impl From<TraceError> for Finding {
    fn from(error: TraceError) -> Self {
        let finding = Self::error(&TRACE_INPUT, error.to_string());
        match error {
            TraceError::Parts(parts) => {
                let mut finding = Self::from(parts);
                finding.rule = &TRACE_INPUT;
                finding
            }
            TraceError::RefusedFile(refusal) => refusal,
            TraceError::WrongOrder { path, .. }
            | TraceError::NoModel { folder: path }
            | TraceError::SeveralModels { folder: path, .. } => finding.about(path.display().to_string()),
            TraceError::UnreadableWeight { tensor, .. } => finding.about(tensor),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("no tensor has a lineage that schema 1 can hold")]
    Empty { path: PathBuf },
    #[error("it was cancelled")]
    Cancelled { path: PathBuf },
    #[error(transparent)]
    Malformed(#[from] ManifestError),
}

impl From<RecoveryError> for Finding {
    fn from(error: RecoveryError) -> Self {
        match error {
            RecoveryError::Write(error) => error.into(),
            RecoveryError::Empty { ref path } | RecoveryError::Cancelled { ref path } => unwritable(path, &error),
            RecoveryError::Malformed(error) => error.into(),
        }
    }
}
