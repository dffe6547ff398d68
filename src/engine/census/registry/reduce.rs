//! Operators that run along axes.

use std::cmp::Ordering;

use super::{
    Compute, Entry,
    Precision::{Approximate, ExactIfWhole},
    alike, broadcast_indices,
    elementwise::{add, cast, greatest, least, multiply, order},
    entry, first_is_number, is_int64, is_wide_float, like_first, values_then_indices,
};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Lack, Shape, require},
        op::{Op, Out, axis_positions, distinct_axes, integer},
    },
    tensor::{Scalar, Tensor, strides},
};

const ATTRIBUTES: &str = "axes<18 keepdims noop_with_empty_axes>17";

pub fn entries() -> Vec<Entry> {
    let reduction = |ops, compute: Compute| {
        entry(ops, reduced)
            .attributes(ATTRIBUTES)
            .guard(first_is_number)
            .computes(compute)
    };
    let extreme = |ops, compute: Compute| reduction(ops, compute).guard(has_elements);
    let index_of = |ops, compute: Compute| {
        extreme(ops, compute)
            .attributes("axis keepdims select_last_index")
            .types(is_int64)
    };
    vec![
        reduction("ReduceSum", |op, out| accumulate(op, out, Some(0), add, |sum, _| sum))
            .attributes("axes<13 keepdims noop_with_empty_axes>12")
            .precision(ExactIfWhole),
        reduction("ReduceProd", |op, out| accumulate(op, out, Some(1), multiply, |product, _| product))
            .precision(ExactIfWhole),
        reduction("ReduceMean", |op, out| {
            accumulate(op, out, Some(0), add, |sum, count| Scalar::Float(sum.to_f64() / count))
        })
        .guard(|op| has_elements(op).and(alike(op, 0..1, is_wide_float)))
        .precision(Approximate),
        extreme("ReduceMax", |op, out| accumulate(op, out, None, |a, b| Ok(greatest(a, b)), |max, _| max)),
        extreme("ReduceMin", |op, out| accumulate(op, out, None, |a, b| Ok(least(a, b)), |min, _| min)),
        index_of("ArgMax", |op, out| index_of_extreme(op, out, Ordering::Greater)),
        index_of("ArgMin", |op, out| index_of_extreme(op, out, Ordering::Less)),
        entry("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", reduced).attributes(ATTRIBUTES),
        entry("CumSum", like_first)
            .attributes("exclusive reverse")
            .guard(first_is_number)
            .computes(running_sum)
            .precision(ExactIfWhole),
        entry("CumProd Softmax LogSoftmax Hardmax", like_first).attributes("*"),
        entry("TopK", top_k)
            .attributes("axis k<10 largest sorted")
            .types(values_then_indices),
    ]
}

fn has_elements(op: &Op) -> Inferred<()> {
    require(op.count(0)? > 0, || "its input is empty".into())?;
    alike(op, 0..1, |_| true)
}

fn reduced_axes(op: &Op) -> Inferred<Vec<usize>> {
    let rank = op.shape(0)?.len();
    match op.known_parameter("axes", 1)?.unwrap_or_default() {
        _ if matches!(op.node().op_type(), "ArgMax" | "ArgMin") => Ok(vec![op.axis(0, rank)?]),
        axes if axes.is_empty() && !op.flag("noop_with_empty_axes") => Ok((0..rank).collect()),
        axes => axis_positions(&axes, rank),
    }
}

fn reduced(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let keeps = op.flag_or_true("keepdims");
    let axes = match reduced_axes(op) {
        Err(Lack::Unknown(cause)) if keeps => return Ok(vec![vec![Dim::open(cause); shape.len()]]),
        axes => axes?,
    };
    let extent = |axis| {
        if axes.contains(&axis) {
            keeps.then_some(Dim::Known(1))
        } else {
            Some(shape[axis])
        }
    };
    Ok(vec![(0..shape.len()).filter_map(extent).collect()])
}

/// For each element of the operand, the index of the result that it goes into.
fn destinations(op: &Op) -> Inferred<impl Iterator<Item = usize> + use<>> {
    let shape = op.value(0)?.shape();
    let mut kept = shape.to_vec();
    for axis in reduced_axes(op)? {
        kept[axis] = 1;
    }
    Ok(broadcast_indices(&kept, shape))
}

/// `finish` is also given the number of elements that went into each result.
fn accumulate(
    op: &Op,
    out: &Out,
    start: Option<i128>,
    combine: fn(Scalar, Scalar) -> Inferred<Scalar>,
    finish: fn(Scalar, f64) -> Scalar,
) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let mut results = vec![start.map(|n| cast(Scalar::Int(n), Some(out.dtype))).transpose()?; out.len()];
    for (element, at) in data.scalars().zip(destinations(op)?) {
        results[at] = Some(results[at].map_or(Ok(element), |result| combine(result, element))?);
    }
    let finished = |result| Ok(finish(result, (data.len() / out.len()) as f64));
    out.collect(results.into_iter().flatten().map(finished))
}

/// `better` is how a new extreme compares with the one so far.
fn index_of_extreme(op: &Op, out: &Out, better: Ordering) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let takes_last = op.flag("select_last_index");
    let axis = op.axis(0, data.rank())?;
    let step = strides(data.shape())[axis];
    let mut best = vec![None; out.len()];
    for (index, at) in destinations(op)?.enumerate() {
        let against = order(data.scalar(index), data.scalar(best[at].unwrap_or(index)));
        let against = against.ok_or_else(|| Lack::Invalid("its input holds NaN, which has no order".into()))?;
        if best[at].is_none() || against == better || (against.is_eq() && takes_last) {
            best[at] = Some(index);
        }
    }
    let along_axis = |index: usize| Ok(Scalar::Int((index / step % data.shape()[axis]) as i128));
    out.collect(best.into_iter().flatten().map(along_axis))
}

fn running_sum(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let axis = distinct_axes(&[integer(op.scalar(1)?)?], data.rank())?[0];
    let step = strides(data.shape())[axis];
    let extent = data.shape()[axis];
    let is_reversed = op.flag("reverse");
    let is_exclusive = op.flag("exclusive");
    let zero = cast(Scalar::Int(0), Some(out.dtype))?;
    let mut sums = vec![zero; data.len()];
    for turn in 0..data.len() {
        let index = if is_reversed { data.len() - 1 - turn } else { turn };
        let starts_its_row = (turn / step).is_multiple_of(extent);
        let before = (!starts_its_row).then(|| if is_reversed { index + step } else { index - step });
        sums[index] = match before {
            Some(before) if is_exclusive => add(sums[before], data.scalar(before))?,
            Some(before) => add(sums[before], data.scalar(index))?,
            None if is_exclusive => zero,
            None => add(zero, data.scalar(index))?,
        };
    }
    out.collect(sums.into_iter().map(Ok))
}

fn top_k(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    let axis = op.axis(-1, shape.len())?;
    shape[axis] = op.optional(1, Op::single)?.unwrap_or(Dim::Known(op.int("k", 0)));
    Ok(vec![shape; 2])
}
