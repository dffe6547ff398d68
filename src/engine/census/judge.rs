//! One node: the facts of its outputs, its guard, its status, and if all is well its kernel.

use std::cmp::Reverse;

use super::{
    Coverage, Ruling, Status,
    fact::{Blocker, Content, Dependence, Fact, Inferred, Lack, Part, Shape, complete, invalid, require},
    op::{Layout, MAX_PARTS, Op, Out},
    partial,
    registry::{Entry, Kernel, Precision, Unregistered, each_element},
};
use crate::{
    graph::operators::ValueId,
    tensor::{DType, Scalar, Tensor, byte_count, byte_size, compare::tolerance::folding, dims},
};

/// Work on this many bytes costs nothing, so that shape arithmetic folds however much was spent before it.
const FREE_BYTES: usize = 1024;

/// Of one node, as of a `Split`.
const MAX_OUTPUTS: usize = 8192;

pub struct Budget {
    all: usize,
    left: usize,
}

impl Budget {
    pub fn new(all: usize) -> Self {
        Self { all, left: all }
    }

    fn spend(&mut self, bytes: usize) -> Inferred<()> {
        let [asked, all] = [bytes, self.all].map(|bytes| byte_size(bytes as u64));
        match bytes {
            ..=FREE_BYTES => {}
            _ if bytes > self.all / 4 => {
                return invalid(format!("it would take {asked}, over a quarter of the --budget of {all}"));
            }
            _ if bytes > self.left => {
                return invalid(format!("it would take {asked}, and the --budget of {all} is spent"));
            }
            _ => self.left -= bytes,
        }
        Ok(())
    }
}

/// The kernel met values that the operator does not take.
struct KernelRefusal(String);

/// What keeps a node from folding before its own kernel is asked.
struct Hold {
    dependence: Dependence,
    blocker: Blocker,
    via: Option<ValueId>,
    distance: usize,
}

pub fn judge(op: &Op, entry: Result<&Entry, Unregistered>, budget: &mut Budget) -> (Ruling, Vec<Fact>) {
    let shapes = match &entry {
        Ok(entry) if is_within_bounds(op) => (entry.shapes)(op).and_then(|shapes| checked(op, shapes)),
        _ => op.beyond_the_rule(),
    };
    let shape_of = |slot: usize| match &shapes {
        Ok(shapes) => shapes.get(slot).cloned().ok_or(Blocker::NoShapeRule(op.id)),
        Err(Lack::Unknown(cause)) => Err(*cause),
        Err(Lack::Invalid(_)) => Err(Blocker::Refused(op.id)),
    };
    let dtype_of = |slot| entry.as_ref().ok().and_then(|entry| (entry.types)(op, slot));
    let mut facts: Vec<_> = (0..op.slots()).map(|slot| Fact::new(dtype_of(slot), shape_of(slot))).collect();

    let no_kernel = || Unregistered::NoKernel(op.node().full_op());
    let registered = entry.and_then(|entry| Ok((entry, entry.kernel.as_ref().ok_or_else(no_kernel)?)));
    let layout = registered
        .clone()
        .map(|(entry, kernel)| shapes.clone().and_then(|_| guard(op, entry, kernel, &facts)));
    let mut ruling = Ruling {
        status: Status::Folded,
        blocker: None,
        via: None,
        fault: if let Err(Lack::Invalid(why)) = shapes {
            Some(why)
        } else {
            None
        },
        coverage: match &layout {
            Ok(Ok(_)) => Coverage::GuardTrue,
            Ok(Err(lack)) => Coverage::GuardNotTrue(lack.clone()),
            Err(why) => Coverage::Unregistered(why.to_string()),
        },
    };
    let registered = registered.ok();
    let held = hold(op, registered.map(|(_, kernel)| kernel));
    let own = |blocker| {
        Some(Hold {
            dependence: Dependence::Invariant,
            blocker,
            via: None,
            distance: 0,
        })
    };
    let held = match (held, registered, layout) {
        (Some(held), Some((_, kernel)), _) => follow_parts(op, kernel, held, &mut facts),
        (Some(held), ..) => Some(held),
        _ if ruling.fault.is_some() => own(Blocker::Refused(op.id)),
        (None, Some((entry, kernel)), Ok(Ok(layout))) => match fold(op, entry, kernel, &layout, budget) {
            Ok(Ok(folded)) => return (ruling, folded),
            Ok(Err(KernelRefusal(why))) => {
                ruling.fault = Some(why);
                own(Blocker::Refused(op.id))
            }
            Err(lack) => {
                ruling.coverage = Coverage::GuardNotTrue(lack.clone());
                own(blocker_of(op, &lack))
            }
        },
        (.., Ok(Err(lack))) => own(blocker_of(op, &lack)),
        _ => own(Blocker::Unregistered(op.id)),
    };
    if let Some(Hold { dependence, blocker, via, distance }) = held {
        (ruling.blocker, ruling.via) = (Some(blocker), via);
        ruling.status = match dependence {
            Dependence::Runtime => Status::Runtime,
            Dependence::Symbolic => Status::Symbolic,
            Dependence::Invariant if blocker == Blocker::Refused(op.id) => Status::Refused,
            Dependence::Invariant => Status::Blocked,
        };
        facts
            .iter_mut()
            .for_each(|fact| (fact.dependence, fact.blocker, fact.distance) = (dependence, Some(blocker), distance));
    }
    (ruling, facts)
}

