//! Why a record cannot be compared to its end. What was compared before still counts.

use std::path::PathBuf;

use crate::{
    engine::{
        context::{Cancelled, rules::RUN_INTERRUPTED},
        diagnose::diff::rules::{DIFF_REFERENCES, DIFF_WORKFLOWS},
    },
    finding::Finding,
    format::record::RecordError,
};

#[derive(Debug, thiserror::Error)]
pub enum RunDiffError {
    /// With a description of each.
    #[error("the records are of different workflows: {first}, but {second}")]
    Workflows { first: String, second: String },
    #[error("{} cannot be read: {why}", path.display())]
    UnreadableReferences {
        path: PathBuf,
        why: Box<dyn std::error::Error>,
    },
    #[error("no tensor in {} is named after an output, a `component.port` or a value that the run makes", path.display())]
    NoReference { path: PathBuf },
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("comparing was cancelled")]
    Cancelled(#[from] Cancelled),
}

impl From<RunDiffError> for Finding {
    fn from(error: RunDiffError) -> Self {
        let rule = match error {
            RunDiffError::Workflows { .. } => &DIFF_WORKFLOWS,
            RunDiffError::UnreadableReferences { .. } | RunDiffError::NoReference { .. } => &DIFF_REFERENCES,
            RunDiffError::Record(error) => return error.into(),
            RunDiffError::Cancelled(_) => &RUN_INTERRUPTED,
        };
        Self::error(rule, error.to_string())
    }
}
