//! The few steps that make one tensor from another, such as a swap of channels or a missing division.
//!
//! Candidates are tried on a sample of the elements. One is named only if it then holds for them all.

mod activation;
mod arrangement;
mod detail;
mod line;
mod pairs;
mod rearranged;
mod shift;
mod views;

use std::fmt;

use serde::Serialize;

use super::{
    Tensor, dims,
    pooling::{Pooling, TokenRows},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Channels,
    Scale,
    Flip,
    Layout,
    Bytes,
    Shift,
    Softmax,
    Sigmoid,
    Pooling,
}

/// How B is made from A. It is empty if no steps were found.
#[derive(Clone, Debug, Default)]
pub struct Relation {
    /// Each with a phrase that goes on from "B is A".
    steps: Vec<(Step, String)>,
    /// Whether the two still differ after the steps, as two resamplers' pictures do.
    pub is_resampled: bool,
    /// Set if two pictures differ only by a few levels: the largest error, as a share of the range.
    rounding: Option<f64>,
}

impl Relation {
    /// `rows` are the tokens' states, if the two may have been pooled from them.
    pub fn between(a: &Tensor, b: &Tensor, rows: Option<&TokenRows>) -> Self {
        if [a, b].iter().any(|side| !side.dtype().is_numeric() || side.is_empty()) {
            return Self::default();
        }
        let [a, b] = [a, b].map(Tensor::contiguous);
        activation::find(&a, &b)
            .or_else(|| rearranged::exactly(&a, &b).and_then(|found| found.or_reshaped(&a, &b)))
            .or_else(|| pooled(&a, &b, rows))
            .or_else(|| shift::find(&a, &b))
            .or_else(|| {
                Some(Self {
                    rounding: Some(detail::rounding(&a, &b)?),
                    ..Self::default()
                })
            })
            .or_else(|| rearranged::but_for_detail(&a, &b))
            .unwrap_or_default()
    }

    fn of(step: Step, phrase: impl Into<String>) -> Self {
        Self {
            steps: vec![(step, phrase.into())],
            ..Self::default()
        }
    }

    /// Where the elements need no step, the shapes may.
    fn or_reshaped(self, a: &Tensor, b: &Tensor) -> Option<Self> {
        if self.is_found() {
            return Some(self);
        }
        (a.shape() != b.shape()).then(|| Self::of(Step::Layout, format!("reshaped to {}", dims(b.shape()))))
    }

    pub fn steps(&self) -> Vec<Step> {
        self.steps.iter().map(|&(step, _)| step).collect()
    }

    pub fn is_found(&self) -> bool {
        !self.steps.is_empty() || self.is_resampled || self.rounding.is_some()
    }
}

/// One may be the tokens' states themselves, or both may come from those.
fn pooled(a: &Tensor, b: &Tensor, rows: Option<&TokenRows>) -> Option<Relation> {
    let own_rows = |states| TokenRows::new(states, rows.map(TokenRows::mask));
    let way = |rows: &TokenRows, pooled: &Tensor| Pooling::that_gives(rows, pooled);
    let phrase = if let Some(of_b) = own_rows(a).and_then(|rows| way(&rows, b)) {
        format!("pooled by {of_b}")
    } else if let Some(of_a) = own_rows(b).and_then(|rows| way(&rows, a)) {
        format!("before it is pooled by {of_a}")
    } else {
        let (of_a, of_b) = way(rows?, a).zip(way(rows?, b)).filter(|(of_a, of_b)| of_a != of_b)?;
        format!("pooled by {of_b}, and not by {of_a}")
    };
    Some(Relation::of(Step::Pooling, phrase))
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let resampled = self
            .is_resampled
            .then_some("with only its fine detail changed, as by another resampler");
        let phrases: Vec<_> = self.steps.iter().map(|(_, phrase)| &**phrase).chain(resampled).collect();
        match &phrases[..] {
            [] if let Some(share) = self.rounding => {
                let percent = share * 100.0;
                write!(
                    f,
                    "B is A to within {percent:.2}% of its range, as when two programs decode or resize a picture"
                )
            }
            [] => f.write_str("no simple steps make B from A"),
            [only] => write!(f, "B is A {only}"),
            [others @ .., last] => write!(f, "B is A {}, and {last}", others.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests;
