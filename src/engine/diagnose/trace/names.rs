//! What the names of a checkpoint's tensors say, whatever it was converted to.

/// The tensors that together hold one weight of a checkpoint which is itself quantised.
pub const PACKED_ENDS: [&str; 14] = [
    "qweight",
    "qzeros",
    "scales",
    "g_idx",
    "qscale_weight",
    "weight_packed",
    "weight_shape",
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_g_idx",
    "scale_inv",
];
/// gpt-oss joins the names of such tensors to the weight's own.
pub const PACKED_TAILS: [&str; 2] = ["_blocks", "_scales"];

/// Whether the tensor is part of a weight that the checkpoint holds quantised.
pub fn is_packed(name: &str) -> bool {
    let end = name.rsplit('.').next().unwrap_or(name);
    PACKED_ENDS.contains(&end) || PACKED_TAILS.iter().any(|tail| end.ends_with(tail))
}

/// Such as a layer's index.
pub fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The last word of a name as today's PyTorch has it. Checkpoints from TensorFlow have other words for a norm's.
pub fn modern_leaf(leaf: &str) -> &str {
    match leaf {
        "gamma" => "weight",
        "beta" => "bias",
        _ => leaf,
    }
}
