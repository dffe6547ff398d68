//! Comparing a GGUF with the checkpoint that it claims to come from.
//!
//! `matching` gives each stored tensor a `Recipe` over the checkpoint, `judge` compares the two within their `noise`,
//! `causes` explains a difference, and `report` sums it all up.

mod causes;
mod content;
mod families;
mod guess;
mod inputs;
mod judge;
mod lacking;
mod manifest;
mod manifest_graph;
mod matching;
mod name;
mod name_table;
mod noise;
mod outcome;
mod recipe;
mod repair;
mod report;
mod reranker;
mod state;

pub use manifest::check_manifest_writable;
pub use name::layer_of;
pub use outcome::Outcome;
pub use repair::KeyRepair;
pub use report::BLIND_SPOT;
pub use state::GgufTrace;
