//! How far rows of logits are from the reference's: as distributions, and in what they choose.

use std::{borrow::Cow, f64::consts::SQRT_2, iter::zip, ops::AddAssign};

use crate::tensor::{Tensor, compare::kl_divergence};

/// How far from 1 the sum of a row of probabilities may be.
const SUM_ROUNDING: f32 = 1e-3;
/// Where the two likeliest err by so much less than the row does, as under a sigmoid near 1, their own errors count.
const QUIET_TOP: f64 = 10.0;

/// Sums over any number of rows.
#[derive(Clone, Copy, Default)]
pub struct Choices {
    pub rows: usize,
    /// The rows in which another class or token is the likeliest.
    pub changed: usize,
    /// How many would change on average, under other noise of the same size. Few rows can agree by luck.
    pub expected_changes: f64,
    divergence: f64,
}

/// A graph says so in no other way: `logits`, `start_logits`, `pred_logits`.
pub fn is_named_as_logits(output: &str) -> bool {
    output.to_lowercase().contains("logits")
}

fn likeliest(row: &[f32]) -> Option<usize> {
    (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]))
}

/// A classifier may end in a softmax.
fn as_logits<'a>(rows: [&'a [f32]; 2]) -> [Cow<'a, [f32]>; 2] {
    let [reference, _] = rows;
    let are_probabilities =
        reference.iter().all(|&value| value >= 0.0) && (reference.iter().sum::<f32>() - 1.0).abs() < SUM_ROUNDING;
    let logarithm = |probability: &f32| (probability + f32::MIN_POSITIVE).ln();
    rows.map(|row| {
        if are_probabilities {
            row.iter().map(logarithm).collect()
        } else {
            row.into()
        }
    })
}

/// That the runner-up overtakes, if each logit has an independent error of the size that this row's have.
fn chance_of_change(reference: &[f32], other: &[f32], best: usize) -> f64 {
    let others = (0..reference.len()).filter(|&class| class != best);
    let Some(second) = others.max_by(|&a, &b| reference[a].total_cmp(&reference[b])) else {
        return 0.0;
    };
    let lead = f64::from(reference[best] - reference[second]);
    let [of_best, of_second] = [best, second].map(|class| f64::from(other[class] - reference[class]).abs());

    let errors = zip(reference, other).map(|(reference, other)| f64::from(other - reference));
    let (mut count, mut sum, mut squares) = (0.0, 0.0, 0.0);
    for error in errors.filter(|error| error.is_finite()) {
        count += 1.0;
        sum += error;
        squares += error * error;
    }
    // What shifts all the logits alike changes nothing.
    let deviation = ((squares - sum * sum / count) / (count - 1.0)).sqrt();
    let deviation = deviation.min(QUIET_TOP * of_best.max(of_second));
    let deviation_of_lead = SQRT_2 * deviation;
    if deviation > 0.0 {
        libm::erfc(lead / deviation_of_lead / SQRT_2) / 2.0
    } else {
        0.0
    }
}

impl Choices {
    pub fn of_row(reference: &[f32], other: &[f32]) -> Self {
        let [reference, other] = as_logits([reference, other]);
        let best = likeliest(&reference);
        Self {
            rows: 1,
            changed: usize::from(best != likeliest(&other)),
            expected_changes: best.map_or(0.0, |best| chance_of_change(&reference, &other, best)),
            divergence: kl_divergence(&reference, &other),
        }
    }

    /// The rows run along that axis. `None` if there are none, or if the shapes differ.
    pub fn of(reference: &Tensor, other: &Tensor, axis: usize) -> Option<Self> {
        if reference.shape() != other.shape() || !reference.dtype().is_float() || reference.is_empty() {
            return None;
        }
        let width = reference.shape()[axis];
        let order = Vec::from_iter((0..reference.rank()).filter(|&own| own != axis).chain([axis]));
        let [reference, other] = [reference, other].map(|logits| match order.is_sorted() {
            true => logits.to_f32(),
            false => logits.permuted(&order).to_f32(),
        });
        let mut sums = Self::default();
        for (reference, other) in zip(reference.chunks(width), other.chunks(width)) {
            sums += Self::of_row(reference, other);
        }
        Some(sums)
    }

    /// Of the scores of a sigmoid, each as its share of the row's sum.
    pub fn of_scores(reference: &[f32], other: &[f32]) -> Self {
        let [reference, other] = [reference, other].map(|row| {
            let sum = row.iter().sum::<f32>().max(f32::MIN_POSITIVE);
            Vec::from_iter(row.iter().map(|score| score / sum))
        });
        Self::of_row(&reference, &other)
    }

    /// The mean, in nats.
    pub fn kl(&self) -> f64 {
        self.divergence / self.rows as f64
    }

    /// From 0 to 1.
    pub fn agreement(&self) -> f64 {
        1.0 - self.changed as f64 / self.rows as f64
    }
}

impl AddAssign for Choices {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.changed += other.changed;
        self.expected_changes += other.expected_changes;
        self.divergence += other.divergence;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_give_the_divergence_of_their_logits() {
        let expected = 0.75 * (0.75f64 / 0.5).ln() + 0.25 * (0.25f64 / 0.5).ln();
        assert!((Choices::of_row(&[0.75, 0.25], &[0.5, 0.5]).kl() - expected).abs() < 1e-6);
        assert!((Choices::of_row(&[3f32.ln(), 0.0], &[0.0, 0.0]).kl() - expected).abs() < 1e-6);
    }

    #[test]
    fn a_tie_of_two_saturated_scores_is_not_expected_to_change() {
        assert_eq!(Choices::of_row(&[1.0, 1.0, 0.5], &[1.0, 1.0, 0.501]).expected_changes, 0.0);
    }

    #[test]
    fn a_near_tie_that_holds_by_luck_is_expected_to_change() {
        let lucky = Choices::of_row(&[2.0, 1.99, -5.0], &[2.5, 1.5, -5.0]);
        assert_eq!(lucky.changed, 0);
        assert!(lucky.expected_changes > 0.45);
        assert!(Choices::of_row(&[9.0, 1.99, -5.0], &[9.5, 1.5, -5.0]).expected_changes < 1e-9);
    }
}