fn blocker_of(op: &Op, lack: &Lack) -> Blocker {
    if let Lack::Unknown(blocker @ Blocker::Unreadable(_)) = *lack {
        blocker
    } else {
        Blocker::Guard(op.id)
    }
}

fn is_within_bounds(op: &Op) -> bool {
    op.slots() <= MAX_OUTPUTS && op.given().all(|operand| op.shape(operand).map_or(0, <[_]>::len) <= MAX_PARTS)
}

fn checked(op: &Op, shapes: Vec<Shape>) -> Inferred<Vec<Shape>> {
    for shape in shapes.iter().take(op.slots()) {
        if shape.len() > MAX_PARTS {
            return op.beyond_the_rule();
        }
        let is_possible = shape
            .iter()
            .all(|dim| (0..=i64::MAX.into()).contains(&dim.known().unwrap_or(0)));
        require(is_possible, || format!("its result would have the shape {}", dims(shape)))?;
    }
    Ok(shapes)
}

fn layout_of(facts: &[Fact]) -> Inferred<Layout> {
    let shapes = facts
        .iter()
        .map(|fact| complete(fact.shape.as_ref().map_err(|&cause| cause)?))
        .collect::<Result<_, _>>()?;
    let dtypes = facts.iter().map(|fact| fact.dtype).collect::<Option<_>>();
    Ok(Layout {
        shapes,
        dtypes: dtypes.ok_or_else(|| Lack::Invalid("its result is of no dtype that we compute in".into()))?,
    })
}

fn guard(op: &Op, entry: &Entry, kernel: &Kernel, facts: &[Fact]) -> Inferred<Layout> {
    let layout = layout_of(facts)?;
    if let Kernel::Measures(measure) = kernel {
        complete(&measure(op)?)?;
    }
    (entry.guard)(op).map(|()| layout)
}

