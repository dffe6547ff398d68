//! The operators that the census knows. One [`Entry`] holds an op's shape rule, its guard and its kernel.

mod control;
mod elementwise;
#[cfg(test)]
mod fuzz;
mod generators;
mod indexing;
pub mod layout;
mod linear;
mod network;
mod quantize;
mod reduce;
mod windows;

use std::{collections::HashMap, ops::Range, sync::LazyLock};

pub use elementwise::{broadcast_indices, each_element};

use super::{
    fact::{Dim, Inferred, Shape, invalid, require},
    op::{Op, Out},
};
use crate::{
    format::onnx::{plain_domain, proto::NodeProto},
    tensor::{DType, Scalar, Tensor},
};

/// The entries have been compared with the operator schemas up to this opset.
const NEWEST_OPSET: i64 = 29;
const MICROSOFT: &str = "com.microsoft";

/// One shape for each output, as far as it knows. `Invalid` says that the node cannot run on such operands.
pub type ShapeRule = fn(&Op) -> Inferred<Vec<Shape>>;
/// Given the position of the output.
pub type TypeRule = fn(&Op, usize) -> Option<DType>;
/// `Ok` is true, `Invalid` false. It is asked only once every output's shape is complete.
pub type Guard = fn(&Op) -> Inferred<()>;
pub type Compute = fn(&Op, &Out) -> Inferred<Tensor>;
pub type Elementwise = fn(&Op, &[Scalar]) -> Inferred<Scalar>;

#[derive(Clone)]
pub enum Kernel {
    /// Reads the operand's shape and not its value.
    Measures(fn(&Op) -> Inferred<Vec<Dim>>),
    /// Only moves the elements of these operands, so it works on partly known ones too.
    Moves(Range<usize>, Compute),
    /// One element from one element of each operand, after broadcasting.
    Each(Elementwise),
    Computes(Compute),
}

/// Whether a float result has the same bits in every implementation.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Exact,
    ExactIfWhole,
    Approximate,
    /// Exact, but the last bit of an operand can change the result by a whole step.
    Steps,
}

#[derive(Clone)]
pub struct Entry {
    /// Split by spaces.
    ops: &'static str,
    domain: &'static str,
    since: i64,
    /// Split by spaces. `axes<13` is accepted below opset 13, `allowzero>13` above it.
    /// `*` is for ops whose shape no attribute affects.
    attributes: &'static str,
    pub shapes: ShapeRule,
    pub types: TypeRule,
    pub guard: Guard,
    /// Without one the op counts as unregistered, but shapes are followed through it.
    pub kernel: Option<Kernel>,
    pub precision: Precision,
}

fn entry(ops: &'static str, shapes: ShapeRule) -> Entry {
    Entry {
        ops,
        domain: "",
        since: 1,
        attributes: "",
        shapes,
        types: like::<0>,
        guard: |_| Ok(()),
        kernel: None,
        precision: Precision::Exact,
    }
}

/// An op of ONNX Runtime's own.
fn contrib(ops: &'static str, shapes: ShapeRule) -> Entry {
    entry(ops, shapes).domain(MICROSOFT)
}

impl Entry {
    fn domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    fn since(self, since: i64) -> Self {
        Self { since, ..self }
    }

