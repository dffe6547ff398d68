//! Finding a tensor by its content.
//!
//! A [`Sketch`] takes single values from all over a tensor, which suits one that is in memory. A [`Sample`] takes a few
//! whole blocks, which suits one that must be decoded from a file, and its index copes with thousands of one size.

mod sample;
mod sketch;

pub use sample::{Sample, SampleIndex};
pub use sketch::{Sketch, SketchIndex};
