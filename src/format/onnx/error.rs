//! Why a model, or a tensor in it, cannot be read.

use std::io;

use super::{
    limits::{MAX_MESSAGES, MAX_NESTING, MAX_PARTS, MAX_TEXT_BYTES},
    rules::ONNX_EXTERNAL_DATA,
};
use crate::{
    finding::Finding,
    tensor::{SizeError, dims},
};

/// Each completes "cannot be read: ".
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is {0}")]
    Impostor(&'static str),
    #[error("it is cut short, or is not an ONNX model")]
    CutShort,
    #[error("it holds no graph, so it is cut short or is not an ONNX model")]
    NoGraph,
    #[error("it is damaged, or is not an ONNX model ({0})")]
    Damaged(String),
    #[error("its subgraphs nest past the limit of about 30 levels")]
    DeepSubgraphs,
    #[error("it is past the limit of {MAX_PARTS} nodes, attributes and other parts")]
    TooManyParts,
    #[error("it is named .textproto, but is not UTF-8 text")]
    NotText,
    #[error("it is not a model in protobuf text format: {0}")]
    TextSyntax(#[from] prost_reflect::text_format::ParseError),
    #[error("it is past the limit of {} MiB for a model in text form", MAX_TEXT_BYTES >> 20)]
    LongText,
    #[error("its messages nest past the limit of {MAX_NESTING} levels")]
    DeepMessages,
    #[error("it is past the limit of {MAX_MESSAGES} messages for a model in text form")]
    TooManyMessages,
    #[error("it is not an ONNX tensor")]
    NotATensor,
    #[error(transparent)]
    Values(#[from] ValuesError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ValuesError {
    #[error("it is not an initializer")]
    NotStored,
    #[error("it has no external data")]
    NotExternal,
    #[error("its external data `{location}` cannot be read: {why}")]
    External { location: String, why: String },
    #[error("its type, number {0}, is not one that we read")]
    UnknownType(i32),
    #[error("its shape {} is negative", dims(.0))]
    NegativeShape(Vec<i64>),
    #[error("it is sparse, and ill-formed or too large to expand")]
    Sparse,
    #[error(transparent)]
    Size(#[from] SizeError),
}

impl From<ValuesError> for Finding {
    fn from(error: ValuesError) -> Self {
        Self::error(&ONNX_EXTERNAL_DATA, format!("a tensor of the model cannot be read: {error}"))
    }
}
