//! Why a graph cannot be emulated.

use crate::{format::onnx::ValuesError, graph::operators::GraphError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum EmulationError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("a tensor of the model cannot be read: {0}")]
    Values(#[from] ValuesError),
    #[error("emulating bfloat16 needs opset {needed}, and the graph has {opset}")]
    OldOpset { needed: i64, opset: i64 },
}
