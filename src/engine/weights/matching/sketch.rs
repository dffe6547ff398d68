//! A few values of a tensor: enough to rule out nearly every other tensor without reading either whole.

use std::collections::HashMap;

use ndarray::Array1;

use crate::{
    engine::weights::Values,
    tensor::{Distance, Tensor},
};

/// A prime, so that the values do not all fall in one column.
const STEP: usize = 1_000_003;
/// The values in a run. A multiple of every block size.
const RUN: usize = 256;
/// In hundredths of the tensor. Uneven, so that they do not all fall on a head's first row, which no permutation moves.
const RUN_STARTS: [usize; 3] = [19, 47, 83];

/// Two can be compared if they were taken in the same way, of tensors with equally many values.
pub struct Sketch {
    /// Of the whole tensor.
    pub(super) len: usize,
    /// The values of each run. Scattered values count as one place.
    pub(super) places: Vec<Vec<f32>>,
}

/// Tensors by their scattered sketches.
pub struct SketchIndex<Id> {
    sketch_len: usize,
    by_len: HashMap<usize, Vec<(Id, Sketch)>>,
}

impl Sketch {
    /// Where a scattered sketch of at most `sketch_len` values looks in a tensor of `len`.
    pub fn positions(len: usize, sketch_len: usize) -> impl Iterator<Item = usize> {
        (0..sketch_len.min(len)).map(move |index| index * STEP % len)
    }

    /// Single values from all over a tensor, which suits one that is in memory.
    pub fn scattered(len: usize, sketch_len: usize, value_at: impl Fn(usize) -> f32) -> Self {
        let values = Self::positions(len, sketch_len).map(value_at).collect();
        Self { len, places: vec![values] }
    }

    /// A few whole blocks, which suits a tensor that must be decoded from a file.
    pub fn of_runs(values: &Values) -> Self {
        let runs = RUN_STARTS.map(|hundredths| {
            let start = (values.len as u128 * hundredths as u128 / 100) as usize / RUN * RUN;
            values.floats(start..start + RUN)
        });
        values.release();
        Self { len: values.len, places: runs.into() }
    }

    fn of_tensor(tensor: &Tensor, sketch_len: usize) -> Self {
        Self::scattered(tensor.len(), sketch_len, |position| tensor.scalar(position).to_f64() as f32)
    }

    fn error_at(reference: &Self, other: &Self, place: usize) -> f64 {
        Distance::of_slices(&reference.places[place], &other.places[place]).relative()
    }

    /// The relative error at each place.
    pub fn errors(reference: &Self, other: &Self) -> impl Iterator<Item = f64> {
        (0..reference.places.len()).map(|place| Self::error_at(reference, other, place))
    }

    /// The median of the relative errors, so that damage at one place does not count.
    pub fn error(reference: &Self, other: &Self) -> f64 {
        let mut errors = Vec::from_iter(Self::errors(reference, other));
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    }

    /// Pearson's, without its sign. NaN if either side is constant.
    pub fn correlation(&self, other: &Self) -> f64 {
        let [own, other] = [self, other].map(Self::centred);
        own.dot(&other).abs() / (own.dot(&own) * other.dot(&other)).sqrt()
    }

    fn centred(&self) -> Array1<f64> {
        let values = Array1::from(self.places.concat()).mapv(f64::from);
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
        entries.map(move |(id, reference)| (id, Sketch::error_at(reference, &sketch, 0)))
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
    fn damage_in_one_run_does_not_count() {
        let sketch = |tensor: &Tensor| Sketch::of_runs(&Values::of_tensor(tensor));
        let sound = sketch(&Tensor::from_f32(vec![4096], [1.0; 4096]));
        let damaged = sketch(&Tensor::from_f32(
            vec![4096],
            [[0.0; 1024], [1.0; 1024], [1.0; 1024], [1.0; 1024]].concat(),
        ));
        assert_eq!(Vec::from_iter(Sketch::errors(&sound, &damaged)), [1.0, 0.0, 0.0]);
        assert_eq!(Sketch::error(&sound, &damaged), 0.0);
    }

    #[test]
    fn the_positions_fall_in_different_columns() {
        let columns: HashSet<_> = Sketch::positions(4096 * 4096, 48).map(|position| position % 4096).collect();
        assert_eq!(columns.len(), 48);
    }

    #[test]
    fn a_scale_and_a_shift_keep_the_correlation() {
        let sketch = |value_at: fn(usize) -> f32| Sketch::scattered(4, 4, value_at);
        let rising = sketch(|position| position as f32);
        assert_eq!(rising.correlation(&sketch(|position| 7.0 - 2.0 * position as f32)), 1.0);
        assert_eq!(rising.correlation(&sketch(|position| [1.0, 0.0, 0.0, 1.0][position])), 0.0);
    }
}
