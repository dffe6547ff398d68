//! A matrix in fewer bits, in the layouts that ONNX Runtime's kernels read.

use std::iter::zip;

use half::f16;
use rayon::prelude::*;

use super::{rung::Storage, weights::Weight};
use crate::tensor::{DType, Tensor};

/// The codes that a block's extreme may be aimed at. Past 8 it is clipped, which leaves finer steps for the rest.
const AIMS_OF_EXTREME: [f32; 8] = [7.0, 7.3, 7.6, 7.8, 8.0, 8.2, 8.5, 9.0];
const LARGEST_INT8: f32 = 127.0;
/// The compiler adds up this many sums at once.
const LANES: usize = 8;

#[derive(Clone)]
pub struct Encoded {
    pub storage: Storage,
    /// `[rows, blocks, bytes]` of unsigned codes around the middle one, or else `[rows, width]`.
    pub codes: Tensor,
    /// `[rows, blocks]` in float16, or `[rows, 1]` in float32. Floats have none.
    pub scales: Option<Tensor>,
}

/// To the nearest integer, for sizes under 2^22. Unlike `round`, this needs no call on a processor of the base line.
fn rounded(value: f32) -> f32 {
    const SHIFT: f32 = 12_582_912.0;
    (value + SHIFT) - SHIFT
}

fn absmax(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

fn code(value: f32, scale: f32, bits: usize) -> f32 {
    let half_range = (1 << (bits - 1)) as f32;
    if scale == 0.0 {
        0.0
    } else {
        rounded((value / scale).clamp(-half_range, half_range - 1.0))
    }
}

/// The one with the least error, where each element counts by its importance.
/// Its sign gives the extreme the longer side.
fn four_bit_scale(block: &[f32], importance: &[f32]) -> f32 {
    let extreme = block.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
    let mut best = (0.0, 0.0);
    for aim in AIMS_OF_EXTREME {
        let per_unit = -aim / extreme;
        let (mut products, mut squares) = ([0.0f32; LANES], [0.0f32; LANES]);
        for (values, importance) in zip(block.as_chunks::<LANES>().0, importance.as_chunks::<LANES>().0) {
            for lane in 0..LANES {
                let code = rounded((values[lane] * per_unit).clamp(-8.0, 7.0));
                products[lane] += importance[lane] * code * values[lane];
                squares[lane] += importance[lane] * code * code;
            }
        }
        let [products, squares] = [products, squares].map(|lanes| lanes.iter().sum::<f32>());
        // By least squares, for these codes. A block of zeros gives NaN, which is never the best.
        let scale = products / squares;
        if scale * products > best.0 {
            best = (scale * products, scale);
        }
    }
    best.1
}

/// Without VNNI, an x86 processor adds two products of bytes in 16 bits, and saturates. Under this scale it cannot.
fn scale_for_pairs(row: &[f32]) -> f32 {
    let largest_sum = row
        .windows(2)
        .fold(absmax(row), |most, pair| most.max((pair[0] + pair[1]).abs()));
    largest_sum / LARGEST_INT8
}

/// The codes and the scales of one row, as bytes.
fn encode_row(row: &[f32], storage: Storage, block: usize, importance: &[f32]) -> (Vec<u8>, Vec<u8>) {
    let (mut codes, mut scales) = (Vec::with_capacity(row.len() * storage.bits() / 8), Vec::new());
    match storage {
        Storage::Int4Blocks => {
            for (block, importance) in zip(row.chunks(block), importance.chunks(block)) {
                let scale = f16::from_f32(four_bit_scale(block, importance));
                scales.extend(scale.to_le_bytes());
                let scale = scale.to_f32();
                let nibble = |value| (code(value, scale, 4) + 8.0) as u8;
                codes.extend(block.as_chunks().0.iter().map(|&[low, high]| nibble(low) | nibble(high) << 4));
            }
        }
        Storage::Int8Blocks => {
            for block in row.chunks(block) {
                let scale = f16::from_f32(absmax(block) / LARGEST_INT8);
                scales.extend(scale.to_le_bytes());
                let scale = scale.to_f32();
                codes.extend(block.iter().map(|&value| (code(value, scale, 8) + 128.0) as u8));
            }
        }
        Storage::Int8Pairs | Storage::Int8Channels => {
            let scale = if storage == Storage::Int8Pairs {
                scale_for_pairs(row)
            } else {
                absmax(row) / LARGEST_INT8
            };
            scales.extend(scale.to_le_bytes());
            codes.extend(row.iter().map(|&value| (code(value, scale, 8) as i8).cast_unsigned()));
        }
        Storage::Float16 => codes.extend(row.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes())),
        Storage::Float32 => codes.extend(row.iter().flat_map(|value| value.to_le_bytes())),
    }
    (codes, scales)
}

