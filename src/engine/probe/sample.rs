//! Seeded values for an input of which only the type is known.

use crate::tensor::{DType, Scalar, Tensor};

/// Floats lie between 0 and 1, and integers are 0 or 1, which suits most masks, ids and roots. A lone integer is 1.
pub fn sample(dtype: DType, shape: Vec<usize>, seed: u64) -> Result<Tensor, String> {
    let count = Tensor::filled(dtype, shape.clone(), Scalar::Int(0))?.len();
    let mut random = fastrand::Rng::with_seed(seed);
    let element = |_| match dtype.is_float() && dtype.size() > 1 {
        true => Scalar::Float(random.f64()),
        false => Scalar::Int((count == 1 || random.bool()).into()),
    };
    Ok(Tensor::from_scalars(dtype, shape, (0..count).map(element)))
}
