//! A weight as a recipe from which any run of its values can be computed, so that none need be held whole.

use std::{ops::Range, sync::Arc};

use half::f16;

use crate::{
    engine::task::{Cancelled, Progress},
    format::files::Mapped,
    tensor::{Codec, DType, Distance, Tensor, encode_floats, strides},
};

/// Values at a time. A multiple of every block size, and small enough to stay in the processor's cache.
pub const CHUNK: usize = 1 << 17;
/// The viewer gets at most this many values of a weight.
const MAX_VIEWED: usize = 1 << 26;
const Q4_0: u32 = 2;

pub struct Values {
    pub len: usize,
    /// How many recipes deep this one is.
    pub depth: usize,
    kind: Kind,
}

enum Kind {
    Stored {
        file: Mapped,
        offset: usize,
        codec: Codec,
    },
    Each(Arc<Values>, fn(f32) -> f32),
    Rounded(Arc<Values>, DType),
    Requantized(Arc<Values>),
    /// The pieces in turn, over and over; each with where it ends in one round.
    Pieces(Vec<(usize, Piece)>),
    Transposed {
        input: Arc<Values>,
        shape: Vec<usize>,
        order: Vec<usize>,
    },
}

/// In round `r`, the `len` values of the source from `start + r * stride`; zeros if there is no source.
pub struct Piece {
    pub source: Option<Arc<Values>>,
    pub start: usize,
    pub len: usize,
    pub stride: usize,
}

impl Values {
    /// The file must hold `len` values, in whole blocks, from the offset on.
    pub fn stored(file: &Mapped, offset: u64, codec: Codec, len: u64) -> Arc<Self> {
        Arc::new(Self {
            len: len as usize,
            depth: 0,
            kind: Kind::Stored { file: file.clone(), offset: offset as usize, codec },
        })
    }

    fn derived(&self, kind: Kind) -> Arc<Self> {
        Arc::new(Self { len: self.len, depth: self.depth + 1, kind })
    }

    pub fn each(self: &Arc<Self>, change: fn(f32) -> f32) -> Arc<Self> {
        self.derived(Kind::Each(self.clone(), change))
    }

    pub fn rounded(self: &Arc<Self>, dtype: DType) -> Arc<Self> {
        if dtype == DType::F32 {
            self.clone()
        } else {
            self.derived(Kind::Rounded(self.clone(), dtype))
        }
    }

    /// Through `qwen35_load_q4_amax7_v1`.
    pub fn requantized(self: &Arc<Self>) -> Arc<Self> {
        self.derived(Kind::Requantized(self.clone()))
    }

    /// Axis `i` of the result is axis `order[i]` of this, whose shape is given.
    pub fn transposed(self: &Arc<Self>, shape: Vec<usize>, order: Vec<usize>) -> Arc<Self> {
        self.derived(Kind::Transposed { input: self.clone(), shape, order })
    }

    /// In each head, the rows of its two halves take turns, as llama.cpp stores q and k. `None` unless there are whole heads.
    pub fn interleaved(self: &Arc<Self>, rows: usize, head_rows: usize) -> Option<Arc<Self>> {
        let fits = self.len > 0 && head_rows > 0 && head_rows.is_multiple_of(2) && rows.is_multiple_of(head_rows);
        fits.then(|| self.transposed(vec![rows / head_rows, 2, head_rows / 2, self.len / rows], vec![0, 2, 1, 3]))
    }

    pub fn pieces(len: usize, pieces: impl IntoIterator<Item = Piece>) -> Arc<Self> {
        let mut end = 0;
        let with_end = |piece: Piece| {
            end += piece.len;
            (end, piece)
        };
        let pieces: Vec<_> = pieces.into_iter().map(with_end).collect();
        let depth = pieces
            .iter()
            .filter_map(|(_, piece)| Some(piece.source.as_ref()?.depth + 1))
            .max()
            .unwrap_or(0);
        Arc::new(Self { len, depth, kind: Kind::Pieces(pieces) })
    }

    /// Appends the values in the range.
    pub fn read(&self, range: Range<usize>, out: &mut Vec<f32>) {
        let from = out.len();
        match &self.kind {
            Kind::Stored { file, offset, codec } => in_blocks(*codec, range, out, |_, bytes, out| {
                file.visit(offset + bytes.start..offset + bytes.end, |bytes| codec.decode(bytes, out));
            }),
            Kind::Each(input, change) => {
                input.read(range, out);
                out[from..].iter_mut().for_each(|value| *value = change(*value));
            }
            Kind::Rounded(input, dtype) => {
                let mut bytes = Vec::new();
                input.read(range, out);
                encode_floats(*dtype, &out[from..], &mut bytes);
                out.truncate(from);
                Codec::Dense(*dtype).decode(&bytes, out);
            }
            Kind::Requantized(input) => {
                in_blocks(q4_0(), range, out, |values, _, out| q4_0().decode(&input.encode_amax7(values), out))
            }
            Kind::Pieces(pieces) => read_pieces(pieces, range, out),
            Kind::Transposed { input, shape, order } => read_transposed(input, shape, order, range, out),
        }
    }

