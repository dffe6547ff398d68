//! What can go wrong with llama.cpp, from finding it to reading a token.

use std::{io, path::PathBuf};

use super::protocol::Refusal;
use crate::{
    engine::{
        context::Cancelled,
        runtime::{
            child::ChildError,
            rules::{LLAMA_ABORT, LLAMA_LIBRARY, LLAMA_REFUSED},
        },
    },
    finding::Finding,
};

pub const VARIABLE: &str = "LINEAGE_LLAMA_CPP";

#[derive(Debug, thiserror::Error)]
pub enum LlamaError {
    #[error("a GGUF is run by llama.cpp, whose library was not found")]
    NotFound,
    #[error("{named_by} names {}, where there is no library of llama.cpp", path.display())]
    Absent { path: PathBuf, named_by: &'static str },
    #[error("{} cannot be used as llama.cpp: {why}", library.display())]
    Unusable { library: PathBuf, why: String },
    #[error("{why}{}", after_colon(said))]
    Refused { why: Refusal, said: String },
    #[error("llama.cpp gives no answer, since {why}{}", after_colon(said))]
    Died { why: ChildError, said: String },
    #[error("llama.cpp computed other tensors when the pass was made again")]
    NotRepeated,
    #[error("the process for llama.cpp cannot be reached: {0}")]
    Unreachable(#[from] io::Error),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// llama.cpp's own last words, if it had any.
fn after_colon(said: &str) -> String {
    if said.is_empty() {
        String::new()
    } else {
        format!(": {said}")
    }
}

impl From<LlamaError> for Finding {
    fn from(error: LlamaError) -> Self {
        use LlamaError::*;
        let message = error.to_string();
        let check_it = "`lineage-tui check` on the file may name the key or the tensor at fault".to_owned();
        match error {
            NotFound | Absent { .. } | Unusable { .. } => Self::error(&LLAMA_LIBRARY, message).help(format!(
                "install it, as by `conda install -c conda-forge llama.cpp` or `pip install llama-cpp-python`, \
                 or set {VARIABLE} to the libllama of a build from b5649 on"
            )),
            Unreachable(_) => Self::error(&LLAMA_LIBRARY, message),
            Refused { why: Refusal::Model, .. } => Self::error(&LLAMA_REFUSED, message).help(check_it),
            Refused { .. } | NotRepeated => Self::error(&LLAMA_REFUSED, message),
            Died { .. } => Self::error(&LLAMA_ABORT, message).help(check_it),
            Cancelled(cancelled) => cancelled.into(),
        }
    }
}
