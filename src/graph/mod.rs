//! The models that we judge and step through, and the rules that judge them.

pub mod edit;
pub mod gguf;
pub mod id;
pub mod lineage;
pub mod operators;
pub mod precision;
pub mod workflow;
