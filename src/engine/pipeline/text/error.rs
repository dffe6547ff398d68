//! Why a text model cannot be opened, or cannot run as it is asked to.

use std::{ops::RangeInclusive, path::PathBuf};

use super::{chat::ChatError, names::FEATURES, settings::SettingError};
use crate::{
    engine::{
        pipeline::{
            error::{Cause, RequestError},
            graph_file::GraphFileError,
            rules::{TEXT_AUDIO, TEXT_PORTS},
        },
        run::rules::RUN_INPUT,
    },
    finding::{Finding, listed},
    format::{
        onnx::Signature,
        text::{FolderError, rules::TEXT_FILE},
    },
    tensor::{SizeError, Tensor},
};

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("`{file}` {why}")]
    File { file: String, why: FileFault },
    #[error(
        "`{file}` does not generate text: it has {lack}; it takes {} and gives {}",
        listed(inputs),
        listed(outputs)
    )]
    NotGenerative {
        file: String,
        path: PathBuf,
        lack: &'static str,
        inputs: Vec<String>,
        outputs: Vec<String>,
    },
    #[error("the cache `{port}` is {signature}, and {why}")]
    Cache {
        port: String,
        signature: Signature,
        why: CacheShapeError,
    },
    #[error("{0}")]
    Timestamps(&'static str),
    #[error("the sound is missing")]
    MissingSound,
    #[error("{file} cannot be used: {why}")]
    Sound { file: String, why: Cause },
    #[error("`{input}` must be one row of token ids, but is {given}")]
    NotTokens { input: &'static str, given: Tensor },
    #[error("this model takes --{wanted}, and not --{flag}")]
    OtherFlag { flag: &'static str, wanted: &'static str },
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Setting(#[from] SettingError),
}

/// Each completes a sentence about a file of the folder.
#[derive(Debug, thiserror::Error)]
pub enum FileFault {
    #[error(transparent)]
    Graph(GraphFileError),
    #[error("gives {port} for `{key}`, which `{graph}` lacks")]
    RenamedPort { port: String, key: String, graph: String },
    #[error("is missing, and `{decoder}` reads its states")]
    NoEncoder { decoder: String },
    #[error("names {class:.80}, and we compute only Whisper's features")]
    OtherFeatures { class: String },
    #[error("has a `{key}` that is not a whole number from {} to {}", allowed.start(), allowed.end())]
    FeatureSize {
        key: &'static str,
        allowed: RangeInclusive<usize>,
    },
    #[error("has a chat template that fails: {0}")]
    Chat(ChatError),
}

impl FileFault {
    pub fn of(self, file: &str) -> TextError {
        TextError::File { file: file.into(), why: self }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CacheShapeError {
    #[error("it declares no shape")]
    Undeclared,
    #[error("the configuration does not give the size of its axis {axis}")]
    UnknownAxis { axis: usize },
    #[error(transparent)]
    Size(#[from] SizeError),
}

impl From<TextError> for Finding {
    fn from(error: TextError) -> Self {
        use TextError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            File { file, why: FileFault::OtherFeatures { .. } } => under(&TEXT_FILE)
                .about(file)
                .help(format!("give them with --input {FEATURES}=FILE.npy")),
            File { file, .. } => under(&TEXT_FILE).about(file),
            NotGenerative { file, path, .. } => under(&TEXT_PORTS)
                .about(file)
                .help(format!("open the graph alone: lineage-tui {}", path.display())),
            Cache { port, .. } => under(&TEXT_PORTS).about(port),
            MissingSound => under(&RUN_INPUT).about(FEATURES).help("give --audio FILE".to_owned()),
            Timestamps(_) => under(&RUN_INPUT).about("timestamps"),
            Sound { file, .. } => under(&TEXT_AUDIO).about(file),
            NotTokens { input, .. } => under(&RUN_INPUT).about(input),
            OtherFlag { flag, .. } => under(&RUN_INPUT).about(flag),
            Folder(error) => error.into(),
            Request(error) => error.into(),
            Setting(error) => error.into(),
        }
    }
}
