//! Reordering the axes of elements that lie in a slice.

use crate::tensor::strides;

/// Axis `i` of the result is axis `order[i]` of the elements.
pub fn transposed<T: Copy>(elements: &[T], shape: &[usize], order: &[usize]) -> Vec<T> {
    let mut result = Vec::with_capacity(elements.len());
    append_transposed(elements, shape, order, &mut result);
    result
}

pub(super) fn append_transposed<T: Copy>(elements: &[T], shape: &[usize], order: &[usize], out: &mut Vec<T>) {
    let Some((&last, outer)) = order.split_last() else {
        return out.extend_from_slice(elements);
    };
    let strides = strides(shape);
    for start in row_starts(outer.iter().map(|&axis| (shape[axis], strides[axis]))) {
        match strides[last] {
            1 => out.extend_from_slice(&elements[start..][..shape[last]]),
            stride => out.extend(elements[start..].iter().step_by(stride).take(shape[last])),
        }
    }
}

/// The offset of every combination of indices, given each axis's extent and stride, in row-major order.
pub(super) fn row_starts(axes: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    axes.fold(vec![0], |starts, (extent, stride)| {
        let along_axis = |start: usize| (0..extent).map(move |index| start + index * stride);
        starts.into_iter().flat_map(along_axis).collect()
    })
}
