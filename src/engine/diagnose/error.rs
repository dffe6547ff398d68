//! Why a question got no answer.

use std::error::Error;

use crate::{
    engine::{
        context::Cancelled,
        pipeline::{OpenError, PathError},
    },
    finding::{Finding, Unchecked, why_refused},
    format::files::WriteError,
};

#[derive(Debug, thiserror::Error)]
pub enum DiagnosisError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// It was asked wrongly, which says nothing about the model.
    #[error(transparent)]
    Usage(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Write(#[from] WriteError),
    /// What stands in the way is a fault of the files or of the inputs.
    #[error("{}", why_refused(.0))]
    Refused(Vec<Finding>),
    /// A survey saw too little of the run to say anything.
    #[error("the run did not reach its end")]
    RunUnfinished { leaves: Option<Unchecked> },
}

impl DiagnosisError {
    pub fn usage(why: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Usage(why.into())
    }

    pub fn refused(why: impl Into<Finding>) -> Self {
        Self::Refused(vec![why.into()])
    }

    /// Those that say something about the model or the disk.
    pub fn into_findings(self) -> Vec<Finding> {
        match self {
            Self::Cancelled(cancelled) => vec![cancelled.into()],
            Self::Write(error) => vec![error.into()],
            Self::Refused(findings) => findings,
            Self::Usage(_) | Self::RunUnfinished { .. } => Vec::new(),
        }
    }
}

impl From<PathError> for DiagnosisError {
    fn from(error: PathError) -> Self {
        Self::usage(error)
    }
}

impl From<OpenError> for DiagnosisError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Path(error) => error.into(),
            OpenError::Refused(findings) => Self::Refused(findings),
        }
    }
}
