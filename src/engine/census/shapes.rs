//! The registry's shape rules, for callers that know every extent. Each gives `None` if the node could not run.

use super::{
    fact::{Dim, complete, known_shape},
    registry::layout,
};

/// `allows_zero` is the attribute `allowzero` of `Reshape`.
pub fn reshaped(shape: &[usize], target: &[i64], allows_zero: bool) -> Option<Vec<usize>> {
    let target: Vec<_> = widened(target).into_iter().map(Dim::Known).collect();
    complete(&layout::reshaped(Ok(&known_shape(shape)), &target, allows_zero).ok()??).ok()
}

pub fn unsqueezed(shape: &[usize], axes: &[i64]) -> Option<Vec<usize>> {
    complete(&layout::unsqueezed(&known_shape(shape), &widened(axes)).ok()?).ok()
}

/// For each axis of a `Transpose`'s result, the axis of its input.
pub fn permutation(rank: usize, perm: Option<&[i64]>) -> Option<Vec<usize>> {
    layout::axis_order(rank, perm.map(widened)).ok()
}

fn widened(numbers: &[i64]) -> Vec<i128> {
    numbers.iter().map(|&number| number.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_copies_at_zero_and_infers_at_minus_one() {
        assert_eq!(reshaped(&[2, 3, 4], &[0, -1], false), Some(vec![2, 12]));
        assert_eq!(reshaped(&[2, 3, 4], &[0, -1], true), None);
        assert_eq!(reshaped(&[2, 3, 4], &[5, -1], false), None);
        assert_eq!(reshaped(&[2, 3, 4], &[-1, -1], false), None);
    }

    #[test]
    fn axes_count_from_either_end_and_do_not_repeat() {
        assert_eq!(unsqueezed(&[2, 3], &[-1, 0]), Some(vec![1, 2, 3, 1]));
        assert_eq!(unsqueezed(&[2, 3], &[0, -4]), None);
        assert_eq!(permutation(3, None), Some(vec![2, 1, 0]));
        assert_eq!(permutation(2, Some(&[1, 1])), None);
    }
}
