//! A tensor as an ndarray array, for arithmetic over axes.
//!
//! A tensor's bytes may lie unaligned in a mapped file and have any dtype, so an array is a converted copy.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::Tensor;

/// The tensor holds strings, a sequence, a map or nothing, or has extents that no array can have.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not an array of numbers")]
pub struct NotAnArray(Tensor);

impl Tensor {
    pub fn to_array(&self) -> Result<ArrayD<f64>, NotAnArray> {
        self.map_to_array(|value| value)
    }

    /// Converts each element as it is read, so that a large tensor is never held as `f64`.
    pub fn map_to_array<T>(&self, convert: impl Fn(f64) -> T) -> Result<ArrayD<T>, NotAnArray> {
        if !self.dtype().is_numeric() {
            return Err(NotAnArray(self.clone()));
        }
        let mut elements = Vec::with_capacity(self.len());
        self.for_each_f64(|value| elements.push(convert(value)));
        ArrayD::from_shape_vec(self.shape(), elements).map_err(|_| NotAnArray(self.clone()))
    }

    /// The array rounded to float32.
    pub fn from_array<D: Dimension>(array: &ArrayRef<f64, D>) -> Self {
        let row_major = array.as_standard_layout();
        let elements = row_major.as_slice().expect("the standard layout is contiguous");
        Self::from_f32(array.shape().to_vec(), elements.iter().map(|&value| value as f32))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn an_array_in_any_memory_order_becomes_a_row_major_tensor() {
        let tensor = Tensor::from_i64(vec![2, 3], 0..6);
        let array = tensor.to_array().unwrap();
        assert_eq!(array, array![[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]].into_dyn());
        assert_eq!(
            Tensor::from_array(&array.t()),
            Tensor::from_f32(vec![3, 2], [0.0, 3.0, 1.0, 4.0, 2.0, 5.0])
        );
    }

    #[test]
    fn an_empty_tensor_with_an_impossible_extent_is_an_error() {
        assert!(Tensor::from_f32(vec![0, usize::MAX], []).to_array().is_err());
    }
}
