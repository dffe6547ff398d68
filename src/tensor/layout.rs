//! Moving elements about without looking at them, so each operation serves every dtype.

use std::ops::Range;

use super::{DType, Tensor};

/// Row-major strides, in elements.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// Where the element with this row-major index lies.
pub fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    strides(shape)
        .iter()
        .zip(shape)
        .map(|(&stride, &extent)| index / stride.max(1) % extent.max(1))
        .collect()
}

impl Tensor {
    /// The element at `[i, j, ..]` of the result is this tensor's element `start + i * steps[0] + j * steps[1] + ..`.
    pub fn strided(&self, shape: Vec<usize>, start: usize, steps: &[isize]) -> Self {
        if let Some(strings) = self.rearranged_strings(|indices| indices.strided(shape.clone(), start, steps)) {
            return strings;
        }
        let size = self.dtype().size();
        let total = shape.iter().product::<usize>() * size;
        // Trailing axes that are already contiguous are copied as one run.
        let mut outer = shape.len();
        let mut run = 1;
        while outer > 0 && (steps[outer - 1] == run as isize || shape[outer - 1] == 1) {
            outer -= 1;
            run *= shape[outer];
        }
        let mut data = Vec::with_capacity(total);
        let mut position = vec![0; outer];
        let mut offset = start as isize;
        while data.len() < total {
            data.extend_from_slice(&self.bytes()[offset as usize * size..][..run * size]);
            for axis in (0..outer).rev() {
                position[axis] += 1;
                offset += steps[axis];
                if position[axis] < shape[axis] {
                    break;
                }
                offset -= steps[axis] * shape[axis] as isize;
                position[axis] = 0;
            }
        }
        Self::from_parts(self.dtype(), shape, data)
    }

    /// Strings are moved by moving their indices. `None` for any other dtype.
    fn rearranged_strings(&self, rearrange: impl FnOnce(Self) -> Self) -> Option<Self> {
        if self.dtype() != DType::String {
            return None;
        }
        let indices = rearrange(Self::from_i64(self.shape().to_vec(), 0..self.strings().len() as i64));
        let strings = indices
            .integers()?
            .into_iter()
            .map(|index| self.strings()[index as usize].clone());
        Some(Self::from_strings(indices.shape().to_vec(), strings.collect()))
    }

    fn steps(&self) -> Vec<isize> {
        strides(self.shape()).into_iter().map(|stride| stride as isize).collect()
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        if range.len() == self.shape()[axis] {
            return self.clone();
        }
        let steps = self.steps();
        let mut shape = self.shape().to_vec();
        shape[axis] = range.len();
        self.strided(shape, range.start * steps[axis] as usize, &steps)
    }

    /// The slice at one index of an axis, without that axis.
    pub fn index_axis(&self, axis: usize, index: usize) -> Self {
        let mut shape = self.shape().to_vec();
        let mut steps = self.steps();
        shape.remove(axis);
        let step = steps.remove(axis);
        self.strided(shape, index * step as usize, &steps)
    }

    /// The parts side by side along a new axis. `None` unless they are dense tensors of one dtype and shape.
    pub fn stack(parts: &[Self], axis: usize) -> Option<Self> {
        let first = parts.first()?;
        let is_alike = |part: &Self| part.dtype() == first.dtype() && part.shape() == first.shape();
        if !first.dtype().is_dense() || !parts.iter().all(is_alike) {
            return None;
        }
        let shape = [&[parts.len()], first.shape()].concat();
        let stacked = if first.dtype() == DType::String {
            Self::from_strings(shape, parts.iter().flat_map(Self::strings).cloned().collect())
        } else {
            let chunks: Vec<&[u8]> = parts.iter().map(|part| &part.bytes()[..]).collect();
            Self::from_parts(first.dtype(), shape, chunks.concat())
        };
        let mut order: Vec<_> = (1..=first.rank()).collect();
        order.insert(axis, 0);
        Some(if axis == 0 { stacked } else { stacked.permuted(&order) })
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let steps = self.steps();
        let (shape, steps): (Vec<_>, Vec<_>) = order.iter().map(|&axis| (self.shape()[axis], steps[axis])).unzip();
        self.strided(shape, 0, &steps)
    }

