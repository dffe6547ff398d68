//! Why a text model cannot be opened, or cannot run as it is asked to.

use std::path::PathBuf;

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
        text::{FolderError, GENAI_CONFIG, rules::TEXT_FILE},
    },
    tensor::{SizeError, Tensor},
};

const ENCODER_FILE: &str = "encoder_model.onnx";

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("`{file}` {why}")]
    Graph { file: String, why: GraphFileError },
    #[error("`{GENAI_CONFIG}` gives {port} for `{side}.{usual}`, which `{file}` lacks")]
    RenamedPort {
        file: String,
        port: String,
        side: &'static str,
        usual: &'static str,
    },
    #[error("`{ENCODER_FILE}` is missing, and `{decoder}` reads its states")]
    NoEncoder { decoder: String },
    #[error(
        "`{file}` does not generate text: it has {lack}; it takes {} and gives {}",
        listed(inputs),
        listed(outputs)
    )]
    NotGenerative {
        file: String,
        path: PathBuf,
        lack: Lack,
        inputs: Vec<String>,
        outputs: Vec<String>,
    },
    #[error("the cache `{port}` is {signature}, and {why}")]
    Cache {
        port: String,
        signature: Signature,
        why: CacheShapeError,
    },
    #[error("`{file}` names {class:.80}, and we compute only Whisper's features")]
    OtherFeatures { file: &'static str, class: String },
    #[error("`{file}` has a `{key}` that is not a whole number from {least} to {most}")]
    FeatureSize {
        file: &'static str,
        key: &'static str,
        least: usize,
        most: usize,
    },
    #[error("the sound is missing")]
    MissingSound,
    #[error("{file} cannot be used: {why}")]
    Sound { file: String, why: Cause },
    #[error("`{input}` must be one row of token ids, but is {given}")]
    NotTokens { input: &'static str, given: Tensor },
    #[error("this model takes --{wanted}, and not --{flag}")]
    OtherFlag { flag: &'static str, wanted: &'static str },
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Setting(#[from] SettingError),
}

/// What a graph would need in order to generate text.
#[derive(Debug, thiserror::Error)]
pub enum Lack {
    #[error("no input `input_ids`")]
    Tokens,
    #[error("no output `logits`")]
    Logits,
    #[error("no logits for each position, as a classifier has none")]
    Positions,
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
            Graph { file, .. } => under(&TEXT_FILE).about(file),
            RenamedPort { .. } => under(&TEXT_FILE).about(GENAI_CONFIG),
            NoEncoder { .. } => under(&TEXT_FILE).about(ENCODER_FILE),
            NotGenerative { file, path, .. } => under(&TEXT_PORTS)
                .about(file)
                .help(format!("open the graph alone: lineage-tui {}", path.display())),
            Cache { port, .. } => under(&TEXT_PORTS).about(port),
            OtherFeatures { file, .. } => under(&TEXT_FILE)
                .about(file)
                .help(format!("give them with --input {FEATURES}=FILE.npy")),
            FeatureSize { file, .. } => under(&TEXT_FILE).about(file),
            MissingSound => under(&RUN_INPUT).about(FEATURES).help("give --audio FILE.wav".to_owned()),
            Sound { file, .. } => under(&TEXT_AUDIO).about(file),
            NotTokens { input, .. } => under(&RUN_INPUT).about(input),
            OtherFlag { flag, .. } => under(&RUN_INPUT).about(flag),
            Chat(error) => error.into(),
            Folder(error) => error.into(),
            Request(error) => error.into(),
            Setting(error) => error.into(),
        }
    }
}
