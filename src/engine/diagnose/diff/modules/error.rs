//! Why an export cannot be held against its module.

use crate::{
    engine::{
        context::Cancelled, diagnose::diff::rules::DIFF_WORKFLOWS, probe::ProbeError, runtime::onnx::RuntimeError,
    },
    finding::Finding,
    format::{onnx::Signature, record::RecordError},
    tensor::Tensor,
};

#[derive(Debug, thiserror::Error)]
pub enum ModuleDiffError {
    #[error("the record ends before the call of the whole module does")]
    NoRoot,
    #[error("the export is not one ONNX graph")]
    NotOneGraph,
    #[error("the module gave no tensor; it must return tensors, or tuples, mappings or dataclasses of them")]
    NoOutput,
    #[error("the record does not hold the module's `{path}`")]
    NotKept { path: String },
    #[error("the module was given no tensor for the graph's input `{input}`")]
    NoArgument { input: String },
    #[error("the graph's input `{input}` is {signature}, and the module's `{path}` is {given}")]
    Misfit {
        input: String,
        signature: Box<Signature>,
        path: String,
        given: Tensor,
    },
    #[error("the graph has fewer inputs than the module has arguments, and their names do not say which it takes")]
    AmbiguousInputs,
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl From<ModuleDiffError> for Finding {
    fn from(error: ModuleDiffError) -> Self {
        use ModuleDiffError::*;
        let help = match error {
            NoRoot | NotOneGraph | NoOutput | NotKept { .. } | NoArgument { .. } => None,
            Misfit { .. } => Some(
                "compare on inputs that the graph accepts; \
                 an axis takes other sizes only if it was exported as dynamic",
            ),
            AmbiguousInputs => Some("export it with `input_names` that are the names of `forward`'s parameters"),
            Record(error) => return error.into(),
            Runtime(error) => return error.into(),
            Probe(error) => return error.into(),
            Cancelled(cancelled) => return cancelled.into(),
        };
        Self::error(&DIFF_WORKFLOWS, error.to_string()).help(help.map(str::to_owned))
    }
}
