//! Why a lone model cannot be given its inputs.

use crate::{
    engine::{
        census::CensusError,
        pipeline::{
            error::{Cause, RequestError},
            media::error::MediaError,
        },
        run::rules::RUN_INPUT,
    },
    finding::{Finding, listed},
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
    #[error("{file} does not fit just one of the model's inputs: {}", listed(ports))]
    NoOnePort { file: String, ports: Vec<String> },
    #[error(transparent)]
    Media(#[from] MediaError),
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
                    format!("give --input {name}=FILE.npy; only to see it run, --pin {name}=SHAPE makes up values")
                } else {
                    format!("give --input {name}=FILE.npy, or a .npz file with --input FILE.npz")
                };
                finding.about(name).help(help)
            }
            TooLarge { name, .. } => finding.about(name),
            NoOnePort { file, .. } => finding.about(file).help("name the input, as in --input NAME=FILE".to_owned()),
            Media(error) => error.into(),
            Pins(error) => error.into(),
            Request(error) => error.into(),
        }
    }
}
