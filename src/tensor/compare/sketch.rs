//! A few elements of a tensor, which tell cheaply whether another is worth comparing with it whole.

use super::distance::Distance;
use crate::tensor::Tensor;

/// It is prime, so that the positions do not fall in one column.
const STEP: usize = 1_000_003;

/// At most `count` positions from all over `len` elements.
pub fn scattered(count: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..count.min(len)).map(move |index| index * STEP % len)
}

pub struct Sketch(Vec<f32>);

impl Sketch {
    pub fn of(tensor: &Tensor, count: usize) -> Self {
        let element = |position| tensor.scalar(position).to_f64() as f32;
        Self(scattered(count, tensor.len()).map(element).collect())
    }

    /// In the L2 norm. The two tensors must have as many elements.
    pub fn relative_error(reference: &Self, other: &Self) -> f64 {
        Distance::of_slices(&reference.0, &other.0).relative()
    }
}
