//! How a weight's values are laid out in a file, and decoding them to f32.

use std::fmt;

use anamnesis::{F32Out, GgufType as Ggml};
use half::{bf16, f16};
use sha2::{Digest as _, Sha256};

use super::{DType, Digest};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    Dense(DType),
    Blocks(&'static BlockType),
}

#[derive(Debug, PartialEq)]
pub struct BlockType {
    pub name: &'static str,
    wire_id: u32,
    ggml: Ggml,
}

const fn block(name: &'static str, wire_id: u32, ggml: Ggml) -> BlockType {
    BlockType { name, wire_id, ggml }
}

#[rustfmt::skip]
static BLOCK_TYPES: [BlockType; 26] = [
    block("Q4_0", 2, Ggml::Q4_0), block("Q4_1", 3, Ggml::Q4_1), block("Q5_0", 6, Ggml::Q5_0), block("Q5_1", 7, Ggml::Q5_1),
    block("Q8_0", 8, Ggml::Q8_0), block("Q8_1", 9, Ggml::Q8_1), block("Q2_K", 10, Ggml::Q2_K), block("Q3_K", 11, Ggml::Q3_K),
    block("Q4_K", 12, Ggml::Q4_K), block("Q5_K", 13, Ggml::Q5_K), block("Q6_K", 14, Ggml::Q6_K), block("Q8_K", 15, Ggml::Q8_K),
    block("IQ2_XXS", 16, Ggml::IQ2_XXS), block("IQ2_XS", 17, Ggml::IQ2_XS), block("IQ3_XXS", 18, Ggml::IQ3_XXS),
    block("IQ1_S", 19, Ggml::IQ1_S), block("IQ4_NL", 20, Ggml::IQ4_NL), block("IQ3_S", 21, Ggml::IQ3_S),
    block("IQ2_S", 22, Ggml::IQ2_S), block("IQ4_XS", 23, Ggml::IQ4_XS), block("IQ1_M", 29, Ggml::IQ1_M),
    block("TQ1_0", 34, Ggml::TQ1_0), block("TQ2_0", 35, Ggml::TQ2_0), block("MXFP4", 39, Ggml::MXFP4),
    block("NVFP4", 40, Ggml::NVFP4), block("Q1_0", 41, Ggml::Q1_0),
];

impl Codec {
    pub const F32: Self = Self::Dense(DType::F32);

    /// By GGML's number for the type.
    pub fn from_wire_id(id: u32) -> Option<Self> {
        Some(Self::Dense(match id {
            0 => DType::F32,
            1 => DType::F16,
            24 => DType::I8,
            25 => DType::I16,
            26 => DType::I32,
            27 => DType::I64,
            28 => DType::F64,
            30 => DType::BF16,
            _ => return BLOCK_TYPES.iter().find(|kind| kind.wire_id == id).map(Self::Blocks),
        }))
    }

    pub fn block_values(self) -> u64 {
        match self {
            Self::Dense(_) => 1,
            Self::Blocks(kind) => kind.ggml.block_size() as u64,
        }
    }

    pub fn block_bytes(self) -> u64 {
        match self {
            Self::Dense(dtype) => dtype.size() as u64,
            Self::Blocks(kind) => kind.ggml.type_size().expect("every listed type has a size") as u64,
        }
    }

    /// Whether the last axis holds a whole number of blocks.
    pub fn fits(self, shape: &[u64]) -> bool {
        shape.last().unwrap_or(&1).is_multiple_of(self.block_values())
    }

    /// `None` past u64.
    pub fn byte_len(self, shape: &[u64]) -> Option<u64> {
        (value_count(shape)? / self.block_values()).checked_mul(self.block_bytes())
    }

    /// The dtype, if it has values that f32 cannot hold, so that [`decode`](Self::decode) only comes near them.
    pub fn wide_dtype(self) -> Option<DType> {
        match self {
            Self::Dense(dtype) if dtype.size() >= 4 && dtype != DType::F32 => Some(dtype),
            _ => None,
        }
    }

