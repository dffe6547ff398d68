//! One immutable, cheaply copied tensor type, and what can be said about its values.

mod array;
mod codec;
pub mod compare;
mod compound;
mod disk;
mod dtype;
mod growing;
mod layout;
mod literal;
mod notation;
mod picture;
pub mod pooling;
pub mod random;
pub mod relation;
pub mod rows;
mod summary;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

pub use array::NotAnArray;
use bytes::Bytes;
pub use codec::{Codec, LogicalHasher, encode_floats, same_but_for_ones, value_count};
pub use compare::distance::{Distance, Squares};
use compound::Contents;
pub use disk::Spill;
pub use dtype::{DType, Scalar};
pub use growing::{Family, Room};
use half::{bf16, f16};
pub use layout::{coordinates, strides};
pub use literal::{Literal, LiteralError};
pub use notation::{brief, byte_size, counted, dims, duration, percent};
pub use picture::{Picture, ValueRange};
pub use summary::{Digest, Histogram, Stats, Tally};

/// The largest finite float16.
pub const HALF_MAX: f64 = 65504.0;

/// The most that we allocate for a tensor whose size a file or a flag merely claims.
pub const MAX_BUILT_BYTES: usize = 4 << 30;

/// A graph's inputs or outputs, in its order.
pub type NamedTensors = Vec<(String, Tensor)>;

/// Row-major, little-endian elements, which may lie unaligned in a mapped file.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
    /// Set in place of `data` in a tensor that was grown.
    prefix: Option<Box<growing::Prefix>>,
    contents: Contents,
    stats: OnceLock<Stats>,
    digest: OnceLock<Digest>,
    histogram: OnceLock<Box<Histogram>>,
}

impl Inner {
    fn new(dtype: DType, shape: Vec<usize>, data: Bytes, contents: Contents) -> Self {
        Self {
            dtype,
            shape,
            data,
            prefix: None,
            contents,
            stats: OnceLock::new(),
            digest: OnceLock::new(),
            histogram: OnceLock::new(),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SizeError {
    #[error("{dtype}{} takes {needed} bytes, but there are {found}", dims(shape))]
    WrongLength {
        dtype: DType,
        shape: Vec<usize>,
        needed: usize,
        found: usize,
    },
    #[error("{dtype}{} is too large to exist", dims(shape))]
    Overflow { dtype: DType, shape: Vec<usize> },
    #[error("{dtype}{} is past the limit of {} for one tensor", dims(shape), byte_size(MAX_BUILT_BYTES as u64))]
    PastLimit { dtype: DType, shape: Vec<usize> },
}

/// `None` if the count overflows.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    // Zeros are left out of the product so that no stride of an empty tensor can overflow either.
    let product = shape
        .iter()
        .try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { product })
}

pub fn byte_count(dtype: DType, shape: &[usize]) -> Option<usize> {
    element_count(shape)?.checked_mul(dtype.size())
}

impl Tensor {
    pub fn new(dtype: DType, shape: Vec<usize>, data: impl Into<Bytes>) -> Result<Self, SizeError> {
        let data = data.into();
        match byte_count(dtype, &shape) {
            Some(size) if size == data.len() => Ok(Self::from_parts(dtype, shape, data)),
            Some(needed) => Err(SizeError::WrongLength { dtype, shape, needed, found: data.len() }),
            None => Err(SizeError::Overflow { dtype, shape }),
        }
    }

    fn from_parts(dtype: DType, shape: Vec<usize>, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        assert_eq!(byte_count(dtype, &shape), Some(data.len()), "a tensor's data must fit its shape");
        Self::holding(dtype, shape, data, Contents::Numbers)
    }

    fn holding(dtype: DType, shape: Vec<usize>, data: Bytes, contents: Contents) -> Self {
        Self(Arc::new(Inner::new(dtype, shape, data, contents)))
    }

    /// The caller gives exactly as many values as the shape has, each of which `dtype` holds.
    pub fn from_scalars(dtype: DType, shape: Vec<usize>, values: impl IntoIterator<Item = Scalar>) -> Self {
        let mut data = Vec::with_capacity(byte_count(dtype, &shape).unwrap_or(0));
        values.into_iter().for_each(|value| dtype.encode(value, &mut data));
        Self::from_parts(dtype, shape, data)
    }

    pub fn from_i64(shape: Vec<usize>, values: impl IntoIterator<Item = i64>) -> Self {
        Self::from_parts(DType::I64, shape, values.into_iter().flat_map(i64::to_le_bytes).collect::<Vec<_>>())
    }

