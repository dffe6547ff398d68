//! Why a GGUF cannot run as it is asked to.

use std::path::PathBuf;

use crate::{
    engine::{
        pipeline::{
            error::RequestError,
            rules::RUN_PROMPT,
            text::{chat::ChatError, error::TextError, settings::SettingError},
        },
        run::rules::RUN_INPUT,
        runtime::{llama::LlamaError, rules::LLAMA_REFUSED},
    },
    finding::Finding,
    tensor::Tensor,
};

pub const TEMPLATE_KEY: &str = "tokenizer.chat_template";

#[derive(Debug, thiserror::Error)]
pub enum GgufError {
    #[error("{} is named like a GGUF, and is none", path.display())]
    OtherFormat { path: PathBuf },
    #[error("the file has no `{TEMPLATE_KEY}`, so there is no chat prompt to make")]
    NoTemplate,
    #[error("the file's `{TEMPLATE_KEY}` fails: {0}")]
    Template(ChatError),
    #[error("the decoder's `{port}` must be token ids, but is {given}")]
    NotTokens { port: &'static str, given: Tensor },
    #[error("the decoder is given no token to read")]
    NoToken,
    #[error("the decoder is given the token {token}, and the file has only {size} tokens")]
    UnknownToken { token: i64, size: usize },
    #[error("llama.cpp needs flash attention for a quantised cache")]
    QuantisedCache,
    #[error("llama.cpp runs this decoder, so it has no graph to rewrite")]
    NoGraph,
    #[error(transparent)]
    Llama(#[from] LlamaError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Text(#[from] TextError),
}

impl From<GgufError> for Finding {
    fn from(error: GgufError) -> Self {
        use GgufError::*;
        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            OtherFormat { .. } | NoGraph => under(&LLAMA_REFUSED),
            NoTemplate | Template(_) => under(&RUN_PROMPT)
                .about(TEMPLATE_KEY)
                .help("leave out --chat and --system, and write the whole prompt yourself".to_owned()),
            NotTokens { .. } | NoToken | UnknownToken { .. } => under(&RUN_INPUT),
            QuantisedCache => under(&RUN_INPUT).about("--cache-type").help("add --flash-attention".to_owned()),
            Llama(error) => error.into(),
            Request(error) => error.into(),
            Setting(error) => error.into(),
            Text(error) => error.into(),
        }
    }
}