    /// Appends the values of whole blocks. Floats of up to 32 bits are exact, NaN payloads included.
    /// A float64 past the range of f32 becomes the largest f32, so that only what is stored as Inf reads as Inf.
    pub fn decode(self, bytes: &[u8], out: &mut Vec<f32>) {
        let singles = |bytes: &[u8], out: &mut Vec<f32>| {
            out.extend(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)))
        };
        let halves = || bytes.as_chunks().0.iter().map(|&value| u16::from_le_bytes(value));
        match self {
            Self::F32 => singles(bytes, out),
            Self::Dense(DType::BF16) => out.extend(halves().map(|bits| f32::from_bits(u32::from(bits) << 16))),
            Self::Dense(DType::F16) => out.extend(halves().map(widen_half)),
            Self::Dense(dtype) => out.extend(
                bytes
                    .chunks_exact(dtype.size())
                    .map(|value| narrow(dtype.decode(value).to_f64())),
            ),
            Self::Blocks(kind) => {
                let count = bytes.len() as u64 / self.block_bytes() * self.block_values();
                anamnesis::dequantize_gguf_blocks::<F32Out, _>(bytes, kind.ggml, count as usize, |block| {
                    singles(block, out);
                    Ok(())
                })
                .expect("whole blocks of a listed type decode");
            }
        }
    }
}

fn narrow(value: f64) -> f32 {
    if value.is_finite() {
        (value as f32).clamp(f32::MIN, f32::MAX)
    } else {
        value as f32
    }
}

/// By bits, since the processor's own conversion would turn a signalling NaN into a quiet one.
fn widen_half(bits: u16) -> f32 {
    const HALF_INFINITY: u32 = 0x7c00 << 13;
    /// 2^112, which is the difference between the two types' exponent biases.
    const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
    let sign = u32::from(bits & 0x8000) << 16;
    let unsigned = u32::from(bits & 0x7fff) << 13;
    let magnitude = if unsigned >= HALF_INFINITY {
        unsigned | f32::INFINITY.to_bits()
    } else {
        (f32::from_bits(unsigned) * REBIAS).to_bits()
    };
    f32::from_bits(sign | magnitude)
}

/// Appends the values rounded to f16 or bf16, to nearest with ties to even; any other dtype is written as f32.
pub fn encode_floats(dtype: DType, values: &[f32], out: &mut Vec<u8>) {
    match dtype {
        DType::F16 => out.extend(values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes())),
        DType::BF16 => out.extend(values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes())),
        _ => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
    }
}

pub fn value_count(shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent))
}

/// Whether the two are the same but for axes of length 1.
pub fn same_but_for_ones(a: &[u64], b: &[u64]) -> bool {
    let is_long = |extent: &&u64| **extent != 1;
    a.iter().filter(is_long).eq(b.iter().filter(is_long))
}

/// GGML's and safetensors' name: `F16`, `Q4_K`.
impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dense(dtype) => f.pad(&dtype.short_name().to_uppercase()),
            Self::Blocks(kind) => f.pad(kind.name),
        }
    }
}

/// The logical f32 hash, which says whether two weights have the same shape and values however they are stored.
pub struct LogicalHasher(Sha256);

impl LogicalHasher {
    /// `None` for rank 0 or no elements, which have no hash.
    pub fn new(shape: &[u64]) -> Option<Self> {
        let count = value_count(shape)?;
        if shape.is_empty() || count == 0 {
            return None;
        }
        let mut hasher = Sha256::new_with_prefix(b"hf2q-framed-f32-le-v1\0");
        hasher.update((shape.len() as u64).to_le_bytes());
        for extent in shape {
            hasher.update(extent.to_le_bytes());
        }
        hasher.update(count.to_le_bytes());
        Some(Self(hasher))
    }

    pub fn update(&mut self, values: &[f32]) {
        let mut bytes = [[0; 4]; 2048];
        for chunk in values.chunks(bytes.len()) {
            for (bytes, value) in bytes.iter_mut().zip(chunk) {
                *bytes = value.to_le_bytes();
            }
            self.0.update(bytes[..chunk.len()].as_flattened());
        }
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_widens_exactly() {
        for bits in 0..=u16::MAX {
            let ours = widen_half(bits);
            let theirs = f16::from_bits(bits).to_f32();
            assert!(
                ours.to_bits() == theirs.to_bits() || (ours.is_nan() && ours.to_bits() | 1 << 22 == theirs.to_bits()),
                "{bits:#x}"
            );
        }
    }

    #[test]
    fn the_logical_hash_covers_the_shape() {
        let hash = |shape: &[u64]| {
            let mut hasher = LogicalHasher::new(shape).unwrap();
            hasher.update(&[1.0, -2.0, 0.5, 0.0, -0.0, 3.25]);
            hasher.finish().short()
        };
        assert_eq!([hash(&[2, 3]), hash(&[2, 1, 3])], ["26bb20b3", "43a2f6b7"]);
    }
}
