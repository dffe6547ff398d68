//! A tensor in a few words.

use crate::{
    app::{Row, Tone},
    tensor::Tensor,
};

/// Tensors of up to this many elements are shown whole, in place of their statistics.
pub const FEW: usize = 8;

/// As far as is known without computing anything.
pub fn has_nonfinite(tensor: &Tensor) -> bool {
    tensor.ready_stats().is_some_and(|stats| stats.nonfinite() > 0)
}

/// Adds the elements if they are few, else their statistics.
pub fn summary(row: Row, tensor: &Tensor) -> Row {
    let nonfinite = tensor.ready_stats().and_then(|stats| stats.nonfinite_text());
    match (tensor.elements_text(FEW), tensor.ready_stats()) {
        (Some(elements), _) => row.then(elements, if nonfinite.is_some() { Tone::Bad } else { Tone::Dim }),
        _ if tensor.is_empty() => row.then("empty", Tone::Dim),
        (None, None) if tensor.is_grown() => row.then("Enter measures it", Tone::Dim),
        (None, None) => row.then("computing statistics", Tone::Dim),
        (None, Some(stats)) => row
            .then(nonfinite.map(|text| text + "  ").unwrap_or_default(), Tone::Bad)
            .then(stats.spread_text(), Tone::Dim),
    }
}