fn decode_row(codes: &[u8], scales: &[u8], storage: Storage, out: &mut [f32]) {
    let halves = |bytes| <[u8]>::as_chunks(bytes).0.iter().map(|&half| f16::from_le_bytes(half).to_f32());
    let singles = |bytes| <[u8]>::as_chunks(bytes).0.iter().map(|&single| f32::from_le_bytes(single));
    match storage {
        Storage::Int4Blocks | Storage::Int8Blocks => {
            let blocks = scales.len() / DType::F16.size();
            let pieces = zip(codes.chunks(codes.len() / blocks), out.chunks_mut(out.len() / blocks));
            for ((codes, out), scale) in pieces.zip(halves(scales)) {
                if storage == Storage::Int8Blocks {
                    zip(out, codes).for_each(|(out, &code)| *out = (f32::from(code) - 128.0) * scale);
                    continue;
                }
                for (pair, code) in zip(out.as_chunks_mut().0, codes) {
                    *pair = [code & 15, code >> 4].map(|nibble| (f32::from(nibble) - 8.0) * scale);
                }
            }
        }
        Storage::Int8Pairs | Storage::Int8Channels => {
            let scale = singles(scales).next().unwrap_or_default();
            zip(out, codes).for_each(|(out, code)| *out = f32::from(code.cast_signed()) * scale);
        }
        Storage::Float16 => zip(out, halves(codes)).for_each(|(out, value)| *out = value),
        Storage::Float32 => zip(out, singles(codes)).for_each(|(out, value)| *out = value),
    }
}

impl Encoded {
    /// `importance` has a figure for each column.
    pub fn of(weight: &Weight, values: &[f32], storage: Storage, importance: &[f32]) -> Self {
        let &Weight { rows, width, .. } = weight;
        let block = weight.block.unwrap_or(width);
        let encode = |row| encode_row(row, storage, block, importance);
        let (codes, scales): (Vec<_>, Vec<_>) = values.par_chunks(width).map(encode).unzip();
        let tensor = |dtype, shape: &[usize], rows: Vec<Vec<u8>>| {
            Tensor::new(dtype, shape.to_vec(), rows.concat()).expect("each row has the size of its storage")
        };
        let (codes, scales) = match storage {
            Storage::Int4Blocks | Storage::Int8Blocks => (
                tensor(DType::U8, &[rows, width / block, block * storage.bits() / 8], codes),
                Some(tensor(DType::F16, &[rows, width / block], scales)),
            ),
            Storage::Int8Pairs | Storage::Int8Channels => {
                (tensor(DType::I8, &[rows, width], codes), Some(tensor(DType::F32, &[rows, 1], scales)))
            }
            Storage::Float16 => (tensor(DType::F16, &[rows, width], codes), None),
            Storage::Float32 => (tensor(DType::F32, &[rows, width], codes), None),
        };
        Self { storage, codes, scales }
    }

    /// The floats that it stands for, row by row.
    pub fn decoded(&self, weight: &Weight) -> Vec<f32> {
        let scales = self.scales.as_ref().map_or(&[][..], |scales| scales.bytes());
        let codes = &self.codes.bytes()[..];
        let of_row = |bytes: &[u8], row: usize| {
            let len = bytes.len() / weight.rows;
            row * len..(row + 1) * len
        };
        let mut values = vec![0.0; weight.len()];
        values.par_chunks_mut(weight.width).enumerate().for_each(|(row, out)| {
            decode_row(&codes[of_row(codes, row)], &scales[of_row(scales, row)], self.storage, out);
        });
        values
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn round_trip(row: &[f32], storage: Storage, importance: &[f32]) -> Vec<f32> {
        let (codes, scales) = encode_row(row, storage, 32, importance);
        let mut decoded = vec![f32::NAN; row.len()];
        decode_row(&codes, &scales, storage, &mut decoded);
        decoded
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn no_element_moves_by_more_than_a_step(row in prop::collection::vec(-3f32..3.0, 64)) {
            for (storage, steps) in [
                (Storage::Int4Blocks, 4.0),
                (Storage::Int8Pairs, 126.0),
                (Storage::Int8Channels, 250.0),
                (Storage::Int8Blocks, 250.0),
                (Storage::Float16, 2000.0),
            ] {
                for (exact, decoded) in zip(&row, round_trip(&row, storage, &[1.0; 64])) {
                    prop_assert!((exact - decoded).abs() <= absmax(&row) / steps, "{storage:?}");
                }
            }
        }

        #[test]
        fn two_products_of_neighbours_fit_16_bits(row in prop::collection::vec(-3f32..3.0, 64)) {
            let (codes, _) = encode_row(&row, Storage::Int8Pairs, 32, &[]);
            for pair in codes.windows(2) {
                let sum = i32::from(pair[0].cast_signed()) + i32::from(pair[1].cast_signed());
                prop_assert!(i16::try_from(255 * sum).is_ok());
            }
        }
    }

    #[test]
    fn zeros_stay_zeros() {
        for storage in [Storage::Int4Blocks, Storage::Int8Pairs, Storage::Int8Blocks] {
            assert_eq!(round_trip(&[0.0; 32], storage, &[1.0; 32]), [0.0; 32]);
        }
    }
}
