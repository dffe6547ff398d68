//! Why a repair does not begin.

use std::path::PathBuf;

use crate::{
    engine::pipeline::{OpenError, PathError, what_would_run},
    finding::Finding,
};

#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{} neither runs nor is a record: {}", .0.display(), what_would_run(.0))]
    NotRunnable(PathBuf),
    #[error("--prompts is for text models")]
    StrayPrompts,
    #[error("{}", .0.iter().find(|finding| finding.is_error()).map_or("it is refused", |finding| &finding.message))]
    Refused(Vec<Finding>),
}

impl From<Finding> for QuestionError {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

impl From<OpenError> for QuestionError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Path(PathError::NotRunnable(path)) => Self::NotRunnable(path),
            OpenError::Path(error) => Self::Path(error),
            OpenError::Refused(findings) => Self::Refused(findings),
        }
    }
}
