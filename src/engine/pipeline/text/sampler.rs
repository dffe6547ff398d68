//! From logits to a token, with transformers' logits processors in transformers' order.

use std::collections::BTreeSet;

use ndarray::Array1;

use super::settings::{Generation, Sampling};
use crate::{
    engine::pipeline::native::Outputs,
    tensor::{Tensor, random},
};

/// `step` counts the new tokens before this one. The probabilities are those after the penalties and bans, and before
/// temperature, top-k and top-p. The entropy is in nats, and the top tokens come likeliest first.
pub fn choose(
    mut scores: Array1<f32>,
    sequence: &Tensor,
    step: usize,
    forced: Option<usize>,
    generation: &Generation,
) -> Outputs {
    penalise(&mut scores, sequence, generation);
    ban_by_step(&mut scores, sequence.len(), step, generation);
    if let Some(timestamps) = &generation.start.timestamps {
        let ids = sequence.contiguous().integers().unwrap_or_default();
        let end_token = generation.end_tokens.first().map_or(0, |&token| token as usize);
        timestamps.constrain(&mut scores, &ids[ids.len().saturating_sub(step)..], end_token);
    }
    let top = top_tokens(&scores, super::names::RANKS);
    let shifted = &scores - scores[top[0]];
    let weights = shifted.mapv(exp);
    let total = weights.sum();
    let entropy = total.ln() - (&weights * &shifted.mapv(|score| score.clamp(LEAST_EXPONENT, 0.0))).sum() / total;
    let token = match (forced, &generation.sampling) {
        (Some(token), _) => token,
        (None, Some(sampling)) if total.is_finite() => draw(&scores, sampling, step),
        (None, _) => top[0],
    };
    let probability = |&token: &usize| weights[token] / total;
    vec![
        ("token", Tensor::from_i64(vec![1, 1], [token as i64])),
        ("probability", Tensor::from_f32(vec![1, 1], [probability(&token)])),
        ("entropy", Tensor::from_f32(vec![1, 1], [entropy])),
        ("top_tokens", Tensor::from_i64(vec![1, top.len()], top.iter().map(|&token| token as i64))),
        ("top_probabilities", Tensor::from_f32(vec![1, top.len()], top.iter().map(probability))),
    ]
}

const LEAST_EXPONENT: f32 = -80.0;

/// `e^x` for `x` up to 0, to about 7 digits. Unlike the library's it is vectorised, which matters over a vocabulary.
#[inline]
fn exp(x: f32) -> f32 {
    /// Adding it leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let clamped = if x < LEAST_EXPONENT { LEAST_EXPONENT } else { x };
    let rounded = clamped * std::f32::consts::LOG2_E + ROUNDER;
    let r = clamped - (rounded - ROUNDER) * std::f32::consts::LN_2;
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r / 720.0)))));
    let power_of_two = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < LEAST_EXPONENT { 0.0 } else { series * power_of_two }
}

/// As in `torch.argmax`, NaN is the largest, and of equal scores the first wins.
fn top_tokens(scores: &Array1<f32>, count: usize) -> Vec<usize> {
    let mut top: Vec<(usize, f32)> = Vec::with_capacity(count + 1);
    let mut floor = f32::NEG_INFINITY;
    for (token, &score) in scores.iter().enumerate() {
        if score <= floor && top.len() == count {
            continue;
        }
        let score = if score.is_nan() { f32::INFINITY } else { score };
        top.insert(top.partition_point(|&(_, other)| other >= score), (token, score));
        top.truncate(count);
        floor = top[top.len() - 1].1;
    }
    top.into_iter().map(|(token, _)| token).collect()
}

fn ban(scores: &mut Array1<f32>, tokens: &[i64]) {
    for &token in tokens {
        if let Some(score) = scores.get_mut(token as usize) {
            *score = f32::NEG_INFINITY;
        }
    }
}

/// An empty list forces nothing.
fn allow_only(scores: &mut Array1<f32>, tokens: &[i64]) {
    if tokens.is_empty() {
        return;
    }
    for (token, score) in (0..).zip(scores) {
        *score = if tokens.contains(&token) {
            0.0
        } else {
            f32::NEG_INFINITY
        };
    }
}

