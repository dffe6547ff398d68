//! What was found out about one stored tensor.

use thiserror::Error;

use super::noise::Comparison;
use crate::{
    engine::diagnose::trace::{
        Grade,
        wording::{NO_SOURCE, ONE_MISSING, QUANTISED_CHECKPOINT},
    },
    tensor::{DType, brief, counted, dims},
};

pub struct Outcome {
    pub grade: Grade,
    /// Why it differs, has no source or is unchecked.
    pub reason: Option<Reason>,
    pub comparison: Option<Comparison>,
    /// The narrower float type that its values have been through.
    pub detour: Option<DType>,
    pub worst: Excerpt,
}

/// The values around the worst block.
#[derive(Default)]
pub struct Excerpt {
    /// The index of the first.
    pub start: usize,
    pub source: Vec<f32>,
    pub stored: Vec<f32>,
}

#[derive(Debug, Error)]
pub enum Reason {
    #[error("the converter computes this table")]
    Computed,
    #[error("the converter makes it by a transform that we do not replay")]
    NotReplayed,
    #[error("{}", QUANTISED_CHECKPOINT)]
    QuantisedSource,
    #[error("we cannot decode its type, {0}")]
    UnknownType(String),
    #[error("the file ends before it does")]
    Truncated,
    #[error("its source is cut short, or is not of a float type of 16 bits or more")]
    UnreadableSource,

    #[error("{}", NO_SOURCE)]
    NoSource,

    #[error("its shape is {}, and its source gives {}", dims(.stored), .expected.as_deref().map_or("none".into(), dims))]
    Shape {
        stored: Vec<u64>,
        expected: Option<Vec<u64>>,
    },
    #[error(transparent)]
    Mistake(Mistake),
    #[error("{} with a non-finite scale", counted(*.0, "block"))]
    NonFiniteScales(usize),
    #[error("{}", counted(*.0, "non-finite value"))]
    NonFiniteValues(usize),
    #[error("{} overflowed {dtype} and became Inf", counted(*.count, "finite value"))]
    Overflow { count: usize, dtype: DType },
    #[error("{} zero or negative, and RoPE divides by each", counted(*.0, "factor"))]
    NonPositiveFactors(usize),
    #[error("a zeroed range of {}, as an unfinished download leaves", counted(*.count, .unit))]
    Zeroed { count: usize, unit: &'static str },
    #[error("local damage in {bad} of {}", counted(*.all, .unit))]
    LocalDamage { bad: usize, all: usize, unit: &'static str },
    #[error("it is near its source but off throughout, as after a fine-tune or a merge: {0}")]
    Drifted(Excess),
    #[error("its values have nothing to do with its source's: {0}")]
    Unrelated(Excess),
}

/// A mistake in the conversion. One is named only if undoing it makes the whole tensor sound.
#[derive(Debug, Error)]
pub enum Mistake {
    #[error("the permutation of the q and k rows is missing")]
    PermutationMissing,
    #[error("the permutation of the q and k rows was done twice")]
    PermutedTwice,
    #[error("its rows have a permutation that this family does not get")]
    Permuted,
    #[error("{}", ONE_MISSING)]
    OneMissing,
    #[error("it has a +1 that this family does not get")]
    OneAdded,
    #[error("the transpose of this Conv1D weight is missing")]
    TransposeMissing,
    #[error("it is transposed, and should not be")]
    Transposed,
    #[error("its experts are stacked in the wrong order: {}", dims(&.0[..usize::min(.0.len(), 16)]))]
    ExpertOrder(Vec<usize>),
    #[error("it is swapped with `{0}`")]
    SwappedWith(String),
    #[error("it holds what belongs in `{0}`")]
    CopyOf(String),
}

/// A relative error, and the limit that it is past.
#[derive(Debug, Error)]
#[error("{}% against the {}% that its type allows", brief(.error * 100.0), brief(.allowed * 100.0))]
pub struct Excess {
    pub error: f64,
    pub allowed: f64,
}

impl Reason {
    fn grade(&self) -> Grade {
        match self {
            Self::Computed
            | Self::NotReplayed
            | Self::QuantisedSource
            | Self::UnknownType(_)
            | Self::Truncated
            | Self::UnreadableSource => Grade::Unchecked,
            Self::NoSource => Grade::NoSource,
            _ => Grade::Differs,
        }
    }

    /// Whether it speaks against the checkpoint being the parent at all.
    pub fn suggests_wrong_parent(&self) -> bool {
        matches!(self, Self::NoSource | Self::Shape { .. } | Self::Drifted(_) | Self::Unrelated(_))
    }
}

impl Outcome {
    pub(super) fn uncompared(reason: Reason) -> Self {
        Self {
            grade: reason.grade(),
            reason: Some(reason),
            comparison: None,
            detour: None,
            worst: Excerpt::default(),
        }
    }

    /// Empty if it passed.
    pub fn reason_text(&self) -> String {
        self.reason.as_ref().map(Reason::to_string).unwrap_or_default()
    }

    pub fn relative_error(&self) -> Option<f64> {
        self.comparison.map(|comparison| comparison.squares.relative())
    }

    /// In decibels.
    pub fn signal_to_noise(&self) -> Option<f64> {
        self.comparison.map(|comparison| comparison.squares.signal_to_noise())
    }
}