    fn attributes(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    fn types(self, types: TypeRule) -> Self {
        Self { types, ..self }
    }

    fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    fn moves(self, compute: Compute) -> Self {
        self.kernel(Kernel::Moves(0..1, compute))
    }

    fn computes(self, compute: Compute) -> Self {
        self.kernel(Kernel::Computes(compute))
    }

    fn accepts(&self, attribute: &str, opset: i64) -> bool {
        self.attributes.split_whitespace().any(|word| {
            if let Some((name, version)) = word.split_once('<') {
                name == attribute && version.parse().is_ok_and(|version: i64| opset < version)
            } else if let Some((name, version)) = word.split_once('>') {
                name == attribute && version.parse().is_ok_and(|version: i64| opset > version)
            } else {
                word == attribute || word == "*"
            }
        })
    }
}

/// By domain, then by op.
static ENTRIES: LazyLock<HashMap<&str, HashMap<&str, Entry>>> = LazyLock::new(|| {
    let groups = [
        control::entries,
        elementwise::entries,
        generators::entries,
        indexing::entries,
        layout::entries,
        linear::entries,
        network::entries,
        quantize::entries,
        reduce::entries,
        windows::entries,
    ];
    let mut entries = HashMap::<_, HashMap<_, _>>::new();
    for entry in groups.into_iter().flat_map(|group| group()) {
        let of_domain = entries.entry(entry.domain).or_default();
        of_domain.extend(entry.ops.split_whitespace().map(|op| (op, entry.clone())));
    }
    entries
});

/// Why the registry cannot fold a node.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unregistered {
    #[error("the registry has no entry for {0}")]
    NoEntry(String),
    #[error("the model imports no opset for its domain")]
    NoOpset,
    #[error("it calls a function of the model, whose nodes are judged one by one")]
    Call,
    #[error("its entry is for opsets {since} to {NEWEST_OPSET}, and the model has {opset}")]
    OtherOpset { since: i64, opset: i64 },
    #[error("its entry takes no attribute `{name}` at opset {opset}")]
    Attribute { name: String, opset: i64 },
    #[error("the registry has a shape rule for {0}, but no kernel")]
    NoKernel(String),
}

pub fn find(node: &NodeProto, opset: Option<i64>) -> Result<&'static Entry, Unregistered> {
    let entry = ENTRIES.get(plain_domain(node.domain())).and_then(|ops| ops.get(node.op_type()));
    let entry = entry.ok_or_else(|| Unregistered::NoEntry(node.full_op()))?;
    let opset = opset.ok_or(Unregistered::NoOpset)?;
    if !(entry.since..=NEWEST_OPSET).contains(&opset) {
        return Err(Unregistered::OtherOpset { since: entry.since, opset });
    }
    match node.attribute.iter().find(|attribute| !entry.accepts(attribute.name(), opset)) {
        Some(attribute) => Err(Unregistered::Attribute { name: attribute.name().into(), opset }),
        None => Ok(entry),
    }
}

fn like_first(op: &Op) -> Inferred<Vec<Shape>> {
    Ok(vec![op.shape(0)?.to_vec()])
}

fn like<const OPERAND: usize>(op: &Op, _: usize) -> Option<DType> {
    op.dtype(OPERAND)
}

fn is_int32(_: &Op, _: usize) -> Option<DType> {
    Some(DType::I32)
}

fn is_bool(_: &Op, _: usize) -> Option<DType> {
    Some(DType::Bool)
}

fn is_int64(_: &Op, _: usize) -> Option<DType> {
    Some(DType::I64)
}

/// The first output is like the first operand, and the others are indices.
fn values_then_indices(op: &Op, slot: usize) -> Option<DType> {
    if slot == 0 { op.dtype(0) } else { Some(DType::I64) }
}

/// The guard that these operands share one dtype, for which `takes` holds.
fn alike(op: &Op, operands: Range<usize>, takes: fn(DType) -> bool) -> Inferred<()> {
    let first = op.dtype(operands.start);
    for operand in op.given().filter(|operand| operands.contains(operand)) {
        match (op.dtype(operand), first) {
            (Some(dtype), Some(first)) if dtype != first => return invalid(format!("it mixes {first} and {dtype}")),
            (Some(dtype), _) => require(takes(dtype), || format!("the kernel does not take {dtype}"))?,
            (None, _) => return invalid(format!("the dtype of its input {operand} is not known")),
        }
    }
    Ok(())
}

fn is_wide_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() > 1
}

fn is_number(dtype: DType) -> bool {
    dtype.is_integer() || is_wide_float(dtype)
}

fn floats(op: &Op) -> Inferred<()> {
    alike(op, 0..usize::MAX, is_wide_float)
}

fn numbers(op: &Op) -> Inferred<()> {
    alike(op, 0..usize::MAX, is_number)
}

fn first_is_number(op: &Op) -> Inferred<()> {
    alike(op, 0..1, is_number)
}
