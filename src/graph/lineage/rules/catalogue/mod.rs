//! The rules of a manifest, in a file for each file that checks them.

pub mod bindings;
pub mod edges;
pub mod flow;
pub mod header;
pub mod nodes;
pub mod transforms;
