//! Work on real weights: decoding, hashing, and holding them against a manifest. All of it streams.

pub mod artifacts;
mod blame;
mod check;
mod initializers;
mod join;
mod replay;
pub mod rules;
mod scan;
mod values;
mod verification;
mod verify;

pub use check::{WeightCheck, check_weights};
pub use initializers::hash_initializers;
pub use join::{Weight, trace_weights, unmatched_weights};
pub use replay::{INTERLEAVE_BAKE, Replay, ReplayError};
pub use scan::{Digests, Measured, digests, measure_entry, measure_file, nonfinite_findings};
pub use values::{CHUNK, Piece, Values};
pub use verification::{Verification, verdict_word};
pub use verify::verify;
