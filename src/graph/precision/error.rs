//! Why a graph cannot be emulated.

use super::emulation::BFLOAT16_OPSET;
use crate::{format::onnx::ValuesError, graph::operators::GraphError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum EmulationError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("a tensor of the model cannot be read: {0}")]
    Values(#[from] ValuesError),
    #[error("emulating bfloat16 needs opset {BFLOAT16_OPSET}, and the graph has {opset}")]
    OldOpset { opset: i64 },
}
