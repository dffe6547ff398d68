//! Why the folder of a text model cannot be used.

use super::{
    GENAI_CONFIG, TOKENIZER,
    rules::{TEXT_FILE, TEXT_VARIANT},
};
use crate::{
    finding::{Finding, listed},
    format::{config::FileError, tokenizer::TokenizerError, workflow::PathFault},
};

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("`{TOKENIZER}` {0}")]
    NoTokenizer(PathFault),
    #[error("`{TOKENIZER}` cannot be read: {0}")]
    Tokenizer(#[from] TokenizerError),
    #[error("`{GENAI_CONFIG}` splits the decoder into a `pipeline` of graphs, which we do not run")]
    DecoderInStages,
    #[error(
        "the folder has no graph of the variant `{chosen}`; its variants are {}",
        listed(variants)
    )]
    NoSuchVariant { chosen: String, variants: Vec<String> },
    #[error("the folder has no chat template, in chat_template.jinja or in tokenizer_config.json")]
    NoChatTemplate,
    #[error("`{file}` has a chat template past the limit of 1 MiB")]
    LongChatTemplate { file: &'static str },
}

impl From<FolderError> for Finding {
    fn from(error: FolderError) -> Self {
        let about = |subject: &str| Self::error(&TEXT_FILE, error.to_string()).about(subject);
        match &error {
            FolderError::File(FileError { file, .. }) => about(file),
            FolderError::NoTokenizer(_) => about(TOKENIZER)
                .help("save one with `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`".to_owned()),
            FolderError::Tokenizer(_) => about(TOKENIZER),
            FolderError::DecoderInStages => about(GENAI_CONFIG),
            FolderError::NoSuchVariant { chosen, .. } => Self::error(&TEXT_VARIANT, error.to_string())
                .about(chosen)
                .help("choose one with --variant".to_owned()),
            FolderError::NoChatTemplate => about("--chat").help("run it without --chat".to_owned()),
            FolderError::LongChatTemplate { file } => about(file),
        }
    }
}
