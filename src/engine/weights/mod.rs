//! The values of weights, in GGUF, safetensors and ONNX alike.
//!
//! [`Values`] gives any range of a weight as floats, `digests` and `check` measure them, `onnx` decodes what a graph
//! has quantised, and `matching` finds a tensor by its content. `manifest` holds a manifest against files.

mod amax7;
mod check;
mod digests;
mod manifest;
mod matching;
mod onnx;
pub mod rules;
mod stored;
mod transpose;
mod values;

pub use check::{Measured, WeightCheck, check_weights, measure_entry};
pub use digests::{Digests, cost_of_bytes, digests, file_digest};
pub use manifest::{
    INTERLEAVE_BAKE, Replay, ReplayError, Verification, Weight, join_to_lineage, unmatched_weights, verdict_word,
    verify,
};
pub use matching::{Shortlist, Sketch, SketchIndex, nearest};
pub use onnx::{Dequantised, Operand, Precision, Route, Saturation, Step, claimed_len, hash_initializers};
pub use transpose::{swapped_axes, transposed};
pub use values::{CHUNK, Piece, Values, chunks, is_unscaled_float};
