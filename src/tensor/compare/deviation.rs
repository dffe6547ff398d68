//! The error of each element against its own size plus the tensor's, for outputs of two runs of a whole graph.
//!
//! Unlike a [`Tolerance`](super::Tolerance), it needs no absolute bound that suits the tensor. `repro.py` computes the
//! same.

use std::fmt;

use super::{count_differing, distance::Distance, is_same_number};
use crate::tensor::{Scalar, Tensor, counted};

/// A number of this size is taken for a mask, as -1e9 is.
const MASK: f64 = 1e8;

/// The largest of the [`deviations`]. It is infinite unless both are floats, or both integers, of one shape.
pub fn deviation(reference: &Tensor, other: &Tensor) -> f64 {
    if reference == other {
        0.0
    } else if are_alike(reference, other) && reference.dtype().is_numeric() && other.dtype().is_numeric() {
        deviations(reference, other).fold(0.0, f64::max)
    } else {
        f64::INFINITY
    }
}

/// By element. That of an integer is its plain difference.
pub fn deviations<'a>(reference: &'a Tensor, other: &'a Tensor) -> impl Iterator<Item = f64> + 'a {
    let is_float = reference.dtype().is_float();
    let size = if is_float { typical_size(reference) } else { 0.0 };
    reference.scalars().zip(other.scalars()).map(move |(expected, found)| {
        if is_float {
            relative_deviation(expected.to_f64(), found.to_f64(), size)
        } else if expected == found {
            0.0
        } else {
            // Two large integers can be the same float.
            (expected.to_f64() - found.to_f64()).abs().max(1.0)
        }
    })
}

/// Over the finite deviations, with integers taken as floats. A broad fault could hide under the largest, which is an
/// outlier.
pub fn rms_deviation(reference: &Tensor, other: &Tensor) -> f64 {
    let size = typical_size(reference);
    let pairs = reference.scalars().zip(other.scalars());
    let errors = pairs.map(|(expected, found)| relative_deviation(expected.to_f64(), found.to_f64(), size));
    let squares: f64 = errors.filter(|error| error.is_finite()).map(|error| error * error).sum();
    (squares / reference.len().max(1) as f64).sqrt()
}

fn are_alike(reference: &Tensor, other: &Tensor) -> bool {
    reference.shape() == other.shape() && reference.dtype().is_float() == other.dtype().is_float()
}

fn relative_deviation(reference: f64, other: f64, size: f64) -> f64 {
    if is_same_number(reference, other) {
        0.0
    } else if reference.is_finite() && other.is_finite() {
        (reference - other).abs() / (reference.abs() + size)
    } else {
        f64::INFINITY
    }
}

/// It is 1 at most, so that large elements do not hide the errors of the rest.
fn typical_size(tensor: &Tensor) -> f64 {
    let size = unmasked_rms(tensor);
    if size > 0.0 { size.min(1.0) } else { 1.0 }
}

fn unmasked_rms(tensor: &Tensor) -> f64 {
    let stats = tensor.stats();
    if stats.absmax() < MASK {
        return stats.mean.hypot(stats.deviation);
    }
    let unmasked: Vec<_> = tensor.scalars().map(Scalar::to_f64).filter(|x| x.abs() < MASK).collect();
    (unmasked.iter().map(|x| x * x).sum::<f64>() / unmasked.len().max(1) as f64).sqrt()
}

/// How a tensor that is known to deviate does so. Its text goes on a sentence that has the tensor as its subject.
pub enum Mismatch<'a> {
    Types {
        reference: &'a Tensor,
        other: &'a Tensor,
    },
    Floats(Distance),
    Integers {
        differing: usize,
        count: usize,
        largest: f64,
    },
    Strings,
}

impl<'a> Mismatch<'a> {
    pub fn between(reference: &'a Tensor, other: &'a Tensor) -> Self {
        if !are_alike(reference, other) {
            Self::Types { reference, other }
        } else if reference.dtype().is_float() {
            Self::Floats(Distance::between(reference, other))
        } else if reference.dtype().is_numeric() {
            Self::Integers {
                differing: count_differing(reference, other),
                count: reference.len(),
                largest: deviation(reference, other),
            }
        } else {
            Self::Strings
        }
    }
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Types { reference, other } => write!(f, "is {other} and not {reference}"),
            Self::Floats(distance) => write!(f, "is off: {distance}"),
            Self::Integers { differing, count, .. } => {
                write!(f, "is off in {differing} of {}", counted(*count, "element"))
            }
            Self::Strings => f.write_str("holds other strings"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_does_not_hide_the_error_of_a_small_element() {
        let reference = Tensor::from_f32(vec![2], [-1e9, 0.25]);
        assert_eq!(deviation(&reference, &Tensor::from_f32(vec![2], [-1e9, 0.5])), 0.5);
    }

    #[test]
    fn integers_deviate_by_their_difference_and_other_shapes_without_bound() {
        let reference = Tensor::from_i64(vec![3], [1, 2, 3]);
        let other = Tensor::from_i64(vec![3], [1, 9, 3]);
        assert_eq!(deviation(&reference, &other), 7.0);
        assert_eq!(Mismatch::between(&reference, &other).to_string(), "is off in 1 of 3 elements");
        let row = reference.reshaped(vec![1, 3]);
        assert_eq!(deviation(&reference, &row), f64::INFINITY);
        assert_eq!(Mismatch::between(&reference, &row).to_string(), "is int64[1,3] and not int64[3]");
    }
}
