//! The elements of an output that mean nothing: masked logits, and the rows of padding.

use crate::{engine::probe::Call, tensor::compare::tolerance::MASKED_LOGIT};

const MASK_INPUT: &str = "attention_mask";
/// A masked logit is at least so many times as large as the likeliest.
const MASKED_RATIO: f32 = 20.0;
/// The share by which two models may differ in the number that they mask with.
const MASK_ROUNDING: f32 = 1e-3;

/// Puts 0 in both where they agree that an element is masked.
pub fn unmask(reference: &mut [f32], other: &mut [f32]) {
    let highest = reference.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let threshold = MASKED_LOGIT.min(-highest.abs() * MASKED_RATIO);
    let agree = |reference: f32, other: f32| reference == other || (other / reference - 1.0).abs() < MASK_ROUNDING;
    for (reference, other) in reference.iter_mut().zip(other) {
        if *reference <= threshold && agree(*reference, *other) {
            *reference = 0.0;
            *other = 0.0;
        }
    }
}

/// By row of an output `[batch, sequence, width]`: whether the attention mask calls it padding.
pub fn padding(call: &Call, shape: &[usize]) -> Option<Vec<bool>> {
    let (_, mask) = call.named_inputs().find(|&(name, _)| name == MASK_INPUT)?;
    let &[batch, sequence, _] = shape else { return None };
    let &[mask_batch, total] = mask.shape() else {
        return None;
    };
    // A pooled output has rows of its own, which the mask says nothing of.
    let is_by_token = call.inputs.values().any(|input| input.shape().starts_with(&[batch, sequence]));
    if !is_by_token || batch != mask_batch || total == 0 {
        return None;
    }
    // A decoder's mask covers its cache too.
    let cached = total.checked_sub(sequence)?;
    let weights = mask.to_f32();
    // In a mask that is added, 0 stands for a real token.
    if weights.iter().any(|&weight| weight != 0.0 && weight != 1.0) {
        return None;
    }
    let rows = weights.chunks(total).flat_map(|row| &row[cached..]);
    let padding: Vec<_> = rows.map(|&weight| weight == 0.0).collect();
    padding.contains(&false).then_some(padding)
}
