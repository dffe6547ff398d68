//! Foreign code, and the child processes that keep its crashes from being ours.

pub mod child;
pub mod isolated;
pub mod llama;
pub mod onnx;
pub mod rules;
