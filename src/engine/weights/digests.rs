//! The digests of files, and the two digests of a weight: of its bytes, and of its values however they are stored.

use std::ops::Range;

use sha2::{Digest as _, Sha256};

use super::values::{Values, chunks};
use crate::{
    engine::context::{Cancelled, Progress},
    format::files::Mapped,
    tensor::{Codec, Digest, LogicalHasher},
};

pub(super) const CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Digests {
    pub bytes: Digest,
    /// `None` for rank 0 or no elements.
    pub logical: Option<Digest>,
}

/// Takes both digests of a weight, from the chunks of one scan.
pub(super) struct Hasher<'a> {
    values: &'a Values,
    codec: Codec,
    bytes: Sha256,
    logical: Option<LogicalHasher>,
}

impl<'a> Hasher<'a> {
    pub fn new(values: &'a Values, codec: Codec, shape: &[u64]) -> Self {
        Self {
            values,
            codec,
            bytes: Sha256::new(),
            logical: LogicalHasher::new(shape),
        }
    }

    pub fn update(&mut self, range: Range<usize>, chunk: &[f32]) {
        self.values
            .visit_bytes(self.codec, range.clone(), chunk, |bytes| self.bytes.update(bytes));
        if let Some(logical) = &mut self.logical {
            update_logical(logical, self.values, range, chunk);
        }
    }

    pub fn finish(self) -> Digests {
        Digests {
            bytes: Digest(self.bytes.finalize().into()),
            logical: self.logical.map(LogicalHasher::finish),
        }
    }
}

/// The logical hash is defined over a plain cast to f32, by which a large float64 becomes infinite.
fn update_logical(hasher: &mut LogicalHasher, values: &Values, range: Range<usize>, chunk: &[f32]) {
    match values.wide(range) {
        Some(wide) => hasher.update(&wide.to_f32()),
        None => hasher.update(chunk),
    }
}

pub fn digests(values: &Values, codec: Codec, shape: &[u64], progress: &Progress) -> Result<Digests, Cancelled> {
    let mut hasher = Hasher::new(values, codec, shape);
    values.scan(progress, |range, chunk| hasher.update(range, chunk))?;
    Ok(hasher.finish())
}

/// `None` for rank 0 or no elements.
pub(super) fn logical_hash(values: &Values, shape: &[u64], progress: &Progress) -> Result<Option<Digest>, Cancelled> {
    let Some(mut hasher) = LogicalHasher::new(shape) else {
        return Ok(None);
    };
    values.scan(progress, |range, chunk| update_logical(&mut hasher, values, range, chunk))?;
    Ok(Some(hasher.finish()))
}

/// What hashing so many bytes adds to a progress that counts f32 values.
pub fn cost_of_bytes(count: usize) -> u64 {
    (count / size_of::<f32>()) as u64
}

pub fn file_digest(file: &Mapped, progress: &Progress) -> Result<Digest, Cancelled> {
    let mut hasher = Sha256::new();
    for range in chunks(0..file.len(), CHUNK_BYTES) {
        file.visit(range.clone(), |bytes| hasher.update(bytes));
        progress.advance(cost_of_bytes(range.len()))?;
    }
    Ok(Digest(hasher.finalize().into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{DType, Scalar, Tensor};

    #[test]
    fn the_logical_hash_is_the_same_in_every_type() {
        let hash = |dtype, numbers: [f64; 2]| {
            let values = Values::of_tensor(&Tensor::from_scalars(dtype, vec![2], numbers.map(Scalar::Float)));
            logical_hash(&values, &[2], &Progress::default()).unwrap().unwrap().to_string()
        };
        let single = hash(DType::F32, [1.5, f64::INFINITY]);
        assert_eq!(hash(DType::F16, [1.5, f64::INFINITY]), single);
        assert_eq!(hash(DType::F64, [1.5, 1e300]), single);
        assert_ne!(hash(DType::F32, [1.5, f32::MAX.into()]), single);
    }
}