    pub fn from_f32(shape: Vec<usize>, values: impl IntoIterator<Item = f32>) -> Self {
        Self::from_parts(DType::F32, shape, values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
    }

    pub fn from_bool(shape: Vec<usize>, flag: bool) -> Self {
        Self::from_scalars(DType::Bool, shape, [Scalar::Bool(flag)])
    }

    pub fn filled(dtype: DType, shape: Vec<usize>, value: Scalar) -> Result<Self, SizeError> {
        let Some(size) = byte_count(dtype, &shape).filter(|&size| size <= MAX_BUILT_BYTES) else {
            return Err(SizeError::PastLimit { dtype, shape });
        };
        let mut element = Vec::new();
        dtype.encode(value, &mut element);
        Ok(Self::from_parts(dtype, shape, element.repeat(size / dtype.size())))
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// How many numbers it holds itself. Strings and the items of a sequence are not counted.
    pub fn len(&self) -> usize {
        if self.is_grown() {
            self.shape().iter().product()
        } else {
            self.0.data.len() / self.dtype().size().max(1)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> &Bytes {
        self.0.prefix.as_ref().map_or(&self.0.data, |prefix| prefix.bytes())
    }

    /// Whether both are copies of one tensor, which is cheaper to know than whether they are equal.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The same for all copies of one tensor, while one lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn scalar(&self, index: usize) -> Scalar {
        let size = self.dtype().size();
        self.dtype().decode(&self.bytes()[index * size..][..size])
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> + '_ {
        self.bytes()
            .chunks_exact(self.dtype().size().max(1))
            .map(|bytes| self.dtype().decode(bytes))
    }

    /// `None` unless the dtype is an integer type and every element fits.
    pub fn integers(&self) -> Option<Vec<i64>> {
        if !self.dtype().is_integer() {
            return None;
        }
        let narrow = |scalar| match scalar {
            Scalar::Int(number) => i64::try_from(number).ok(),
            _ => None,
        };
        self.scalars().map(narrow).collect()
    }

    pub fn booleans(&self) -> Option<Vec<bool>> {
        (self.dtype() == DType::Bool).then(|| self.bytes().iter().map(|&byte| byte != 0).collect())
    }

    /// Visits every number in order, those inside a sequence too.
    ///
    /// The common float types get loops of their own, which are several times faster.
    #[inline]
    pub fn for_each_f64(&self, mut visit: impl FnMut(f64)) {
        self.parts().for_each(|part| part.visit_contiguous(&mut visit));
    }

    #[inline]
    fn visit_contiguous(&self, visit: &mut impl FnMut(f64)) {
        let data = self.bytes();
        let (singles, _) = data.as_chunks::<4>();
        let (halves, _) = data.as_chunks::<2>();
        match self.dtype() {
            DType::F32 => singles.iter().for_each(|&bytes| visit(f32::from_le_bytes(bytes).into())),
            DType::F16 => halves.iter().for_each(|&bytes| visit(f16::from_le_bytes(bytes).to_f64())),
            DType::BF16 => halves
                .iter()
                .for_each(|&bytes| visit(bf16::from_le_bytes(bytes).to_f32().into())),
            DType::Sequence | DType::Map => {
                for (_, leaf) in self.leaves("") {
                    leaf.scalars().for_each(|value| visit(value.to_f64()));
                }
            }
            _ => self.scalars().for_each(|value| visit(value.to_f64())),
        }
    }

    /// To an integer type, a fraction is dropped.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() || !self.dtype().is_numeric() {
            self.clone()
        } else if self.dtype() == DType::F32 && dtype == DType::F16 {
            // A whole model's weights come this way.
            let halves: Vec<f16> = half::vec::HalfFloatVecExt::from_f32_slice(&self.to_f32());
            let data: Vec<_> = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
            Self::from_parts(dtype, self.shape().to_vec(), data)
        } else {
            Self::from_scalars(dtype, self.shape().to_vec(), self.scalars())
        }
    }

    /// The same numbers in a shape with as many elements.
    pub fn reshaped(&self, shape: Vec<usize>) -> Self {
        Self::from_parts(self.dtype(), shape, self.contiguous().bytes().clone())
    }

    /// The same numbers in memory of our own.
    pub fn copied(&self) -> Self {
        Self::from_parts(self.dtype(), self.shape().to_vec(), self.bytes().to_vec())
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.len());
        if self.dtype() == DType::F32 {
            Codec::F32.decode(self.contiguous().bytes(), &mut values);
        } else {
            self.for_each_f64(|value| values.push(value as f32));
        }
        values
    }

    /// The elements themselves, if there are at most `limit`.
    pub fn elements_text(&self, limit: usize) -> Option<String> {
        if !self.dtype().is_numeric() {
            return Some(self.contents_text(limit));
        }
        (1..=limit)
            .contains(&self.len())
            .then(|| self.scalars().map(Scalar::brief).collect::<Vec<_>>().join(" "))
    }
}

/// The dtype and shape: `float32[1,4,16,16]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_absent() {
            write!(f, "{}", self.dtype())
        } else {
            write!(f, "{}{}", self.dtype(), dims(self.shape()))
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self} {}", self.elements_text(32).unwrap_or_default())
    }
}

/// Bit for bit, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let has_same_type = self.dtype() == other.dtype() && self.shape() == other.shape();
        self.is(other)
            || (has_same_type
                && self.contiguous().bytes() == other.contiguous().bytes()
                && self.0.contents == other.0.contents)
    }
}
