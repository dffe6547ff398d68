//! What an operand should hold: parts of the checkpoint's tensors one after the other, perhaps times some factors.

use std::{ops::Range, sync::Arc};

use super::sources::Sources;
use crate::{
    engine::{diagnose::trace::SourceId, weights::Values},
    tensor::Tensor,
};

#[derive(Clone, Default)]
pub struct Recipe {
    pub parts: Vec<Part>,
    pub factors: Vec<Factor>,
    pub fold: Option<Fold>,
    /// The other tensors that go into it, such as a BatchNorm's.
    pub helpers: Vec<SourceId>,
    pub changes: Vec<Change>,
}

#[derive(Clone)]
pub struct Part {
    /// `None` for zeros that stand in for a bias which a layer does not have.
    pub source: Option<SourceId>,
    /// The rows that it takes of the source, if the exporter has split that.
    pub split: Option<Split>,
    values: Arc<Values>,
    /// If each value is a sum: the size of its terms.
    magnitudes: Option<Arc<[f32]>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Split {
    pub rows: Range<usize>,
    pub of: usize,
}

/// A value, and the size of the terms that it is the sum of. Rounding errors go by the latter.
#[derive(Clone, Copy)]
pub struct Sum {
    pub value: f32,
    pub magnitude: f32,
}

/// Element `i` is multiplied by `values[i / stride % values.len()]`.
#[derive(Clone)]
pub struct Factor {
    pub values: Arc<[f32]>,
    pub stride: usize,
}

/// A neighbouring layer that the exporter has merged into this one.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    /// The one after the layer.
    BatchNorm { variance: SourceId, epsilon: f32 },
    /// The one before the layer.
    Norm { gain: SourceId },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Transposed,
    /// Nothing says which way round it should lie.
    EitherWayRound,
    PlusOne,
    WeightNorm,
    SpectralNorm,
    SomeRows,
    SideBySide,
    GatesReordered,
    NegatedExponential,
    Exponential,
}

impl Part {
    pub fn of(source: impl Into<Option<SourceId>>, values: Arc<Values>) -> Self {
        Self {
            source: source.into(),
            split: None,
            values,
            magnitudes: None,
        }
    }

    pub fn zeros(len: usize) -> Self {
        Self::of(None, Values::zeros(len))
    }

    /// These rows of a source that has `split.of` of them.
    pub fn rows(source: SourceId, values: &Arc<Values>, split: Split) -> Self {
        let rows = values.rows(split.rows.clone(), split.of);
        Self { split: Some(split), ..Self::of(source, rows) }
    }

    pub fn of_sums(source: Option<SourceId>, split: Option<Split>, sums: &[Sum]) -> Self {
        let values = Values::of_tensor(&Tensor::from_f32(vec![sums.len()], sums.iter().map(|sum| sum.value)));
        let magnitudes = Some(sums.iter().map(|sum| sum.magnitude).collect());
        Self { source, split, values, magnitudes }
    }

    pub fn len(&self) -> usize {
        self.values.len
    }
}

impl Recipe {
    pub fn of(part: Part) -> Self {
        Self { parts: vec![part], ..Self::default() }
    }

    /// All of one source.
    pub fn whole(source: SourceId, values: Arc<Values>, change: impl Into<Option<Change>>) -> Self {
        Self::of(Part::of(source, values)).with(change)
    }

    pub fn with(mut self, change: impl Into<Option<Change>>) -> Self {
        self.changes
            .extend(change.into().filter(|change| !self.changes.contains(change)));
        self
    }

    /// With each value times a factor that comes from these tensors.
    pub fn times(mut self, factor: Factor, helpers: impl IntoIterator<Item = SourceId>) -> Self {
        self.factors.push(factor);
        self.helpers.extend(helpers);
        self
    }

    /// That of the first part.
    pub fn split(&self) -> Option<&Split> {
        self.parts.first()?.split.as_ref()
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(Part::len).sum()
    }

    /// The sources of its parts, without the helpers.
    pub fn own_sources(&self) -> impl Iterator<Item = SourceId> {
        self.parts.iter().filter_map(|part| part.source)
    }

    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.own_sources().chain(self.helpers.iter().copied())
    }

    /// The tensor that it is named after.
    pub fn anchor(&self) -> Option<SourceId> {
        self.sources().next()
    }

    /// Whether the exporter had to do arithmetic, which rounds.
    pub fn is_computed(&self) -> bool {
        let is_exponential = |change: &Change| matches!(change, Change::NegatedExponential | Change::Exponential);
        self.fold.is_some() || !self.factors.is_empty() || self.changes.iter().any(is_exponential)
    }

    pub fn read(&self, range: Range<usize>) -> Vec<f32> {
        let mut floats = Vec::with_capacity(range.len());
        let mut start = 0;
        for part in &self.parts {
            let end = start + part.len();
            if range.start < end && start < range.end {
                let within = range.start.max(start) - start..range.end.min(end) - start;
                part.values.read(within, &mut floats);
            }
            start = end;
        }
        for Factor { values, stride } in &self.factors {
            for (index, float) in range.clone().zip(&mut floats) {
                *float *= values[index / stride % values.len()];
            }
        }
        floats
    }

    pub fn value_at(&self, index: usize) -> f32 {
        self.read(index..index + 1)[0]
    }

    /// If each value is a sum: the size of its terms.
    pub fn magnitudes(&self) -> Option<&[f32]> {
        match &self.parts[..] {
            [only] => only.magnitudes.as_deref(),
            _ => None,
        }
    }

    /// Lets go of the pages that reading it has left mapped.
    pub fn release(&self) {
        self.parts.iter().for_each(|part| part.values.release());
    }

    /// What was done to the sources, for the report.
    pub fn steps(&self, sources: &Sources) -> Vec<String> {
        let mut steps = Vec::new();
        if let Some(Split { rows, .. }) = self.split() {
            steps.push(format!("rows {} to {}", rows.start, rows.end - 1));
        } else if self.parts.len() > 1 {
            steps.push("packed".into());
        }
        steps.extend(self.changes.iter().filter_map(|change| change.description()).map(String::from));
        steps.extend(self.fold.map(|fold| format!("`{}` folded in", sources[fold.source()].path)));
        steps
    }
}

impl Fold {
    /// A tensor of the layer that is folded in.
    pub fn source(self) -> SourceId {
        match self {
            Self::BatchNorm { variance, .. } => variance,
            Self::Norm { gain } => gain,
        }
    }
}

impl Change {
    /// `None` for a turn, which counts only together with the graph's own.
    fn description(self) -> Option<&'static str> {
        Some(match self {
            Self::Transposed | Self::EitherWayRound => return None,
            Self::PlusOne => "plus 1",
            Self::WeightNorm => "weight norm folded in",
            Self::SpectralNorm => "spectral norm folded in",
            Self::SomeRows => "some of its rows",
            Self::SideBySide => "side by side",
            Self::GatesReordered => "gates reordered",
            Self::NegatedExponential => "-exp",
            Self::Exponential => "exp",
        })
    }
}
