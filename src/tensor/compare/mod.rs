//! The one way to compare two tensors. The reference always comes first, and a text reads "other against reference".

mod deviation;
pub(super) mod distance;
mod errors;
mod logits;
pub mod tolerance;

use std::fmt;

pub use deviation::{Mismatch, deviation, deviations, rms_deviation};
use distance::Distance;
pub use errors::Errors;
pub use logits::{kl_divergence, logit_error};
pub use tolerance::Tolerance;

use super::{DType, Tensor, coordinates, dims};

/// How far a value is from its reference, and whether that is beyond the tolerance.
#[derive(Clone)]
pub enum Measure {
    Equal,
    Measured(Box<Errors>),
    /// They differ in a way that needs no measuring, as the text says.
    Evident(String),
    /// With the reason that one of the two was not at hand. [`compare`] never gives it.
    Unchecked(String),
}

/// NaN agrees with NaN and with nothing else.
pub fn compare(reference: &Tensor, other: &Tensor, tolerance: Tolerance) -> Measure {
    if reference.shape() != other.shape() || !are_comparable(reference.dtype(), other.dtype()) {
        return Measure::Evident(format!("{other} against {reference}"));
    }
    if reference == other {
        return Measure::Equal;
    }
    match reference.dtype() {
        DType::String => compare_strings(reference, other),
        DType::Sequence | DType::Map => {
            let pairs = reference.items().iter().zip(other.items());
            Measure::of_sequence(pairs.map(|(reference, other)| compare(reference, other, tolerance)))
        }
        _ => match Errors::between(reference, other, tolerance) {
            Some(errors) => Measure::Measured(errors.into()),
            None => Measure::Equal,
        },
    }
}

/// Numbers of any two dtypes can be compared. Anything else can only with its own kind.
pub fn are_comparable(reference: DType, other: DType) -> bool {
    reference == other || (reference.is_numeric() && other.is_numeric())
}

/// How many numbers or strings are not the very same. The shapes must be.
pub fn count_differing(reference: &Tensor, other: &Tensor) -> usize {
    if reference.dtype() == DType::String {
        reference.strings().iter().zip(other.strings()).filter(|(a, b)| a != b).count()
    } else {
        reference.scalars().zip(other.scalars()).filter(|(a, b)| a != b).count()
    }
}

/// Equal infinities agree, and so does NaN with NaN.
#[inline]
pub fn is_same_number(reference: f64, other: f64) -> bool {
    reference == other || (reference.is_nan() && other.is_nan())
}

fn compare_strings(reference: &Tensor, other: &Tensor) -> Measure {
    let mut pairs = reference.strings().iter().zip(other.strings());
    let Some(first) = pairs.position(|(expected, found)| expected != found) else {
        return Measure::Equal;
    };
    let quoted = |tensor: &Tensor| format!("{:?}", tensor.strings()[first]);
    Measure::Evident(format!(
        "{} of {} strings differ; the first is {}: {:.80} against {:.80}",
        count_differing(reference, other),
        reference.strings().len(),
        dims(&coordinates(first, reference.shape())),
        quoted(other),
        quoted(reference),
    ))
}

impl Measure {
    /// The first item that differs speaks for the sequence; else one that is unchecked, or else one that is not equal.
    pub fn of_sequence(items: impl Iterator<Item = Self>) -> Self {
        let mut kept = Self::Equal;
        for (index, item) in items.enumerate() {
            let measure = item.in_item(index);
            if measure.differs() {
                return measure;
            }
            if matches!(kept, Self::Equal) || matches!(measure, Self::Unchecked(_)) {
                kept = measure;
            }
        }
        kept
    }

    fn in_item(self, index: usize) -> Self {
        match self {
            Self::Evident(text) => Self::Evident(format!("in item {index}, {text}")),
            Self::Measured(mut errors) => {
                errors.item.insert(0, index);
                Self::Measured(errors)
            }
            Self::Equal | Self::Unchecked(_) => self,
        }
    }

    pub fn differs(&self) -> bool {
        match self {
            Self::Evident(_) => true,
            Self::Measured(errors) => errors.beyond > 0,
            Self::Equal | Self::Unchecked(_) => false,
        }
    }

    pub fn errors(&self) -> Option<&Errors> {
        match self {
            Self::Measured(errors) => Some(errors),
            _ => None,
        }
    }

    pub fn distance(&self) -> Option<&Distance> {
        self.errors().map(|errors| &errors.distance)
    }

    pub fn is_only_rounding(&self) -> bool {
        self.errors().is_some_and(|errors| errors.rounding.is_some())
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Equal => f.write_str("equal"),
            Self::Evident(text) => f.write_str(text),
            Self::Unchecked(why) => write!(f, "unchecked: {why}"),
            Self::Measured(errors) => errors.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats<const N: usize>(values: [f32; N]) -> Tensor {
        Tensor::from_f32(vec![N], values)
    }

    #[test]
    fn the_relative_tolerance_is_a_share_of_the_reference() {
        let half = Tolerance { absolute: 0.0, relative: 0.5 };
        assert!(!compare(&floats([2.0]), &floats([1.0]), half).differs());
        let measure = compare(&floats([1.0]), &floats([2.0]), half);
        assert!(measure.differs());
        assert!(measure.to_string().ends_with("the worst is [0]: 2.0 against 1.0"), "{measure}");
    }

    #[test]
    fn nan_agrees_only_with_nan() {
        let differs = |reference, other| compare(&floats([reference]), &floats([other]), Tolerance::DEFAULT).differs();
        assert!(!differs(f32::NAN, -f32::NAN));
        assert!(differs(f32::NAN, 0.0) && differs(0.0, f32::NAN) && differs(f32::INFINITY, f32::MAX));
    }

    #[test]
    fn integers_have_no_tolerance_even_where_they_are_one_float() {
        let [reference, other] = [1 << 60, (1 << 60) + 1].map(|number| Tensor::from_i64(vec![1], [number]));
        assert!(compare(&reference, &other, Tolerance::DEFAULT).differs());
    }

    #[test]
    fn a_cast_is_rounding_for_the_coarser_dtype() {
        let reference = floats([0.1, 1000.3]);
        let measure = compare(&reference, &reference.cast(DType::F16), Tolerance::EXACT);
        assert_eq!(measure.errors().unwrap().rounding, Some(DType::F16));
        assert!(!compare(&reference, &floats([0.1, 1000.4]), Tolerance::EXACT).is_only_rounding());
    }

    #[test]
    fn a_sequence_names_its_first_item_that_differs() {
        let sequence =
            |word: &str| Tensor::sequence(vec![floats([1.0]), Tensor::from_strings(vec![1], vec![word.into()])]);
        assert_eq!(
            compare(&sequence("cat"), &sequence("dog"), Tolerance::EXACT).to_string(),
            r#"in item 1, 1 of 1 strings differ; the first is [0]: "dog" against "cat""#
        );
    }
}
