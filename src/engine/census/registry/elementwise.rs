//! Operators that make each element from the same element of their operands.
//!
//! Integers are computed in `i128` and floats in `f64`. For `+ - * /` and the square root, rounding that to `f32`
//! gives the same bits as computing in `f32`.

use std::cmp::Ordering;

use super::{
    Elementwise, Entry, Guard, Kernel, Precision::*, alike, contrib, entry, first_is_number, floats, is_bool,
    is_number, like, like_first, numbers,
};
use crate::{
    engine::census::{
        fact::{Inferred, Lack, Shape, broadcast, invalid, require},
        op::{Op, Out, integer},
    },
    tensor::{
        DType,
        Scalar::{self, Bool, Float, Int},
        Tensor, strides,
    },
};

#[rustfmt::skip]
pub fn entries() -> Vec<Entry> {
    let booleans: Guard = |op| alike(op, 0..2, |dtype| dtype == DType::Bool);
    let integers: Guard = |op| alike(op, 0..2, DType::is_integer);
    let real = |ops, kernel| unary(ops, floats, kernel).precision(Approximate);
    let compare = |ops, kernel| binary(ops, numbers, kernel).types(is_bool);
    vec![
        binary("Add", numbers, |_, x| add(x[0], x[1])),
        binary("Sub", numbers, |_, x| arithmetic(x, '-', i128::checked_sub, |a, b| a - b)),
        binary("Mul", numbers, |_, x| multiply(x[0], x[1])),
        binary("Div", numbers, |_, x| arithmetic(x, '/', i128::checked_div, |a, b| a / b)),
        binary("Mod", numbers, modulo).attributes("fmod").precision(Steps),
        binary("Pow", first_is_number, power).precision(ExactIfWhole),
        binary("And", booleans, |_, x| Ok(Bool(truth(x[0]) && truth(x[1])))),
        binary("Or", booleans, |_, x| Ok(Bool(truth(x[0]) || truth(x[1])))),
        binary("Xor", booleans, |_, x| Ok(Bool(truth(x[0]) != truth(x[1])))),
        binary("BitwiseAnd", integers, |_, x| Ok(Int(integer(x[0])? & integer(x[1])?))),
        binary("BitwiseOr", integers, |_, x| Ok(Int(integer(x[0])? | integer(x[1])?))),
        binary("BitwiseXor", integers, |_, x| Ok(Int(integer(x[0])? ^ integer(x[1])?))),
        compare("Equal", |_, x| Ok(Bool(x[0] == x[1]))).guard(|op| alike(op, 0..2, |_| true)),
        compare("Less", |_, x| Ok(Bool(order(x[0], x[1]).is_some_and(Ordering::is_lt)))),
        compare("LessOrEqual", |_, x| Ok(Bool(order(x[0], x[1]).is_some_and(Ordering::is_le)))),
        compare("Greater", |_, x| Ok(Bool(order(x[0], x[1]).is_some_and(Ordering::is_gt)))),
        compare("GreaterOrEqual", |_, x| Ok(Bool(order(x[0], x[1]).is_some_and(Ordering::is_ge)))),
        each("Min", numbers, |_, x| Ok(x.iter().copied().fold(x[0], least))),
        each("Max", numbers, |_, x| Ok(x.iter().copied().fold(x[0], greatest))),
        each("Sum", floats, |_, x| Ok(Float(sum(x)))).precision(ExactIfWhole),
        each("Mean", floats, |_, x| Ok(Float(sum(x) / x.len() as f64))).precision(Approximate),
        Entry { shapes: |op| broadcast_all(op, 3), ..each("Where", |op| alike(op, 1..3, |_| true), choose) }
            .types(|op, _| op.dtype(1).or(op.dtype(2))),
        Entry { shapes: like_first, ..each("Clip", clip_guard, clip) }.attributes("min<11 max<11"),
        unary("Cast", cast_guard, |op, x| cast(x[0], op.named_dtype("to", None)))
            .since(6).attributes("to saturate round_mode").types(|op, _| op.named_dtype("to", None)),
        entry("CastLike", like_first).attributes("saturate round_mode").types(like::<1>)
            .guard(|op| alike(op, 1..2, is_castable))
            .computes(|op, out| out.collect(op.value(0)?.scalars().map(|x| cast(x, Some(out.dtype))))),
        unary("Not", booleans, |_, x| Ok(Bool(!truth(x[0])))),
        unary("Neg", numbers, |_, x| Ok(either(x[0], |n| -n, |x| -x))),
        unary("Abs", numbers, |_, x| Ok(either(x[0], i128::abs, f64::abs))),
        unary("Relu", numbers, |_, x| Ok(either(x[0], |n| n.max(0), |x| if x < 0.0 { 0.0 } else { x }))),
        unary("Sign", numbers, |_, x| Ok(either(x[0], i128::signum, |x| if x == 0.0 { 0.0 } else { x.signum() })))
            .precision(Steps),
        unary("Floor", floats, |_, x| float(x, f64::floor)).precision(Steps),
        unary("Ceil", floats, |_, x| float(x, f64::ceil)).precision(Steps),
        unary("Round", floats, |_, x| float(x, f64::round_ties_even)).precision(Steps),
        unary("IsNaN", floats, |_, x| Ok(Bool(x[0].to_f64().is_nan()))).types(is_bool),
        unary("IsInf", floats, is_infinite).attributes("detect_negative detect_positive").types(is_bool),
        // ONNX Runtime's vectorised square root and reciprocal are not always correctly rounded.
        real("Sqrt", |_, x| float(x, f64::sqrt)).precision(ExactIfWhole),
        real("Reciprocal", |_, x| float(x, f64::recip)).precision(ExactIfWhole),
        real("Exp", |_, x| float(x, f64::exp)),
        real("Log", |_, x| float(x, f64::ln)),
        real("Sin", |_, x| float(x, f64::sin)),
        real("Cos", |_, x| float(x, f64::cos)),
        real("Tan", |_, x| float(x, f64::tan)),
        real("Atan", |_, x| float(x, f64::atan)),
        real("Tanh", |_, x| float(x, f64::tanh)),
        real("Erf", |_, x| float(x, libm::erf)),
        real("Sigmoid", |_, x| float(x, |x| 1.0 / (1.0 + (-x).exp()))),
        entry("BitShift", |op| broadcast_all(op, 2)).attributes("direction"),
        entry("Acos Acosh Asin Asinh Atanh BitwiseNot Celu Cosh Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu \
            Selu Shrink Sinh Softplus Softsign Swish ThresholdedRelu", like_first).attributes("*"),
        contrib("BiasAdd BiasGelu FastGelu Gelu QuickGelu", like_first).attributes("*"),
    ]
}