fn hold(op: &Op, kernel: Option<&Kernel>) -> Option<Hold> {
    let node = &op.graph.nodes[op.id];
    let may_train = op.node().is("Dropout") && op.has(2) && !op.scalar(2).is_ok_and(|flag| flag == Scalar::Bool(false));
    if node.is_random || may_train {
        return Some(Hold {
            dependence: Dependence::Runtime,
            blocker: Blocker::Random(op.id),
            via: None,
            distance: 0,
        });
    }
    let through = |value: ValueId| {
        let Fact { dependence, blocker, distance, .. } = op.facts[value];
        Some(Hold {
            dependence,
            blocker: blocker?,
            via: Some(value),
            distance: distance + 1,
        })
    };
    let inherited = node
        .reads()
        .filter_map(through)
        .min_by_key(|hold| (Reverse(hold.dependence), hold.distance));
    let Some(Kernel::Measures(measure)) = kernel else {
        return inherited;
    };
    let inherited = inherited?;
    match measure(op).and_then(|extents| Ok(complete(&extents)?)) {
        Ok(_) if matches!(inherited.blocker, Blocker::Refused(_)) && inherited.distance == 1 => Some(inherited),
        Ok(_) => None,
        Err(Lack::Unknown(blocker)) if inherited.dependence != Dependence::Invariant => Some(Hold {
            dependence: Dependence::Symbolic,
            blocker,
            via: None,
            distance: 0,
        }),
        Err(_) => Some(inherited),
    }
}

/// Records the elements that are known. A node that picks only known ones from a symbolic value is held no longer.
fn follow_parts(op: &Op, kernel: &Kernel, held: Hold, facts: &mut [Fact]) -> Option<Hold> {
    let Some((layout, outputs)) = layout_of(facts)
        .ok()
        .and_then(|layout| partial::evaluate(op, kernel, &layout).map(|parts| (layout, parts)))
    else {
        return Some(held);
    };
    let open = outputs.iter().flatten().find_map(|part| {
        if let Part::Open(open) = part {
            Some(open.cause)
        } else {
            None
        }
    });
    let is_symbolic = held.dependence == Dependence::Symbolic;
    let is_released = is_symbolic && open.is_none() && matches!(kernel, Kernel::Moves(..));
    for ((fact, out), parts) in facts.iter_mut().zip(layout.outs()).zip(outputs) {
        let known = parts.iter().filter_map(|part| {
            if let Part::Known(scalar) = part {
                Some(*scalar)
            } else {
                None
            }
        });
        fact.content = match is_released {
            true => Content::Value(Tensor::from_scalars(out.dtype, out.shape.to_vec(), known)),
            false => Content::Parts(parts),
        };
    }
    (!is_released).then(|| Hold {
        blocker: open.filter(|_| is_symbolic).unwrap_or(held.blocker),
        ..held
    })
}

/// The outer error is a last guard that was not true; the inner one is the kernel's refusal.
fn fold(
    op: &Op,
    entry: &Entry,
    kernel: &Kernel,
    layout: &Layout,
    budget: &mut Budget,
) -> Inferred<Result<Vec<Fact>, KernelRefusal>> {
    let made = layout.outs().map(|out| byte_count(out.dtype, out.shape).unwrap_or(usize::MAX));
    let read = op.given().filter(|_| matches!(kernel, Kernel::Computes(_)));
    let read = read.map(|operand| {
        op.count(operand)
            .unwrap_or(0)
            .saturating_mul(op.dtype(operand).map_or(1, DType::size))
    });
    budget.spend(made.chain(read).fold(0, usize::saturating_add))?;
    let mut facts = Vec::new();
    for out in layout.outs() {
        let tensor = match compute(op, kernel, &out) {
            Err(Lack::Invalid(why)) => return Ok(Err(KernelRefusal(why))),
            tensor => tensor?,
        };
        let is_computed = matches!(kernel, Kernel::Each(_) | Kernel::Computes(_));
        if is_computed && (entry.precision == Precision::Steps || !out.dtype.is_float()) {
            require_steady(op, kernel, &out, &tensor)?;
        }
        if is_computed && !op.node().is("Cast") && !op.node().is("CastLike") {
            require_half_range(op, kernel, &out, &tensor)?;
        }
        let is_inexact = out.dtype.is_float() && is_inexact(op, entry.precision, is_computed, &tensor);
        facts.push(Fact { is_inexact, ..Fact::of(tensor) });
    }
    Ok(Ok(facts))
}

