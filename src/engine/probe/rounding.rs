//! How far rounding alone may move a graph's output. `bisect` and `compare` excuse a difference only by these measures.
//!
//! Each output is judged by what it is computed from, so a float16 or noisy branch excuses nothing in another.

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    engine::run::random,
    format::onnx::{Model, proto::TensorProto},
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{DType, NamedTensors, Scalar, Tensor},
};

/// A difference is put down to rounding up to this many times what a nudge causes.
pub const MARGIN: f64 = 4.0;
/// An output whose relative error is larger is too noisy for a nudge to vouch for it. This is 40 dB.
pub const SWAMPED: f64 = 0.01;
/// A number of this size is taken for a mask, as -1e9 is.
const MASK: f64 = 1e8;
/// The weights that are nudged too: biases and gains, but no matrices, and no scalars such as an exponent.
const NUDGED_WEIGHTS: std::ops::RangeInclusive<usize> = 16..=8192;

/// The coarsest arithmetic that a value has been through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arithmetic {
    /// No float went into it.
    #[default]
    Exact,
    Single,
    Quantised,
    Half,
}

impl Arithmetic {
    pub fn of_type(dtype: DType) -> Self {
        match dtype {
            DType::F32 | DType::F64 => Self::Single,
            _ if dtype.is_float() => Self::Half,
            _ => Self::Exact,
        }
    }

    /// By value. A node with subgraphs counts as all the nodes inside it.
    pub fn of_values(graph: &Operators) -> TiVec<ValueId, Self> {
        let of_type = |dtype: Option<DType>| dtype.map_or(Self::Exact, Self::of_type);
        let mut of_values: TiVec<ValueId, _> = graph.types().into_iter().map(of_type).collect();
        let mut of_nodes: TiVec<NodeId, _> = ti_vec![Self::Exact; graph.nodes.len()];
        for &node in &graph.order {
            let operator = &graph.nodes[node];
            let ports = operator.reads().chain(operator.makes());
            let mut own = ports.map(|value| of_values[value]).max().unwrap_or_default();
            if graph.quantises(node) {
                own = own.max(Self::Quantised);
            }
            let outermost = graph.outermost(node);
            if !reads_only_shape(graph, node) {
                of_nodes[outermost] = of_nodes[outermost].max(own);
            }
        }
        for &node in graph.main().order.iter().filter(|&&node| !reads_only_shape(graph, node)) {
            let operator = &graph.nodes[node];
            let coarsest = operator.reads().map(|value| of_values[value]).fold(of_nodes[node], Self::max);
            operator.makes().for_each(|value| of_values[value] = coarsest);
        }
        of_values
    }

    /// The relative change that stands for another order of rounding.
    pub fn nudge(self) -> f64 {
        match self {
            Self::Exact | Self::Single => 1e-6,
            Self::Quantised => 1e-4,
            Self::Half => 1e-3,
        }
    }
}

fn reads_only_shape(graph: &Operators, node: NodeId) -> bool {
    graph.proto(node).is("Shape") || graph.proto(node).is("Size")
}

/// Whether the node draws random numbers. A `Dropout` does so if its `training_mode` is a constant that is true.
pub fn draws(graph: &Operators, node: NodeId) -> bool {
    let operator = &graph.nodes[node];
    let is_true = |flag: ValueId| graph.constant(flag).and_then(|flag| flag.booleans()) == Some(vec![true]);
    operator.is_random || (graph.proto(node).is("Dropout") && operator.input(2).is_some_and(is_true))
}

/// Whether random numbers go into the value.
pub fn follows_from_draws(graph: &Operators, value: Option<ValueId>) -> bool {
    let is_needed = graph.needed_for(value.as_slice(), |_| false);
    is_needed.keys().any(|node| is_needed[node] && draws(graph, node))
}

/// The root mean square, without any mask values among the elements.
fn size_of(tensor: &Tensor) -> f64 {
    if tensor.stats().absmax() < MASK {
        return tensor.stats().mean.hypot(tensor.stats().deviation);
    }
    let unmasked: Vec<_> = tensor.scalars().map(Scalar::to_f64).filter(|x| x.abs() < MASK).collect();
    (unmasked.iter().map(|x| x * x).sum::<f64>() / unmasked.len().max(1) as f64).sqrt()
}

/// Of each pair of floats, the error against the element's own size plus the tensor's. `repro.py` computes the same.
///
/// The tensor's size counts for 1 at most, so that large elements do not hide the errors of the rest.
pub fn errors<'a>(reference: &'a Tensor, other: &'a Tensor) -> impl Iterator<Item = f64> + 'a {
    let root_mean_square = size_of(reference);
    let size = if root_mean_square > 0.0 {
        root_mean_square.min(1.0)
    } else {
        1.0
    };
    let error = move |(a, b): (Scalar, Scalar)| match (a.to_f64(), b.to_f64()) {
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs() / (a.abs() + size),
        _ => f64::INFINITY,
    };
    reference.scalars().zip(other.scalars()).map(error)
}

/// The largest of the [`errors`]. It is infinite if the shapes differ.
pub fn deviation(reference: &Tensor, other: &Tensor) -> f64 {
    if reference == other {
        0.0
    } else if reference.shape() != other.shape() {
        f64::INFINITY
    } else {
        errors(reference, other).fold(0.0, f64::max)
    }
}

/// The root mean square of the [`errors`]. The largest error of a nudge is an outlier, under which a broad fault could hide.
pub fn spread(reference: &Tensor, other: &Tensor) -> f64 {
    let squares: f64 = errors(reference, other)
        .filter(|error| error.is_finite())
        .map(|error| error * error)
        .sum();
    (squares / reference.len().max(1) as f64).sqrt()
}

/// A random change in the last digits. How far it moves an output is that output's noise.
#[derive(Clone, Copy)]
pub struct Nudge {
    pub size: f64,
    pub seed: u64,
}

impl Nudge {
    /// Whole numbers stay as they are, since they are often masks or positions.
    fn of_tensor(self, tensor: &Tensor) -> Tensor {
        if !tensor.dtype().is_float() || tensor.dtype().size() == 1 {
            return tensor.clone();
        }
        let nudged = |(x, index): (Scalar, u64)| match x.to_f64() {
            x if x.fract() == 0.0 => Scalar::Float(x),
            x => Scalar::Float(x * (1.0 + self.size * (2.0 * random::uniform(self.seed, index) - 1.0))),
        };
        Tensor::from_scalars(tensor.dtype(), tensor.shape().to_vec(), tensor.scalars().zip(0..).map(nudged))
    }

    pub fn of_inputs(self, inputs: &[(String, Tensor)]) -> NamedTensors {
        inputs
            .iter()
            .map(|(name, tensor)| (name.clone(), self.of_tensor(tensor)))
            .collect()
    }

    pub fn of_model(self, model: &Model) -> Model {
        let mut proto = model.to_proto();
        let refer_to_file = model.referrer();
        proto.visit_tensors(&mut |weight| match model.values(weight) {
            Ok(tensor) if NUDGED_WEIGHTS.contains(&tensor.len()) => {
                *weight = TensorProto::of(weight.name(), &self.of_tensor(&tensor))
            }
            _ => refer_to_file(weight),
        });
        model.derived(proto)
    }
}
