//! Whether a converted model has the weights of the checkpoint that it claims to come from.
//!
//! `gguf` and `onnx` each find and judge the weights of their kind of model. Both read the `checkpoint` by its
//! `conventions`, give each weight a `grade`, excuse an `omission` alike, and sum up in one `wording` and one
//! `printout` of what was `traced`.

mod checkpoint;
mod conventions;
mod diagnosis;
mod error;
pub mod examination;
pub mod gguf;
mod grade;
pub mod keys;
mod names;
mod omission;
pub mod onnx;
mod printout;
pub mod rules;
mod traced;
mod wording;

pub use checkpoint::SourceId;
pub use diagnosis::{TraceDiagnosis, check_exist};
pub use grade::Grade;
