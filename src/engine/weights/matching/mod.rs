//! Finding a tensor by its content.
//!
//! A [`Sketch`] is a few of a tensor's values. A [`SketchIndex`] holds one against every other of its length, and a
//! [`Shortlist`] picks a few likely ones where there are thousands.

mod shortlist;
mod sketch;

pub use shortlist::Shortlist;
pub use sketch::{Sketch, SketchIndex};

/// The place of the first of the least errors.
pub fn nearest(errors: impl IntoIterator<Item = f64>) -> Option<usize> {
    let least = errors.into_iter().enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b));
    least.map(|(place, _)| place)
}
