//! Whether a converted model has the weights of the checkpoint that it claims to come from.

mod conventions;
pub mod gguf;
mod grade;
mod omission;
pub mod onnx;
pub mod rules;

pub use grade::Grade;