fn each(ops: &'static str, guard: Guard, kernel: Elementwise) -> Entry {
    entry(ops, |op| broadcast_all(op, op.arity().max(1)))
        .guard(guard)
        .kernel(Kernel::Each(kernel))
}

fn unary(ops: &'static str, guard: Guard, kernel: Elementwise) -> Entry {
    Entry {
        shapes: |op| broadcast_all(op, 1),
        ..each(ops, guard, kernel)
    }
}

fn binary(ops: &'static str, guard: Guard, kernel: Elementwise) -> Entry {
    Entry {
        shapes: |op| broadcast_all(op, 2),
        ..each(ops, guard, kernel)
    }
}

fn broadcast_all(op: &Op, arity: usize) -> Inferred<Vec<Shape>> {
    require(op.arity() == arity && op.given().count() == arity, || {
        format!("it takes {arity} inputs, and has {}", op.given().count())
    })?;
    let shape = (0..arity).try_fold(Vec::new(), |shape, operand| broadcast(&shape, op.shape(operand)?))?;
    Ok(vec![shape])
}

/// For each element of `to` in order, the index of its source in a tensor of the shape `from`.
pub fn broadcast_indices(from: &[usize], to: &[usize]) -> impl Iterator<Item = usize> + use<> {
    struct Axis {
        extent: usize,
        step: usize,
        position: usize,
    }
    // Innermost first. The source stands still along the axes that it lacks.
    let mut axes: Vec<_> = to.iter().rev().map(|&extent| Axis { extent, step: 0, position: 0 }).collect();
    for (axis, (stride, &extent)) in axes.iter_mut().zip(strides(from).into_iter().zip(from).rev()) {
        axis.step = if extent == 1 { 0 } else { stride };
    }
    let mut next = 0;
    (0..to.iter().product::<usize>()).map(move |_| {
        let index = next;
        for axis in &mut axes {
            axis.position += 1;
            next += axis.step;
            if axis.position < axis.extent {
                break;
            }
            axis.position = 0;
            next -= axis.step * axis.extent;
        }
        index
    })
}

