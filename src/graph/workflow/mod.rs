//! Plans: how they are built, compiled from a workflow file, analysed and joined to their graphs.

mod artifacts;
mod builder;
mod compile;
mod dataflow;
mod plan;
mod program;
pub mod rules;
mod scope;

pub use builder::{NewCell, NewInvoke, PlanBuilder};
pub use plan::*;
pub use program::Program;
