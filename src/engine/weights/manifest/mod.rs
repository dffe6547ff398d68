//! Holding a manifest against real weights.
//!
//! `artifacts` finds its files, `replay` gives each node its values, `verify` hashes them, and `blame` names the first
//! that is wrong. `join` goes the other way, from a graph's weights to their nodes.

mod artifacts;
mod blame;
mod damage;
mod error;
mod join;
mod replay;
mod transform;
mod verification;
mod verify;

pub use error::ReplayError;
pub use join::{Weight, join_to_lineage, unmatched_weights};
pub use replay::Replay;
pub use transform::INTERLEAVE_BAKE;
pub use verification::{Verification, verdict_word};
pub use verify::verify;
