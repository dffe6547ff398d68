//! The relative error of one stage, for each token by itself, since the first token's values may be thousands of times
//! the others'.

use crate::tensor::{
    Distance, Tensor,
    compare::{logit_error, tolerance::llama},
    random,
};

/// Each value is off by this share of itself, in the root mean square.
pub fn nudged(state: &Tensor, share: f64) -> Tensor {
    let width = share * 12f64.sqrt();
    let nudge = |(value, index): (f32, u64)| value * (1.0 + width * (random::uniform(0, index) - 0.5)) as f32;
    Tensor::from_f32(state.shape().to_vec(), state.to_f32().into_iter().zip(0..).map(nudge))
}

pub fn of_embedding(reference: &Tensor, other: &Tensor) -> Vec<f64> {
    let zeros = Tensor::from_f32(reference.shape().to_vec(), vec![0.0; reference.len()]);
    of_block([&zeros, reference], [&zeros, other])
}

/// Rounding a weight goes with the size of the logits, and a shift of them all is no error. So the lesser counts.
pub fn of_logits(reference: &[f32], other: &[f32]) -> f64 {
    // Exporters pad the vocabulary differently.
    let common = reference.len().min(other.len());
    let [reference, other] = [&reference[..common], &other[..common]];
    logit_error(reference, other).min(Distance::of_slices(reference, other).relative())
}

/// By token: the error of what a block adds to its input. Each side is that input and the block's output.
pub fn of_block(reference: [&Tensor; 2], other: [&Tensor; 2]) -> Vec<f64> {
    let width = reference[0].shape()[1];
    let [input, output] = reference.map(Tensor::to_f32);
    let [other_input, other_output] = other.map(Tensor::to_f32);
    let added = |input: &[f32], output: &[f32], index: usize| f64::from(output[index]) - f64::from(input[index]);
    let error_of = |start: usize| {
        let norm =
            |element: &dyn Fn(usize) -> f64| (start..start + width).map(|i| element(i).powi(2)).sum::<f64>().sqrt();
        let error = norm(&|i| added(&other_input, &other_output, i) - added(&input, &output, i));
        let least_size = llama::LEAST_UPDATE * norm(&|i| output[i].into());
        if error == 0.0 {
            0.0
        } else {
            error / norm(&|i| added(&input, &output, i)).max(least_size)
        }
    };
    (0..input.len()).step_by(width.max(1)).map(error_of).collect()
}

/// A NaN is infinitely far off.
pub fn root_mean_square(errors: &[f64]) -> f64 {
    let mean = errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64;
    if mean.is_nan() { f64::INFINITY } else { mean.sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_with_huge_values_does_not_hide_the_others() {
        let rows = |values: [f32; 4]| Tensor::from_f32(vec![2, 2], values);
        let input = rows([0.0; 4]);
        let errors = of_block([&input, &rows([1e4, 0.0, 3.0, 4.0])], [&input, &rows([1e4, 0.0, 3.0, 5.0])]);
        assert_eq!(errors, [0.0, 0.2]);
    }
}
