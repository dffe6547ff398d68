//! Looking for NaN, infinities and subnormal numbers in a graph's weights and constants, at any depth.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;

use super::{
    intent::{Special, is_intended},
    rules::{ONNX_NONFINITE, ONNX_SUBNORMAL},
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::claimed_len,
    },
    finding::{Finding, Verdict},
    format::onnx::proto::{AttributeProto, SparseTensorProto, TensorProto, tensor_proto::DataType},
    graph::operators::{BodyId, NodeId, Operators, Origin, ValueId},
    tensor::{DType, Tensor, coordinates, dims},
};

const CHUNK_BYTES: usize = 1 << 20;
const LEAST_SUBNORMALS: usize = 16;
/// A damaged file may claim any size, and the sum over all graphs must not overflow.
const MAX_COST: u64 = 1 << 48;
/// Attributes that are computed with. Others, such as a bound or the marker of a missing value, need not be finite.
const FACTORS: &[&str] = &[
    "alpha",
    "beta",
    "gamma",
    "epsilon",
    "scale",
    "offset",
    "coefficients",
    "intercepts",
    "support_vectors",
    "rho",
    "base_values",
    "class_weights",
    "target_weights",
    "leaf_weights",
];
/// The types that can hold a NaN, and that we do not decode.
const UNDECODED: [DataType; 5] = [
    DataType::Float8e4m3fnuz,
    DataType::Float8e5m2fnuz,
    DataType::Float8e8m0,
    DataType::Complex64,
    DataType::Complex128,
];

pub struct CheckedWeight {
    /// Its name and where it is.
    pub title: String,
    pub verdict: Verdict,
    pub finding: Option<Finding>,
}

struct Weight<'a> {
    name: String,
    title: String,
    /// The value that holds it. `None` for a factor of a node.
    value: Option<ValueId>,
    data: Data<'a>,
}