/// The rules that read the text so far.
fn penalise(scores: &mut Array1<f32>, sequence: &Tensor, generation: &Generation) {
    let penalty = generation.repetition_penalty;
    let ngram_size = generation.no_repeat_ngram_size;
    if penalty == 1.0 && ngram_size == 0 && generation.bad_words.is_empty() {
        return;
    }
    let ids = sequence.contiguous().integers().unwrap_or_default();
    for &token in BTreeSet::from_iter(&ids) {
        if let Some(score) = scores.get_mut(token as usize) {
            *score = if *score < 0.0 {
                *score * penalty
            } else {
                *score / penalty
            };
        }
    }
    let ngrams = (ngram_size > 0).then(|| ids.windows(ngram_size));
    // transformers passes over a phrase that is longer than the text so far.
    let bad_words = generation.bad_words.iter().filter(|phrase| phrase.len() <= ids.len());
    for phrase in ngrams.into_iter().flatten().chain(bad_words.map(Vec::as_slice)) {
        if let Some((last, start)) = phrase.split_last()
            && ids.ends_with(start)
        {
            ban(scores, &[*last]);
        }
    }
}

fn ban_by_step(scores: &mut Array1<f32>, length: usize, step: usize, generation: &Generation) {
    if step < generation.min_new_tokens {
        ban(scores, &generation.end_tokens);
    }
    let forced_first = generation.forced_first.as_slice();
    if length == 1 {
        allow_only(scores, forced_first);
    }
    if step + 1 == generation.max_new_tokens {
        allow_only(scores, &generation.forced_last);
    }
    ban(scores, &generation.suppressed);
    // After a start token alone, the first new token is the forced one, and the ban is for the next.
    let is_first_forced = length == step + 1 && !forced_first.is_empty();
    let first_free_step = if is_first_forced { 1 } else { 0 };
    if step == first_free_step {
        ban(scores, &generation.suppressed_at_first);
    }
}

/// The draw depends only on the seed and the step, so going back and forwards gives the same token.
fn draw(scores: &Array1<f32>, sampling: &Sampling, step: usize) -> usize {
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    if (1..order.len()).contains(&sampling.top_k) {
        let lowest = scores[order[sampling.top_k - 1]];
        let is_kept = |token: &&usize| sampling.keeps_ties && scores[**token] == lowest;
        let tied = order[sampling.top_k..].iter().take_while(is_kept).count();
        order.truncate(sampling.top_k + tied);
    }
    let weight = |&token: &usize| f64::from((scores[token] - scores[order[0]]) / sampling.temperature).exp();
    let weights: Vec<_> = order.iter().map(weight).collect();
    let running_sum = |sum: &mut f64, weight: &f64| {
        *sum += weight;
        Some(*sum)
    };
    let cumulative: Vec<_> = weights.iter().scan(0.0, running_sum).collect();
    let nucleus_weight = f64::from(sampling.top_p) * cumulative[order.len() - 1];
    let in_nucleus = cumulative.partition_point(|&sum| sum < nucleus_weight) + 1;
    // The likeliest token weighs 1, so a weight is a share of that token's probability.
    let above_min_p = weights.partition_point(|&weight| weight >= f64::from(sampling.min_p));
    let kept = in_nucleus.min(above_min_p).clamp(1, order.len());
    let point = random::uniform(sampling.seed, step as u64) * cumulative[kept - 1];
    order[cumulative.partition_point(|&sum| sum < point).min(kept - 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_with_the_last_of_the_top_k_is_drawn_only_where_it_is_kept() {
        let drawn = |keeps_ties| {
            let sampling = Sampling {
                seed: 0,
                temperature: 1.0,
                top_k: 2,
                keeps_ties,
                top_p: 1.0,
                min_p: 0.0,
            };
            let scores = Array1::from(vec![2.0, 1.0, 1.0, 0.0]);
            BTreeSet::from_iter((0..200).map(|step| draw(&scores, &sampling, step)))
        };
        assert_eq!(drawn(true), [0, 1, 2].into());
        assert_eq!(drawn(false), [0, 1].into());
    }

    #[test]
    fn the_vectorised_exponential_is_the_librarys() {
        for step in 0..8000 {
            let x = step as f32 * -0.01;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }
}
