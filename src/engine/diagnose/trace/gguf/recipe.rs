//! How a stored tensor is made from the checkpoint's: parts, each with at most one change, one after the other.

use std::{fmt, sync::Arc};

use crate::{
    engine::{
        diagnose::trace::{SourceId, checkpoint::Checkpoint, wording::listed_steps},
        weights::Values,
    },
    tensor::same_but_for_ones,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    None,
    /// Within each head, the rows of its two halves take turns.
    Permute {
        head_rows: usize,
        times: usize,
    },
    /// The source has q, k and v for one group of heads after another. The result has all q, then all k, then all v.
    UngroupQkv {
        groups: usize,
        queries_per_group: usize,
    },
    AddOne,
    Transpose,
    FirstRows(usize),
    LastRows(usize),
    Row(usize),
    /// Of each expert's rows.
    Half(Half),
    /// One that the converter is known to make, and that we do not replay.
    NotReplayed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    First,
    Second,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Part {
    pub source: SourceId,
    pub change: Change,
}

#[derive(Clone, Default, PartialEq)]
pub struct Recipe {
    pub parts: Vec<Part>,
    /// The number of experts, if the parts are stacked on a new first axis and not joined along the rows.
    pub experts: Option<u64>,
    /// Whether only the values speak for this source, and no name does.
    pub is_by_content: bool,
}

fn ungrouped_qkv(values: &Arc<Values>, rows: usize, groups: usize, queries: usize) -> Option<Arc<Values>> {
    let heads = groups.checked_mul(queries.checked_add(2)?)?;
    if !rows.is_multiple_of(heads) {
        return None;
    }
    let head = values.len / heads;
    let group = values.len / groups;
    let take =
        |first: usize, count: usize| values.strided(first * head..(first + count) * head, group, groups * count * head);
    Some(Values::concatenated(&[take(0, queries), take(queries, 1), take(queries + 1, 1)]))
}

impl Change {
    fn description(self) -> Option<String> {
        Some(match self {
            Self::None => return None,
            Self::Permute { head_rows, .. } => format!("rows permuted in heads of {head_rows}"),
            Self::UngroupQkv { groups, .. } => format!("q, k and v gathered from {groups} groups"),
            Self::AddOne => "one added".into(),
            Self::Transpose => "transposed".into(),
            Self::FirstRows(rows) => format!("its first {rows} rows"),
            Self::LastRows(rows) => format!("its last {rows} rows"),
            Self::Row(_) => "a row for each answer".into(),
            Self::Half(Half::First) => "the first half of each expert".into(),
            Self::Half(Half::Second) => "the second half of each expert".into(),
            Self::NotReplayed => "not replayed".into(),
        })
    }
}

impl Part {
    /// One for each source, all with the same change.
    pub fn each(sources: impl IntoIterator<Item = SourceId>, change: Change) -> Vec<Self> {
        sources.into_iter().map(|source| Self { source, change }).collect()
    }

    pub fn shape(self, checkpoint: &Checkpoint) -> Vec<u64> {
        match (self.change, &checkpoint.entry(self.source).shape[..]) {
            (Change::Transpose, &[rows, columns]) => vec![columns, rows],
            (Change::FirstRows(rows) | Change::LastRows(rows), [_, rest @ ..]) => [&[rows as u64], rest].concat(),
            (Change::Row(_), &[_, columns]) => vec![1, columns],
            (Change::Half(_), &[experts, rows, columns]) => vec![experts, rows / 2, columns],
            (_, shape) => shape.to_vec(),
        }
    }

    /// `None` unless the source is of a float type of 16 bits or more, is all there, and has a shape for the change.
    pub fn values(self, checkpoint: &Checkpoint) -> Option<Arc<Values>> {
        let values = checkpoint.weight_values(self.source)?;
        let shape = checkpoint.shape(self.source);
        match (self.change, &shape[..]) {
            (Change::NotReplayed, _) => None,
            _ if values.len == 0 => Some(values),
            (Change::None, _) => Some(values),
            (Change::AddOne, _) => Some(values.each(|x| x + 1.0)),
            (Change::Permute { head_rows, times }, &[rows, ..]) => {
                (0..times).try_fold(values, |values, _| values.interleaved(rows, head_rows))
            }
            (Change::UngroupQkv { groups, queries_per_group }, &[rows, ..]) => {
                ungrouped_qkv(&values, rows, groups, queries_per_group)
            }
            (Change::Transpose, &[rows, columns]) => Some(values.transposed(vec![rows, columns], vec![1, 0])),
            (Change::FirstRows(kept), &[rows, ..]) if kept <= rows => Some(values.rows(0..kept, rows)),
            (Change::LastRows(kept), &[rows, ..]) if kept <= rows => Some(values.rows(rows - kept..rows, rows)),
            (Change::Row(row), &[rows, _]) if row < rows => Some(values.rows(row..row + 1, rows)),
            (Change::Half(which), &[experts, rows, _]) if rows % 2 == 0 => {
                let half = values.len / experts / 2;
                let first = if which == Half::First { 0..half } else { half..2 * half };
                Some(values.strided(first, 2 * half, values.len / 2))
            }
            _ => None,
        }
    }
}

impl Recipe {
    pub fn of(source: SourceId, change: Change) -> Self {
        Self {
            parts: vec![Part { source, change }],
            ..Self::default()
        }
    }

    pub fn with_change(&self, change: Change) -> Self {
        Self { parts: Part::each(self.sources(), change), ..*self }
    }

    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.parts.iter().map(|part| part.source)
    }

    /// That of the first part.
    pub fn change(&self) -> Change {
        self.parts.first().map_or(Change::None, |part| part.change)
    }

    /// `None` if there is no part, or the parts do not join.
    pub fn shape(&self, checkpoint: &Checkpoint) -> Option<Vec<u64>> {
        let mut shapes = self.parts.iter().map(|part| part.shape(checkpoint));
        let mut joined = shapes.next()?;
        for shape in shapes {
            let (rows, row_shape) = joined.split_first_mut()?;
            let (more_rows, other_row_shape) = shape.split_first()?;
            if row_shape != other_row_shape {
                return None;
            }
            *rows = rows.checked_add(*more_rows)?;
        }
        match (self.experts, &joined[..]) {
            (Some(experts), [rows, rest @ ..]) => rows
                .is_multiple_of(experts)
                .then(|| [&[experts, rows / experts], rest].concat()),
            _ => Some(joined),
        }
    }

    /// Axes of length 1 may come and go.
    pub fn fits(&self, checkpoint: &Checkpoint, stored: &[u64]) -> bool {
        self.shape(checkpoint).is_some_and(|shape| same_but_for_ones(&shape, stored))
    }

    /// `None` unless every part can be read.
    pub fn values(&self, checkpoint: &Checkpoint) -> Option<Arc<Values>> {
        let mut parts: Vec<_> = Option::from_iter(self.parts.iter().map(|part| part.values(checkpoint)))?;
        if parts.len() <= 1 {
            parts.pop()
        } else {
            Some(Values::concatenated(&parts))
        }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut steps = Vec::from_iter(self.change().description());
        match self.experts {
            Some(experts) => steps.push(format!("{experts} experts stacked")),
            None if self.parts.len() > 1 => steps.push("rows joined".into()),
            None => {}
        }
        f.write_str(&listed_steps(&steps))
    }
}
