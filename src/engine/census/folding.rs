//! Running a node's kernel, within the budget, and keeping only a result on which runtimes would agree.

use super::{
    fact::{Fact, Inferred, Lack, invalid, require},
    op::{Layout, Op, Out},
    registry::{Entry, Kernel, Precision, each_element},
};
use crate::tensor::{DType, Scalar, Tensor, byte_count, byte_size, compare::tolerance::folding::last_bits};

/// Work on this many bytes costs nothing, so that shape arithmetic folds however much was spent before it.
const FREE_BYTES: usize = 1024;
/// Below this, float32 holds every whole number.
const WHOLE_IN_FLOAT32: f64 = 16_777_216.0;

pub struct Budget {
    all: usize,
    left: usize,
}

impl Budget {
    pub fn new(all: usize) -> Self {
        Self { all, left: all }
    }

    fn spend(&mut self, bytes: usize) -> Inferred<()> {
        if bytes <= FREE_BYTES {
            return Ok(());
        }
        let [asked, all] = [bytes, self.all].map(|bytes| byte_size(bytes as u64));
        if bytes > self.all / 4 {
            return invalid(format!("it would take {asked}, over a quarter of the --budget of {all}"));
        }
        if bytes > self.left {
            return invalid(format!("it would take {asked}, and the --budget of {all} is spent"));
        }
        self.left -= bytes;
        Ok(())
    }
}

/// Why a node that has all that it needs is not folded after all.
pub enum Unfolded {
    /// The kernel met values that the operator does not take.
    Refused(String),
    /// The budget is spent, an operand cannot be read, or the result cannot be relied on.
    Guard(Lack),
}

impl From<Lack> for Unfolded {
    fn from(lack: Lack) -> Self {
        Self::Guard(lack)
    }
}

pub fn fold(
    op: &Op,
    entry: &Entry,
    kernel: &Kernel,
    layout: &Layout,
    budget: &mut Budget,
) -> Result<Vec<Fact>, Unfolded> {
    budget.spend(cost(op, kernel, layout))?;
    let is_computed = matches!(kernel, Kernel::Each(_) | Kernel::Computes(_));
    let is_cast = op.node().is("Cast") || op.node().is("CastLike");
    let mut facts = Vec::new();
    for out in layout.outs() {
        let tensor = match compute(op, kernel, &out) {
            Err(Lack::Invalid(why)) => return Err(Unfolded::Refused(why)),
            tensor => tensor?,
        };
        let goes_in_steps = entry.precision == Precision::Steps || !out.dtype.is_float();
        if is_computed && goes_in_steps {
            require_steady(op, kernel, &out, &tensor)?;
        }
        if is_computed && !is_cast {
            require_half_range(op, kernel, &out, &tensor)?;
        }
        let is_inexact = out.dtype.is_float() && is_inexact(op, entry.precision, is_computed, &tensor);
        facts.push(Fact { is_inexact, ..Fact::of(tensor) });
    }
    Ok(facts)
}

/// The bytes that the kernel makes, and for one that goes over whole operands also those that it reads.
fn cost(op: &Op, kernel: &Kernel, layout: &Layout) -> usize {
    let made = layout.outs().map(|out| byte_count(out.dtype, out.shape).unwrap_or(usize::MAX));
    let made = made.fold(0, usize::saturating_add);
    if !matches!(kernel, Kernel::Computes(_)) {
        return made;
    }
    let size_of = |operand| op.dtype(operand).map_or(1, DType::size);
    let bytes_of = |operand| op.count(operand).unwrap_or(0).saturating_mul(size_of(operand));
    op.given().map(bytes_of).fold(made, usize::saturating_add)
}

fn compute(op: &Op, kernel: &Kernel, out: &Out) -> Inferred<Tensor> {
    if out.shape.contains(&0) {
        return out.collect([]);
    }
    match kernel {
        Kernel::Measures(measure) => out.collect(measure(op)?.into_iter().map(|dim| Ok(Scalar::Int(dim.known()?)))),
        Kernel::Each(kernel) => each_element(op, out, *kernel),
        Kernel::Moves(_, compute) | Kernel::Computes(compute) => compute(op, out),
    }
}

fn is_inexact(op: &Op, precision: Precision, is_computed: bool, result: &Tensor) -> bool {
    let is_whole_number = |x: f64| x.fract() == 0.0 && x.abs() < WHOLE_IN_FLOAT32;
    let is_whole = || result.scalars().map(Scalar::to_f64).all(is_whole_number);
    // ONNX Runtime's CPU provider keeps a chain of half-precision results in single precision.
    let may_be_kept_wider = is_computed && result.dtype().size() == 2;
    match precision {
        Precision::Approximate => true,
        Precision::Steps if is_whole() => false,
        _ if op.inexact_operands().next().is_some() => true,
        Precision::ExactIfWhole => !is_whole(),
        Precision::Exact | Precision::Steps => may_be_kept_wider && !is_whole(),
    }
}

/// ONNX Runtime's CPU provider keeps a chain of half-precision results in single precision. A result that overflows or
/// vanishes in half precision may so come back into range, and must not be stored rounded.
fn require_half_range(op: &Op, kernel: &Kernel, out: &Out, result: &Tensor) -> Inferred<()> {
    let dtype = out.dtype;
    let smallest_normal = match dtype {
        DType::F16 => f64::from(half::f16::MIN_POSITIVE),
        DType::BF16 => f64::from(half::bf16::MIN_POSITIVE),
        _ => return Ok(()),
    };
    let is_at_the_edge = |x: Scalar| x.to_f64().is_infinite() || x.to_f64().abs() < smallest_normal;
    if !result.scalars().any(is_at_the_edge) {
        return Ok(());
    }
    let widened = |operand: usize| {
        let tensor = op.value(operand).ok()?;
        (tensor.dtype() == out.dtype).then(|| tensor.cast(DType::F32))
    };
    let stand_ins: Vec<_> = (0..op.arity()).map(widened).collect();
    let wide = compute(&Op { stand_ins: &stand_ins, ..*op }, kernel, &Out { dtype: DType::F32, ..*out })?;
    let is_kept = |(narrow, wide): (Scalar, Scalar)| !is_at_the_edge(narrow) || narrow.to_f64() == wide.to_f64();
    require(result.scalars().zip(wide.scalars()).all(is_kept), || {
        format!("its result leaves the range of {dtype}, and ONNX Runtime may carry it on in float32")
    })
}

/// A `Floor`, a cast to an integer or a comparison must not hang on bits in which implementations differ.
fn require_steady(op: &Op, kernel: &Kernel, out: &Out, result: &Tensor) -> Inferred<()> {
    let is_a_step = |(a, b): (Scalar, Scalar)| (a.to_f64() - b.to_f64()).abs() > 0.5;
    let jumps = |other: Tensor| other.scalars().zip(result.scalars()).any(is_a_step);
    for operand in op.inexact_operands() {
        let tensor = op.value(operand)?;
        let slack = last_bits(tensor.dtype());
        for factor in [1.0 - slack, 1.0 + slack] {
            let nudged = tensor.scalars().map(|x| Scalar::Float(x.to_f64() * factor));
            let mut stand_ins = vec![None; operand];
            stand_ins.push(Some(Tensor::from_scalars(DType::F64, tensor.shape().to_vec(), nudged)));
            let is_steady = compute(&Op { stand_ins: &stand_ins, ..*op }, kernel, out).is_ok_and(|other| !jumps(other));
            require(is_steady, || {
                format!("its result turns on the last bits of its input {operand}, in which runtimes differ")
            })?;
        }
    }
    Ok(())
}
