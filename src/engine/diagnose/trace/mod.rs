//! Whether a converted model has the weights of the checkpoint that it claims to come from.

pub mod gguf;
pub mod onnx;
pub mod rules;
