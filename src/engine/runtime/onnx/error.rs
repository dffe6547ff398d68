//! What can go wrong with ONNX Runtime, from finding it to running a graph.

use std::{path::PathBuf, sync::Arc};

use super::{
    fetch::{FetchError, PYTHON},
    message::tidy,
    provider::{Provider, names},
};
use crate::{
    engine::{
        context::Cancelled,
        runtime::rules::{RUN_KERNEL, RUN_LOAD, RUN_PROVIDER, RUN_RUNTIME},
    },
    finding::{Finding, listed},
    graph::precision::EmulationError,
    tensor::DType,
};

/// Each `why` is in the words of the system or of the library.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Library(#[from] LibraryError),
    #[error("{} has no CPU provider: {why}", library.display())]
    NoCpuProvider { library: PathBuf, why: String },
    #[error("ONNX Runtime does not start: {why}")]
    Start { why: String },
    #[error("the provider `{name}` is not available; {} has {}", library.display(), listed(available))]
    NoProvider {
        name: String,
        library: PathBuf,
        available: Vec<&'static str>,
    },
    #[error("the provider `{name}` does not start: {why}")]
    ProviderStart { name: String, why: String },
    #[error(transparent)]
    Emulation(#[from] EmulationError),
    #[error("{owner}: ONNX Runtime cannot load {}: {why}", path.display())]
    Load {
        /// What the graph is called in messages.
        owner: String,
        path: PathBuf,
        why: String,
        /// Whether the graph is valid, and only the provider has no kernel for one of its nodes.
        lacks_kernel: bool,
    },
    #[error(transparent)]
    Kernel(#[from] OrtError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// Why there is no library to load.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LibraryError {
    #[error("{library} cannot be used: {why}")]
    Unusable { library: &'static str, why: String },
    #[error("ONNX Runtime was not found, and --offline forbids fetching it")]
    Offline,
    #[error("ONNX Runtime was not found, and there is no cache folder to fetch it into")]
    NoCache,
    #[error("ONNX Runtime was not found, and fetching it failed: {0}")]
    Fetch(Arc<FetchError>),
}

/// Why a loaded graph did not run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OrtError {
    /// What ONNX Runtime said, on one line.
    #[error("{message}")]
    Failed { message: String },
    #[error("the output `{name}` is of a type that we do not read")]
    UnreadableOutput { name: String },
    #[error("the name `{name}` holds a zero byte")]
    ZeroByte { name: String },
    #[error("a buffer cannot be of {dtype}")]
    BufferType { dtype: DType },
    #[error("ONNX Runtime's C interface cannot be given an empty sequence")]
    EmptySequence,
}

impl RuntimeError {
    /// Whether other settings of the optimisers might cure it.
    pub fn is_about_graph(&self) -> bool {
        matches!(self, Self::Load { .. } | Self::Kernel(_))
    }

    pub fn lacks_kernel(&self) -> bool {
        matches!(self, Self::Load { lacks_kernel: true, .. })
    }

    /// Short, and without the name of the graph.
    pub fn reason(&self) -> String {
        match self {
            Self::Load { why, .. } => tidy(why),
            other => tidy(&other.to_string()),
        }
    }
}

impl OrtError {
    /// Short, and without the places in ONNX Runtime's source code.
    pub fn reason(&self) -> String {
        tidy(&self.to_string())
    }
}

impl From<RuntimeError> for Finding {
    fn from(error: RuntimeError) -> Self {
        let message = error.to_string();
        match error {
            RuntimeError::NoCpuProvider { .. } | RuntimeError::Start { .. } => Self::error(&RUN_RUNTIME, message),
            RuntimeError::Library(_) => Self::error(&RUN_RUNTIME, message).help(format!(
                "run `{PYTHON} -m pip install \"onnxruntime>=1.22\"`, or set ORT_DYLIB_PATH to a library of 1.22 or later"
            )),
            RuntimeError::NoProvider { name, .. } => {
                let help = if Provider::named(&name).is_some() {
                    format!("set ORT_DYLIB_PATH to an ONNX Runtime library built with {name}")
                } else {
                    format!("the providers that can be named are {}", listed(names()))
                };
                Self::error(&RUN_PROVIDER, message).about(name).help(help)
            }
            RuntimeError::ProviderStart { .. } => Self::error(&RUN_PROVIDER, message),
            RuntimeError::Emulation(EmulationError::Graph(error)) => error.into(),
            RuntimeError::Emulation(EmulationError::Values(error)) => error.into(),
            RuntimeError::Emulation(EmulationError::OldOpset { .. }) => Self::error(&RUN_LOAD, message).about("--emulate"),
            RuntimeError::Load { .. } => Self::error(&RUN_LOAD, message),
            RuntimeError::Kernel(_) => Self::error(&RUN_KERNEL, message),
            RuntimeError::Cancelled(cancelled) => cancelled.into(),
        }
    }
}
