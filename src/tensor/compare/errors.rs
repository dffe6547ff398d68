//! The errors between two tensors of numbers, element by element.

use std::fmt;

use super::{
    distance::Distance,
    is_same_number,
    tolerance::{Spacing, Tolerance},
};
use crate::tensor::{DType, Scalar, Tensor, brief, coordinates, dims};

#[derive(Clone)]
pub struct Errors {
    /// Which item of a sequence the figures are for. Empty for a tensor.
    pub item: Vec<usize>,
    pub distance: Distance,
    pub max_relative: f64,
    /// How many elements are beyond the tolerance.
    pub beyond: usize,
    pub worst: Worst,
    /// The coarser of the two dtypes, if every element is within a few of its units in the last place.
    pub rounding: Option<DType>,
}

/// The element that is furthest beyond the tolerance.
#[derive(Clone)]
pub struct Worst {
    pub index: Vec<usize>,
    pub reference: Scalar,
    pub other: Scalar,
}

impl Errors {
    /// `None` if every element is the same number. The shapes must be the same.
    pub(super) fn between(reference: &Tensor, other: &Tensor, tolerance: Tolerance) -> Option<Self> {
        let mut rounding = Spacing::coarser_of(reference.dtype(), other.dtype());
        let mut distance = Distance::default();
        let mut max_relative = 0f64;
        let mut beyond = 0;
        let mut worst: Option<(f64, usize)> = None;
        for (index, (reference, other)) in reference.scalars().zip(other.scalars()).enumerate() {
            let expected = reference.to_f64();
            let found = other.to_f64();
            distance.add(expected, found);
            let Some(excess) = excess(reference, other, tolerance) else {
                continue;
            };
            if expected != 0.0 {
                max_relative = max_relative.max(((found - expected) / expected).abs());
            }
            if worst.is_none_or(|(largest, _)| excess > largest) {
                worst = Some((excess, index));
            }
            if excess > 0.0 {
                beyond += 1;
            }
            rounding = rounding.filter(|spacing| spacing.explains(expected, found));
        }
        let (_, index) = worst?;
        Some(Self {
            item: Vec::new(),
            distance,
            max_relative,
            beyond,
            worst: Worst {
                index: coordinates(index, reference.shape()),
                reference: reference.scalar(index),
                other: other.scalar(index),
            },
            rounding: rounding.map(|spacing| spacing.dtype),
        })
    }
}

/// How far the elements are apart beyond what is allowed; `None` if they are the same. Only floats get a tolerance.
fn excess(reference: Scalar, other: Scalar, tolerance: Tolerance) -> Option<f64> {
    let expected = reference.to_f64();
    let found = other.to_f64();
    let are_floats = matches!((reference, other), (Scalar::Float(_), Scalar::Float(_)));
    if are_floats && is_same_number(expected, found) {
        return None;
    }
    if !expected.is_finite() || !found.is_finite() {
        return Some(f64::INFINITY);
    }
    let apart = (found - expected).abs();
    if are_floats {
        return Some(apart - tolerance.allowed(expected));
    }
    if apart > 0.0 {
        return Some(apart);
    }
    // Past 2^53, different integers are one f64.
    let apart = integer(reference).abs_diff(integer(other));
    (apart > 0).then_some(apart as f64)
}

fn integer(scalar: Scalar) -> i128 {
    match scalar {
        Scalar::Int(number) => number,
        other => other.to_f64() as i128,
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Worst { index, reference, other } = &self.worst;
        for item in &self.item {
            write!(f, "in item {item}, ")?;
        }
        write!(f, "{} of {} elements ", self.beyond, self.distance.count)?;
        if let (Scalar::Float(_), Scalar::Float(_)) = (reference, other) {
            write!(f, "beyond the tolerance; {}, max relative {}", self.distance, brief(self.max_relative))?;
        } else {
            f.write_str("differ, and only floats have a tolerance")?;
        }
        write!(f, "; the worst is {}: {other} against {reference}", dims(index))?;
        if let Some(dtype) = self.rounding {
            write!(f, "; this is only rounding for {dtype}")?;
        }
        Ok(())
    }
}