    /// Each element with its bytes in the other order. `None` if an element is one byte.
    pub fn with_bytes_swapped(&self) -> Option<Self> {
        let size = self.dtype().size();
        let mut bytes = (size > 1).then(|| self.bytes().to_vec())?;
        bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        Self::new(self.dtype(), self.shape().to_vec(), bytes).ok()
    }

    /// Whether dtype and rank agree, and every axis but `axis`. Only numbers can be joined.
    pub fn joins(&self, other: &Self, axis: usize) -> bool {
        self.dtype() == other.dtype()
            && (self.dtype().is_numeric() || axis >= self.rank())
            && self.rank() == other.rank()
            && (0..self.rank()).all(|index| index == axis || self.shape()[index] == other.shape()[index])
    }

    /// There must be a first part, and each other one [`joins`](Self::joins) it.
    pub fn concat(parts: &[&Self], axis: usize) -> Self {
        if let [only] = parts {
            return (*only).clone();
        }
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let total = parts.iter().map(|part| part.bytes().len()).sum();
        let blocks = if total == 0 { 0 } else { shape[..axis].iter().product() };
        let mut data = Vec::with_capacity(total);
        for block in 0..blocks {
            for part in parts {
                let width = part.bytes().len() / blocks;
                data.extend_from_slice(&part.bytes()[block * width..][..width]);
            }
        }
        Self::from_parts(parts[0].dtype(), shape, data)
    }

    /// Copies the chosen indices along `axis` from `old`, which is nowhere larger, over the same coordinates.
    pub fn with_rows_of(&self, old: &Self, axis: usize, chosen: impl Fn(usize) -> bool) -> Self {
        let size = self.dtype().size();
        let new_strides = strides(self.shape());
        // The axes after `axis` that are alike in both are copied as one run.
        let last_differing = (0..self.rank()).rfind(|&index| old.shape()[index] != self.shape()[index]);
        let outer = &old.shape()[..last_differing.unwrap_or(0).max(axis + 1)];
        let run = old.shape()[outer.len()..].iter().product::<usize>() * size;
        let mut data = self.bytes().to_vec();
        for (index, bytes) in old.bytes().chunks(run.max(1)).enumerate() {
            let at = coordinates(index, outer);
            if chosen(at[axis]) {
                let offset: usize = at.iter().zip(&new_strides).map(|(index, stride)| index * stride).sum();
                data[offset * size..][..run].copy_from_slice(bytes);
            }
        }
        Self::from_parts(self.dtype(), self.shape().to_vec(), data)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn counting(shape: &[usize], from: i64) -> Tensor {
        Tensor::from_i64(shape.to_vec(), (from..).take(shape.iter().product()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn slices_join_to_the_whole(shape in prop::collection::vec(0..5usize, 1..5), axis in 0..4usize, cut in 0..5usize) {
            let whole = counting(&shape, 0);
            let axis = axis % shape.len();
            let cut = cut.min(shape[axis]);
            let parts = [&whole.slice(axis, 0..cut), &whole.slice(axis, cut..shape[axis])];
            prop_assert_eq!(Tensor::concat(&parts, axis), whole);
        }

        #[test]
        fn frozen_rows_keep_their_coordinates(
            shape in prop::collection::vec(1..4usize, 1..5), axis in 0..4usize, grown in 0..4usize, mask in 0..8usize,
        ) {
            let axis = axis % shape.len();
            let grown = grown % shape.len();
            let mut larger = shape.clone();
            larger[grown] += 2;
            let old = counting(&shape, 1000);
            let new = counting(&larger, 0);
            let merged = new.with_rows_of(&old, axis, |row| mask >> row & 1 == 1);
            for index in 0..new.len() {
                let at = coordinates(index, &larger);
                let in_old: usize = at.iter().zip(strides(&shape)).map(|(i, stride)| i * stride).sum();
                let frozen = mask >> at[axis] & 1 == 1 && at[grown] < shape[grown];
                prop_assert_eq!(merged.scalar(index), if frozen { old.scalar(in_old) } else { new.scalar(index) });
            }
        }
    }
}
