//! The values of weights, in GGUF, safetensors and ONNX alike.
//!
//! [`Values`] gives any range of a weight as floats, `scan` and `check` measure them, `onnx` decodes what a graph has
//! quantised, and `matching` finds a tensor by its content. `manifest` builds on these to hold a manifest against files.

mod check;
mod manifest;
mod matching;
mod onnx;
pub mod rules;
mod scan;
mod transpose;
mod values;

pub use check::{WeightCheck, check_weights};
pub use manifest::{
    INTERLEAVE_BAKE, Replay, ReplayError, Verification, Weight, trace_weights, unmatched_weights, verdict_word, verify,
};
pub use matching::{Sample, SampleIndex, Sketch, SketchIndex};
pub use onnx::{Dequantised, Operand, Precision, Route, Saturation, Step, hash_initializers};
pub use scan::{Digests, Measured, digests, file_digest, measure_entry};
pub use transpose::transposed;
pub use values::{CHUNK, Piece, Values, is_unscaled_float};
