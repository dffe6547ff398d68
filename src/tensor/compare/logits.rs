//! Comparing the logits of one token. A shift of all of them changes no probability, and so is no error.

use ndarray::Array1;

use super::distance::Distance;

/// A logit is a ban if it lies this many times further below the largest than the top quarter reaches.
const BAN_FACTOR: f32 = 10.0;
/// Nearer to the largest than this, no logit is a ban.
const NEAREST_BAN: f32 = 50.0;
/// Further from the largest than this, every logit is a ban.
const FURTHEST_BAN: f32 = 1000.0;
/// Rounding goes with the size of the logits, so their spread is taken to be at least this share of their mean.
const LEAST_SPREAD: f64 = 0.01;

/// KL(reference ‖ other), in nats. A NaN on either side is infinitely far off.
pub fn kl_divergence(reference: &[f32], other: &[f32]) -> f64 {
    let term = |(expected, found): (f64, f64)| {
        if expected == f64::NEG_INFINITY {
            0.0
        } else {
            expected.exp() * (expected - found)
        }
    };
    let kl: f64 = log_softmax(reference).into_iter().zip(log_softmax(other)).map(term).sum();
    if kl.is_nan() { f64::INFINITY } else { kl.max(0.0) }
}

fn log_softmax(logits: &[f32]) -> Array1<f64> {
    let logits: Array1<f64> = logits.iter().copied().map(f64::from).collect();
    let shifted = &logits - logits.fold(f64::NEG_INFINITY, |largest, &logit| largest.max(logit));
    &shifted - shifted.exp().sum().ln()
}

/// The relative error in the L2 norm, about each side's mean. It is NaN where both sides hold a NaN or +Inf.
pub fn logit_error(reference: &[f32], other: &[f32]) -> f64 {
    let is_broken = |logits: &[f32]| logits.iter().any(|&logit| logit.is_nan() || logit == f32::INFINITY);
    match (is_broken(reference), is_broken(other)) {
        (true, true) => return f64::NAN,
        (false, false) if reference.len() == other.len() && !reference.is_empty() => {}
        _ => return f64::INFINITY,
    }

    let reference_floor = ban_floor(reference);
    let other_floor = ban_floor(other);
    let (reference, other): (Vec<f64>, Vec<f64>) = reference
        .iter()
        .zip(other)
        .filter(|&(&expected, &found)| expected >= reference_floor || found >= other_floor)
        .map(|(&expected, &found)| (f64::from(expected), f64::from(found)))
        .unzip();
    let mean = |logits: &[f64]| logits.iter().sum::<f64>() / logits.len() as f64;
    let reference_mean = mean(&reference);
    let other_mean = mean(&other);
    let mut distance = Distance::default();
    for (expected, found) in reference.into_iter().zip(other) {
        distance.add(expected - reference_mean, found - other_mean);
    }
    distance.relative().min(distance.rms() / (LEAST_SPREAD * reference_mean.abs()))
}

/// A logit below this only bans its token, and its size would hide the error of the others.
fn ban_floor(logits: &[f32]) -> f32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let mut ranked = logits.to_vec();
    let (_, &mut quartile, _) = ranked.select_nth_unstable_by(logits.len() / 4, |a, b| b.total_cmp(a));
    largest - (BAN_FACTOR * (largest - quartile)).clamp(NEAREST_BAN, FURTHEST_BAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_divergence_is_weighted_by_the_reference() {
        let certain = [0.0, f32::NEG_INFINITY];
        let even = [3.0, 3.0];
        assert!((kl_divergence(&certain, &even) - 2f64.ln()).abs() < 1e-12);
        assert_eq!(kl_divergence(&even, &certain), f64::INFINITY);
    }

    #[test]
    fn a_shift_is_no_error_and_a_ban_hides_none() {
        assert_eq!(logit_error(&[1.0, -1.0], &[6.0, 4.0]), 0.0);
        assert_eq!(logit_error(&[1.0, -1.0, -1e9], &[1.5, -1.5, -1e9]), 0.5);
        assert!(logit_error(&[f32::NAN], &[f32::INFINITY]).is_nan());
    }
}
