//! How far the logits of each token lie from those of a fresh pass.

use super::{PassError, Passes};
use crate::{engine::pipeline::Generated, tensor::compare::logit_error};

/// While the text is shorter than this, each token has a pass of its own. The cost grows with the square of it.
const SHORT_TEXT: usize = 128;
/// How many times more tokens a pass stands for, after one that agreed.
const GROWTH: usize = 4;

/// What a fresh pass gives one token.
pub struct Fresh {
    pub logits: Vec<f32>,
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
pub fn by_token(passes: &mut Passes, cached: &Generated, tolerance: f64) -> Result<Vec<Fresh>, PassError> {
    let mut tokens = Vec::new();
    let mut stride = 1;
    let mut longest_stride = cached.len();
    while tokens.len() < cached.len() {
        let first = tokens.len();
        let last = (first + stride).min(cached.len()) - 1;
        let pass = passes.fresh(last)?;
        let fresh_of = |token: usize| {
            let logits = passes.logits(&pass, last - token)?.to_f32();
            let error = logit_error(&logits, &cached.logits(token).to_f32());
            Some(Fresh { logits, error, is_of_longer_text: token < last })
        };
        let Some(found) = (first..=last).map(fresh_of).collect::<Option<Vec<_>>>() else {
            if last == first {
                return Err(PassError::NoLogits);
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
