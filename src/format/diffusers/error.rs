//! Why a diffusers export cannot be used.

use super::{
    CLASSES,
    rules::{EXPORT_FILE, EXPORT_PIPELINE, EXPORT_SETTING},
};
use crate::{
    finding::{Finding, listed},
    format::config::FileError,
};

/// Each `tokenizer` is that tokenizer's folder in the export.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the pipeline class `{class}` is not one that we run; we run {}", listed(CLASSES.map(|(name, _)| name)))]
    UnknownClass { class: String },
    #[error("`{file}` sets `{key}`, which is not implemented")]
    Unimplemented { file: &'static str, key: &'static str },
    #[error("`{tokenizer}/tokenizer_config.json` sets `{key}` to left, which is not implemented")]
    LeftSided { tokenizer: String, key: &'static str },
    #[error("`{tokenizer}` has neither vocab.json and merges.txt, nor tokenizer.json")]
    NoVocabulary { tokenizer: String },
    #[error("`{tokenizer}` has no id for its token `{token}`")]
    NoTokenId { tokenizer: String, token: String },
    #[error("`{tokenizer}` has an unusable added token: {token:.80}")]
    BadAddedToken { tokenizer: String, token: String },
    #[error("`{tokenizer}` is not a CLIP tokenizer: {cause}")]
    NotClip {
        tokenizer: String,
        cause: tokenizers::Error,
    },
}

impl From<ExportError> for Finding {
    fn from(error: ExportError) -> Self {
        use ExportError::*;
        let finding = |rule| Self::error(rule, error.to_string());
        match &error {
            File(FileError { file, .. }) => finding(&EXPORT_FILE).about(file),
            NoVocabulary { tokenizer }
            | NoTokenId { tokenizer, .. }
            | BadAddedToken { tokenizer, .. }
            | NotClip { tokenizer, .. } => finding(&EXPORT_FILE).about(tokenizer),
            Unimplemented { key, .. } | LeftSided { key, .. } => finding(&EXPORT_SETTING).about(*key),
            UnknownClass { class } => finding(&EXPORT_PIPELINE)
                .about(class)
                .help("each of its graphs can still be opened as a file".to_owned()),
        }
    }
}
