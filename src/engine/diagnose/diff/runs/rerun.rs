//! Running a recorded invocation again, to see the values inside its graph.

use std::{io, sync::Arc};

use crate::{
    engine::{
        probe::{Call, Failure, ProbeError, as_taken},
        task::{Context, Settings},
    },
    finding::Finding,
    format::record::{Entry, Record, StaleGraph},
    graph::{
        operators::{Holder, NodePath, Operators},
        precision::Emulation,
    },
    tensor::DType,
};

/// A node, by the names that a report gives it.
#[derive(Clone)]
pub struct Site {
    pub node: String,
    pub op: String,
    /// The nodes that hold it, outermost first.
    pub within: Vec<Holder>,
    /// For messages.
    pub title: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RerunError {
    #[error("`{0}` is not an ONNX graph")]
    NotAGraph(String),
    #[error(transparent)]
    Stale(#[from] StaleGraph),
    #[error("the record has no tensors")]
    NoTensors,
    #[error("--no-operators was given")]
    NotAllowed,
    #[error("a temporary file cannot be used: {0}")]
    Spool(#[from] io::Error),
    #[error("{}", .0.message)]
    Failed(Finding),
}

impl From<Finding> for RerunError {
    fn from(finding: Finding) -> Self {
        Self::Failed(finding)
    }
}

impl From<ProbeError> for RerunError {
    fn from(error: ProbeError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Box<Failure>> for RerunError {
    fn from(failure: Box<Failure>) -> Self {
        failure.error.into()
    }
}

impl Site {
    pub fn of(graph: &Operators, path: &NodePath) -> Self {
        Self {
            node: graph.label(path.node),
            op: graph.proto(path.node).full_op(),
            within: graph.within(path),
            title: graph.path_title(path),
        }
    }
}

pub(super) fn open_graph(record: &Record, component: &str) -> Result<Arc<Operators>, RerunError> {
    let file = record
        .header
        .graphs
        .get(component)
        .ok_or_else(|| RerunError::NotAGraph(component.into()))?;
    let graph = Operators::new(Arc::new(record.reopen(file)?)).map_err(|mut faults| faults.remove(0))?;
    Ok(Arc::new(graph))
}

/// The graph with the inputs that the invocation had.
pub(super) fn recorded_call(record: &Record, entry: &Entry, graph: &Arc<Operators>) -> Result<Call, RerunError> {
    let mut inputs = Vec::new();
    for port in &entry.inputs {
        let tensor = record.tensor(port).map_err(Finding::from)?.ok_or(RerunError::NoTensors)?;
        inputs.push((&*port.name, as_taken(graph, &port.name, &tensor)));
    }
    Ok(Call::new(entry.title(), graph, inputs.into_iter()))
}

/// With the provider and the emulation that the record was made with.
pub(super) fn as_recorded(record: &Record, context: &Context) -> Context {
    let recorded = &record.header.settings;
    let provider = recorded.get("provider").unwrap_or(&context.settings.provider).clone();
    let emulation = recorded
        .get("emulate")
        .and_then(|name| DType::from_name(name))
        .map(Emulation::of);
    context.with_settings(Settings { provider, emulation, ..context.settings.clone() })
}
