//! Why an operand is not what its recipe gives.

use crate::engine::weights::{Operand, transposed};
use thiserror::Error;

use super::{
    recipe::{Change, Recipe},
    rounding::{Comparison, dot},
};
use crate::tensor::{brief, counted};

/// onnxconverter-common clips to this unless it is told otherwise.
const CONVERTER_LIMIT: f64 = 1e4;

#[derive(Clone, Debug, Error)]
pub enum Mistake {
    #[error("it has {}", counted(*.0, "non-finite value"))]
    NonFinite(usize),
    #[error("it is all zeros")]
    Zeroed,
    #[error("it is the wrong way round for the operator that reads it")]
    Transposed,
    #[error("the +1 that this family's norms get is missing")]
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

/// A cause is named only if undoing it leaves no more than rounding.
pub fn diagnose(operand: &Operand, recipe: &Recipe, comparison: &Comparison) -> Mistake {
    let stored = &operand.values;
    let expected = recipe.read(0..stored.len());
    let pairs = || {
        expected
            .iter()
            .zip(stored)
            .map(|(&expected, &value)| (f64::from(expected), f64::from(value)))
    };
    let nonfinite = pairs()
        .filter(|(expected, value)| expected.is_finite() && !value.is_finite())
        .count();
    if nonfinite > 0 {
        return Mistake::NonFinite(nonfinite);
    }
    if operand.is_all(0.0) {
        return Mistake::Zeroed;
    }
    if comparison.beyond == 0 {
        return Mistake::BadRange(comparison.relative_error());
    }
    let clipped = pairs()
        .filter(|(expected, value)| value.abs() == CONVERTER_LIMIT && expected.abs() > value.abs())
        .count();
    if clipped >= comparison.beyond && operand.grid().is_none() {
        return Mistake::Clipped(clipped);
    }
    let squares: f64 = pairs().map(|(_, value)| value * value).sum();
    let noise = (comparison.allowed + squares * 1e-6).min(comparison.error * 0.9);
    let leaves_noise = |change: &dyn Fn(f64) -> f64| {
        pairs().map(|(expected, value)| (change(expected) - value).powi(2)).sum::<f64>() <= noise
    };
    let shift = pairs().map(|(expected, value)| value - expected).sum::<f64>() / stored.len() as f64;
    if leaves_noise(&|expected| expected + shift) {
        return match (shift * 100.0).round() / 100.0 {
            -1.0 if recipe.changes.contains(&Change::PlusOne) => Mistake::OneMissing,
            1.0 if operand.extents().len() == 1 => Mistake::OneAdded,
            _ => Mistake::Shifted(shift),
        };
    }
    let slope = comparison.slope();
    if leaves_noise(&|expected| expected * slope) {
        return Mistake::Scaled(slope);
    }
    let extents = operand.extents();
    if extents.len() > 1 && extents[0] == extents[1] {
        let order: Vec<_> = [1, 0].into_iter().chain(2..extents.len()).collect();
        let turned = transposed(&expected, &extents, &order);
        if turned.iter().zip(stored).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>() <= noise {
            return Mistake::Transposed;
        }
    }
    if extents.len() > 1 && error_after_scaling_rows(&expected, stored, stored.len() / extents[0]) <= noise {
        return Mistake::RowsScaled;
    }
    Mistake::Values {
        beyond: comparison.beyond,
        count: comparison.count,
        error: comparison.relative_error(),
    }
}

/// Infinite unless most rows need a factor, since that also mends a few rows of zeros.
fn error_after_scaling_rows(expected: &[f32], stored: &[f32], width: usize) -> f64 {
    let mut error = 0.0;
    let mut scaled_rows = 0;
    for (expected, stored) in expected.chunks(width).zip(stored.chunks(width)) {
        let factor = dot(expected, stored) / dot(expected, expected).max(f64::MIN_POSITIVE);
        error += dot(stored, stored) - factor * dot(expected, stored);
        scaled_rows += usize::from((factor - 1.0).abs() > 0.01);
    }
    if scaled_rows * 2 > expected.len() / width {
        error
    } else {
        f64::INFINITY
    }
}
