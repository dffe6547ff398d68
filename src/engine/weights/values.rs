//! A weight as a recipe from which any run of its values can be computed, so that none need be held whole.

use std::{iter, ops::Range, sync::Arc};

use super::{
    amax7,
    stored::{Location, Stored},
    transpose::Transposition,
};
use crate::{
    engine::context::{Cancelled, Progress},
    format::{
        files::Mapped,
        weights::{Entry, WeightFile, WeightSet},
    },
    tensor::{Codec, DType, Distance, Tensor, encode_floats, strides, value_count},
};

/// Values at a time. A multiple of every block size, and small enough to stay in the processor's cache.
pub const CHUNK: usize = 1 << 17;
/// A transpose walks its whole input for each chunk, so it gets few and large ones.
const LARGE_CHUNK: usize = CHUNK << 5;
/// The viewer gets at most this many values of a weight.
const MAX_VIEWED: usize = 1 << 26;

pub struct Values {
    pub len: usize,
    /// How many recipes deep this one is.
    pub depth: usize,
    kind: Kind,
}

enum Kind {
    Stored(Stored),
    Each(Arc<Values>, fn(f32) -> f32),
    Rounded(Arc<Values>, DType),
    Requantized(Arc<Values>),
    /// The pieces in turn, over and over; each with where it ends in one round.
    Pieces(Vec<(usize, Piece)>),
    Transposed(Arc<Values>, Transposition),
}

/// In round `r`, the `len` values of the source from `start + r * stride`; zeros if there is no source.
pub struct Piece {
    source: Option<Arc<Values>>,
    start: usize,
    len: usize,
    stride: usize,
}

impl Piece {
    pub fn zeros(len: usize) -> Self {
        Self { source: None, start: 0, len, stride: 0 }
    }

    /// The next `len` values of the source in each round.
    pub fn rows(source: &Arc<Values>, len: usize) -> Self {
        Self::strided(source, 0..len, len)
    }

    fn strided(source: &Arc<Values>, first: Range<usize>, stride: usize) -> Self {
        Self {
            source: Some(source.clone()),
            start: first.start,
            len: first.len(),
            stride,
        }
    }
}

/// Whether the type holds a weight as it is. A float of 8 bits needs a scale beside it.
pub fn is_unscaled_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() > 1
}

/// The chunks of a range, in order.
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Where values come from.
impl Values {
    /// The file must hold `len` values, in whole blocks, from the offset on.
    pub fn in_file(file: &Mapped, offset: u64, codec: Codec, len: u64) -> Arc<Self> {
        Self::stored(len as usize, codec, Location::File { file: file.clone(), offset: offset as usize })
    }

    fn stored(len: usize, codec: Codec, location: Location) -> Arc<Self> {
        let kind = Kind::Stored(Stored { codec, location });
        Arc::new(Self { len, depth: 0, kind })
    }

    /// A tensor of a GGUF or safetensors file. `None` if it cannot be decoded.
    pub fn of_entry(file: &WeightFile, entry: &Entry) -> Option<Arc<Self>> {
        Some(Self::in_file(&file.file, entry.offset, file.codec_of(entry)?, value_count(&entry.shape)?))
    }

    /// `None` if the tensor cannot be decoded.
    pub fn in_set(set: &WeightSet, tensor: usize) -> Option<Arc<Self>> {
        Self::of_entry(set.file_of(tensor), set.entry(tensor))
    }

    /// Such as an ONNX initializer. Its bytes are not copied.
    pub fn of_tensor(tensor: &Tensor) -> Arc<Self> {
        Self::stored(tensor.len(), Codec::Dense(tensor.dtype()), Location::Memory(tensor.bytes().clone()))
    }

    /// The pieces in turn, over and over, until there are `len` values.
    pub fn pieces(len: usize, pieces: impl IntoIterator<Item = Piece>) -> Arc<Self> {
        let mut with_ends = Vec::new();
        let mut end = 0;
        let mut depth = 0;
        for piece in pieces {
            end += piece.len;
            depth = depth.max(piece.source.as_ref().map_or(0, |source| source.depth + 1));
            with_ends.push((end, piece));
        }
        Arc::new(Self { len, depth, kind: Kind::Pieces(with_ends) })
    }

    pub fn zeros(len: usize) -> Arc<Self> {
        Self::pieces(len, [Piece::zeros(len)])
    }

    pub fn concatenated(parts: &[Arc<Self>]) -> Arc<Self> {
        let len = parts.iter().map(|part| part.len).sum();
        Self::pieces(len, parts.iter().map(|part| Piece::rows(part, part.len)))
    }
}

/// What can be made of them.
impl Values {
    fn derived(&self, kind: Kind) -> Arc<Self> {
        Arc::new(Self { len: self.len, depth: self.depth + 1, kind })
    }

    pub fn each(self: &Arc<Self>, change: fn(f32) -> f32) -> Arc<Self> {
        self.derived(Kind::Each(self.clone(), change))
    }

    pub fn rounded(self: &Arc<Self>, dtype: DType) -> Arc<Self> {
        if dtype == DType::F32 {
            return self.clone();
        }
        self.derived(Kind::Rounded(self.clone(), dtype))
    }

