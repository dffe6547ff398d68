//! Why a picture, a sentence or a sound cannot be prepared, or a model's output not be read.

use crate::{
    engine::{
        pipeline::{
            error::{Cause, RequestError},
            flags::PREPROCESSOR_CONFIG,
            graph_file::GraphFileError,
            rules::{MEDIA_FILE, MEDIA_SETTING},
        },
        run::rules::RUN_INPUT,
    },
    finding::Finding,
    format::{
        config::FileError,
        text::{FolderError, rules::TEXT_FILE},
    },
    tensor::Tensor,
};

#[derive(Debug, thiserror::Error)]
pub enum MediaError {
    #[error("{file} cannot be used: {why}")]
    File { file: String, why: Cause },
    #[error("{0} is a folder; `diff` and `repair` take one as a set of samples")]
    Samples(String),
    #[error("`{key}` is {value:.80} in {origin}, and must be {wanted}")]
    Value {
        key: String,
        value: String,
        origin: String,
        wanted: &'static str,
    },
    #[error("`{key}` is {value:.80} in {origin}, which we cannot reproduce")]
    Unreproducible { key: String, value: String, origin: String },
    #[error("`{key}` is no setting of this model's preparation")]
    UnknownKey { key: String, suggestion: Option<String> },
    #[error("the {noun} is missing")]
    Missing {
        noun: &'static str,
        input: &'static str,
        flag: &'static str,
    },
    #[error("`{name}` must be {wanted}, but is {given}")]
    Tensor {
        name: String,
        wanted: &'static str,
        given: Tensor,
    },
    #[error("the picture would be resized to {0}×{1}, which is past the limit")]
    Resized(usize, usize),
    #[error("the settings make a picture of {}×{}, and the graph takes {}×{}", made[1], made[0], taken[1], taken[0])]
    Misfit { made: [usize; 2], taken: [usize; 2] },
    #[error("a reranker takes a query and at least one passage; give --prompt for each, the query first")]
    NoPassage,
    #[error("the voice has no phoneme {0:?}")]
    Phoneme(char),
    #[error("`{file}` {why}")]
    Graph { file: String, why: GraphFileError },
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl From<FileError> for MediaError {
    fn from(error: FileError) -> Self {
        Self::Folder(error.into())
    }
}

impl From<MediaError> for Finding {
    fn from(error: MediaError) -> Self {
        use MediaError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            File { file, .. } | Samples(file) => under(&MEDIA_FILE).about(file),
            Value { key, .. } => under(&MEDIA_SETTING).about(key),
            Unreproducible { key, .. } => {
                let flag = PREPROCESSOR_CONFIG.name;
                let help = format!(
                    "change it with --{flag} {key}=VALUE, or open the graph alone and give it your own tensors"
                );
                under(&MEDIA_SETTING).about(key).help(help)
            }
            Misfit { .. } => under(&MEDIA_SETTING).about("size"),
            UnknownKey { key, suggestion } => under(&MEDIA_SETTING).about(key).help(suggestion),
            Missing { input, flag, .. } => under(&RUN_INPUT).about(input).help(format!("give --{flag}")),
            Tensor { name, .. } => under(&RUN_INPUT).about(name),
            Resized(..) | NoPassage | Phoneme(_) => under(&RUN_INPUT),
            Graph { file, .. } => under(&TEXT_FILE).about(file),
            Folder(error) => error.into(),
            Request(error) => error.into(),
        }
    }
}
