//! Operators that make a tensor from a shape or from nothing, and those that read a shape.

use super::{Entry, Kernel, entry, is_int64, like_first, numbers};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Lack, Shape, invalid, require},
        op::{Op, Out, ceil_div, from_start, integer},
    },
    tensor::{DType, Scalar, Tensor, dims},
};

pub fn entries() -> Vec<Entry> {
    let like_or_named = |op: &Op, _| op.named_dtype("dtype", op.dtype(0));
    vec![
        entry("Shape", measured_length)
            .attributes("start>14 end>14")
            .types(is_int64)
            .kernel(Kernel::Measures(measured)),
        entry("Size", |_| Ok(vec![Vec::new()]))
            .types(is_int64)
            .kernel(Kernel::Measures(|op| Ok(vec![Dim::product(op.shape(0)?)]))),
        entry("ConstantOfShape", constant_of_shape)
            .attributes("value")
            .types(|op, _| match op.node().find("value") {
                Some(value) => value.t.as_ref()?.dtype(),
                None => Some(DType::F32),
            })
            .computes(fill),
        entry("Range", range).guard(numbers).computes(range_values),
        entry("EyeLike", like_first).attributes("dtype k").types(like_or_named),
        entry("RandomNormalLike RandomUniformLike Bernoulli", like_first)
            .attributes("*")
            .types(like_or_named),
        entry("RandomNormal RandomUniform", |op| Ok(Vec::from_iter(op.parameter("shape", 0)?)))
            .attributes("*")
            .types(|op, _| op.named_dtype("dtype", Some(DType::F32))),
        entry("Multinomial", |op| {
            Ok(vec![vec![op.shape_of_rank::<2>(0)?[0], Dim::Known(op.int("sample_size", 1))]])
        })
        .attributes("dtype sample_size seed")
        .types(|op, _| op.named_dtype("dtype", Some(DType::I32))),
        entry("HannWindow HammingWindow BlackmanWindow", |op| Ok(vec![vec![op.single(0)?]]))
            .attributes("*")
            .types(|op, _| op.named_dtype("output_datatype", Some(DType::F32))),
    ]
}

fn measured_length(op: &Op) -> Inferred<Vec<Shape>> {
    let length = match op.fact(0)?.shape {
        Ok(_) => Dim::Known(measured(op)?.len() as i128),
        Err(cause) => Dim::open(cause),
    };
    Ok(vec![vec![length]])
}

fn measured(op: &Op) -> Inferred<Vec<Dim>> {
    let shape = op.shape(0)?;
    let rank = shape.len() as i128;
    let axis_at = |bound: i128| from_start(bound, rank).clamp(0, rank) as usize;
    let start = axis_at(op.int("start", 0));
    let end = axis_at(op.int("end", i64::MAX));
    Ok(shape[start..end.max(start)].to_vec())
}

fn constant_of_shape(op: &Op) -> Inferred<Vec<Shape>> {
    op.shape_of_rank::<1>(0)?;
    Ok(vec![op.list(0)?])
}

fn fill(op: &Op, out: &Out) -> Inferred<Tensor> {
    let value = match op.node().find("value").and_then(|value| value.t.as_deref()) {
        Some(proto) => op.graph.model.values(proto).map_err(Lack::invalid)?,
        None => Tensor::from_f32(vec![1], [0.0]),
    };
    require(value.len() == 1, || {
        format!("its value must have one element, but is {}", dims(value.shape()))
    })?;
    out.with_bytes(value.bytes().repeat(out.len()))
}

fn range(op: &Op) -> Inferred<Vec<Shape>> {
    require(!op.scalar(2).is_ok_and(|step| step.to_f64() == 0.0), || "its step is 0".into())?;
    let is_integer = op.dtype(0).is_some_and(DType::is_integer);
    let count = if is_integer { integer_count(op) } else { float_count(op) };
    let count = match count {
        Err(Lack::Unknown(cause)) => Dim::open(cause),
        count => count?,
    };
    Ok(vec![vec![count]])
}

fn integer_count(op: &Op) -> Inferred<Dim> {
    match (op.single(0)?, op.single(1)?, op.single(2)?) {
        (Dim::Known(0), limit @ Dim::Open(open), Dim::Known(1)) if open.is_extent => Ok(limit),
        (start, limit, step) => {
            let span = limit.known()? - start.known()?;
            let step = step.known()?;
            Ok(Dim::Known(ceil_div((span * step.signum()).max(0), step.abs())))
        }
    }
}

fn float_count(op: &Op) -> Inferred<Dim> {
    let start = op.scalar(0)?.to_f64();
    let limit = op.scalar(1)?.to_f64();
    let step = op.scalar(2)?.to_f64();
    let count = ((limit - start) / step).ceil();
    // Implementations differ in the width in which they subtract and divide.
    let others = [
        f64::from((limit - start) as f32) / step,
        f64::from((limit - start) as f32 / step as f32),
    ];
    if !count.is_finite() {
        return invalid(format!("from {start} to {limit} by {step} has no length"));
    }
    let hangs_on_width = op.dtype(0) != Some(DType::F64) && others.iter().any(|other| other.ceil() != count);
    if hangs_on_width || op.inexact_operands().any(|operand| operand < 3) {
        return op.beyond_the_rule();
    }
    Ok(Dim::Known(count.max(0.0) as i128))
}

/// Floats are summed step by step in their own width, as the operator's definition does.
fn range_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let (mut next, step) = (op.scalar(0)?, op.scalar(2)?);
    out.collect((0..out.len()).map(|_| {
        let after = match next {
            Scalar::Int(n) => Scalar::Int(n + integer(step)?),
            _ if out.dtype == DType::F64 => Scalar::Float(next.to_f64() + step.to_f64()),
            _ => Scalar::Float(((next.to_f64() + step.to_f64()) as f32).into()),
        };
        Ok(std::mem::replace(&mut next, after))
    }))
}
