//! Why a weight file's header cannot be read, and why the files of a set do not fit together.

use std::path::PathBuf;

use super::{
    limits::{MAX_ARRAY_DEPTH, MAX_ENTRIES, MAX_HEADER_BYTES, MAX_RANK},
    rules::{WEIGHTS_HEADER, WEIGHTS_NOT_WEIGHTS, WEIGHTS_PARTS},
};
use crate::{
    finding::{Finding, listed},
    format::config::ConfigError,
    tensor::counted,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum HeaderError {
    #[error("{file} is {what}")]
    OtherFormat { file: String, what: &'static str },
    #[error("the file is {}; we read GGUF versions 2 and 3, little-endian", other_gguf(*version))]
    OtherGguf { version: u32 },

    #[error(
        "the header claims {claimed} bytes for {what:.200} at byte {at}, so the file is damaged or at least {lacking} \
         bytes short"
    )]
    PastTheEnd {
        what: String,
        at: usize,
        claimed: u64,
        lacking: u64,
    },
    #[error("the header claims {claimed} {what}, past the limit of {MAX_ENTRIES}")]
    TooManyEntries { what: &'static str, claimed: u64 },
    #[error("the arrays of `{key}` nest past the limit of {MAX_ARRAY_DEPTH}")]
    TooDeep { key: String },
    #[error("the value of `{key:.200}` has the unknown type {wire_id}")]
    UnknownValueType { key: String, wire_id: u32 },
    #[error("`general.alignment` is {text}, which is not a power of two")]
    Alignment { text: String },
    #[error("the tensor `{name:.200}` claims {rank} axes, past the limit of {MAX_RANK}")]
    TooManyAxes { name: String, rank: u32 },

    #[error("the header claims {claimed} bytes, past the limit of {MAX_HEADER_BYTES}; the file has {size}")]
    TooLong { claimed: u64, size: u64 },
    #[error("the header claims {claimed} bytes, so the file is at least {lacking} bytes short")]
    CutShort { claimed: u64, lacking: u64 },
    #[error("the header is not a JSON object: {0}")]
    NotJson(serde_json::Error),
    #[error("the header's entry `{name:.200}` cannot be read: {cause}")]
    Member { name: String, cause: serde_json::Error },
}

fn other_gguf(version: u32) -> String {
    match version {
        1 => "GGUF version 1, an older GGML format".into(),
        _ if matches!(version.swap_bytes(), 1..=3) => "a big-endian GGUF".into(),
        _ => format!("GGUF version {version}"),
    }
}

impl From<HeaderError> for Finding {
    fn from(error: HeaderError) -> Self {
        let rule = match error {
            HeaderError::OtherFormat { .. } | HeaderError::OtherGguf { .. } => &WEIGHTS_NOT_WEIGHTS,
            _ => &WEIGHTS_HEADER,
        };
        Self::error(rule, error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PartsError {
    #[error("{} {fault}", path.display())]
    File { path: PathBuf, fault: PartFault },
    #[error("the tensor `{name:.300}` is in both {first} and {second}")]
    RepeatedTensor {
        name: String,
        first: String,
        second: String,
        /// Whether loaders take one of the two without a word.
        is_tolerated: bool,
    },
}

/// Each completes a sentence about one file or folder.
#[derive(Debug, thiserror::Error)]
pub enum PartFault {
    #[error("is missing; of {count} {part}s, these are not there: {}", listed(names))]
    Missing {
        part: &'static str,
        count: usize,
        names: Vec<String>,
    },
    #[error(transparent)]
    Unreadable(ConfigError),
    #[error("has no `weight_map` of files in its own folder")]
    NoWeightMap,
    #[error("lists {} that no shard holds: {}", counted(names.len(), "tensor"), listed(names))]
    AbsentTensors { names: Vec<String> },
    #[error("is a PyTorch checkpoint (a pickle), and only safetensors can be traced")]
    Pickle,
    #[error("holds no .safetensors file")]
    NoSafetensors,

    #[error("is named as a split but does not say that it is one, so llama.cpp reads no other")]
    NotSplit,
    #[error("is one of {count} splits, which must keep names such as NAME{ending}")]
    Renamed { count: usize, ending: String },
    #[error("has no `split.no`, so it is not a split of this model")]
    Unnumbered,
    #[error("holds split {number} of {count}, so the splits are swapped or misnamed")]
    Swapped { number: usize, count: usize },
    #[error("does not say in `split.tensors.count` how many tensors its splits hold")]
    Uncounted,
    #[error("says that its splits hold {claimed} tensors, but they hold {held}")]
    Miscounted { claimed: usize, held: usize },
}

impl PartFault {
    pub(super) fn of(self, path: impl Into<PathBuf>) -> PartsError {
        PartsError::File { path: path.into(), fault: self }
    }
}

impl PartsError {
    pub fn is_tolerated(&self) -> bool {
        matches!(self, Self::RepeatedTensor { is_tolerated: true, .. })
    }

    pub(super) fn finding(&self) -> Finding {
        let finding = Finding::error(&WEIGHTS_PARTS, self.to_string());
        match self {
            Self::File { path, fault: PartFault::Pickle } => finding.about(path.display().to_string()).help(
                "convert it in transformers: load it, then `save_pretrained(folder, safe_serialization=True)`"
                    .to_owned(),
            ),
            Self::File { path, .. } => finding.about(path.display().to_string()),
            Self::RepeatedTensor { name, is_tolerated: true, .. } => finding.about(name).lowered(),
            Self::RepeatedTensor { name, .. } => finding.about(name),
        }
    }
}

impl From<PartsError> for Finding {
    fn from(error: PartsError) -> Self {
        error.finding()
    }
}