fn compute(op: &Op, kernel: &Kernel, out: &Out) -> Inferred<Tensor> {
    match kernel {
        _ if out.shape.contains(&0) => out.collect([]),
        Kernel::Measures(measure) => out.collect(measure(op)?.into_iter().map(|dim| Ok(Scalar::Int(dim.known()?)))),
        Kernel::Each(kernel) => each_element(op, out, *kernel),
        Kernel::Moves(_, compute) | Kernel::Computes(compute) => compute(op, out),
    }
}

fn inexact_operands(op: &Op) -> impl Iterator<Item = usize> {
    op.given().filter(|&operand| op.fact(operand).is_ok_and(|fact| fact.is_inexact))
}

fn is_inexact(op: &Op, precision: Precision, is_computed: bool, result: &Tensor) -> bool {
    let is_whole = || {
        result
            .scalars()
            .all(|x| x.to_f64().fract() == 0.0 && x.to_f64().abs() < 16_777_216.0)
    };
    match precision {
        Precision::Approximate => true,
        Precision::Steps if is_whole() => false,
        _ if inexact_operands(op).next().is_some() => true,
        // ONNX Runtime's CPU provider keeps a chain of half-precision results in single precision.
        _ => (precision == Precision::ExactIfWhole || (is_computed && result.dtype().size() == 2)) && !is_whole(),
    }
}

/// ONNX Runtime's CPU provider keeps a chain of half-precision results in single precision. A result that overflows or
/// vanishes in half precision may so come back into range, and must not be stored rounded.
fn require_half_range(op: &Op, kernel: &Kernel, out: &Out, result: &Tensor) -> Inferred<()> {
    let smallest_normal = match out.dtype {
        DType::F16 => f64::from(half::f16::MIN_POSITIVE),
        DType::BF16 => f64::from(half::bf16::MIN_POSITIVE),
        _ => return Ok(()),
    };
    let is_at_the_edge = |x: f64| x.is_infinite() || x.abs() < smallest_normal;
    if !result.scalars().any(|x| is_at_the_edge(x.to_f64())) {
        return Ok(());
    }
    let widened = |operand: usize| {
        op.value(operand)
            .ok()
            .filter(|tensor| tensor.dtype() == out.dtype)
            .map(|tensor| tensor.cast(DType::F32))
    };
    let stand_ins: Vec<_> = (0..op.arity()).map(widened).collect();
    let wide = compute(&Op { stand_ins: &stand_ins, ..*op }, kernel, &Out { dtype: DType::F32, ..*out })?;
    let is_kept =
        |(narrow, wide): (Scalar, Scalar)| !is_at_the_edge(narrow.to_f64()) || narrow.to_f64() == wide.to_f64();
    require(result.scalars().zip(wide.scalars()).all(is_kept), || {
        format!(
            "its result leaves the range of {}, and ONNX Runtime may carry it on in float32",
            out.dtype
        )
    })
}

/// A `Floor`, a cast to an integer or a comparison must not hang on bits in which implementations differ.
fn require_steady(op: &Op, kernel: &Kernel, out: &Out, result: &Tensor) -> Inferred<()> {
    for operand in inexact_operands(op) {
        let tensor = op.value(operand)?;
        let slack = folding::last_bits(tensor.dtype());
        for factor in [1.0 - slack, 1.0 + slack] {
            let nudged = tensor.scalars().map(|x| Scalar::Float(x.to_f64() * factor));
            let mut stand_ins = vec![None; operand];
            stand_ins.push(Some(Tensor::from_scalars(DType::F64, tensor.shape().to_vec(), nudged)));
            let other = compute(&Op { stand_ins: &stand_ins, ..*op }, kernel, out);
            let jumps = |other: Tensor| {
                other
                    .scalars()
                    .zip(result.scalars())
                    .any(|(a, b)| (a.to_f64() - b.to_f64()).abs() > 0.5)
            };
            require(!other.map_or(true, jumps), || {
                format!("its result turns on the last bits of its input {operand}, in which runtimes differ")
            })?;
        }
    }
    Ok(())
}
