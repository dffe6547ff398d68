//! Foreign code, and the child processes that keep its crashes from being ours.

pub mod memory_limit;
pub mod onnx;
pub mod rules;
pub mod trial;
