//! Operators that rearrange a tensor, whatever its elements are.

use std::ops::{Div, Mul};

use super::{Entry, Kernel, alike, broadcast_indices, entry, like_first};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Lack, Shape, broadcast, complete, invalid, require},
        op::{Op, Out, ceil_div, distinct_axes},
    },
    tensor::{Tensor, coordinates, dims, strides},
};

pub fn entries() -> Vec<Entry> {
    vec![
        entry("Identity", like_first).moves(keep_order),
        entry("Reshape", reshape).since(5).attributes("allowzero>13").moves(keep_order),
        entry("Flatten", flatten).attributes("axis").moves(keep_order),
        entry("Squeeze", squeeze).attributes("axes<13").moves(keep_order),
        entry("Unsqueeze", unsqueeze).attributes("axes<13").moves(keep_order),
        entry("Transpose", transpose)
            .attributes("perm")
            .moves(|op, _| Ok(op.value(0)?.permuted(&permutation(op)?))),
        entry("Expand", |op| Ok(vec![broadcast(op.shape(0)?, &op.list(1)?)?]))
            .moves(|op, out| out.pick(op.value(0)?, broadcast_indices(op.value(0)?.shape(), out.shape).map(Ok))),
        entry("Tile", tile).since(6).moves(tile_values),
        entry("Concat", concat)
            .since(4)
            .attributes("axis")
            .guard(|op| alike(op, 0..usize::MAX, |_| true))
            .kernel(Kernel::Moves(0..usize::MAX, concat_values)),
        entry("Split", split)
            .since(2)
            .attributes("axis split<13 num_outputs>17")
            .moves(split_values),
        entry("DepthToSpace", |op| in_blocks(op, i128::div, i128::mul)).attributes("blocksize mode"),
        entry("SpaceToDepth", |op| in_blocks(op, i128::mul, i128::div)).attributes("blocksize mode"),
        entry("ReverseSequence", like_first).attributes("*"),
    ]
}

pub fn keep_order(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    Tensor::new(data.dtype(), out.shape.to_vec(), data.bytes().clone()).map_err(Lack::invalid)
}

fn reshape(op: &Op) -> Inferred<Vec<Shape>> {
    let target = op.list(1)?;
    match reshaped(op.shape(0), &target, op.flag("allowzero"))? {
        Some(shape) => Ok(vec![shape]),
        None => op.beyond_the_rule(),
    }
}

/// `None` if an empty tensor leaves the -1 of the target undecided.
pub fn reshaped(input: Inferred<&[Dim]>, target: &[Dim], allows_zero: bool) -> Inferred<Option<Shape>> {
    let mismatch = || format!("{} cannot be reshaped to {}", dims(input.clone().unwrap_or_default()), dims(target));
    let mut inferred_axes = (0..target.len()).filter(|&axis| target[axis].is(-1));
    let inferred = inferred_axes.next();
    let has_negative_size = target.iter().any(|dim| dim.known().is_ok_and(|size| size < -1));
    require(inferred_axes.next().is_none() && !has_negative_size, mismatch)?;

    let extent = |(axis, &dim): (usize, &Dim)| match (dim, &input) {
        (Dim::Known(0), Ok(input)) if !allows_zero => input.get(axis).copied().ok_or_else(|| Lack::Invalid(mismatch())),
        (Dim::Known(0), Err(Lack::Unknown(cause))) if !allows_zero => Ok(Dim::open(*cause)),
        (Dim::Open(open), Ok(input))
            if open.is_extent && (allows_zero || input.get(axis).is_some_and(|own| own.same(dim))) =>
        {
            Ok(dim)
        }
        // Any other open number might turn out to be -1, or a 0 that copies another extent.
        (Dim::Open(open), _) => Ok(Dim::open(open.cause)),
        _ => Ok(dim),
    };
    let mut shape = target.iter().enumerate().map(extent).collect::<Inferred<Shape>>()?;
    let input = match input.clone() {
        Err(Lack::Unknown(cause)) => {
            if let Some(axis) = inferred {
                shape[axis] = Dim::open(cause);
            }
            return Ok(Some(shape));
        }
        input => input?,
    };

    // Open extents that stay as they are cancel out.
    let mut left = input.to_vec();
    let mut taken = Vec::new();
    for dim in (0..shape.len()).filter(|&axis| Some(axis) != inferred).map(|axis| shape[axis]) {
        match left.iter().position(|own| own.is_open() && own.same(dim)) {
            Some(at) => _ = left.remove(at),
            None => taken.push(dim),
        }
    }
    let has_cancelled = left.len() < input.len();
    let left = Dim::product(&left);
    let taken = Dim::product(&taken);
    let Some(axis) = inferred else {
        require(left.unify(taken).is_some() || has_cancelled, mismatch)?;
        return Ok(Some(shape));
    };
    shape[axis] = match (left.known(), taken.known()) {
        (_, Ok(1)) => left,
        (Ok(left), Ok(taken)) if taken != 0 && left % taken == 0 => Dim::Known(left / taken),
        (Ok(0), Ok(0)) => return Ok(None),
        (Ok(_), Ok(_)) => return invalid(mismatch()),
        (Err(cause), _) | (_, Err(cause)) => Dim::open(cause),
    };
    Ok(Some(shape))
}

