//! Running a recorded invocation again, to see the values inside its graph.

use std::{io, sync::Arc};

use crate::{
    engine::{
        context::{Context, Settings},
        debugger::Unfinished,
        probe::{Call, ProbeError, as_taken},
    },
    format::record::{Entry, MissingWeight, Record, RecordError, StaleGraph},
    graph::{
        operators::{GraphError, Holder, NodePath, Operators},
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
    #[error("`{component}` is not an ONNX graph")]
    NotAGraph { component: String },
    #[error(transparent)]
    Stale(#[from] StaleGraph),
    #[error(transparent)]
    Weights(#[from] MissingWeight),
    #[error("the record has no tensors")]
    NoTensors,
    #[error("--no-operators was given")]
    NotAllowed,
    #[error("a temporary file cannot be used: {0}")]
    Spool(#[from] io::Error),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Run(#[from] Unfinished),
}

impl RerunError {
    /// The runs have been compared all the same, so it is no finding.
    pub fn note(&self) -> String {
        format!("the operators were not compared: {self}")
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

pub fn open_graph(record: &Record, component: &str) -> Result<Arc<Operators>, RerunError> {
    let Some(file) = record.header.graphs.get(component) else {
        return Err(RerunError::NotAGraph { component: component.into() });
    };
    let model = record.reopen(file)?;
    let supplied = record.loading_of(component)?.supplied_to(&model);
    Ok(Arc::new(Operators::of(supplied.unwrap_or(model))?))
}

/// The graph with the inputs that the invocation had.
pub fn recorded_call(record: &Record, entry: &Entry, graph: &Arc<Operators>) -> Result<Call, RerunError> {
    let mut inputs = Vec::new();
    for port in &entry.inputs {
        let tensor = record.tensor(port)?.ok_or(RerunError::NoTensors)?;
        inputs.push((&*port.name, as_taken(graph, &port.name, &tensor)));
    }
    Ok(Call::new(entry.title(), graph, inputs.into_iter()))
}

/// With the provider and the emulation that the record was made with.
pub fn as_recorded(record: &Record, context: &Context) -> Context {
    let recorded = &record.header.settings;
    let provider = recorded.get("provider").unwrap_or(&context.settings.provider).clone();
    let emulated = recorded.get("emulate").and_then(|name| DType::from_name(name));
    let emulation = emulated.map(Emulation::of);
    context.with_settings(Settings { provider, emulation, ..context.settings.clone() })
}