    /// Through `qwen35_load_q4_amax7_v1`.
    pub fn requantized(self: &Arc<Self>) -> Arc<Self> {
        self.derived(Kind::Requantized(self.clone()))
    }

    /// Axis `i` of the result is axis `order[i]` of this, whose shape is given.
    pub fn transposed(self: &Arc<Self>, shape: Vec<usize>, order: Vec<usize>) -> Arc<Self> {
        self.derived(Kind::Transposed(self.clone(), Transposition { shape, order }))
    }

    /// In each head, the rows of its two halves take turns, as llama.cpp stores q and k.
    /// `None` unless there are whole heads.
    pub fn interleaved(self: &Arc<Self>, rows: usize, head_rows: usize) -> Option<Arc<Self>> {
        let fits = self.len > 0 && head_rows > 0 && head_rows.is_multiple_of(2) && rows.is_multiple_of(head_rows);
        fits.then(|| self.transposed(vec![rows / head_rows, 2, head_rows / 2, self.len / rows], vec![0, 2, 1, 3]))
    }

    /// These rows of values that have `row_count` of them.
    pub fn rows(self: &Arc<Self>, rows: Range<usize>, row_count: usize) -> Arc<Self> {
        let width = self.len / row_count;
        self.strided(rows.start * width..rows.end * width, 0, rows.len() * width)
    }

    /// The values of the first run, and as many again every `stride` values, until there are `total`.
    pub fn strided(self: &Arc<Self>, first: Range<usize>, stride: usize, total: usize) -> Arc<Self> {
        Self::pieces(total, [Piece::strided(self, first, stride)])
    }
}