/// An omitted operand reads as NaN.
pub fn each_element(op: &Op, out: &Out, kernel: Elementwise) -> Inferred<Tensor> {
    let source = |operand| {
        let tensor = op.value(operand)?;
        Ok((operand, tensor, broadcast_indices(tensor.shape(), out.shape)))
    };
    let mut sources = op.given().map(source).collect::<Inferred<Vec<_>>>()?;
    let mut elements = vec![Float(f64::NAN); op.arity()];
    out.collect((0..out.len()).map(|_| {
        for (operand, tensor, indices) in &mut sources {
            elements[*operand] = tensor.scalar(indices.next().unwrap_or(0));
        }
        let result = kernel(op, &elements)?;
        require(out.dtype.holds(result), || {
            let operands: Vec<_> = elements.iter().map(Scalar::to_string).collect();
            let call = format!("{} of {}", op.node().op_type(), operands.join(" and "));
            format!("{call} is {result}, which overflows {}", out.dtype)
        })?;
        Ok(result)
    }))
}

pub fn truth(x: Scalar) -> bool {
    x.to_f64() != 0.0
}

fn choose(_: &Op, x: &[Scalar]) -> Inferred<Scalar> {
    Ok(if truth(x[0]) { x[1] } else { x[2] })
}

fn sum(x: &[Scalar]) -> f64 {
    x.iter().map(|x| x.to_f64()).sum()
}

fn float(x: &[Scalar], function: fn(f64) -> f64) -> Inferred<Scalar> {
    Ok(Float(function(x[0].to_f64())))
}

fn either(x: Scalar, of_integer: fn(i128) -> i128, of_float: fn(f64) -> f64) -> Scalar {
    match x {
        Int(n) => Int(of_integer(n)),
        _ => Float(of_float(x.to_f64())),
    }
}

fn arithmetic(
    x: &[Scalar],
    sign: char,
    of_integers: fn(i128, i128) -> Option<i128>,
    of_floats: fn(f64, f64) -> f64,
) -> Inferred<Scalar> {
    let [Int(a), Int(b)] = *x else {
        return Ok(Float(of_floats(x[0].to_f64(), x[1].to_f64())));
    };
    let fault = if b == 0 { "divides by zero" } else { "overflows" };
    let result = of_integers(a, b).ok_or_else(|| Lack::Invalid(format!("{a} {sign} {b} {fault}")))?;
    Ok(Int(result))
}

pub fn add(a: Scalar, b: Scalar) -> Inferred<Scalar> {
    arithmetic(&[a, b], '+', i128::checked_add, |a, b| a + b)
}

pub fn multiply(a: Scalar, b: Scalar) -> Inferred<Scalar> {
    arithmetic(&[a, b], '*', i128::checked_mul, |a, b| a * b)
}

