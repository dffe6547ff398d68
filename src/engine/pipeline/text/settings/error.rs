//! Why the generation settings cannot be used.

use super::Given;
use crate::{
    engine::pipeline::{
        error::RequestError,
        rules::{TEXT_LENGTH, TEXT_SETTING},
    },
    finding::{Finding, listed},
};

/// Each `origin` is the flag or the file that gave the value.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("`{key}` is not a generation setting that we apply")]
    Unknown { key: String, suggestion: Option<String> },
    #[error("`{key}` {why}")]
    Value { key: &'static str, why: Objection },
    #[error("we do not apply `{key}`, so {origin} can only turn it off")]
    Unapplied { key: &'static str, origin: String },
    #[error("the model has no language `{language:.80}`; its codes are {}", listed(codes))]
    UnknownLanguage { language: String, codes: Vec<String> },
    #[error("the folder gives no token for the task `{task}`")]
    NoTaskToken { task: String },
    #[error("the configuration has no `decoder_start_token_id`")]
    NoStartToken,
    #[error("`max_length` from {origin} is {most}, which leaves no room after the prompt's {length} tokens")]
    MaxLengthReached { origin: String, most: usize, length: usize },
    #[error("the prompt has no tokens, and this tokenizer adds no start token")]
    EmptyPrompt { subject: &'static str },
    #[error("the prompt has {length} tokens, but the model takes at most {context} (`{key}`)")]
    PastContext {
        subject: &'static str,
        length: usize,
        context: usize,
        key: &'static str,
    },
    #[error("the prompt's {length} tokens fill the model's context (`{key}`)")]
    FullContext { length: usize, key: &'static str },
    #[error(transparent)]
    Request(#[from] RequestError),
}

/// Each completes a sentence about a setting.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("from {} must be {wanted}, but is {:.80}", given.origin, given.value.to_string())]
    WrongType { given: Given, wanted: &'static str },
    #[error("must be {wanted}, but is {value}")]
    OutOfRange { wanted: &'static str, value: String },
    #[error("must be {wanted}")]
    Malformed { wanted: &'static str },
    #[error("from {origin} is only for {purpose}")]
    Misplaced { origin: String, purpose: &'static str },
    #[error("has the token {token}, and the model has only {vocabulary} tokens")]
    PastVocabulary { token: i64, vocabulary: usize },
    #[error("cannot be set: the model is English-only, or its folder lists no languages")]
    NotMultilingual,
}

impl Objection {
    pub fn to(self, key: &'static str) -> SettingError {
        SettingError::Value { key, why: self }
    }
}

impl From<SettingError> for Finding {
    fn from(error: SettingError) -> Self {
        use SettingError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            Unknown { key, suggestion } => under(&TEXT_SETTING).about(key).help(suggestion),
            Value { key, .. } | Unapplied { key, .. } => under(&TEXT_SETTING).about(key),
            UnknownLanguage { .. } => under(&TEXT_SETTING).about("language"),
            NoTaskToken { .. } => under(&TEXT_SETTING).about("task"),
            NoStartToken => under(&TEXT_SETTING),
            MaxLengthReached { .. } => under(&TEXT_SETTING)
                .about("max_length")
                .help("give --max-new-tokens".to_owned()),
            EmptyPrompt { subject } | PastContext { subject, .. } => under(&TEXT_LENGTH).about(subject),
            FullContext { .. } => under(&TEXT_LENGTH).about("--prompt"),
            Request(error) => error.into(),
        }
    }
}
