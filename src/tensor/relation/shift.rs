//! B as A with elements gained or lost at the ends of one axis.

use super::{Relation, Step};
use crate::tensor::{Tensor, counted};

/// At the same length, a shift is looked for this far.
const FURTHEST: usize = 1024;
/// Of the elements that only one side has, up to this many are shown.
const SHOWN: usize = 4;
/// Offsets that hold for long and then fail, as in silence, cost a pass each. They may cost so many in all.
const MOST_PASSES: usize = 4;

/// Both tensors, cut across one axis.
struct Lanes<'a> {
    sides: [&'a [f32]; 2],
    lengths: [usize; 2],
    /// How many elements lie between two places on the axis.
    stride: usize,
}

impl Lanes<'_> {
    /// Each lane's part that both have, if B's place 0 is A's place `offset`.
    fn overlaps(&self, offset: isize) -> impl Iterator<Item = (&[f32], &[f32])> {
        let [a, b] = [0, 1].map(|side| self.sides[side].chunks_exact(self.lengths[side] * self.stride));
        let [skip_a, skip_b] = [offset, -offset].map(|skipped| skipped.max(0) as usize * self.stride);
        a.zip(b).map(move |(a, b)| {
            let count = (a.len() - skip_a).min(b.len() - skip_b);
            (&a[skip_a..][..count], &b[skip_b..][..count])
        })
    }

    fn first_fitting(&self, offsets: impl IntoIterator<Item = isize>) -> Option<isize> {
        let mut budget = MOST_PASSES * (self.sides[0].len() + self.sides[1].len() + FURTHEST);
        offsets.into_iter().find(|&offset| {
            let mut pairs = self.overlaps(offset).flat_map(|(a, b)| a.iter().zip(b));
            pairs.all(|(a, b)| {
                budget = budget.saturating_sub(1);
                budget > 0 && a == b
            })
        })
    }

    /// A part that is all one value fits at any offset.
    fn varies(&self, offset: isize) -> bool {
        self.overlaps(offset)
            .any(|(a, _)| a.iter().zip(&a[self.stride..]).any(|(first, next)| first != next))
    }

    /// `2 elements (1, 7)`
    fn part(&self, side: usize, start: usize, count: usize) -> String {
        let is_one_row = self.sides[side].len() == self.lengths[side];
        if !is_one_row || count > SHOWN {
            return counted(count, "place");
        }
        let values: Vec<_> = self.sides[side][start..][..count].iter().map(f32::to_string).collect();
        format!("{} ({})", counted(count, "element"), values.join(", "))
    }

    fn of_other_length(&self) -> Option<String> {
        let [of_a, of_b] = self.lengths;
        let (longer, verb) = if of_a > of_b { (0, "without") } else { (1, "with") };
        let extra = of_a.abs_diff(of_b);
        let sign = if longer == 0 { 1 } else { -1 };
        let starts = [0, extra].into_iter().chain(1..extra);
        let offset = self.first_fitting(starts.map(|start| sign * start as isize))?;
        let before = offset.unsigned_abs();
        let shared = of_a.min(of_b);
        if !self.varies(offset) {
            // One element may be the same by chance.
            let amount = if longer == 0 { "fewer" } else { "more" };
            return (shared > 1).then(|| format!("with {} {amount} at an end", counted(extra, "element")));
        }
        let at_start = (before > 0).then(|| format!("{} at its start", self.part(longer, 0, before)));
        let at_end =
            (before < extra).then(|| format!("{} at its end", self.part(longer, before + shared, extra - before)));
        Some(format!("{verb} {}", Vec::from_iter(at_start.into_iter().chain(at_end)).join(" and ")))
    }

    fn of_same_length(&self) -> Option<String> {
        let furthest = (self.lengths[0].saturating_sub(2) / 2).min(FURTHEST) as isize;
        let offset = self.first_fitting((1..=furthest).flat_map(|distance| [distance, -distance]))?;
        let end = if offset > 0 { "start" } else { "end" };
        self.varies(offset)
            .then(|| format!("moved by {} towards its {end}", counted(offset.unsigned_abs(), "place")))
    }
}

pub fn find(a: &Tensor, b: &Tensor) -> Option<Relation> {
    let rank = (a.rank() == b.rank()).then_some(a.rank())?;
    let unequal: Vec<_> = (0..rank).filter(|&axis| a.shape()[axis] != b.shape()[axis]).collect();
    let values = (unequal.len() < 2).then(|| [a.to_f32(), b.to_f32()])?;
    let lanes = |axis: usize| Lanes {
        sides: [&values[0], &values[1]],
        lengths: [a.shape()[axis], b.shape()[axis]],
        stride: a.shape()[axis + 1..].iter().product(),
    };
    let (axis, mut phrase) = match unequal.first() {
        Some(&axis) => (axis, lanes(axis).of_other_length()?),
        None => (0..rank).rev().find_map(|axis| Some((axis, lanes(axis).of_same_length()?)))?,
    };
    if a.len() > a.shape()[axis] {
        phrase += &format!(", on axis {axis}");
    }
    Some(Relation::of(Step::Shift, phrase))
}
