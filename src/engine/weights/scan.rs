//! One pass over a weight: its two digests and its statistics.

use rayon::prelude::*;
use sha2::{Digest as _, Sha256};

use super::{Values, rules::WEIGHTS_NONFINITE};
use crate::{
    engine::task::{Cancelled, Progress},
    finding::Finding,
    format::{
        files::Mapped,
        weights::{Entry, WeightFile},
    },
    tensor::{Codec, DType, Digest, LogicalHasher, Stats, Tally, value_count},
};

const CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Digests {
    pub bytes: Digest,
    /// `None` for rank 0 or no elements.
    pub logical: Option<Digest>,
}

#[derive(Clone, Copy)]
pub struct Measured {
    pub digests: Option<Digests>,
    pub stats: Stats,
}

pub fn file_digest(file: &Mapped, progress: &Progress) -> Result<Digest, Cancelled> {
    let mut hasher = Sha256::new();
    for start in (0..file.len()).step_by(CHUNK_BYTES) {
        let end = file.len().min(start + CHUNK_BYTES);
        file.visit(start..end, |bytes| hasher.update(bytes));
        progress.advance((end - start) as u64 / 4)?;
    }
    Ok(Digest(hasher.finalize().into()))
}

/// `also` sees each chunk of values too.
pub fn digests(
    values: &Values,
    codec: Codec,
    shape: &[u64],
    progress: &Progress,
    mut also: impl FnMut(&[f32]),
) -> Result<Digests, Cancelled> {
    let (mut bytes, mut logical) = (Sha256::new(), LogicalHasher::new(shape));
    values.scan(progress, |range, chunk| {
        values.visit_bytes(codec, range, chunk, |encoded| bytes.update(encoded));
        logical.iter_mut().for_each(|hasher| hasher.update(chunk));
        also(chunk);
    })?;
    Ok(Digests {
        bytes: Digest(bytes.finalize().into()),
        logical: logical.map(LogicalHasher::finish),
    })
}

impl Values {
    /// `None` if the tensor cannot be decoded.
    pub fn of_entry(file: &WeightFile, entry: &Entry) -> Option<std::sync::Arc<Self>> {
        Some(Self::stored(&file.file, entry.offset, file.codec_of(entry)?, value_count(&entry.shape)?))
    }
}

/// `None` if the tensor cannot be decoded.
pub fn measure_entry(
    file: &WeightFile,
    entry: &Entry,
    with_digests: bool,
    progress: &Progress,
) -> Result<Option<Measured>, Cancelled> {
    let Some((values, codec)) = Values::of_entry(file, entry).zip(entry.codec) else {
        return Ok(None);
    };
    if let Some(dtype) = codec.wide_dtype() {
        return measure_wide(&values, dtype, &entry.shape, with_digests, progress).map(Some);
    }
    let mut tally = Tally::default();
    let mut count = |chunk: &[f32]| chunk.iter().for_each(|&value| tally.add(value.into()));
    let digests = match with_digests {
        true => Some(digests(&values, codec, &entry.shape, progress, count)?),
        false => values.scan(progress, |_, chunk| count(chunk)).map(|()| None)?,
    };
    Ok(Some(Measured { digests, stats: tally.stats() }))
}

/// Takes each value from its stored bytes, since f32 cannot hold it.
fn measure_wide(
    values: &Values,
    dtype: DType,
    shape: &[u64],
    with_digests: bool,
    progress: &Progress,
) -> Result<Measured, Cancelled> {
    let mut tally = Tally::default();
    let mut byte_hasher = Sha256::new();
    let mut logical_hasher = LogicalHasher::new(shape);
    values.scan(progress, |range, chunk| {
        values.visit_bytes(Codec::Dense(dtype), range, chunk, |bytes| {
            let exact = bytes.chunks_exact(dtype.size()).map(|element| dtype.decode(element).to_f64());
            exact.clone().for_each(|value| tally.add(value));
            if with_digests {
                // The logical hash is defined over a plain cast to f32.
                let cast: Vec<f32> = exact.map(|value| value as f32).collect();
                logical_hasher.iter_mut().for_each(|hasher| hasher.update(&cast));
                byte_hasher.update(bytes);
            }
        });
    })?;
    let bytes = Digest(byte_hasher.finalize().into());
    let logical = logical_hasher.map(LogicalHasher::finish);
    Ok(Measured {
        digests: with_digests.then_some(Digests { bytes, logical }),
        stats: tally.stats(),
    })
}

pub fn measure_file(
    file: &WeightFile,
    with_digests: bool,
    progress: &Progress,
) -> Result<Vec<Option<Measured>>, Cancelled> {
    // Overlapping tensors could make a small file claim any amount of work, so only as many bytes are read as it has twice over.
    let mut allowance = 2 * file.file.len() as u64;
    let mut afford = |entry: &Entry| allowance.checked_sub(entry.byte_len).map(|left| allowance = left).is_some();
    let entries: Vec<_> = file
        .tensors
        .iter()
        .map(|entry| Some(entry).filter(|entry| file.codec_of(entry).is_some() && afford(entry)))
        .collect();
    progress.expect(entries.iter().flatten().filter_map(|entry| value_count(&entry.shape)).sum());
    entries
        .par_iter()
        .with_max_len(1)
        .map(|entry| entry.map_or(Ok(None), |entry| measure_entry(file, entry, with_digests, progress)))
        .collect()
}

pub fn nonfinite_findings(file: &WeightFile, measured: &[Option<Measured>]) -> Vec<Finding> {
    let finding = |(entry, measured): (&Entry, &Option<Measured>)| {
        let (stats, codec) = (measured.as_ref()?.stats, entry.codec?);
        let (first, width) = (stats.first_nonfinite? as u64, entry.shape.last().copied().unwrap_or(1));
        let offset = entry.offset + first / codec.block_values() * codec.block_bytes();
        let what = match codec {
            Codec::Dense(_) => format!("has non-finite values, {}; the first", stats.nonfinite_text()?),
            Codec::Blocks(_) => {
                format!("has non-finite block scales, which give {}; the first block", stats.nonfinite_text()?)
            }
        };
        let message = format!(
            "the tensor `{:.300}` {what} is in row {}, column {}, at byte {offset} of the file",
            entry.name,
            first / width,
            first % width
        );
        Some(Finding::error(&WEIGHTS_NONFINITE, message).about(&entry.name))
    };
    file.tensors.iter().zip(measured).filter_map(finding).collect()
}