fn flatten(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let rank = shape.len();
    let is_past_the_end = op.int("axis", 1) == rank as i128;
    let axis = if is_past_the_end { rank } else { op.axis(1, rank)? };
    Ok(vec![vec![Dim::product(&shape[..axis]), Dim::product(&shape[axis..])]])
}

fn squeeze(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let Some(axes) = op.known_parameter("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        // An open extent might be 1, so even the rank depends on it.
        complete(shape)?;
        return Ok(vec![shape.iter().copied().filter(|dim| !dim.is(1)).collect()]);
    };
    let axes = distinct_axes(&axes, shape.len())?;
    let are_ones = axes.iter().all(|&axis| shape[axis].known().unwrap_or(1) == 1);
    require(are_ones, || format!("the axes {} of {} are not all 1", dims(&axes), dims(shape)))?;
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    Ok(vec![kept.map(|axis| shape[axis]).collect()])
}

fn unsqueeze(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let axes = op
        .known_parameter("axes", 1)?
        .ok_or_else(|| Lack::invalid("it names no axes"))?;
    Ok(vec![unsqueezed(shape, &axes)?])
}

pub fn unsqueezed(shape: &[Dim], axes: &[i128]) -> Inferred<Shape> {
    let mut axes = distinct_axes(axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    let mut shape = shape.to_vec();
    for axis in axes {
        shape.insert(axis, Dim::Known(1));
    }
    Ok(shape)
}

/// Without a `perm`, the axes are reversed.
pub fn axis_order(rank: usize, perm: Option<Vec<i128>>) -> Inferred<Vec<usize>> {
    let Some(perm) = perm else {
        return Ok((0..rank).rev().collect());
    };
    require(perm.len() == rank, || format!("perm is {}, but the rank is {rank}", dims(&perm)))?;
    distinct_axes(&perm, rank)
}

fn permutation(op: &Op) -> Inferred<Vec<usize>> {
    axis_order(op.shape(0)?.len(), op.ints("perm"))
}

fn transpose(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    Ok(vec![permutation(op)?.into_iter().map(|axis| shape[axis]).collect()])
}

fn tile(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let repeats = op.list(1)?;
    require(shape.len() == repeats.len(), || {
        format!("the repeats {} do not fit {}", dims(&repeats), dims(shape))
    })?;
    Ok(vec![shape.iter().zip(repeats).map(|(dim, count)| dim.times(count)).collect()])
}

fn tile_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let steps = strides(data.shape());
    let source = |index| {
        let at = coordinates(index, out.shape);
        Ok((0..at.len()).map(|axis| at[axis] % data.shape()[axis] * steps[axis]).sum())
    };
    out.pick(data, (0..out.len()).map(source))
}

fn concat(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    let axis = op.axis(0, shape.len())?;
    for operand in 1..op.arity() {
        let other = op.shape(operand)?;
        let join = |at: usize| {
            if at == axis {
                Some(shape[at].plus(other[at]))
            } else {
                shape[at].unify(other[at])
            }
        };
        let misfit = || format!("{} and {} do not join on axis {axis}", dims(&shape), dims(other));
        require(other.len() == shape.len(), misfit)?;
        let joined: Option<Shape> = (0..shape.len()).map(join).collect();
        shape = joined.ok_or_else(|| Lack::Invalid(misfit()))?;
    }
    Ok(vec![shape])
}

fn concat_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let parts = (0..op.arity()).map(|operand| op.value(operand)).collect::<Inferred<Vec<_>>>()?;
    Ok(Tensor::concat(&parts, op.axis(0, out.shape.len())?))
}

fn split(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let count = op.slots() as i128;
    let axis = op.axis(0, shape.len())?;
    // The last of equal parts may be the smaller one.
    let equal = |part: i128| {
        shape[axis].map(|all| {
            let size = ceil_div(all, count);
            size.min(all - size * part)
        })
    };
    let sizes = op.parameter("split", 1)?.filter(|sizes| !sizes.is_empty());
    let sizes = sizes.unwrap_or_else(|| (0..count).map(equal).collect());
    let sum = sizes.iter().copied().fold(Dim::Known(0), Dim::plus);
    require(sizes.len() == op.slots() && sum.unify(shape[axis]).is_some(), || {
        format!("the sizes {} do not cut axis {axis} of {} in {count}", dims(&sizes), dims(shape))
    })?;
    let part = |size| [&shape[..axis], &[size], &shape[axis + 1..]].concat();
    Ok(sizes.into_iter().map(part).collect())
}

fn split_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let axis = op.axis(0, out.shape.len())?;
    let start: usize = out.earlier.iter().map(|shape| shape[axis]).sum();
    Ok(op.value(0)?.slice(axis, start..start + out.shape[axis]))
}

/// `depth` scales the channels by the area of a block, and `space` the height and the width by its side.
fn in_blocks(op: &Op, depth: fn(i128, i128) -> i128, space: fn(i128, i128) -> i128) -> Inferred<Vec<Shape>> {
    let [batch, channels, height, width] = op.shape_of_rank(0)?;
    let size = op.int("blocksize", 0);
    require((1..1 << 31).contains(&size), || format!("its blocksize is {size}"))?;
    let [height, width] = [height, width].map(|side| side.map(|n| space(n, size)));
    Ok(vec![vec![batch, channels.map(|n| depth(n, size * size)), height, width]])
}
