//! Matrix products.

use std::collections::BTreeMap;

use super::{
    Entry, Precision, broadcast_indices, contrib,
    elementwise::{add, cast, multiply},
    entry, is_int32, like, numbers,
};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Lack, Shape, broadcast, require},
        op::{Op, Out},
    },
    tensor::{Scalar, Tensor, dims},
};

/// Enough for a rotary table. A product of weights is left to the runtime.
const MAX_PRODUCTS: i128 = 1 << 24;

pub fn entries() -> Vec<Entry> {
    vec![
        entry("MatMul", |op| matmul(op, 1))
            .guard(is_small)
            .computes(matmul_values)
            .precision(Precision::ExactIfWhole),
        entry("MatMulInteger", |op| matmul(op, 1)).types(is_int32),
        entry("QLinearMatMul", |op| matmul(op, 3)).types(like::<7>),
        entry("Gemm", gemm).attributes("alpha beta broadcast<7 transA transB"),
        entry("Einsum", einsum).attributes("equation"),
        contrib("FusedMatMul", fused_matmul).attributes("alpha transA transB transBatchA transBatchB"),
        contrib("DynamicQuantizeMatMul", |op| matmul(op, 1)),
        contrib("MatMulIntegerToFloat", |op| matmul(op, 1)).types(like::<2>),
        contrib("MatMulNBits MatMulBnb4", packed_matmul).attributes("K N accuracy_level bits block_size quant_type"),
    ]
}

fn matmul(op: &Op, right: usize) -> Inferred<Vec<Shape>> {
    product(op.shape(0)?, op.shape(right)?)
}

fn fused_matmul(op: &Op) -> Inferred<Vec<Shape>> {
    let turned = |operand, flag| match op.shape(operand)? {
        _ if op.flag("transBatchA") || op.flag("transBatchB") => op.beyond_the_rule(),
        [outer @ .., rows, columns] if op.flag(flag) => Ok([outer, &[*columns, *rows]].concat()),
        shape => Ok(shape.to_vec()),
    };
    product(&turned(0, "transA")?, &turned(1, "transB")?)
}

/// A vector counts as a matrix of one row on the left, and of one column on the right.
fn product(a: &[Dim], b: &[Dim]) -> Inferred<Vec<Shape>> {
    let inner = a.last().zip(b.get(b.len().saturating_sub(2))).and_then(|(a, b)| a.unify(*b));
    require(inner.is_some(), || format!("{} cannot be multiplied by {}", dims(a), dims(b)))?;
    let mut shape = broadcast(batch(a), batch(b))?;
    if let [.., rows, _] = *a {
        shape.push(rows);
    }
    if let [.., _, columns] = *b {
        shape.push(columns);
    }
    Ok(vec![shape])
}

fn batch<T>(shape: &[T]) -> &[T] {
    &shape[..shape.len().saturating_sub(2)]
}

fn is_small(op: &Op) -> Inferred<()> {
    let inner = op.shape(0)?.last().copied().unwrap_or(Dim::Known(1));
    let products = Dim::product(&matmul(op, 1)?[0]).times(inner).known()?;
    require(products <= MAX_PRODUCTS, || {
        format!("it takes {products} products, and the kernel stops at {MAX_PRODUCTS}")
    })?;
    numbers(op)
}

fn matmul_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let (a, b) = (op.value(0)?, op.value(1)?);
    let (rows, inner) = match *a.shape() {
        [.., rows, inner] => (rows, inner),
        _ => (1, a.len()),
    };
    let columns = match *b.shape() {
        [.., _, columns] => columns,
        _ => 1,
    };
    let batches = &out.shape[..batch(a.shape()).len().max(batch(b.shape()).len())];
    let pairs = broadcast_indices(batch(a.shape()), batches).zip(broadcast_indices(batch(b.shape()), batches));
    let zero = cast(Scalar::Int(0), Some(out.dtype))?;
    out.collect(pairs.flat_map(|(left, right)| {
        (0..rows * columns).map(move |cell| {
            let row = (left * rows + cell / columns) * inner;
            let column = right * inner * columns + cell % columns;
            (0..inner).try_fold(zero, |sum, k| add(sum, multiply(a.scalar(row + k), b.scalar(column + k * columns))?))
        })
    }))
}

/// From opset 29 on, the left side may have any rank.
fn gemm(op: &Op) -> Inferred<Vec<Shape>> {
    op.shape_of_rank::<2>(1)?;
    if op.opset < 29 {
        op.shape_of_rank::<2>(0)?;
    }
    fused_matmul(op)
}

fn packed_matmul(op: &Op) -> Inferred<Vec<Shape>> {
    let (_, outer) = op
        .shape(0)?
        .split_last()
        .ok_or_else(|| Lack::invalid("its input is a scalar"))?;
    Ok(vec![[outer, &[Dim::Known(op.int("N", 0))]].concat()])
}

fn einsum(op: &Op) -> Inferred<Vec<Shape>> {
    let equation = op.text("equation", "").replace(' ', "").replace("...", ".");
    let misfit = || Lack::Invalid(format!("the equation `{}` does not fit its inputs", op.text("equation", "")));
    let sides = equation.split_once("->");
    let terms = sides.map_or(&*equation, |(terms, _)| terms);
    // Each letter with its extents and its number of uses. A dot stands for the ellipsis.
    let mut letters = BTreeMap::<char, (Shape, usize)>::new();
    for (operand, term) in terms.split(',').enumerate() {
        let mut rest = op.shape(operand)?;
        let dotted = (rest.len() + 1).saturating_sub(term.chars().count());
        for letter in term.chars() {
            let taken = rest.split_off(..if letter == '.' { dotted } else { 1 }).ok_or_else(misfit)?;
            let (extents, uses) = letters.entry(letter).or_default();
            *extents = broadcast(extents, taken)?;
            *uses += 1;
        }
    }
    // Without a result the dots come first, then the letters that are used once, in alphabetical order.
    let implied = letters.keys().filter(|&letter| *letter == '.' || letters[letter].1 == 1);
    let mut shape = Vec::new();
    for letter in sides.map_or_else(|| implied.collect(), |(_, result)| result.to_owned()).chars() {
        match letters.get(&letter) {
            Some((extents, _)) => shape.extend(extents),
            None if letter == '.' => {}
            None => return Err(misfit()),
        }
    }
    Ok(vec![shape])
}
