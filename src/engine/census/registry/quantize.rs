//! Operators that quantise, and those that work on quantised tensors.

use super::{Entry, MICROSOFT, alike, contrib, entry, is_wide_float, like_first};
use crate::{
    engine::census::{
        fact::{Content, Inferred, Shape, broadcast, require},
        op::{Op, Out},
    },
    tensor::{DType, Scalar, Tensor, strides},
};

/// A larger weight stays quantised: its float form is four times the size, and integer back ends match the pattern.
const MAX_WEIGHT: usize = 1024;

pub fn entries() -> Vec<Entry> {
    let quantize = entry("QuantizeLinear", like_first)
        .attributes("axis block_size output_dtype precision saturate")
        .types(|op, _| {
            if op.has(2) {
                op.dtype(2)
            } else {
                op.named_dtype("output_dtype", Some(DType::U8))
            }
        });
    let dequantize = entry("DequantizeLinear", like_first)
        .attributes("axis block_size output_dtype")
        .types(|op, _| op.named_dtype("output_dtype", op.dtype(1)));
    vec![
        quantize.clone().domain(MICROSOFT),
        dequantize.clone().domain(MICROSOFT),
        quantize,
        dequantize.guard(dequantize_guard).computes(dequantize_values),
        entry("DynamicQuantizeLinear", |op| Ok(vec![op.shape(0)?.to_vec(), Vec::new(), Vec::new()]))
            .types(|_, slot| Some(if slot == 1 { DType::F32 } else { DType::U8 })),
        contrib("QLinearAdd QLinearMul", |op| Ok(vec![broadcast(op.shape(0)?, op.shape(3)?)?])),
        contrib("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", like_first).attributes("*"),
        contrib("QGemm", quantized_gemm)
            .attributes("alpha transA transB")
            .types(|op, _| if op.has(8) { op.dtype(8) } else { Some(DType::F32) }),
    ]
}

fn quantized_gemm(op: &Op) -> Inferred<Vec<Shape>> {
    let [a_rows, a_columns] = op.shape_of_rank(0)?;
    let [b_rows, b_columns] = op.shape_of_rank(3)?;
    let rows = if op.flag("transA") { a_columns } else { a_rows };
    let columns = if op.flag("transB") { b_rows } else { b_columns };
    Ok(vec![vec![rows, columns]])
}

fn dequantize_guard(op: &Op) -> Inferred<()> {
    require(!op.flag("block_size"), || "the kernel takes no blocks".into())?;
    let is_weight = matches!(op.fact(0)?.content, Content::Stored);
    require(!is_weight || op.count(0)? <= MAX_WEIGHT, || {
        format!("a weight of more than {MAX_WEIGHT} elements stays quantised, as integer back ends need it")
    })?;
    alike(op, 0..1, DType::is_integer).and(alike(op, 1..2, is_wide_float))
}

fn dequantize_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let scales = op.value(1)?;
    let zeros = op.optional(2, Op::value)?;
    let axis = (scales.len() != 1).then(|| op.axis(1, data.rank())).transpose()?;
    let (step, extent) = axis.map_or((1, 1), |axis| (strides(data.shape())[axis], data.shape()[axis]));
    require(scales.len() == extent && zeros.is_none_or(|zeros| zeros.len() == extent), || {
        format!("the scales {scales} and their zero points do not fit {data}")
    })?;
    out.collect(data.scalars().enumerate().map(|(index, level)| {
        let at = index / step % extent;
        let level = level.to_f64() - zeros.map_or(0.0, |zeros| zeros.scalar(at).to_f64());
        Ok(Scalar::Float(f64::from(level as f32) * scales.scalar(at).to_f64()))
    }))
}
