//! Whether a converted model has the weights of the checkpoint that it claims to come from.

mod conventions;
mod diagnosis;
pub mod gguf;
mod grade;
mod omission;
pub mod onnx;
mod printout;
pub mod rules;

pub use diagnosis::{TraceDiagnosis, check_exist};
pub use grade::Grade;
