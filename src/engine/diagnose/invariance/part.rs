//! The part of a larger call's tensors that a smaller call has too.

use std::ops::Range;

use crate::tensor::{Distance, Tensor};

/// Where the small call's values lie in the larger call's.
#[derive(Clone, Copy)]
pub enum Part {
    /// The two calls are the same.
    Whole,
    /// It is this row of a batch of two.
    Row(usize),
    /// It is the start of each axis that is longer, or its end.
    Start,
    End,
    /// Both have one length, and only so many tokens on axis 1 are no padding.
    Text {
        length: usize,
        is_at_end: bool,
    },
}

fn relative_error(small: &Tensor, part: &Tensor) -> f64 {
    let distance = Distance::between(small, part);
    if small.dtype().is_float() {
        // Two tensors of zeros agree.
        if distance.max_absolute == 0.0 {
            0.0
        } else {
            distance.relative()
        }
    } else {
        f64::from(distance.max_absolute > 0.0)
    }
}

impl Part {
    /// The relative error of that part. `None` if the larger tensor has no such part.
    pub fn error(self, small: &Tensor, large: &Tensor) -> Option<f64> {
        if small.rank() != large.rank() || !small.dtype().is_numeric() || small.is_empty() {
            return None;
        }
        let longer: Vec<_> = (0..small.rank())
            .filter(|&axis| small.shape()[axis] != large.shape()[axis])
            .collect();
        let extents = |axis: usize| (small.shape()[axis], large.shape()[axis]);
        let cut = |range_of: &dyn Fn(usize, usize) -> Range<usize>| {
            let fits = longer.iter().all(|&axis| extents(axis).0 < extents(axis).1);
            let sliced = |part: Tensor, &axis: &usize| part.slice(axis, range_of(extents(axis).0, extents(axis).1));
            fits.then(|| relative_error(small, &longer.iter().fold(large.clone(), sliced)))
        };
        match (self, &longer[..]) {
            (Self::Text { length, is_at_end }, []) if small.rank() == 3 && small.shape()[1] > length => {
                let start = if is_at_end { small.shape()[1] - length } else { 0 };
                let [small, large] = [small, large].map(|tensor| tensor.slice(1, start..start + length));
                Some(relative_error(&small, &large))
            }
            (_, []) => Some(relative_error(small, large)),
            (Self::Start, _) => cut(&|own, _| 0..own),
            (Self::End, _) => cut(&|own, all| all - own..all),
            (Self::Row(row), &[axis]) if extents(axis).1 == 2 * extents(axis).0 => {
                // An axis that has the batch merged into it may have it as the outer part, or as the inner one.
                let own = extents(axis).0;
                let mut split = large.shape().to_vec();
                split.splice(axis..=axis, [own, 2]);
                let inner = relative_error(small, &large.reshaped(split).index_axis(axis + 1, row));
                Some(inner.min(cut(&|own, _| row * own..(row + 1) * own)?))
            }
            _ => None,
        }
    }
}
