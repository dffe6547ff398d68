//! Operators that run along axes.

use super::{
    Compute, Entry,
    Precision::{Approximate, ExactIfWhole},
    alike, broadcast_indices,
    elementwise::{add, cast, greatest, least, multiply, order},
    entry, first_is_number, is_int64, is_wide_float, like_first,
};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Lack, Shape, require},
        op::{Op, Out, distinct_axes, integer, position},
    },
    tensor::{DType, Scalar, Tensor, strides},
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
        index_of("ArgMax", |op, out| index_of_extreme(op, out, true)),
        index_of("ArgMin", |op, out| index_of_extreme(op, out, false)),
        entry("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", reduced).attributes(ATTRIBUTES),
        entry("CumSum", like_first)
            .attributes("exclusive reverse")
            .guard(first_is_number)
            .computes(running_sum)
            .precision(ExactIfWhole),
        entry("CumProd Softmax LogSoftmax Hardmax", like_first).attributes("*"),
        entry("TopK", top_k)
            .attributes("axis k<10 largest sorted")
            .types(|op, slot| if slot == 0 { op.dtype(0) } else { Some(DType::I64) }),
    ]
}

fn has_elements(op: &Op) -> Inferred<()> {
    require(op.count(0)? > 0, || "its input is empty".into())?;
    alike(op, 0..1, |_| true)
}

fn reduced_axes(op: &Op) -> Inferred<Vec<usize>> {
    let rank = op.shape(0)?.len();
    match op.known_parameter("axes", 1)?.unwrap_or_default() {
        _ if op.node().op_type().starts_with("Arg") => Ok(vec![op.axis(0, rank)?]),
        axes if axes.is_empty() && !op.flag("noop_with_empty_axes") => Ok((0..rank).collect()),
        axes => axes.into_iter().map(|axis| position(axis, rank, "axis")).collect(),
    }
}

fn reduced(op: &Op) -> Inferred<Vec<Shape>> {
    let (shape, keeps) = (op.shape(0)?, op.int("keepdims", 1) != 0);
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
    let (shape, axes) = (op.value(0)?.shape(), reduced_axes(op)?);
    let kept: Vec<_> = (0..shape.len())
        .map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] })
        .collect();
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
    out.collect(
        results
            .into_iter()
            .flatten()
            .map(|result| Ok(finish(result, (data.len() / out.len()) as f64))),
    )
}

fn index_of_extreme(op: &Op, out: &Out, wants_max: bool) -> Inferred<Tensor> {
    let (data, takes_last) = (op.value(0)?, op.flag("select_last_index"));
    let axis = op.axis(0, data.rank())?;
    let (step, mut best) = (strides(data.shape())[axis], vec![None; out.len()]);
    for (index, at) in destinations(op)?.enumerate() {
        let against = order(data.scalar(index), data.scalar(best[at].unwrap_or(index)));
        let against = against.ok_or_else(|| Lack::Invalid("its input holds NaN, which has no order".into()))?;
        if best[at].is_none()
            || if against.is_eq() {
                takes_last
            } else {
                against.is_gt() == wants_max
            }
        {
            best[at] = Some(index);
        }
    }
    out.collect(
        best.into_iter()
            .flatten()
            .map(|index| Ok(Scalar::Int((index / step % data.shape()[axis]) as i128))),
    )
}

fn running_sum(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let axis = distinct_axes(&[integer(op.scalar(1)?)?], data.rank())?[0];
    let (step, extent, is_reversed) = (strides(data.shape())[axis], data.shape()[axis], op.flag("reverse"));
    let (mut sums, is_exclusive) = (vec![cast(Scalar::Int(0), Some(out.dtype))?; data.len()], op.flag("exclusive"));
    for turn in 0..data.len() {
        let index = if is_reversed { data.len() - 1 - turn } else { turn };
        let before = (turn / step % extent > 0).then(|| if is_reversed { index + step } else { index - step });
        let added = if is_exclusive { before } else { Some(index) };
        sums[index] = added.map_or(Ok(sums[index]), |added| add(sums[before.unwrap_or(index)], data.scalar(added)))?;
    }
    out.collect(sums.into_iter().map(Ok))
}

fn top_k(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    let axis = op.axis(-1, shape.len())?;
    shape[axis] = if op.has(1) {
        op.single(1)?
    } else {
        Dim::Known(op.int("k", 0))
    };
    Ok(vec![shape; 2])
}