/// Reading them.
impl Values {
    /// Appends the values in the range.
    pub fn read(&self, range: Range<usize>, out: &mut Vec<f32>) {
        let from = out.len();
        match &self.kind {
            Kind::Stored(stored) => read_blocks(stored.codec, range, out, |whole_blocks, out| {
                stored.visit(whole_blocks, |bytes| stored.codec.decode(bytes, out));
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
            Kind::Requantized(input) => read_blocks(amax7::codec(), range, out, |whole_blocks, out| {
                amax7::codec().decode(&amax7::encode(&input.floats(whole_blocks)), out);
            }),
            Kind::Pieces(pieces) => read_pieces(pieces, range, out),
            Kind::Transposed(input, transposition) => transposition.read(range, out, |run, out| input.read(run, out)),
        }
    }

    /// The values in the range, or as many of them as there are.
    pub fn floats(&self, range: Range<usize>) -> Vec<f32> {
        let mut floats = Vec::new();
        self.read(range.start..range.end.min(self.len), &mut floats);
        floats
    }

    /// Shows each chunk's range and values in turn.
    pub fn scan(&self, progress: &Progress, mut visit: impl FnMut(Range<usize>, &[f32])) -> Result<(), Cancelled> {
        let size = if self.is_transposed() { LARGE_CHUNK } else { CHUNK };
        let mut values = Vec::new();
        for range in chunks(0..self.len, size) {
            values.clear();
            self.read(range.clone(), &mut values);
            visit(range, &values);
            progress.advance(values.len() as u64)?;
        }
        self.release();
        Ok(())
    }

    fn is_transposed(&self) -> bool {
        match &self.kind {
            Kind::Each(input, _) | Kind::Rounded(input, _) | Kind::Requantized(input) => input.is_transposed(),
            Kind::Transposed(..) => true,
            Kind::Stored(_) | Kind::Pieces(_) => false,
        }
    }

    /// Shows each chunk of the other values beside as many of the reference, with the index of the first.
    pub fn scan_pairs(
        reference: &Self,
        other: &Self,
        progress: &Progress,
        mut visit: impl FnMut(usize, &[f32], &[f32]),
    ) -> Result<(), Cancelled> {
        let mut expected = Vec::new();
        other.scan(progress, |range, found| {
            expected.clear();
            reference.read(range.clone(), &mut expected);
            visit(range.start, &expected, found);
        })
    }

    /// Both have the same length.
    pub fn distance(reference: &Self, other: &Self, progress: &Progress) -> Result<Distance, Cancelled> {
        let mut distance = Distance::default();
        progress.expect(other.len as u64);
        Self::scan_pairs(reference, other, progress, |_, expected, found| distance.add_slices(expected, found))?;
        Ok(distance)
    }

    pub fn is_all(&self, number: f32) -> bool {
        chunks(0..self.len, CHUNK).all(|range| self.floats(range).iter().all(|&value| value == number))
    }

    /// Lets go of the pages that reading it has left mapped.
    pub fn release(&self) {
        match &self.kind {
            Kind::Stored(stored) => stored.release(self.len),
            Kind::Each(input, _) | Kind::Rounded(input, _) | Kind::Requantized(input) | Kind::Transposed(input, _) => {
                input.release()
            }
            // A recipe may name one input many times over, so only stored ones are followed from here.
            Kind::Pieces(pieces) => pieces
                .iter()
                .flat_map(|(_, piece)| &piece.source)
                .filter(|source| source.depth <= 1)
                .for_each(|source| source.release()),
        }
    }

    /// Shows the bytes that a chunk from [`scan`](Self::scan) has in this codec, which is dense or the recipe's own.
    pub(super) fn visit_bytes(&self, codec: Codec, range: Range<usize>, values: &[f32], visit: impl FnOnce(&[u8])) {
        match (&self.kind, codec) {
            (Kind::Stored(stored), _) if stored.codec == codec => stored.visit(range, visit),
            (Kind::Requantized(input), Codec::Blocks(_)) => visit(&amax7::encode(&input.floats(range))),
            (_, Codec::Dense(dtype)) => {
                let mut bytes = Vec::new();
                encode_floats(dtype, values, &mut bytes);
                visit(&bytes);
            }
            (_, Codec::Blocks(_)) => unreachable!("only stored and requantised values are replayed into blocks"),
        }
    }

    /// The stored numbers, if they are of a type that f32 cannot hold, and that reading only comes near.
    pub(super) fn wide(&self, range: Range<usize>) -> Option<Tensor> {
        let Kind::Stored(stored) = &self.kind else { return None };
        let dtype = stored.codec.wide_dtype()?;
        let tensor = Tensor::new(dtype, vec![range.len()], stored.visit(range, <[u8]>::to_vec));
        Some(tensor.expect("as many bytes were taken as the range has"))
    }

    /// The whole, or of a very large weight its first rows.
    pub fn to_tensor(&self, shape: &[u64]) -> Tensor {
        if self.len == 0 {
            return Tensor::from_f32(vec![0], []);
        }
        let whole: Vec<_> = shape.iter().map(|&extent| extent as usize).collect();
        let viewed = |(extent, stride): (&usize, usize)| (MAX_VIEWED / stride).max(1).min(*extent);
        let shape: Vec<_> = iter::zip(&whole, strides(&whole)).map(viewed).collect();
        let count = shape.iter().product();
        if let Some(wide) = self.wide(0..count) {
            return wide.reshaped(shape);
        }
        let mut bytes = Vec::new();
        for range in chunks(0..count, LARGE_CHUNK) {
            encode_floats(DType::F32, &self.floats(range), &mut bytes);
        }
        Tensor::new(DType::F32, shape, bytes).expect("as many values were read as the shape has")
    }
}

/// Has `decode` append the values of the blocks that cover the range, and trims what it gives.
fn read_blocks(
    codec: Codec,
    range: Range<usize>,
    out: &mut Vec<f32>,
    decode: impl FnOnce(Range<usize>, &mut Vec<f32>),
) {
    let block = codec.block_values() as usize;
    let skipped = range.start % block;
    let from = out.len();
    decode(range.start - skipped..range.end.next_multiple_of(block), out);
    out.drain(from..from + skipped);
    out.truncate(from + range.len());
}

fn read_pieces(pieces: &[(usize, Piece)], mut range: Range<usize>, out: &mut Vec<f32>) {
    let round_len = pieces.last().map_or(1, |&(end, _)| end);
    while !range.is_empty() {
        let round = range.start / round_len;
        let within_round = range.start % round_len;
        let (end, piece) = &pieces[pieces.partition_point(|&(end, _)| end <= within_round)];
        let left_in_piece = end - within_round;
        let start = piece.start + round * piece.stride + (piece.len - left_in_piece);
        let count = range.len().min(left_in_piece);
        match &piece.source {
            Some(source) => source.read(start..start + count, out),
            None => out.resize(out.len() + count, 0.0),
        }
        range.start += count;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn counting(shape: &[usize]) -> Tensor {
        Tensor::from_f32(shape.to_vec(), (0..shape.iter().product()).map(|index: usize| index as f32))
    }

    #[test]
    fn rows_strides_and_joins_take_the_values_that_they_name() {
        let values = Values::of_tensor(&counting(&[12]));
        let joined = Values::concatenated(&[values.rows(5..6, 6), Values::zeros(1), values.strided(1..3, 4, 6)]);
        assert_eq!(joined.floats(0..99), [10.0, 11.0, 0.0, 1.0, 2.0, 5.0, 6.0, 9.0, 10.0]);
        assert_eq!(joined.floats(4..6), [2.0, 5.0]);
    }

    #[test]
    fn a_wide_type_is_viewed_exactly() {
        let tensor = Tensor::from_i64(vec![1, 2], [i64::MAX, -1]);
        assert_eq!(Values::of_tensor(&tensor).to_tensor(&[1, 2]), tensor);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_run_of_a_transpose_is_that_run_of_the_whole(
            shape in prop::collection::vec(1..5usize, 4),
            order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
            ends: [Index; 2],
        ) {
            let whole = counting(&shape);
            let mut ends = ends.map(|end| end.index(whole.len() + 1));
            ends.sort();
            let expected = whole.permuted(&order).to_f32();
            let read = Values::of_tensor(&whole).transposed(shape, order).floats(ends[0]..ends[1]);
            prop_assert_eq!(read, &expected[ends[0]..ends[1]]);
        }
    }
}
