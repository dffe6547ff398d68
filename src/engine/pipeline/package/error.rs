//! Why a request does not give a package its inputs.

use crate::{
    engine::{
        pipeline::{
            error::{Cause, RequestError},
            rules::RUN_PROMPT,
        },
        run::rules::RUN_INPUT,
    },
    finding::{Finding, listed},
};

#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error(
        "--{flag} needs one input with the role `{role}`; the workflow has {}",
        listed(found)
    )]
    Role {
        flag: &'static str,
        role: &'static str,
        found: Vec<String>,
    },
    #[error("the input `{input}` is given twice")]
    GivenTwice { input: String },
    #[error("a prompt needs the package's tokenizer.json, which cannot be read: {why}")]
    Tokenizer { why: Cause },
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl From<PackageError> for Finding {
    fn from(error: PackageError) -> Self {
        let message = error.to_string();
        match error {
            PackageError::Role { flag, .. } => Self::error(&RUN_INPUT, message)
                .about(format!("--{flag}"))
                .help("name the input with --input NAME=VALUE".to_owned()),
            PackageError::GivenTwice { input } => Self::error(&RUN_INPUT, message).about(input),
            PackageError::Tokenizer { .. } => Self::error(&RUN_PROMPT, message)
                .about("tokenizer.json")
                .help("give token ids instead, with --input NAME=[[1,2]]".to_owned()),
            PackageError::Request(error) => error.into(),
        }
    }
}
