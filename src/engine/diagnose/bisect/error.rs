//! Why a search could not be made, or not be finished.

use std::io;

use crate::{
    engine::{
        context::Cancelled,
        debugger::Unfinished,
        probe::{CallError, ProbeError},
        run::rules::RUN_INPUT,
        runtime::{isolated::IsolatedError, onnx::RuntimeError, rules::BISECT_TRIAL},
    },
    finding::Finding,
    format::{
        onnx::{ValuesError, rules::ONNX_EXTERNAL_DATA},
        record::RecordError,
    },
    graph::operators::GraphError,
};

#[derive(Debug, thiserror::Error)]
pub enum BisectError {
    #[error("the run has no invocation {index}")]
    NoSuchInvocation { index: usize },
    /// The invocation that was asked for has no graph that could be tried.
    #[error(transparent)]
    NoGraph(CallError),
    #[error("a temporary file cannot be used: {0}")]
    Spool(#[from] io::Error),
    #[error("the fault does not show once the names are replaced")]
    LostByRenaming,
    /// An anonymous case must hold its weights itself.
    #[error(transparent)]
    ExternalData(ValuesError),
    /// A graph of our own making is not valid.
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    /// The first fault of a graph that was refused when it was opened.
    #[error(transparent)]
    Refused(Finding),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Run(#[from] Unfinished),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Trial(#[from] IsolatedError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl From<BisectError> for Finding {
    fn from(error: BisectError) -> Self {
        match error {
            BisectError::NoSuchInvocation { .. } | BisectError::NoGraph(_) => {
                Self::error(&RUN_INPUT, error.to_string()).about("--invocation")
            }
            BisectError::Spool(_) | BisectError::LostByRenaming => Self::error(&BISECT_TRIAL, error.to_string()),
            BisectError::ExternalData(_) => Self::error(&ONNX_EXTERNAL_DATA, error.to_string()),
            BisectError::Graph(error) => error.into(),
            BisectError::Probe(error) => error.into(),
            BisectError::Refused(fault) => fault,
            BisectError::Record(error) => error.into(),
            BisectError::Run(error) => error.into(),
            BisectError::Runtime(error) => error.into(),
            BisectError::Trial(error) => error.into(),
            BisectError::Cancelled(cancelled) => cancelled.into(),
        }
    }
}
