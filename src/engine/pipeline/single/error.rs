//! Why a lone model cannot be given its inputs.

use crate::{
    engine::{
        census::CensusError,
        pipeline::error::{Cause, RequestError},
        run::rules::RUN_INPUT,
    },
    finding::Finding,
    tensor::{SizeError, Tensor},
};

/// Each `declared` is the input's type in the graph.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("the inputs in {path} cannot be used: {why}")]
    Set { path: String, why: Cause },
    #[error("the input `{name}` must be {declared}, but is {given}")]
    Mismatch {
        name: String,
        declared: String,
        given: Tensor,
        advice: Option<String>,
    },
    #[error("the input `{name}`, {declared}, is missing")]
    Missing {
        name: String,
        declared: String,
        can_be_pinned: bool,
    },
    #[error("the input `{name}` cannot be made: {why}")]
    TooLarge { name: String, why: SizeError },
    #[error(transparent)]
    Pins(#[from] CensusError),
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl From<InputError> for Finding {
    fn from(error: InputError) -> Self {
        use InputError::*;

        let finding = Self::error(&RUN_INPUT, error.to_string());
        match error {
            Set { path, .. } => finding.about(path),
            Mismatch { name, advice, .. } => finding.about(name).help(advice),
            Missing { name, can_be_pinned, .. } => {
                let help = if can_be_pinned {
                    format!("give --input {name}=FILE.npy, or --pin {name}=SHAPE for seeded random values")
                } else {
                    format!("give --input {name}=FILE.npy, or a .npz file with --input FILE.npz")
                };
                finding.about(name).help(help)
            }
            TooLarge { name, .. } => finding.about(name),
            Pins(error) => error.into(),
            Request(error) => error.into(),
        }
    }
}
