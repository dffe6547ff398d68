//! How far the logits of each token lie from those of a fresh pass.

use super::{passes::Passes, rules::TEXT_CACHE};
use crate::{
    engine::pipeline::Generated,
    finding::Finding,
    tensor::{Distance, Tensor},
};

/// While the text is shorter than this, each token has a pass of its own. The cost grows with the square of it.
const SHORT_TEXT: usize = 128;
/// How many times more tokens a pass stands for, after one that agreed.
const GROWTH: usize = 4;
/// A logit is a ban if it lies this many times further below the largest than the top quarter reaches.
const BAN_FACTOR: f32 = 10.0;
/// Nearer to the largest than this, no logit is a ban.
const NEAREST_BAN: f32 = 50.0;
/// Further than this, each is.
const FURTHEST_BAN: f32 = 1000.0;
/// Rounding goes with the size of the logits, so their spread is taken to be at least this share of their mean.
const LEAST_SPREAD: f64 = 0.01;

/// What a fresh pass gives one token.
pub struct Fresh {
    pub logits: Tensor,
    /// Of the cached logits against these. It is NaN where both are NaN.
    pub error: f64,
    /// Whether the pass went on past this token.
    pub is_of_longer_text: bool,
}

/// By token.
///
/// In a long text, a pass also stands for the earlier tokens if it gives them their cached logits, and the list ends
/// with the first error past the tolerance. That one is always from the token's own pass, since under LongRoPE a longer
/// pass gives every token other logits.
pub fn by_token(passes: &mut Passes, cached: &Generated, tolerance: f64) -> Result<Vec<Fresh>, Finding> {
    let mut tokens = Vec::new();
    let mut stride = 1;
    let mut longest_stride = cached.len();
    while tokens.len() < cached.len() {
        let first = tokens.len();
        let last = (first + stride).min(cached.len()) - 1;
        let pass = passes.fresh(last)?;
        let fresh_of = |token: usize| {
            let logits = passes.logits(&pass, last - token)?.copied();
            let error = relative_error(&logits, &cached.logits(token));
            Some(Fresh { logits, error, is_of_longer_text: token < last })
        };
        let Some(found) = (first..=last).map(fresh_of).collect::<Option<Vec<_>>>() else {
            if last == first {
                return Err(Finding::error(&TEXT_CACHE, "the decoder gave no logits"));
            }
            // The decoder gives only its last position's logits.
            stride = 1;
            longest_stride = 1;
            continue;
        };
        let diverges = found.iter().any(|fresh| fresh.error > tolerance);
        if diverges && last > first {
            stride = 1;
            continue;
        }
        tokens.extend(found);
        if cached.prompt.len() + tokens.len() >= SHORT_TEXT {
            if diverges {
                break;
            }
            stride = (stride * GROWTH).min(longest_stride);
        }
    }
    Ok(tokens)
}

/// In the L2 norm. A shift of all logits changes no probability, so each side's mean is taken out.
pub fn relative_error(fresh: &Tensor, cached: &Tensor) -> f64 {
    let sides = [fresh.to_f32(), cached.to_f32()];
    let is_broken = |logits: &Vec<f32>| logits.iter().any(|&logit| logit.is_nan() || logit == f32::INFINITY);
    if sides.iter().all(is_broken) {
        return f64::NAN;
    }
    if sides.iter().any(is_broken) || fresh.len() != cached.len() || fresh.is_empty() {
        return f64::INFINITY;
    }

    let [fresh_floor, cached_floor] = sides.each_ref().map(|logits| ban_floor(logits));
    let [fresh, cached] = sides;
    let pairs = fresh.into_iter().zip(cached);
    let pairs: Vec<_> = pairs
        .filter(|&(fresh, cached)| fresh >= fresh_floor || cached >= cached_floor)
        .collect();
    let count = pairs.len() as f64;
    let fresh_mean = pairs.iter().map(|pair| f64::from(pair.0)).sum::<f64>() / count;
    let cached_mean = pairs.iter().map(|pair| f64::from(pair.1)).sum::<f64>() / count;
    let mut distance = Distance::default();
    for (fresh, cached) in pairs {
        distance.add(f64::from(fresh) - fresh_mean, f64::from(cached) - cached_mean);
    }
    distance.relative().min(distance.rms() / (LEAST_SPREAD * fresh_mean.abs()))
}

/// A logit below this only bans its token, and its size would hide the error of the others.
fn ban_floor(logits: &[f32]) -> f32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let mut ranked = logits.to_vec();
    let (_, &mut quartile, _) = ranked.select_nth_unstable_by(logits.len() / 4, |a, b| b.total_cmp(a));
    largest - (BAN_FACTOR * (largest - quartile)).clamp(NEAREST_BAN, FURTHEST_BAN)
}
