//! Seeded tensors. Each element is a hash of the seed, the tensor's name and its index, so every release makes the same.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{DType, Scalar, SizeError, Tensor};

fn make(
    dtype: DType,
    shape: Vec<usize>,
    seed: u64,
    name: &str,
    element: impl Fn(f64, f64) -> Scalar,
) -> Result<Tensor, SizeError> {
    let count = Tensor::filled(dtype, shape.clone(), Scalar::Int(0))?.len() as u64;
    let seed = xxh3_64_with_seed(name.as_bytes(), seed);
    let elements = (0..count).map(|index| element(uniform(seed, 2 * index), uniform(seed, 2 * index + 1)));
    Ok(Tensor::from_scalars(dtype, shape, elements))
}

/// Below 1 and above 0, so that it has a logarithm.
pub fn uniform(seed: u64, index: u64) -> f64 {
    ((xxh3_64_with_seed(&index.to_le_bytes(), seed) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// Floats lie between 0 and 1, and integers are 0 or 1, which suits most masks, ids and roots. A lone integer is 1.
pub fn sample(dtype: DType, shape: Vec<usize>, seed: u64, name: &str) -> Result<Tensor, SizeError> {
    let is_float = dtype.is_float() && dtype.size() > 1;
    let is_lone = shape.iter().all(|&extent| extent == 1);
    make(dtype, shape, seed, name, |x, _| {
        if is_float {
            Scalar::Float(x)
        } else {
            Scalar::Int((is_lone || x < 0.5).into())
        }
    })
}

/// Of unit variance, by Box and Muller.
pub fn normal(shape: Vec<usize>, seed: u64, name: &str) -> Result<Tensor, SizeError> {
    make(DType::F32, shape, seed, name, |radius, turn| {
        Scalar::Float((-2.0 * libm::log(radius)).sqrt() * libm::cos(std::f64::consts::TAU * turn))
    })
}