    /// Shows each chunk's range and values in turn.
    pub fn scan(&self, progress: &Progress, mut visit: impl FnMut(Range<usize>, &[f32])) -> Result<(), Cancelled> {
        // A transpose walks its whole input for each chunk, so it gets few and large ones.
        let (chunk, mut values) = (
            if self.depth > 0 && self.is_transposed() {
                CHUNK << 5
            } else {
                CHUNK
            },
            Vec::new(),
        );
        for start in (0..self.len).step_by(chunk) {
            let range = start..self.len.min(start + chunk);
            values.clear();
            self.read(range.clone(), &mut values);
            visit(range, &values);
            progress.advance(values.len() as u64)?;
        }
        self.release();
        Ok(())
    }

    pub fn is_all(&self, number: f32) -> bool {
        (0..self.len).step_by(CHUNK).all(|start| {
            let mut values = Vec::new();
            self.read(start..self.len.min(start + CHUNK), &mut values);
            values.iter().all(|&value| value == number)
        })
    }

    /// Lets go of the pages that reading it has left mapped. A small weight leaves that to its larger neighbours.
    pub fn release(&self) {
        match &self.kind {
            Kind::Stored { file, offset, codec } if self.len >= 1 << 12 => {
                file.release(*offset..offset + self.len / codec.block_values() as usize * codec.block_bytes() as usize)
            }
            Kind::Stored { .. } => {}
            Kind::Each(input, _)
            | Kind::Rounded(input, _)
            | Kind::Requantized(input)
            | Kind::Transposed { input, .. } => input.release(),
            // A recipe may name one input many times over, so only stored ones are followed from here.
            Kind::Pieces(pieces) => pieces
                .iter()
                .flat_map(|(_, piece)| &piece.source)
                .filter(|source| source.depth <= 1)
                .for_each(|source| source.release()),
        }
    }

    fn is_transposed(&self) -> bool {
        match &self.kind {
            Kind::Each(input, _) | Kind::Rounded(input, _) | Kind::Requantized(input) => input.is_transposed(),
            kind => matches!(kind, Kind::Transposed { .. }),
        }
    }

    /// Shows the bytes that a chunk from [`scan`](Self::scan) has in this codec, which is dense or the recipe's own.
    pub fn visit_bytes(&self, codec: Codec, range: Range<usize>, values: &[f32], visit: impl FnOnce(&[u8])) {
        match (&self.kind, codec) {
            (Kind::Stored { file, offset, codec: own }, _) if *own == codec => {
                let at = |index: usize| offset + index / codec.block_values() as usize * codec.block_bytes() as usize;
                file.visit(at(range.start)..at(range.end), visit);
            }
            (Kind::Requantized(input), Codec::Blocks(_)) => visit(&input.encode_amax7(range)),
            (_, Codec::Dense(dtype)) => {
                let mut bytes = Vec::new();
                encode_floats(dtype, values, &mut bytes);
                visit(&bytes);
            }
            (_, Codec::Blocks(_)) => unreachable!("only stored and requantised values are replayed into blocks"),
        }
    }

    /// Unlike GGML's own Q4_0 encoder, this divides by the scale before it is rounded to f16.
    fn encode_amax7(&self, range: Range<usize>) -> Vec<u8> {
        let (mut values, mut bytes) = (Vec::new(), Vec::new());
        self.read(range, &mut values);
        for block in values.as_chunks::<32>().0 {
            let largest = block.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
            let scale = if largest == 0.0 { 1.0 } else { largest / 7.0 };
            let code = |value: f32| ((value / scale).round().clamp(-8.0, 7.0) as i8 + 8) as u8;
            bytes.extend(f16::from_f32(scale).to_le_bytes());
            bytes.extend((0..16).map(|index| code(block[index]) | code(block[index + 16]) << 4));
        }
        bytes
    }

    /// The whole, or of a very large weight its first rows.
    pub fn to_tensor(&self, shape: &[u64]) -> Tensor {
        let mut shape: Vec<_> = shape.iter().map(|&extent| extent as usize).collect();
        if self.len == 0 {
            return Tensor::from_f32(vec![0], []);
        }
        for (axis, stride) in strides(&shape).into_iter().enumerate() {
            shape[axis] = shape[axis].min((MAX_VIEWED / stride).max(1));
        }
        if let Kind::Stored { file, offset, codec } = &self.kind
            && let Some(dtype) = codec.wide_dtype()
        {
            let bytes = file[*offset..][..shape.iter().product::<usize>() * dtype.size()].to_vec();
            return Tensor::new(dtype, shape, bytes).expect("as many bytes were taken as the shape has");
        }
        let (count, mut values, mut bytes) = (shape.iter().product::<usize>(), Vec::new(), Vec::new());
        for start in (0..count).step_by(CHUNK << 5) {
            values.clear();
            self.read(start..count.min(start + (CHUNK << 5)), &mut values);
            encode_floats(DType::F32, &values, &mut bytes);
        }
        Tensor::new(DType::F32, shape, bytes).expect("as many values were read as the shape has")
    }

