//! Gathering the errors of outputs, over any number of invocations, into a score.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{
    Score,
    channels::{Layout, OutputSums},
    choices::{Choices, is_named_as_logits},
    classes::class_axis,
    masks::{padding, unmask},
};
use crate::{
    engine::probe::Call,
    tensor::{DType, Tensor},
};

#[derive(Default)]
pub struct Scorer {
    outputs: BTreeMap<String, OutputSums>,
    choices: Choices,
    /// Whether those are of outputs that are named as logits.
    has_logits: bool,
    is_misshapen: bool,
    place: Option<String>,
    /// The worst figures of the single invocations that it has absorbed.
    worst: Option<Score>,
}

/// In the order of their names.
pub fn judged_outputs(call: &Call) -> Vec<(&str, &Tensor)> {
    let present = call.outputs.iter().filter(|(_, tensor)| !tensor.is_absent());
    let mut outputs: Vec<_> = present
        .map(|(&value, tensor)| (&*call.graph.values[value].name, tensor))
        .collect();
    outputs.sort_by_key(|&(name, _)| name);
    outputs
}

/// Of one output as a whole. `call` tells which rows are padding.
pub fn signal_to_noise(call: Option<&Call>, reference: &Tensor, other: &Tensor) -> f64 {
    let mut scorer = Scorer::default();
    scorer.add(call, "", reference, other);
    scorer.score().snr
}

/// Whether its elements are labels or indices, of which a near one is as wrong as a far one. Narrow integers are
/// pixels or sound.
fn is_categorical(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::String) || (dtype.is_integer() && dtype.size() > 2)
}

impl Scorer {
    /// `actual` is in the order of [`judged_outputs`].
    pub fn of_call(call: &Call, actual: &[Tensor]) -> Self {
        let mut scorer = Self::default();
        for ((name, expected), actual) in judged_outputs(call).into_iter().zip(actual) {
            scorer.add(Some(call), name, expected, actual);
        }
        scorer
    }

    fn add(&mut self, call: Option<&Call>, name: &str, reference: &Tensor, other: &Tensor) {
        let output = self.outputs.entry(name.into()).or_default();
        let shape = reference.shape();
        if shape != other.shape() || reference.items().len() != other.items().len() {
            self.is_misshapen = true;
            return output.make_infinitely_wrong();
        }
        if !reference.dtype().is_dense() {
            for (index, (reference, other)) in reference.items().iter().zip(other.items()).enumerate() {
                self.add(call, &format!("{name}.{index}"), reference, other);
            }
            return;
        }
        if reference.is_empty() {
            return;
        }
        if is_categorical(reference.dtype()) {
            return output.add_labels(reference, other);
        }

        let layout = Layout::of(shape);
        let width = shape.last().copied().unwrap_or(1);
        let axis = is_named_as_logits(name)
            .then(|| class_axis(shape, call.map(|call| &*call.graph), name))
            .flatten();
        let is_logits = axis.is_some();
        let may_be_logits = shape.len() == 2 && width > 1 && call.is_some_and(|call| call.outputs.len() == 1);
        self.has_logits |= is_logits;
        let padding = call.and_then(|call| padding(call, shape)).unwrap_or_default();
        let is_map = shape.len() > 3;
        if is_map && let Some(axis) = axis {
            self.choices += Choices::of(reference, other, axis).unwrap_or_default();
        }
        let (mut reference, mut other) = (reference.to_f32(), other.to_f32());
        let real_rows = (0..reference.len() / width).filter(|&row| padding.get(row) != Some(&true));
        let span = |row: usize| row * width..(row + 1) * width;
        if (is_logits && !is_map) || may_be_logits {
            let rows: Vec<_> = real_rows.clone().collect();
            let are_scores = !is_logits && reference.iter().all(|score| (0.0..=1.0).contains(score));
            let measure = if are_scores {
                Choices::of_scores
            } else {
                Choices::of_row
            };
            let of_row = |&row: &usize| measure(&reference[span(row)], &other[span(row)]);
            let each: Vec<_> = rows.par_iter().map(of_row).collect();
            each.into_iter().for_each(|choices| self.choices += choices);
        }
        unmask(&mut reference, &mut other);
        for row in real_rows {
            output.add_row(&layout, row, &reference[span(row)], &other[span(row)]);
        }
    }

    pub fn at(self, place: String) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Takes in the scorer of one invocation.
    pub fn absorb(&mut self, single: Self) {
        let score = single.score();
        match &mut self.worst {
            Some(worst) => worst.lower_to(&score),
            None => self.worst = Some(score),
        }
        self.choices += single.choices;
        self.has_logits |= single.has_logits;
        for (name, output) in single.outputs {
            self.outputs.entry(name).or_default().absorb(output);
        }
    }

    pub fn score(&self) -> Score {
        let has_rows = self.choices.rows > 0;
        let mut score = Score {
            snr: f64::INFINITY,
            channel_snr: f64::INFINITY,
            worst_snr: f64::INFINITY,
            kl: (has_rows && self.has_logits).then(|| self.choices.kl()),
            choices: has_rows.then_some(self.choices),
            is_misshapen: self.is_misshapen,
            place: self.place.clone(),
            ..Score::default()
        };
        for (name, output) in &self.outputs {
            output.lower(&mut score, name);
        }
        if let Some(worst) = &self.worst {
            score.lower_to(worst);
        }
        score
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score_of(shape: &[usize], expected: Vec<f32>, actual: Vec<f32>) -> Score {
        let [expected, actual] = [expected, actual].map(|values| Tensor::from_f32(shape.to_vec(), values));
        let mut scorer = Scorer::default();
        scorer.add(None, "y", &expected, &actual);
        scorer.score()
    }

    #[test]
    fn a_small_channel_that_is_lost_shows_beside_a_large_one() {
        let score = score_of(&[16, 2], [1000.0, 1.0].repeat(16), [1000.0, 0.0].repeat(16));
        assert!((score.snr - 60.0).abs() < 0.01);
        assert_eq!(score.worst_snr, 0.0);
        assert_eq!(score.worst_channel, "channel 1 of axis 1 of `y`");
    }

    #[test]
    fn the_channels_of_a_picture_are_its_second_axis() {
        let picture = |second: f32| [[1.0; 16], [second; 16]].concat();
        let score = score_of(&[1, 2, 4, 4], picture(1.0), picture(1.1));
        assert!((score.worst_snr - 20.0).abs() < 0.01);
        assert_eq!(score.worst_channel, "channel 1 of axis 1 of `y`");
    }

    #[test]
    fn a_masked_logit_is_no_signal() {
        let score = score_of(&[2], vec![1.0, -1e9], vec![1.1, -1e9]);
        assert!((score.snr - 20.0).abs() < 0.01);
    }
}
