//! How far one tensor is from another, and whether that is beyond the tolerance.

use std::fmt;

use super::{Errors, Tolerance, side::Side};
use crate::{
    finding::Verdict,
    tensor::{DType, Distance, Stats, Tensor, coordinates, dims},
};

#[derive(Clone)]
pub enum Measure {
    Equal,
    Measured(Box<Errors>),
    /// They differ in a way that needs no measuring, as the text says.
    Evident(String),
    /// With the reason.
    Unchecked(String),
}

impl Measure {
    /// `b` is the reference.
    pub fn of_sides(a: &Side, b: &Side, tolerance: Tolerance) -> Self {
        if let (Side::Tensor(a), Side::Tensor(b)) = (a, b) {
            return Self::of(a, b, tolerance);
        }
        if [a, b]
            .iter()
            .any(|side| matches!(side, Side::Summary(port) if port.is_unseen()))
        {
            return Self::Unchecked("the recorder could not read it".into());
        }
        if a.digest() == b.digest() {
            return Self::Equal;
        }
        if a.shape() != b.shape() || a.dtype().zip(b.dtype()).is_some_and(|(a, b)| !is_comparable(a, b)) {
            return Self::Evident(format!("{} against {}", a.type_text(), b.type_text()));
        }
        if matches!(a.dtype(), Some(DType::Sequence | DType::Map)) {
            return Self::of_items(a, b, tolerance);
        }
        let is_exact = [a, b].iter().any(|side| side.dtype().is_some_and(|dtype| !dtype.is_float()));
        match parting_statistic(&a.stats(), &b.stats(), if is_exact { Tolerance::default() } else { tolerance }) {
            Some(text) => Self::Evident(text),
            None if is_exact && a.dtype() == b.dtype() => {
                Self::Evident(format!("the digests differ, and {} has no tolerance", a.type_text()))
            }
            None => Self::Unchecked("the digests differ, and the tensors were not kept".into()),
        }
    }

    /// `b` is the reference. NaN agrees with NaN and with nothing else.
    pub fn of(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Self {
        if a.shape() != b.shape() || !is_comparable(a.dtype(), b.dtype()) {
            return Self::Evident(format!("{a} against {b}"));
        }
        match a.dtype() {
            _ if a == b => Self::Equal,
            DType::String => Self::of_strings(a, b),
            DType::Sequence | DType::Map => {
                Self::of_items(&Side::Tensor(a.clone()), &Side::Tensor(b.clone()), tolerance)
            }
            _ => Errors::between(a, b, tolerance).map_or(Self::Equal, |errors| Self::Measured(errors.into())),
        }
    }

    fn of_strings(a: &Tensor, b: &Tensor) -> Self {
        let mut differing = a
            .strings()
            .iter()
            .zip(b.strings())
            .enumerate()
            .filter(|(_, (ours, theirs))| ours != theirs);
        let Some((index, (ours, theirs))) = differing.next() else {
            return Self::Equal;
        };
        let [ours, theirs] = [ours, theirs].map(|string| format!("{string:?}"));
        Self::Evident(format!(
            "{} of {} strings differ; the first is {}: {ours:.80} against {theirs:.80}",
            differing.count() + 1,
            a.strings().len(),
            dims(&coordinates(index, a.shape())),
        ))
    }

    /// The first item that differs speaks for the sequence; else one that is unchecked, or else one that is not equal.
    fn of_items(a: &Side, b: &Side, tolerance: Tolerance) -> Self {
        let mut kept = Self::Equal;
        for (index, (ours, theirs)) in (0..).map_while(|index| a.item(index).zip(b.item(index))).enumerate() {
            let measure = Self::of_sides(&ours, &theirs, tolerance).in_item(index);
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
            other => other,
        }
    }

    pub fn differs(&self) -> bool {
        matches!(self, Self::Evident(_)) || self.errors().is_some_and(|errors| errors.parting > 0)
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Unchecked(why) => Verdict::Unchecked(why.clone()),
            _ if self.differs() => Verdict::Failed,
            _ => Verdict::Passed,
        }
    }

    pub fn errors(&self) -> Option<&Errors> {
        if let Self::Measured(errors) = self {
            Some(errors)
        } else {
            None
        }
    }

    pub fn distance(&self) -> Option<&Distance> {
        self.errors().map(|errors| &errors.distance)
    }

    pub fn rounding(&self) -> Option<DType> {
        self.errors()?.rounding
    }
}

/// Numbers of any two dtypes can be compared. Anything else can only with its own kind.
fn is_comparable(a: DType, b: DType) -> bool {
    a == b || (a.is_numeric() && b.is_numeric())
}

/// If no element parts, neither can the least, the greatest or the mean by more than the largest allowance.
fn parting_statistic(a: &Stats, b: &Stats, tolerance: Tolerance) -> Option<String> {
    if (a.nans, a.infinities) != (b.nans, b.infinities) {
        let [a, b] = [a, b].map(|stats| stats.nonfinite_text().unwrap_or("finite values".into()));
        return Some(format!("{a} against {b}"));
    }
    // JSON may give a statistic back one unit in the last place off.
    let allowed = tolerance.allowed(b.absmax()).max(b.absmax() * f64::EPSILON * 4.0);
    let pairs = [
        ("min", a.min, b.min),
        ("max", a.max, b.max),
        ("mean", a.mean, b.mean),
        ("σ", a.deviation, b.deviation),
    ];
    let (name, a, b) = pairs.into_iter().find(|(_, ours, theirs)| (ours - theirs).abs() > allowed)?;
    Some(format!("its {name} is {a:.7} against {b:.7}"))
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
