//! How a state cell may change from one iteration to the next.

use crate::{format::workflow::Recurrence, graph::workflow::Carry, tensor::Tensor};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StateError {
    #[error("it is `invariant`")]
    Invariant,
    #[error("only the extent of axis {0} may change")]
    OtherAxis(usize),
    #[error("the extent {extent} is past its `max`, {max}")]
    PastMax { extent: usize, max: usize },
    #[error("it must grow by its `increment`, {0}")]
    WrongGrowth(usize),
    #[error("`increment` has {increments} elements and `max` has {maxima}")]
    RowCounts { increments: usize, maxima: usize },
    #[error("an `increment` of {increment} is past its `max`, {max}")]
    IncrementPastMax { increment: usize, max: usize },
    #[error("some rows have finished, and a cell with no request axis cannot freeze them")]
    NoRequestAxis,
    #[error("some rows have finished, and its rows do not fit a mask of {0}")]
    MaskSize(usize),
    #[error("some rows have finished, and a `bounded` cell that changes shape cannot freeze them")]
    FrozenShape,
}

pub fn check_bound(extent: usize, maxima: &[usize]) -> Result<(), StateError> {
    let max = maxima.iter().copied().max().unwrap_or(0);
    if extent <= max {
        Ok(())
    } else {
        Err(StateError::PastMax { extent, max })
    }
}

/// The increments and maxima are each one number, or one for each row.
pub fn check_growth(old: usize, new: usize, increments: &[usize], maxima: &[usize]) -> Result<(), StateError> {
    if let (&[increment], [_]) = (increments, maxima) {
        if old.checked_add(increment) != Some(new) {
            return Err(StateError::WrongGrowth(increment));
        }
        return check_bound(new, maxima);
    }
    if increments.len() > 1 && maxima.len() > 1 && increments.len() != maxima.len() {
        return Err(StateError::RowCounts { increments: increments.len(), maxima: maxima.len() });
    }
    for row in 0..increments.len().max(maxima.len()) {
        let increment = increments[row % increments.len()];
        let max = maxima[row % maxima.len()];
        if increment > max {
            return Err(StateError::IncrementPastMax { increment, max });
        }
    }
    check_bound(new, maxima)
}

/// Rows whose mask is false keep what they had.
pub fn freeze(carry: &Carry, old: &Tensor, new: &Tensor, mask: &[bool]) -> Result<Tensor, StateError> {
    let layout = &carry.cell.contract.layout;
    let axis = match layout.request_axis() {
        Some(axis) if axis < old.rank() && old.dtype().is_numeric() => axis,
        _ => return Err(StateError::NoRequestAxis),
    };
    let factor = layout.factor_on(axis);
    let rows = old.shape()[axis];
    if Some(rows) != mask.len().checked_mul(factor) || new.shape()[axis] != rows {
        return Err(StateError::MaskSize(mask.len()));
    }
    if matches!(carry.recurrence, Recurrence::Bounded { .. }) && old.shape() != new.shape() {
        return Err(StateError::FrozenShape);
    }
    Ok(new.with_rows_of(old, axis, |row| !mask[row / factor]))
}