/// The result has the sign of the dividend with `fmod`, else that of the divisor.
fn modulo(op: &Op, x: &[Scalar]) -> Inferred<Scalar> {
    if op.flag("fmod") {
        return arithmetic(x, '%', i128::checked_rem, |a, b| a % b);
    }
    let of_floats = |a: f64, b: f64| match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) == (b < 0.0) => rest,
        rest => rest + b,
    };
    arithmetic(x, '%', |a, b| (a.checked_rem(b)? + b).checked_rem(b), of_floats)
}

fn power(_: &Op, x: &[Scalar]) -> Inferred<Scalar> {
    match *x {
        [Int(_), Int(0..)] => arithmetic(x, '^', |a, b| a.checked_pow(b.try_into().ok()?), f64::powf),
        [Int(base), exponent] => cast(Float((base as f64).powf(exponent.to_f64())), Some(DType::I64)),
        _ => Ok(Float(x[0].to_f64().powf(x[1].to_f64()))),
    }
}

pub fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (a, b) {
        (Int(a), Int(b)) => Some(a.cmp(&b)),
        _ => a.to_f64().partial_cmp(&b.to_f64()),
    }
}

/// NaN wins.
pub fn least(a: Scalar, b: Scalar) -> Scalar {
    order(a, b).map_or(Float(f64::NAN), |order| if order.is_le() { a } else { b })
}

/// NaN wins.
pub fn greatest(a: Scalar, b: Scalar) -> Scalar {
    order(a, b).map_or(Float(f64::NAN), |order| if order.is_ge() { a } else { b })
}

fn clip_guard(op: &Op) -> Inferred<()> {
    for bound in op.given().skip(1) {
        require(op.count(bound)? == 1, || "a bound is not one number".into())?;
    }
    numbers(op)
}

/// An absent bound is the dtype's largest finite number, so it does cut off an infinity.
fn clip(op: &Op, x: &[Scalar]) -> Inferred<Scalar> {
    let largest = match op.dtype(0) {
        Some(DType::F16) => 65504.0,
        Some(DType::F64) => f64::MAX,
        _ => f32::MAX.into(),
    };
    let bound = |attribute, operand, absent| match op.node().find(attribute) {
        Some(found) => Float(found.f().into()),
        None if op.has(operand) => x[operand],
        None => Float(absent),
    };
    let low = bound("min", 1, -largest);
    let high = bound("max", 2, largest);
    let is_below = |a, b| order(a, b) == Some(Ordering::Less);
    let raised = if is_below(x[0], low) { low } else { x[0] };
    Ok(if is_below(high, raised) { high } else { raised })
}

fn is_infinite(op: &Op, x: &[Scalar]) -> Inferred<Scalar> {
    let x = x[0].to_f64();
    let attribute = if x > 0.0 { "detect_positive" } else { "detect_negative" };
    Ok(Bool(x.is_infinite() && op.flag_or_true(attribute)))
}

fn is_castable(to: DType) -> bool {
    is_number(to) || to == DType::Bool
}

fn cast_guard(op: &Op) -> Inferred<()> {
    let is_taken = op.named_dtype("to", None).is_some_and(is_castable);
    require(is_taken, || format!("the kernel does not cast to type number {}", op.int("to", 0)))?;
    alike(op, 0..1, |_| true)
}

pub fn cast(x: Scalar, to: Option<DType>) -> Inferred<Scalar> {
    match (x, to) {
        (_, Some(DType::Bool)) => Ok(Bool(truth(x))),
        // By way of f64 a large integer would be rounded twice.
        (Int(n), Some(DType::F32)) => Ok(Float((n as f32).into())),
        (_, Some(to)) if to.is_float() => Ok(Float(x.to_f64())),
        // The specification defines this as dropping the high bits.
        (Int(n), Some(to)) => Ok(to.decode(&n.to_le_bytes()[..to.size()])),
        _ if x.to_f64().is_finite() => Ok(Int(x.to_f64() as i128)),
        _ => invalid(format!("{x} is no integer")),
    }
}
