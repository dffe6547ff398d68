//! Why a graph cannot be probed.

use super::rules::CENSUS_UNVERIFIED;
use crate::{
    engine::{census::CensusError, context::Cancelled, runtime::onnx::RuntimeError},
    finding::Finding,
    graph::operators::NodePath,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Pins(#[from] CensusError),
    #[error("no value can be made for the input `{name}`: {why}")]
    NoInput { name: String, why: String },
}

/// The first node that could not be run.
#[derive(Clone)]
pub struct Failure {
    pub path: NodePath,
    pub error: ProbeError,
}

impl ProbeError {
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Runtime(RuntimeError::Cancelled(_)))
    }

    /// Whether the graph loaded, and an operator then refused what it was given.
    pub fn is_of_kernel(&self) -> bool {
        matches!(self, Self::Runtime(RuntimeError::Kernel(_)))
    }
}

impl From<Cancelled> for ProbeError {
    fn from(cancelled: Cancelled) -> Self {
        Self::Runtime(cancelled.into())
    }
}

impl From<Box<Failure>> for ProbeError {
    fn from(failure: Box<Failure>) -> Self {
        failure.error
    }
}

impl From<ProbeError> for Finding {
    fn from(error: ProbeError) -> Self {
        let message = error.to_string();
        match error {
            ProbeError::Runtime(error) => error.into(),
            ProbeError::Pins(misfit) => misfit.into(),
            ProbeError::NoInput { name, .. } => Self::error(&CENSUS_UNVERIFIED, message).about(name),
        }
    }
}
