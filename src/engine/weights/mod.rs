//! Work on real weights: decoding, hashing, and holding them against a manifest. All of it streams.

pub mod artifacts;
mod blame;
mod join;
mod replay;
mod scan;
mod values;
mod verify;

pub use join::{Weight, trace_weights, unmatched_weights};
pub use replay::{INTERLEAVE_BAKE, Replay};
pub use scan::{Measured, digests, measure_entry, measure_file, nonfinite_findings};
pub use values::{CHUNK, Piece, Values};
pub use verify::{Verdict, Verification, verify};
