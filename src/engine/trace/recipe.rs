//! How a stored tensor is made from the checkpoint's: parts, each with at most one change, one after the other.

use std::{fmt, sync::Arc};

use crate::{
    engine::weights::{Piece, Values},
    format::weights::WeightSet,
    tensor::{Codec, same_but_for_ones},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    None,
    /// With the rows in a head, and how many times.
    Permute(usize, usize),
    AddOne,
    Transpose,
    FirstRows(u64),
    /// The first or second half of each expert's rows.
    Half(usize),
}

#[derive(Clone, Default, PartialEq)]
pub struct Recipe {
    pub parts: Vec<(usize, Change)>,
    /// The number of experts, if the parts are stacked on a new first axis and not joined along the rows.
    pub experts: Option<u64>,
}

pub fn values_of(set: &WeightSet, tensor: usize) -> Option<Arc<Values>> {
    Values::of_entry(&set.file_of(tensor).1, set.entry(tensor))
}

impl Change {
    pub fn shape(self, source: &[u64]) -> Vec<u64> {
        match (self, source) {
            (Self::Transpose, &[rows, columns]) => vec![columns, rows],
            (Self::FirstRows(rows), [_, rest @ ..]) => [&[rows], rest].concat(),
            (Self::Half(_), &[experts, rows, columns]) => vec![experts, rows / 2, columns],
            _ => source.to_vec(),
        }
    }

    /// `None` if it does not fit the shape.
    pub fn apply(self, values: &Arc<Values>, shape: &[u64]) -> Option<Arc<Values>> {
        let piece = |start, len, stride| Piece { source: Some(values.clone()), start, len, stride };
        match (self, shape) {
            _ if values.len == 0 => Some(values.clone()),
            (Self::None, _) => Some(values.clone()),
            (Self::AddOne, _) => Some(values.each(|x| x + 1.0)),
            (Self::Permute(head_rows, times), &[rows, ..]) => {
                (0..times).try_fold(values.clone(), |values, _| values.interleaved(rows as usize, head_rows))
            }
            (Self::Transpose, &[rows, columns]) => {
                Some(values.transposed(vec![rows as usize, columns as usize], vec![1, 0]))
            }
            (Self::FirstRows(kept), &[rows, ..]) => {
                Some(Values::pieces(values.len / rows as usize * kept as usize, [piece(0, values.len, 0)]))
            }
            (Self::Half(which), &[experts, rows, _]) if rows % 2 == 0 => {
                let half = values.len / experts as usize / 2;
                Some(Values::pieces(values.len / 2, [piece(which * half, half, 2 * half)]))
            }
            _ => None,
        }
    }
}

impl Recipe {
    pub fn of(source: usize, change: Change) -> Self {
        Self { parts: vec![(source, change)], experts: None }
    }

    pub fn with_change(&self, change: impl Fn(Change) -> Change) -> Self {
        Self { parts: self.parts.iter().map(|&(source, own)| (source, change(own))).collect(), ..*self }
    }

    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().map(|&(source, _)| source)
    }

    /// `None` if there is no part, or the parts do not join.
    pub fn shape(&self, checkpoint: &WeightSet) -> Option<Vec<u64>> {
        let mut shapes = self.parts.iter().map(|&(source, change)| change.shape(&checkpoint.entry(source).shape));
        let mut joined = shapes.next()?;
        for shape in shapes {
            let ((rows, rest), (more, other)) = (joined.split_first_mut()?, shape.split_first()?);
            *rows = rows.checked_add(*more).filter(|_| rest == other)?;
        }
        match (self.experts, &joined[..]) {
            (Some(experts), [rows, rest @ ..]) => Some([&[experts, rows / experts], rest].concat()),
            _ => Some(joined),
        }
    }

    /// Axes of length 1 may come and go.
    pub fn fits(&self, checkpoint: &WeightSet, stored: &[u64]) -> bool {
        self.shape(checkpoint).is_some_and(|shape| same_but_for_ones(&shape, stored))
    }

    /// `None` unless every source is of a float type of 16 bits or more, and is all there.
    pub fn values(&self, checkpoint: &WeightSet) -> Option<Arc<Values>> {
        let part = |&(source, change): &(usize, Change)| {
            let entry = checkpoint.entry(source);
            let is_plain = matches!(entry.codec, Some(Codec::Dense(dtype)) if dtype.is_float() && dtype.size() > 1);
            change.apply(&values_of(checkpoint, source).filter(|_| is_plain)?, &entry.shape)
        };
        let mut parts = self.parts.iter().map(part).collect::<Option<Vec<_>>>()?;
        if parts.len() <= 1 {
            return parts.pop();
        }
        let len = parts.iter().map(|part| part.len).sum();
        Some(Values::pieces(
            len,
            parts.into_iter().map(|part| Piece { len: part.len, source: Some(part), start: 0, stride: 0 }),
        ))
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let change = self.parts.first().and_then(|&(_, change)| match change {
            Change::None => None,
            Change::Permute(head_rows, _) => Some(format!("rows permuted in heads of {head_rows}")),
            Change::AddOne => Some("one added".into()),
            Change::Transpose => Some("transposed".into()),
            Change::FirstRows(rows) => Some(format!("its first {rows} rows")),
            Change::Half(which) => Some(format!("the {} half of each expert", ["first", "second"][which])),
        });
        let joining = self
            .experts
            .map(|experts| format!("{experts} experts stacked"))
            .or((self.parts.len() > 1).then(|| "rows joined".into()));
        let steps: Vec<_> = change.into_iter().chain(joining).collect();
        f.write_str(&if steps.is_empty() { "none".into() } else { steps.join(", ") })
    }
}
