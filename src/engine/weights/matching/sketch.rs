//! A few values from all over a tensor: enough to rule out nearly every other tensor without reading either whole.

use std::collections::HashMap;

use ndarray::Array1;

use crate::tensor::{Distance, Tensor};

/// A prime, so that the values do not all fall in one column.
const STEP: usize = 1_000_003;

/// Only the sketches of tensors with equally many values can be compared.
pub struct Sketch(Vec<f32>);

/// Tensors by their sketches.
pub struct SketchIndex<Id> {
    sketch_len: usize,
    by_len: HashMap<usize, Vec<(Id, Sketch)>>,
}

impl Sketch {
    /// Where a sketch of at most `sketch_len` values looks in a tensor of `len`.
    pub fn positions(len: usize, sketch_len: usize) -> impl Iterator<Item = usize> {
        (0..sketch_len.min(len)).map(move |index| index * STEP % len)
    }

    pub fn new(len: usize, sketch_len: usize, value_at: impl Fn(usize) -> f32) -> Self {
        Self(Self::positions(len, sketch_len).map(value_at).collect())
    }

    fn of_tensor(tensor: &Tensor, sketch_len: usize) -> Self {
        Self::new(tensor.len(), sketch_len, |position| tensor.scalar(position).to_f64() as f32)
    }

    fn error(reference: &Self, other: &Self) -> f64 {
        Distance::of_slices(&reference.0, &other.0).relative()
    }

    /// Pearson's, without its sign. NaN if either side is constant.
    pub fn correlation(&self, other: &Self) -> f64 {
        let [own, other] = [self, other].map(Self::centred);
        own.dot(&other).abs() / (own.dot(&own) * other.dot(&other)).sqrt()
    }

    fn centred(&self) -> Array1<f64> {
        let values = Array1::from_iter(self.0.iter().map(|&value| f64::from(value)));
        &values - values.mean().unwrap_or_default()
    }
}

impl<Id> SketchIndex<Id> {
    pub fn new(sketch_len: usize) -> Self {
        Self { sketch_len, by_len: HashMap::new() }
    }

    pub fn insert(&mut self, id: Id, tensor: &Tensor) {
        let sketch = Sketch::of_tensor(tensor, self.sketch_len);
        self.by_len.entry(tensor.len()).or_default().push((id, sketch));
    }

    /// Each entry with as many values, the earliest first, and the relative error of the tensor's sketch from its own.
    pub fn errors(&self, tensor: &Tensor) -> impl Iterator<Item = (&Id, f64)> + use<'_, Id> {
        let sketch = Sketch::of_tensor(tensor, self.sketch_len);
        let entries = self.by_len.get(&tensor.len()).into_iter().flatten();
        entries.map(move |(id, reference)| (id, Sketch::error(reference, &sketch)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn ramp(len: usize, slope: f32) -> Tensor {
        Tensor::from_f32(vec![len], (0..len).map(|index| slope * index as f32))
    }

    #[test]
    fn a_tensor_is_held_against_those_of_its_length_only() {
        let mut index = SketchIndex::new(8);
        index.insert("twice", &ramp(100, 2.0));
        index.insert("longer", &ramp(101, 1.0));
        index.insert("same", &ramp(100, 1.0));
        assert_eq!(Vec::from_iter(index.errors(&ramp(100, 1.0))), [(&"twice", 0.5), (&"same", 0.0)]);
    }

    #[test]
    fn the_positions_fall_in_different_columns() {
        let columns: HashSet<_> = Sketch::positions(4096 * 4096, 48).map(|position| position % 4096).collect();
        assert_eq!(columns.len(), 48);
    }

    #[test]
    fn a_scale_and_a_shift_keep_the_correlation() {
        let sketch = |value_at: fn(usize) -> f32| Sketch::new(4, 4, value_at);
        let rising = sketch(|position| position as f32);
        assert_eq!(rising.correlation(&sketch(|position| 7.0 - 2.0 * position as f32)), 1.0);
        assert_eq!(rising.correlation(&sketch(|position| [1.0, 0.0, 0.0, 1.0][position])), 0.0);
    }
}
