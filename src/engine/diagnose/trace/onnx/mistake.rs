//! Why an operand is not what its recipe gives.

use std::iter::zip;

use thiserror::Error;

use super::{
    recipe::{Change, Recipe},
    rounding::{Comparison, dot},
};
use crate::{
    engine::{
        diagnose::trace::wording::ONE_MISSING,
        weights::{Operand, swapped_axes, transposed},
    },
    tensor::{brief, counted},
};

/// onnxconverter-common clips to this unless it is told otherwise.
const CONVERTER_LIMIT: f64 = 1e4;
/// A row counts as scaled if its factor is further than this from 1.
const LEAST_SCALING: f64 = 0.01;

#[derive(Clone, Debug, Error)]
pub enum Mistake {
    #[error("it has {}", counted(*.0, "non-finite value"))]
    NonFinite(usize),
    #[error("it is all zeros")]
    Zeroed,
    #[error("it is the wrong way round for the operator that reads it")]
    Transposed,
    #[error("{}", ONE_MISSING)]
    OneMissing,
    #[error("it has a +1 that the `model_type` of config.json does not call for")]
    OneAdded,
    #[error("it is its source times {}, and the checkpoint has no such scale to fold in", brief(*.0))]
    Scaled(f64),
    #[error("it is its source plus {}", brief(*.0))]
    Shifted(f64),
    #[error("each row is its source's times a factor, and no norm of the checkpoint gives those factors")]
    RowsScaled,
    #[error("{} clipped to ±10000, as onnxconverter-common does unless `max_finite_val` is raised", counted(*.0, "value"))]
    Clipped(usize),
    #[error("its codes are too coarse or too narrow for its source; the error is {}%", brief(.0 * 100.0))]
    BadRange(f64),
    #[error("{beyond} of {count} values are further off than its type allows; the error is {}%", brief(.error * 100.0))]
    Values { beyond: usize, count: usize, error: f64 },

    #[error("it holds what belongs in `{0}`")]
    HoldsOther(String),
    #[error("it is read in place of `{0}`")]
    InPlaceOf(String),
    #[error("its node is in layer {0}")]
    OtherLayer(String),
    #[error("it is applied out of order: after `{0}`, though the other weights of these layers come first")]
    OutOfOrder(String),
    #[error("its parts are not the query, key and value of one layer, in that order")]
    PackedWrongly,
    #[error("it has `{0}` folded in, which belongs to another layer")]
    ForeignFold(String),
    #[error("it has `{0}` folded in, which the graph applies as well")]
    AppliedTwice(String),
    #[error("it has `{0}` folded in, but something else reads that norm's output without it")]
    FoldedInPart(String),
}

/// The values that an operand has, beside those that it should have.
struct Sides<'a> {
    operand: &'a Operand,
    expected: Vec<f32>,
}

pub fn explain(operand: &Operand, recipe: &Recipe, comparison: &Comparison) -> Mistake {
    let sides = Sides { operand, expected: recipe.read(0..operand.len()) };
    let cause = sides.damage(comparison).or_else(|| sides.wrong_change(recipe, comparison));
    cause.unwrap_or(Mistake::Values {
        beyond: comparison.beyond,
        count: comparison.count,
        error: comparison.relative_error(),
    })
}

impl Sides<'_> {
    /// The expected value first.
    fn pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        zip(&self.expected, &self.operand.values).map(|(&expected, &value)| (expected.into(), value.into()))
    }

    /// Values that were lost.
    fn damage(&self, comparison: &Comparison) -> Option<Mistake> {
        let is_lost = |&(expected, value): &(f64, f64)| expected.is_finite() && !value.is_finite();
        let nonfinite = self.pairs().filter(is_lost).count();
        if nonfinite > 0 {
            return Some(Mistake::NonFinite(nonfinite));
        }
        if self.operand.is_all(0.0) {
            return Some(Mistake::Zeroed);
        }
        if comparison.beyond == 0 {
            return Some(Mistake::BadRange(comparison.relative_error()));
        }
        let is_clipped =
            |&(expected, value): &(f64, f64)| value.abs() == CONVERTER_LIMIT && expected.abs() > value.abs();
        let clipped = self.pairs().filter(is_clipped).count();
        (clipped >= comparison.beyond && self.operand.grid().is_none()).then_some(Mistake::Clipped(clipped))
    }

    /// A change is named only if undoing it leaves no more than rounding.
    fn wrong_change(&self, recipe: &Recipe, comparison: &Comparison) -> Option<Mistake> {
        let stored = &self.operand.values;
        let extents = self.operand.extents();
        let noise = (comparison.allowed + dot(stored, stored) * 1e-6).min(comparison.error * 0.9);
        let shift = self.pairs().map(|(expected, value)| value - expected).sum::<f64>() / stored.len() as f64;
        if self.error_after(|expected| expected + shift) <= noise {
            let to_two_places = (shift * 100.0).round() / 100.0;
            return Some(match to_two_places {
                -1.0 if recipe.changes.contains(&Change::PlusOne) => Mistake::OneMissing,
                1.0 if extents.len() == 1 => Mistake::OneAdded,
                _ => Mistake::Shifted(shift),
            });
        }
        let slope = comparison.slope();
        if self.error_after(|expected| expected * slope) <= noise {
            return Some(Mistake::Scaled(slope));
        }
        let [rows, columns, ..] = extents[..] else {
            return None;
        };
        if rows == columns && self.error_after_transposing(&extents) <= noise {
            return Some(Mistake::Transposed);
        }
        (error_after_scaling_rows(&self.expected, stored, stored.len() / rows) <= noise).then_some(Mistake::RowsScaled)
    }

    /// As a sum of squares, once each expected value has been changed so.
    fn error_after(&self, change: impl Fn(f64) -> f64) -> f64 {
        self.pairs().map(|(expected, value)| (change(expected) - value).powi(2)).sum()
    }

    fn error_after_transposing(&self, extents: &[usize]) -> f64 {
        let turned = transposed(&self.expected, extents, &swapped_axes(extents.len(), 0, 1));
        let errors = zip(turned, &self.operand.values).map(|(expected, value)| f64::from(expected - value));
        errors.map(|error| error.powi(2)).sum()
    }
}

/// Infinite unless most rows need a factor, since that also mends a few rows of zeros.
fn error_after_scaling_rows(expected: &[f32], stored: &[f32], width: usize) -> f64 {
    let mut error = 0.0;
    let mut scaled_rows = 0;
    for (expected, stored) in expected.chunks(width).zip(stored.chunks(width)) {
        let factor = dot(expected, stored) / dot(expected, expected).max(f64::MIN_POSITIVE);
        error += dot(stored, stored) - factor * dot(expected, stored);
        if (factor - 1.0).abs() > LEAST_SCALING {
            scaled_rows += 1;
        }
    }
    if scaled_rows * 2 > expected.len() / width {
        error
    } else {
        f64::INFINITY
    }
}
