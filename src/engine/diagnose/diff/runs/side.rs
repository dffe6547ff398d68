//! One side of a comparison, which is a tensor or only what a record says of one.

use crate::{
    format::record::{Port, Record, RecordError},
    tensor::{
        DType, Stats, Tensor,
        compare::{Measure, Tolerance, are_comparable, compare, tolerance::RECORDED_STATISTIC},
    },
};

/// A record made with `--no-tensors` gives only a summary.
#[derive(Clone)]
pub enum Side<'a> {
    Tensor(Tensor),
    Summary(&'a Port),
}

impl<'a> Side<'a> {
    pub fn recorded(record: &Record, port: &'a Port) -> Result<Self, RecordError> {
        Ok(record.tensor(port)?.map_or(Self::Summary(port), Self::Tensor))
    }

    /// An element of a sequence.
    pub fn item(&self, index: usize) -> Option<Self> {
        match self {
            Self::Tensor(tensor) => tensor.items().get(index).cloned().map(Self::Tensor),
            Self::Summary(port) => port.items.get(index).map(Self::Summary),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Summary(port) => &port.shape,
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Tensor(tensor) => Some(tensor.dtype()),
            Self::Summary(port) => port.dtype(),
        }
    }

    fn is_exact(&self) -> bool {
        self.dtype().is_some_and(|dtype| !dtype.is_float())
    }

    fn is_unseen(&self) -> bool {
        matches!(self, Self::Summary(port) if port.is_unseen())
    }

    fn type_text(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.to_string(),
            Self::Summary(port) => port.type_text(),
        }
    }

    pub fn digest(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.digest().to_string(),
            Self::Summary(port) => port.identity.clone(),
        }
    }

    fn stats(&self) -> Stats {
        match self {
            Self::Tensor(tensor) => *tensor.stats(),
            Self::Summary(port) => port.stats(),
        }
    }
}

/// As [`compare`] does. Where a tensor was not kept, its type, digest and statistics may still show a difference.
pub fn compare_sides(reference: &Side, other: &Side, tolerance: Tolerance) -> Measure {
    if let (Side::Tensor(reference), Side::Tensor(other)) = (reference, other) {
        return compare(reference, other, tolerance);
    }
    if reference.is_unseen() || other.is_unseen() {
        return Measure::Unchecked("the recorder could not read it".into());
    }
    if reference.digest() == other.digest() {
        return Measure::Equal;
    }
    let dtypes = reference.dtype().zip(other.dtype());
    let are_of_one_kind = dtypes.is_none_or(|(reference, other)| are_comparable(reference, other));
    if reference.shape() != other.shape() || !are_of_one_kind {
        return Measure::Evident(format!("{} against {}", other.type_text(), reference.type_text()));
    }
    if matches!(other.dtype(), Some(DType::Sequence | DType::Map)) {
        let items = (0..).map_while(|index| reference.item(index).zip(other.item(index)));
        return Measure::of_sequence(items.map(|(reference, other)| compare_sides(&reference, &other, tolerance)));
    }
    let is_exact = reference.is_exact() || other.is_exact();
    let tolerance = if is_exact { Tolerance::EXACT } else { tolerance };
    match differing_statistic(&reference.stats(), &other.stats(), tolerance) {
        Some(text) => Measure::Evident(text),
        None if is_exact && reference.dtype() == other.dtype() => {
            Measure::Evident(format!("the digests differ, and {} has no tolerance", other.type_text()))
        }
        None => Measure::Unchecked("the digests differ, and the tensors were not kept".into()),
    }
}

/// If every element is within the tolerance, no statistic can be off by more than the largest element may be.
fn differing_statistic(reference: &Stats, other: &Stats, tolerance: Tolerance) -> Option<String> {
    if reference.nans != other.nans || reference.infinities != other.infinities {
        let text = |stats: &Stats| stats.nonfinite_text().unwrap_or("finite values".into());
        return Some(format!("{} against {}", text(other), text(reference)));
    }
    let largest = reference.absmax();
    let allowed = tolerance.allowed(largest).max(largest * RECORDED_STATISTIC);
    let statistics = |stats: &Stats| [stats.min, stats.max, stats.mean, stats.deviation];
    let pairs = statistics(reference).into_iter().zip(statistics(other));
    for (name, (expected, found)) in ["min", "max", "mean", "σ"].into_iter().zip(pairs) {
        if (found - expected).abs() > allowed {
            return Some(format!("its {name} is {found:.7} against {expected:.7}"));
        }
    }
    None
}