    /// Both have the same length.
    pub fn distance_from(&self, reference: &Self, progress: &Progress) -> Result<Distance, Cancelled> {
        let (mut distance, mut expected) = (Distance::default(), Vec::new());
        progress.expect(self.len as u64);
        self.scan(progress, |range, values| {
            expected.clear();
            reference.read(range, &mut expected);
            expected
                .iter()
                .zip(values)
                .for_each(|(&expected, &value)| distance.add(expected.into(), value.into()));
        })?;
        Ok(distance)
    }
}

/// Whether the type holds a weight as it is. A float of 8 bits needs a scale beside it.
pub fn is_unscaled_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() > 1
}

fn q4_0() -> Codec {
    Codec::from_wire_id(Q4_0).expect("Q4_0 is listed")
}

/// Has `decode` append the blocks that cover the range, given as values and as bytes, and trims what it gives.
fn in_blocks(
    codec: Codec,
    range: Range<usize>,
    out: &mut Vec<f32>,
    decode: impl FnOnce(Range<usize>, Range<usize>, &mut Vec<f32>),
) {
    let (values, bytes, from) = (codec.block_values() as usize, codec.block_bytes() as usize, out.len());
    let (first, last) = (range.start / values, range.end.div_ceil(values));
    decode(first * values..last * values, first * bytes..last * bytes, out);
    out.drain(from..from + range.start % values);
    out.truncate(from + range.len());
}

fn read_pieces(pieces: &[(usize, Piece)], mut range: Range<usize>, out: &mut Vec<f32>) {
    let period = pieces.last().map_or(1, |&(end, _)| end);
    while !range.is_empty() {
        let (round, within) = (range.start / period, range.start % period);
        let (end, piece) = &pieces[pieces.partition_point(|&(end, _)| end <= within)];
        let (start, count) = (
            piece.start + round * piece.stride + (piece.len - (end - within)),
            range.len().min(end - within),
        );
        match &piece.source {
            Some(source) => source.read(start..start + count, out),
            None => out.resize(out.len() + count, 0.0),
        }
        range.start += count;
    }
}

/// Cuts the range into boxes, each of which is a box of the input too.
fn read_transposed(input: &Values, shape: &[usize], order: &[usize], mut range: Range<usize>, out: &mut Vec<f32>) {
    let turned: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    let (steps, input_steps, last) = (strides(&turned), strides(shape), shape.len() - 1);
    while !range.is_empty() {
        let index = |axis: usize| range.start / steps[axis] % turned[axis];
        let outer = (0..last)
            .find(|&axis| range.start.is_multiple_of(steps[axis]) && steps[axis] <= range.len())
            .unwrap_or(last);
        let mut extents = shape.to_vec();
        order[..outer].iter().for_each(|&axis| extents[axis] = 1);
        extents[order[outer]] = (range.len() / steps[outer]).min(turned[outer] - index(outer));
        let corner: usize = (0..=outer).map(|axis| index(axis) * input_steps[order[axis]]).sum();
        let (run_steps, mut values) = (strides(&extents[..last]), Vec::new());
        for run in 0..extents[..last].iter().product() {
            let start = corner
                + (0..last)
                    .map(|axis| run / run_steps[axis] % extents[axis] * input_steps[axis])
                    .sum::<usize>();
            input.read(start..start + extents[last], &mut values);
        }
        range.start += values.len();
        Codec::F32.decode(Tensor::from_f32(extents, values).permuted(order).bytes(), out);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_run_of_a_transpose_is_that_run_of_the_whole(
            shape in prop::collection::vec(1..5usize, 4), order in Just(vec![0, 1, 2, 3]).prop_shuffle(), ends: [prop::sample::Index; 2],
        ) {
            let len = shape.iter().product::<usize>();
            let (whole, file) = (Tensor::from_f32(shape.clone(), (0..len).map(|index| index as f32)), tempfile::NamedTempFile::new().unwrap());
            std::fs::write(&file, whole.bytes()).unwrap();
            let (mut ends, mut read, mut expected) = (ends.map(|end| end.index(len + 1)), Vec::new(), Vec::new());
            ends.sort();
            Codec::F32.decode(whole.permuted(&order).bytes(), &mut expected);
            Values::stored(&Mapped::open(file.path()).unwrap(), 0, Codec::F32, len as u64).transposed(shape, order).read(ends[0]..ends[1], &mut read);
            prop_assert_eq!(read, &expected[ends[0]..ends[1]]);
        }
    }
}
