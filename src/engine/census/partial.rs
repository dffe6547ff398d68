//! Following single elements through small tensors of which others are not known, as in the shape `[batch, 12, 64]`.

use super::{
    fact::{Content, Dim, Number, Open, Part},
    op::{Layout, MAX_PARTS, Op, Out},
    registry::{Compute, Elementwise, Kernel, broadcast_indices},
};
use crate::tensor::{DType, Scalar, Tensor, element_count};

/// The elements of each output, or `None` if nothing is to be learnt.
pub fn evaluate(op: &Op, kernel: &Kernel, layout: &Layout) -> Option<Vec<Vec<Part>>> {
    let is_small = |shape: &Vec<usize>| element_count(shape).is_some_and(|count| count <= MAX_PARTS);
    let mut facts = op.given().filter_map(|operand| op.fact(operand).ok());
    let has_parts = facts.any(|fact| matches!(fact.content, Content::Parts(_)));
    if !layout.shapes.iter().all(is_small) || op.inexact_operands().next().is_some() {
        return None;
    }
    match kernel {
        Kernel::Measures(measure) => {
            let part = |dim| match dim {
                Dim::Known(extent) => i64::try_from(extent).is_ok().then_some(Part::Known(Scalar::Int(extent))),
                Dim::Open(open) => Some(Part::Open(Open { is_extent: true, ..open })),
            };
            Some(vec![measure(op).ok()?.into_iter().map(part).collect::<Option<_>>()?])
        }
        Kernel::Moves(data, compute) if has_parts || layout.dtypes == [DType::I64] => {
            moved(op, op.given().filter(|operand| data.contains(operand)), *compute, layout)
        }
        Kernel::Each(kernel) if has_parts => layout.outs().map(|out| computed(op, *kernel, &out)).collect(),
        _ => None,
    }
}

fn small_parts(op: &Op, operand: usize) -> Option<(Vec<usize>, Vec<Part>)> {
    let fact = op.fact(operand).ok()?;
    let count = op.count(operand).ok().filter(|&count| count <= MAX_PARTS)?;
    let parts = match fact.content {
        Content::Unknown => vec![Part::open(fact.blocker?); count],
        _ => op.parts(operand).ok()?.into_owned(),
    };
    Some((fact.complete_shape()?, parts))
}

/// Runs the real kernel on the positions of the elements.
fn moved(op: &Op, data: impl Iterator<Item = usize>, compute: Compute, layout: &Layout) -> Option<Vec<Vec<Part>>> {
    let mut table = Vec::new();
    let mut stand_ins = vec![None; op.arity()];
    for operand in data {
        if op.dtype(operand) != layout.dtypes.first().copied() {
            return None;
        }
        let (shape, parts) = small_parts(op, operand)?;
        stand_ins[operand] = Some(Tensor::from_i64(shape, (table.len() as i64..).take(parts.len())));
        table.extend(parts);
    }
    let picked = |out: Out| {
        if out.shape.contains(&0) {
            return Some(Vec::new());
        }
        let positions = compute(&Op { stand_ins: &stand_ins, ..*op }, &Out { dtype: DType::I64, ..out }).ok()?;
        Some(positions.integers()?.into_iter().map(|at| table[at as usize]).collect())
    };
    layout.outs().map(picked).collect()
}

fn computed(op: &Op, kernel: Elementwise, out: &Out) -> Option<Vec<Part>> {
    // Only arithmetic that is exact everywhere is followed.
    let is_exact = matches!(op.node().op_type(), "Add" | "Sub" | "Mul" | "Div" | "Cast" | "Floor" | "Ceil" | "Where");
    let is_followed = |dtype: DType| !dtype.is_float() || (is_exact && dtype.size() >= 4);
    if !op.given().all(|operand| op.dtype(operand).is_some_and(is_followed)) {
        return None;
    }
    let mut sources = Vec::new();
    for operand in 0..op.arity() {
        let (shape, parts) = small_parts(op, operand).filter(|(shape, _)| shape.len() <= out.shape.len())?;
        let spread = broadcast_indices(&shape, out.shape).map(|at| parts.get(at).copied());
        sources.push(spread.collect::<Option<Vec<_>>>()?);
    }
    let element = |index: usize| {
        let operands: Vec<_> = sources.iter().map(|parts| parts[index]).collect();
        match operands.iter().map(|part| part.known()).collect::<Result<Vec<_>, _>>() {
            Ok(scalars) => {
                let result = Out { shape: &[], ..*out }.collect([kernel(op, &scalars)]).ok()?;
                Some(Part::Known(result.scalar(0)))
            }
            Err(cause) => Some(shortcut(op, out.dtype, &operands).unwrap_or(Part::open(cause))),
        }
    };
    (0..out.len()).map(element).collect()
}

/// What can be said of a result although an operand is open.
fn shortcut(op: &Op, dtype: DType, operands: &[Part]) -> Option<Part> {
    use Number::{Known, Open};
    use Scalar::{Bool, Int};
    match (op.node().op_type(), operands) {
        ("Where", &[Known(Bool(takes_first)), first, second]) => Some(if takes_first { first } else { second }),
        ("Equal", [Open(open), Known(Int(..0))] | [Known(Int(..0)), Open(open)]) if open.is_extent => {
            Some(Known(Bool(false)))
        }
        _ if dtype != DType::I64 || op.dtype(0) != Some(DType::I64) => None,
        ("Cast", &[same])
        | ("Add" | "Sub", &[same, Known(Int(0))])
        | ("Add", &[Known(Int(0)), same])
        | ("Mul" | "Div", &[same, Known(Int(1))])
        | ("Mul", &[Known(Int(1)), same]) => Some(same),
        _ => None,
    }
}
