//! Where a row can lead.

use std::sync::Arc;

use super::Pane;
use crate::{
    engine::{
        diagnose::{Diagnosis, trace::SourceId},
        probe::Call,
    },
    format::{onnx::Model, record::Port},
    graph::{
        lineage::Vertex,
        operators::{self, NodeId},
        workflow::{ComponentId, StepId, ValueId},
    },
    tensor::Tensor,
};

#[derive(Clone)]
pub enum Link {
    Step(StepId),
    /// The pause before the invocation with this index.
    Invocation(usize),
    Finding(usize),
    /// By its place among those of opening the files.
    FindingOfOpening(usize),
    /// What the finding with this index is about.
    Cause(usize),
    Tensor(Subject),
    /// In the tree of tensors, the index is the tensor's.
    Row(Pane, usize),
    Vertex(Vertex),
    /// A node's values, or the error that an edge adds.
    Open(Vertex),
    /// The values of a weight file's tensor.
    Entry(usize),
    /// The row of a GGUF's tensor of this name: beside its source if a checkpoint is open.
    Weight(String),
    /// The values of the tensor at this place in the pass of llama.cpp that is shown.
    InnerTensor(usize),
    /// The values of a graph's initializer.
    Initializer(Arc<Model>, usize),
    /// A node of the census subject with that index.
    Node(usize, NodeId),
    /// A tensor whose statistics are still to be made, with its name.
    Unmeasured(String, Tensor),
    /// An initializer of the graph on screen, by its value.
    Stored(operators::ValueId),
    /// A value inside the probed invocation.
    Probed(operators::ValueId),
    /// A tensor in the record.
    Recorded(Box<Port>),
    /// An invocation in the record, and one of its inputs by its place.
    RecordedInput(usize, usize),
    /// Starts or stops watching the value of this name inside a component's graph.
    Watch(ComponentId, String),
    /// An initializer's row in the Results tab of its trace.
    TracedWeight(usize),
    /// The values of a tensor of the checkpoint that a graph was traced to.
    Source(SourceId),
    /// The values of a traced GGUF tensor.
    Traced(usize),
    /// The values that a traced GGUF tensor's source gives.
    TracedSource(usize),
    /// A question to ask in the background: of what is open, or of this invocation.
    Diagnose(&'static dyn Diagnosis, Option<Box<Call>>),
    /// A `:` command to carry out.
    Command(String),
    /// A `:` command to offer for editing.
    Prompt(String),
    /// A title, and a text to read in full.
    Text(String, String),
}

/// A tensor to look at. All but `Fixed` follow the run as it moves.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Value(ValueId),
    Output(String),
    Decoded,
    Fixed(String, Tensor),
}
