//! hf2q's `qwen35_load_q4_amax7_v1`: blocks of Q4_0 whose scale is their largest magnitude over 7.

use half::f16;

use crate::tensor::Codec;

const Q4_0: u32 = 2;

pub fn codec() -> Codec {
    Codec::from_wire_id(Q4_0).expect("Q4_0 is listed")
}

/// Unlike GGML's own Q4_0 encoder, this divides by the scale before it is rounded to f16.
pub fn encode(values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for block in values.as_chunks::<32>().0 {
        let largest = block.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let scale = if largest == 0.0 { 1.0 } else { largest / 7.0 };
        let code = |value: f32| ((value / scale).round().clamp(-8.0, 7.0) as i8 + 8) as u8;
        bytes.extend(f16::from_f32(scale).to_le_bytes());
        bytes.extend((0..16).map(|index| code(block[index]) | code(block[index + 16]) << 4));
    }
    bytes
}
