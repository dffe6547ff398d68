//! What keeps a model's nodes and values from forming a graph.

use super::rules::{ONNX_COLLISION, ONNX_CYCLE, ONNX_TENSOR_DATA, ONNX_UNDEFINED};
use crate::finding::{Finding, listed};

#[derive(Clone, Debug, thiserror::Error)]
pub enum GraphError {
    #[error("nodes {earlier} and {later} are both named `{name}`")]
    NodeCollision { name: String, earlier: usize, later: usize },
    #[error("`{name}` is defined twice: by {first} and by {second}")]
    ValueCollision {
        name: String,
        first: String,
        second: String,
    },
    #[error("{reader} reads `{name}`, which no input, initializer or node defines")]
    UndefinedOperand { name: String, reader: String },
    #[error("the graph's outputs name `{name}`, which no input, initializer or node defines")]
    UndefinedOutput { name: String },
    #[error(
        "no node of a cycle can run first; each of these needs its own result: {}",
        listed(labels)
    )]
    Cycle { labels: Vec<String> },
    #[error("`{name}`: {fault}")]
    TensorData { name: String, fault: String },
}

impl From<GraphError> for Finding {
    fn from(error: GraphError) -> Self {
        use GraphError::*;
        let (rule, subject) = match &error {
            NodeCollision { name, .. } | ValueCollision { name, .. } => (&ONNX_COLLISION, name),
            UndefinedOperand { name, .. } | UndefinedOutput { name } => (&ONNX_UNDEFINED, name),
            Cycle { labels } => (&ONNX_CYCLE, &labels[0]),
            TensorData { name, .. } => (&ONNX_TENSOR_DATA, name),
        };
        Self::error(rule, error.to_string()).about(subject)
    }
}
