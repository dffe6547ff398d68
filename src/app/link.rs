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
    /// What the finding with this index is about.
    Cause(usize),
    Tensor(Subject),
    /// In the tree of tensors, the index is the tensor's.
    Row(Pane, usize),
    Vertex(Vertex),
    /// A node's values, or the error that an edge adds.
    Open(Vertex),
    /// The values of a weight file's tensor, or of a graph's initializer.
    Entry(usize),
    Initializer(Arc<Model>, usize),
    /// A node of the census subject with that index.
    Node(usize, NodeId),
    /// A tensor whose statistics are still to be made, with its name.
    Unmeasured(String, Tensor),
    /// An initializer of the graph on screen, by its value.
    Stored(operators::ValueId),
    /// A value inside the probed invocation, and a tensor in the record.
    Probed(operators::ValueId),
    Recorded(Box<Port>),
    /// Starts or stops watching the value of this name inside a component's graph.
    Watch(ComponentId, String),
    /// The same graph's initializer in the Results tab of its trace, and a tensor of that checkpoint.
    TracedWeight(usize),
    Source(SourceId),
    /// The values of a traced tensor, and those that its source gives.
    Traced(usize),
    TracedSource(usize),
    /// A question to ask in the background: of what is open, or of this invocation.
    Diagnose(&'static dyn Diagnosis, Option<Box<Call>>),
    /// A `:` command to carry out, and one to offer for editing.
    Command(String),
    Prompt(String),
    /// A title, and a text to read in full.
    Text(String, String),
}

/// A tensor to look at. All but the last follow the run as it moves.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Value(ValueId),
    Output(String),
    Decoded,
    Fixed(String, Tensor),
}