enum Data<'a> {
    Dense(&'a TensorProto),
    /// The elements that a sparse tensor stores.
    Sparse(&'a TensorProto),
    Floats(&'a [f32]),
}

#[derive(Default)]
struct Counts {
    elements: usize,
    /// Only those that it holds.
    specials: BTreeMap<Special, usize>,
    has_finite_nonzero: bool,
    /// Those that float32 holds only as subnormal numbers.
    subnormals: usize,
    first_nonfinite: usize,
}

/// What [`check`] adds to the progress.
pub fn cost(graph: &Operators) -> u64 {
    let lens = weights(graph).into_iter().map(|weight| weight.data.len());
    lens.fold(1, u64::saturating_add).min(MAX_COST)
}

pub fn check(graph: &Operators, progress: &Progress) -> Result<Vec<CheckedWeight>, Cancelled> {
    let checked = weights(graph)
        .into_par_iter()
        .map(|weight| check_weight(graph, weight, progress));
    let mut checked = checked.collect::<Result<Vec<_>, _>>()?;
    // A function has a copy of its constants for each call.
    let mut seen = HashSet::new();
    checked.retain(|weight| {
        let message = weight.finding.as_ref().map(|finding| finding.message.clone());
        seen.insert((weight.title.clone(), message))
    });
    Ok(checked)
}

fn weights(graph: &Operators) -> Vec<Weight<'_>> {
    let mut weights = Vec::new();
    for value in graph.values.keys() {
        let dense = graph.initializer(value).map(Data::Dense);
        let sparse = graph.sparse_initializer(value).and_then(Data::of_sparse);
        weights.extend(dense.or(sparse).map(|data| Weight::of_value(graph, value, data)));
    }
    for &node in &graph.order {
        let attributes = graph.proto(node).attribute.iter();
        weights.extend(attributes.filter_map(|attribute| Weight::of_attribute(graph, node, attribute)));
    }
    weights.retain(|weight| weight.data.can_be_nonfinite());
    weights
}

/// Completes a name, such as `` `w` inside `choose/then_branch` ``.
fn whereabouts(graph: &Operators, body: BodyId) -> String {
    match &graph.bodies[body].origin {
        Origin::Main => String::new(),
        Origin::Call { proto, .. } => format!(" in the function `{}`", proto.name()),
        Origin::Attribute { .. } => format!(" inside `{}`", graph.body_label(body)),
    }
}

impl<'a> Weight<'a> {
    fn of_value(graph: &Operators, value: ValueId, data: Data<'a>) -> Self {
        let name = graph.values[value].name.to_string();
        let title = format!("`{name}`{}", whereabouts(graph, graph.values[value].body));
        Self { name, title, value: Some(value), data }
    }

    fn of_attribute(graph: &Operators, node: NodeId, attribute: &'a AttributeProto) -> Option<Self> {
        let data = Data::of_attribute(attribute)?;
        let proto = graph.proto(node);
        if proto.is("Constant") || proto.is("ConstantOfShape") {
            return Some(Self::of_value(graph, graph.nodes[node].makes().next()?, data));
        }
        let name = attribute.name();
        if !FACTORS.contains(&name.trim_end_matches("_as_tensor")) {
            return None;
        }
        let title = format!("`{name}` of {}{}", graph.title(node), whereabouts(graph, graph.nodes[node].body));
        Some(Self { name: graph.label(node), title, value: None, data })
    }
}

impl<'a> Data<'a> {
    fn of_sparse(sparse: &'a SparseTensorProto) -> Option<Self> {
        sparse.values.as_ref().map(Self::Sparse)
    }

    fn of_attribute(attribute: &'a AttributeProto) -> Option<Self> {
        if let Some(tensor) = &attribute.t {
            Some(Self::Dense(tensor))
        } else if let Some(sparse) = &attribute.sparse_tensor {
            Self::of_sparse(sparse)
        } else if let Some(float) = &attribute.f {
            Some(Self::Floats(std::slice::from_ref(float)))
        } else {
            Some(Self::Floats(&attribute.floats))
        }
    }

    fn can_be_nonfinite(&self) -> bool {
        match self {
            Self::Dense(tensor) | Self::Sparse(tensor) => {
                let is_undecoded = UNDECODED.iter().any(|&kind| kind as i32 == tensor.data_type());
                is_undecoded || tensor.dtype().is_some_and(|dtype| dtype.is_float())
            }
            Self::Floats(floats) => !floats.is_empty(),
        }
    }

    fn len(&self) -> u64 {
        match self {
            Self::Dense(tensor) | Self::Sparse(tensor) => claimed_len(tensor),
            Self::Floats(floats) => floats.len() as u64,
        }
    }
}

fn check_weight(graph: &Operators, weight: Weight, progress: &Progress) -> Result<CheckedWeight, Cancelled> {
    let values = match weight.data {
        Data::Dense(tensor) | Data::Sparse(tensor) => graph.model.values(tensor),
        Data::Floats(floats) => Ok(Tensor::from_f32(vec![floats.len()], floats.iter().copied())),
    };
    let tensor = match values {
        Ok(tensor) => tensor,
        Err(why) => {
            let verdict = Verdict::Unchecked(why.to_string());
            return Ok(CheckedWeight { title: weight.title, verdict, finding: None });
        }
    };
    let counts = Counts::of(&tensor, progress)?;
    let finding = judge(graph, &weight, &tensor, &counts).or_else(|| subnormal(&weight, &tensor, &counts));
    let has_failed = finding.as_ref().is_some_and(Finding::is_error);
    let verdict = if has_failed { Verdict::Failed } else { Verdict::Passed };
    Ok(CheckedWeight { title: weight.title, verdict, finding })
}

/// There are two signs that a value is there on purpose: how the tensor looks, and how it is used.
/// With both there is no finding, with one a warning, and with neither an error.
fn judge(graph: &Operators, weight: &Weight, tensor: &Tensor, counts: &Counts) -> Option<Finding> {
    let specials = &counts.specials;
    if specials.is_empty() {
        return None;
    }
    let are_intended = |value: ValueId| specials.keys().all(|&special| is_intended(graph, value, special));
    let is_used_as_mask = weight.value.is_some_and(are_intended);
    let looks_like_mask = counts.is_like_mask();
    if is_used_as_mask && looks_like_mask {
        return None;
    }
    let finding = Finding::error(&ONNX_NONFINITE, describe(weight, tensor, counts)).about(&weight.name);
    // No arithmetic is meant to be done with a NaN, however it looks.
    let may_be_meant = is_used_as_mask || (looks_like_mask && !specials.contains_key(&Special::Nan));
    if !may_be_meant {
        return Some(finding);
    }
    let help = "this is harmless if it is meant as a mask or a bound";
    Some(finding.lowered().help(help.to_owned()))
}

/// A few cost nothing, and a lone one is an epsilon.
fn subnormal(weight: &Weight, tensor: &Tensor, counts: &Counts) -> Option<Finding> {
    let are_many = counts.subnormals >= LEAST_SUBNORMALS.max(counts.elements / 100);
    (are_many && tensor.dtype() == DType::F32).then(|| {
        let (title, count) = (&weight.title, counts.subnormals);
        let message = format!("{title} holds {count} subnormal numbers in {tensor}, on which many processors are slow");
        Finding::warning(&ONNX_SUBNORMAL, message)
            .about(&weight.name)
            .help(ONNX_SUBNORMAL.mend.to_owned())
    })
}

fn describe(weight: &Weight, tensor: &Tensor, counts: &Counts) -> String {
    let amount = |(special, count): (&Special, &usize)| format!("{count} {}", special.name());
    let amounts: Vec<_> = counts.specials.iter().map(amount).collect();
    let holds = format!("{} holds {} in {tensor}", weight.title, amounts.join(", "));
    if counts.elements == 1 {
        return holds;
    }
    match weight.data {
        Data::Sparse(_) => format!("{holds}; the first is stored element {}", counts.first_nonfinite),
        _ => format!("{holds}; the first is at {}", dims(&coordinates(counts.first_nonfinite, tensor.shape()))),
    }
}

impl Counts {
    fn of(tensor: &Tensor, progress: &Progress) -> Result<Self, Cancelled> {
        let mut counts = Self::default();
        let bytes = tensor.bytes();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let len = chunk.len() / tensor.dtype().size();
            let part = Tensor::new(tensor.dtype(), vec![len], bytes.slice_ref(chunk));
            part.expect("a chunk holds whole elements").for_each_f64(|x| counts.add(x));
            progress.advance(len as u64)?;
        }
        Ok(counts)
    }

    #[inline]
    fn add(&mut self, x: f64) {
        if x.is_finite() {
            self.has_finite_nonzero |= x != 0.0;
            self.subnormals += usize::from(x != 0.0 && x.abs() < f32::MIN_POSITIVE.into());
        } else {
            self.add_nonfinite(x);
        }
        self.elements += 1;
    }

    #[cold]
    fn add_nonfinite(&mut self, x: f64) {
        if self.specials.is_empty() {
            self.first_nonfinite = self.elements;
        }
        *self.specials.entry(Special::of(x)).or_default() += 1;
    }

    /// A single value, or nothing but zeros and -inf.
    fn is_like_mask(&self) -> bool {
        let are_all_negative_infinity = self.specials.keys().all(|&special| special == Special::NegativeInfinity);
        self.elements == 1 || (are_all_negative_infinity && !self.has_finite_nonzero)
    }
}
