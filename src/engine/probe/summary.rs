//! What is kept of a value that a probe has seen.

use crate::tensor::{DType, HALF_MAX, Stats, Tensor, brief, dims};

/// The least number that float16 rounds to infinity: its largest, and half the step before that.
const HALF_OVERFLOW: f64 = HALF_MAX + 16.0;

#[derive(Clone)]
pub struct Summary {
    pub type_text: String,
    pub stats: Stats,
    pub is_float: bool,
    /// Whether the graph has it in float16, whatever width it was seen in.
    pub is_half: bool,
    /// Stands for the statistics where there are no numbers, as of strings.
    contents: Option<String>,
}

impl Summary {
    pub fn of(tensor: &Tensor, is_widened: bool) -> Self {
        let type_text = if is_widened {
            format!("{}{}", DType::F16, dims(tensor.shape()))
        } else {
            tensor.to_string()
        };
        let is_float = tensor.has_floats();
        Self {
            type_text,
            stats: *tensor.stats(),
            is_float,
            is_half: is_widened || tensor.dtype() == DType::F16,
            contents: if is_float || tensor.dtype().is_numeric() {
                None
            } else {
                tensor.elements_text(4)
            },
        }
    }

    /// How it is not finite, or would not be once rounded to float16.
    pub fn fault(&self) -> Option<String> {
        let overflow = || format!("{}, past float16's {HALF_MAX}", brief(self.stats.absmax()));
        self.stats
            .nonfinite_text()
            .or_else(|| (self.is_half && self.stats.absmax() >= HALF_OVERFLOW).then(overflow))
    }

    pub fn values_text(&self) -> String {
        self.contents.clone().unwrap_or_else(|| self.stats.spread_text())
    }
}
