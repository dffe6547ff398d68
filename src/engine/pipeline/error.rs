//! What can be wrong with the flags and inputs of a request.

use std::error::Error;

use super::flags::{AUDIO, IMAGE, PROMPT};
use super::rules::RUN_PROMPT;
use crate::{
    engine::run::rules::RUN_INPUT,
    finding::{Finding, listed},
    tensor::Tensor,
};

/// What a reader of files or literals has to say.
pub type Cause = Box<dyn Error + Send + Sync>;

/// Each `flag` is a name without its hyphens.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("--{flag} has no meaning for {kind}")]
    ForeignFlag { flag: &'static str, kind: &'static str },
    #[error("--{flag} takes {wanted}, not `{text}`")]
    FlagValue {
        flag: &'static str,
        wanted: String,
        text: String,
    },
    #[error("{kind} takes one --prompt; `diff` and `repair` take several with --prompts FILE")]
    SeveralPrompts { kind: &'static str },
    #[error("write the setting as KEY=VALUE")]
    NotAssignment,
    #[error("the workflow has no input `{name}`; it has {}", listed(known))]
    UnknownInput {
        name: String,
        known: Vec<String>,
        suggestion: Option<String>,
    },
    #[error("say which input {path} is for, as in --input {example}={path}")]
    UnnamedInput { path: String, example: &'static str },
    /// `subject` starts the sentence: ``the input `x`, float32[2],``.
    #[error("{subject} cannot be `{text:.200}`: {why}")]
    Value {
        name: String,
        subject: String,
        text: String,
        why: Cause,
    },
    #[error("the prompt is missing")]
    MissingPrompt { input: String },
    #[error("the {noun} cannot be turned into tokens: {why}")]
    Untokenizable { noun: &'static str, why: Cause },
    #[error(
        "--{flag} needs one input with the role `{role}`; the workflow has {}",
        listed(found)
    )]
    Role {
        flag: &'static str,
        role: &'static str,
        found: Vec<String>,
    },
    #[error("the input `{name}` is given twice")]
    GivenTwice { name: String },
    #[error("a prompt needs the package's tokenizer.json, which cannot be read: {why}")]
    Tokenizer { why: Cause },
}

/// Why a text does not give the tensor that it was typed for.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("it has no array of that name, but {}", listed(arrays))]
    NoArray { arrays: Vec<String> },
    #[error("that is {given}")]
    OtherType { given: Tensor },
    #[error("it has {bytes} bytes, and {wanted}")]
    RawSize { bytes: usize, wanted: String },
    #[error("it is given twice")]
    GivenTwice,
}

impl RequestError {
    pub fn untokenizable(why: impl Into<Cause>) -> Self {
        Self::Untokenizable { noun: "prompt", why: why.into() }
    }
}

impl From<RequestError> for Finding {
    fn from(error: RequestError) -> Self {
        use RequestError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            ForeignFlag { flag, .. } if [PROMPT.name, IMAGE.name, AUDIO.name].contains(&flag) => {
                let help =
                    "open a model by its folder, where config.json and the files beside it say how its inputs are made";
                under(&RUN_INPUT).about(format!("--{flag}")).help(help.to_owned())
            }
            ForeignFlag { flag, .. } | FlagValue { flag, .. } => under(&RUN_INPUT).about(format!("--{flag}")),
            NotAssignment | SeveralPrompts { .. } => under(&RUN_INPUT),
            UnknownInput { name, suggestion, .. } => under(&RUN_INPUT).about(name).help(suggestion),
            UnnamedInput { path, .. } => under(&RUN_INPUT).about(path),
            Value { name, .. } | GivenTwice { name } => under(&RUN_INPUT).about(name),
            MissingPrompt { input } => under(&RUN_INPUT).about(input).help("give --prompt TEXT".to_owned()),
            Untokenizable { .. } => under(&RUN_PROMPT),
            Role { flag, .. } => under(&RUN_INPUT)
                .about(format!("--{flag}"))
                .help("name the input with --input NAME=VALUE".to_owned()),
            Tokenizer { .. } => under(&RUN_PROMPT)
                .about("tokenizer.json")
                .help("give token ids instead, with --input NAME=[[1,2]]".to_owned()),
        }
    }
}
