//! Reordering a weight's axes: all at once if it lies in a slice, or one range at a time if it does not.

use std::ops::Range;

use crate::tensor::strides;

/// Axis `i` of the result is axis `order[i]` of the elements, of which there is at least one.
pub fn transposed<T: Copy>(elements: &[T], shape: &[usize], order: &[usize]) -> Vec<T> {
    let mut result = Vec::with_capacity(elements.len());
    append_transposed(elements, shape, order, &mut result);
    result
}

/// The order of `rank` axes in which these two have changed places.
pub fn swapped_axes(rank: usize, first: usize, second: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    order.swap(first, second);
    order
}

fn append_transposed<T: Copy>(elements: &[T], shape: &[usize], order: &[usize], out: &mut Vec<T>) {
    let Some((&last, outer)) = order.split_last() else {
        out.extend_from_slice(elements);
        return;
    };
    let strides = strides(shape);
    for start in offsets(outer.iter().copied(), shape, &strides) {
        match strides[last] {
            1 => out.extend_from_slice(&elements[start..][..shape[last]]),
            stride => out.extend(elements[start..].iter().step_by(stride).take(shape[last])),
        }
    }
}

/// Of every combination of indices on these axes, with the last of them changing fastest.
fn offsets(axes: impl Iterator<Item = usize>, shape: &[usize], strides: &[usize]) -> Vec<usize> {
    axes.filter(|&axis| shape[axis] != 1).fold(vec![0], |starts, axis| {
        let along_axis = |start: usize| (0..shape[axis]).map(move |index| start + index * strides[axis]);
        starts.into_iter().flat_map(along_axis).collect()
    })
}

pub(super) struct Transposition {
    /// Of the input, which has at least one axis.
    pub shape: Vec<usize>,
    /// Axis `i` of the result is axis `order[i]` of the input.
    pub order: Vec<usize>,
}

/// A box in the input.
struct Region {
    /// The index of its first element.
    corner: usize,
    extents: Vec<usize>,
}

impl Transposition {
    /// Appends a range of the result, by cutting it into boxes that are boxes of the input too.
    pub fn read(&self, mut range: Range<usize>, out: &mut Vec<f32>, read_input: impl Fn(Range<usize>, &mut Vec<f32>)) {
        let input_strides = strides(&self.shape);
        let last = self.shape.len() - 1;
        while !range.is_empty() {
            let Region { corner, extents } = self.first_region(&range, &input_strides);
            let mut values = Vec::new();
            for row in offsets(0..last, &extents, &input_strides) {
                read_input(corner + row..corner + row + extents[last], &mut values);
            }
            append_transposed(&values, &extents, &self.order, out);
            range.start += values.len();
        }
    }

    /// The largest box that the range starts with: some whole slices along one axis of the result.
    fn first_region(&self, range: &Range<usize>, input_strides: &[usize]) -> Region {
        let Self { shape, order } = self;
        let result_shape: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        let steps = strides(&result_shape);
        let index_on = |axis: usize| range.start / steps[axis] % result_shape[axis];
        let starts_with_slice = |&step: &usize| range.start.is_multiple_of(step) && step <= range.len();
        let sliced = steps
            .iter()
            .position(starts_with_slice)
            .expect("a slice of the last axis is one element");
        let mut extents = shape.clone();
        order[..sliced].iter().for_each(|&axis| extents[axis] = 1);
        extents[order[sliced]] = (range.len() / steps[sliced]).min(result_shape[sliced] - index_on(sliced));
        let corner = (0..=sliced).map(|axis| index_on(axis) * input_strides[order[axis]]).sum();
        Region { corner, extents }
    }
}
