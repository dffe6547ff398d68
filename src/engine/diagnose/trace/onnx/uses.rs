//! Where a graph applies its constants: each is followed through the nodes that only cast, turn, scale or decode it.

use std::collections::HashSet;

use typed_index_collections::TiVec;

use super::roles::{self, Reading, Role};
use crate::{
    engine::{
        census::shapes,
        weights::{Operand, Route, Step, swapped_axes},
    },
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{DType, element_count},
};

/// ONNX Runtime's own convolutions, whose channels are padded and interleaved to suit the processor.
const BLOCKED_CHANNELS: &str = "com.microsoft.nchwc";

/// One constant, as one operator reads it.
pub struct Use {
    pub route: Route,
    /// The output of an `Identity` on the way. PyTorch stores equal tensors once, and gives each its name so.
    pub alias: Option<ValueId>,
    pub reading: Reading,
    /// Whether it is sliced or joined on the way, so that the operator does not read just this tensor.
    pub is_cut: bool,
    /// Whether it is scaled or shifted on the way, in a manner that `steps` leaves out as it may be the model's own.
    pub is_altered: bool,
    /// The use of the weight that this bias or statistic goes with.
    pub leader: Option<usize>,
}

/// A constant on its way to an operator.
#[derive(Clone)]
struct Path {
    value: ValueId,
    shape: Vec<usize>,
    steps: Vec<Step>,
    alias: Option<ValueId>,
    is_cut: bool,
}

struct Walk<'a> {
    graph: &'a Operators,
    varying: TiVec<ValueId, bool>,
    /// Whether an output depends on the node.
    is_live: TiVec<NodeId, bool>,
    results: HashSet<ValueId>,
    /// Whether the checkpoint names a family, which then says what the model does to its weights.
    has_family: bool,
}

impl Use {
    pub fn role(&self) -> Role {
        self.reading.role
    }

    pub fn stored_name<'a>(&self, graph: &'a Operators) -> &'a str {
        &graph.values[self.route.stored].name
    }

    /// Whether the operator that reads it has the last two axes of what is stored the other way round.
    pub fn is_turned(&self) -> bool {
        let turns = |step: &&Step| matches!(step, Step::Transpose(order) if !order.is_sorted());
        (self.route.steps.iter().filter(turns).count() % 2 == 1) != self.reading.is_turned
    }

    /// The floats that the operator gets, laid out as their role has them. `None` if they cannot be decoded.
    pub fn operand(&self, graph: &Operators) -> Option<Operand> {
        if graph.proto(self.route.node).domain() == BLOCKED_CHANNELS {
            return None;
        }
        let mut operand = Operand::decode(graph, &self.route)?;
        if self.reading.is_turned {
            let rank = operand.shape.len();
            operand.transpose(&swapped_axes(rank, rank.checked_sub(2)?, rank - 1));
        }
        if let Some(factor) = self.gemm_factor(graph) {
            operand.multiply_add(factor, 0.0);
        }
        (!operand.values.is_empty()).then_some(operand)
    }

    fn gemm_factor(&self, graph: &Operators) -> Option<f32> {
        let proto = graph.proto(self.route.node);
        let attribute = match (proto.op_type(), self.role()) {
            ("Gemm" | "FusedGemm" | "QGemm", Role::Linear) | ("QGemm", Role::Bias) => "alpha",
            ("Gemm" | "FusedGemm", Role::Bias) => "beta",
            _ => return None,
        };
        Some(proto.find(attribute)?.f())
    }
}

/// In the order of the constants. A constant that no output depends on has none.
pub fn find_uses(graph: &Operators, has_family: bool) -> Vec<Use> {
    let results: Vec<_> = graph.bodies.iter().flat_map(|body| body.results()).collect();
    let walk = Walk {
        graph,
        varying: graph.varying(),
        is_live: graph.needed_for(&results, |_| false),
        results: results.into_iter().collect(),
        has_family,
    };
    let mut uses = Vec::new();
    for value in graph.values.keys() {
        if let Some(shape) = shape_if_weight(graph, value) {
            walk.follow(value, shape, &mut uses);
        }
    }
    // The scale of an integer operator is multiplied in after it, where it looks like a gain.
    let encodings = uses.iter().filter(|applied| applied.role().is_matrix());
    let encodings = encodings.filter_map(|applied| graph.encoding_at(applied.route.node, applied.route.position));
    let scales: HashSet<_> = encodings.map(|encoding| encoding.scale_value).collect();
    uses.retain(|applied| !scales.contains(&applied.route.stored));
    uses
}

fn shape_if_weight(graph: &Operators, value: ValueId) -> Option<Vec<usize>> {
    let (dtype, shape) = match graph.initializer(value) {
        Some(proto) => (proto.dtype(), proto.shape()?),
        None => graph
            .constant(value)
            .map(|tensor| (Some(tensor.dtype()), tensor.shape().to_vec()))?,
    };
    let is_index = matches!(dtype, Some(DType::I64 | DType::U64 | DType::Bool | DType::String));
    (!is_index && element_count(&shape)? > 0).then_some(shape)
}

impl Walk<'_> {
    fn follow(&self, stored: ValueId, shape: Vec<usize>, uses: &mut Vec<Use>) {
        let graph = self.graph;
        let mut open = vec![Path {
            value: stored,
            shape,
            steps: Vec::new(),
            alias: None,
            is_cut: false,
        }];
        let mut seen = HashSet::new();
        while let Some(path) = open.pop() {
            if !seen.insert(path.value) {
                continue;
            }
            for (node, position) in graph.uses(path.value).filter(|&(node, _)| self.is_live[node]) {
                if let Some(further) = self.through(node, position, &path) {
                    open.extend(further);
                } else if let Some(reading) = roles::reading(graph, node, position, &self.varying) {
                    uses.push(path.ending(stored, node, position, reading, self.has_family));
                }
            }
        }
    }

    /// Where the constant goes on to. `None` if this node applies it.
    fn through(&self, node: NodeId, position: usize, path: &Path) -> Option<Vec<Path>> {
        let operator = &self.graph.nodes[node];
        let proto = self.graph.proto(node);
        if operator.is_call {
            let inner = self.graph.bodies[*operator.bodies.first()?].inputs.get(position)?;
            return Some(Vec::from_iter(inner.map(|value| Path { value, ..path.clone() })));
        }
        if operator.makes().any(|value| self.results.contains(&value)) {
            return None;
        }
        let mut next = path.clone();
        match (proto.op_type(), position) {
            ("Identity", 0) => next.alias = operator.makes().next(),
            ("CastLike", 0) => {}
            ("Cast", 0) if DType::from_onnx_code(proto.find("to")?.i() as i32)?.is_float() => {}
            ("Transpose", 0) => {
                let order = shapes::permutation(path.shape.len(), proto.find("perm").map(|perm| &perm.ints[..]))?;
                next.shape = order.iter().map(|&axis| path.shape[axis]).collect();
                next.steps.push(Step::Transpose(order));
            }
            ("Slice" | "Split", 0) => next.is_cut = true,
            ("Concat", _) if !operator.reads().any(|value| self.varying[value]) => next.is_cut = true,
            ("Reshape" | "Unsqueeze", 0) if !path.is_cut => {
                next.shape = self.reshaped(node, &path.shape)?;
                next.steps.push(Step::Reshape(next.shape.clone()));
            }
            ("QuantizeLinear", 0) if !path.is_cut => next.steps.push(Step::Quantise(node)),
            ("DequantizeLinear", 0) => next.steps.push(Step::Dequantise(node)),
            _ if element_count(&path.shape)? > 1 => next.steps.push(self.arithmetic(node, position)?),
            _ => return None,
        }
        Some(operator.makes().map(|value| Path { value, ..next.clone() }).collect())
    }

    /// `None` unless the node does the same sum or product with every value of the constant.
    fn arithmetic(&self, node: NodeId, position: usize) -> Option<Step> {
        let other = || self.lone_number(self.graph.nodes[node].input(1 - position)?);
        let (factor, term) = match (self.graph.proto(node).op_type(), position) {
            ("Neg", 0) => (-1.0, 0.0),
            ("Mul", 0 | 1) => (other()?, 0.0),
            ("Div", 0) => (other()?.recip(), 0.0),
            ("Add", 0 | 1) => (1.0, other()?),
            ("Sub", 0) => (1.0, -other()?),
            _ => return None,
        };
        Some(Step::Arithmetic { factor, term })
    }

    fn lone_number(&self, value: ValueId) -> Option<f32> {
        let is_cast = |&node: &NodeId| matches!(self.graph.proto(node).op_type(), "Cast" | "CastLike");
        let value = match self.graph.producer(value).filter(is_cast) {
            Some(cast) => self.graph.nodes[cast].input(0)?,
            None => value,
        };
        let tensor = self.graph.constant(value).filter(|tensor| tensor.len() == 1)?;
        tensor.to_f32().first().copied()
    }

    /// `None` unless the new shape is a constant that fits.
    fn reshaped(&self, node: NodeId, shape: &[usize]) -> Option<Vec<usize>> {
        let proto = self.graph.proto(node);
        let numbers = match proto.find("axes") {
            Some(axes) => axes.ints.clone(),
            None => self.graph.constant(self.graph.nodes[node].input(1)?)?.integers()?,
        };
        match proto.op_type() {
            "Unsqueeze" => shapes::unsqueezed(shape, &numbers),
            _ => shapes::reshaped(shape, &numbers, false),
        }
    }
}

impl Path {
    /// A family applies its matrices as they are, and adds to a vector only where we know. It may scale any vector.
    fn is_arithmetic_judged(&self, role: Role) -> bool {
        let only_adds = |step: &Step| !matches!(step, Step::Arithmetic { factor, .. } if *factor != 1.0);
        match role {
            Role::Linear | Role::Kernel | Role::TransposedKernel | Role::Table => true,
            Role::Gain | Role::Bias => self.steps.iter().all(only_adds),
            _ => false,
        }
    }

    fn ending(&self, stored: ValueId, node: NodeId, position: usize, mut reading: Reading, has_family: bool) -> Use {
        let rank = self.shape.len();
        let has_arithmetic = self.steps.iter().any(|step| matches!(step, Step::Arithmetic { .. }));
        let is_altered = has_arithmetic && !(has_family && self.is_arithmetic_judged(reading.role));
        let is_understood = match reading.role {
            _ if is_altered => false,
            // A packed matrix has its blocks on an axis of their own.
            Role::Linear => rank == 2 || (position == 1 && !reading.is_turned),
            _ if self.is_cut => false,
            Role::Kernel | Role::TransposedKernel => rank > 2,
            Role::Recurrent(..) => rank > 1,
            _ => true,
        };
        if !is_understood {
            reading = Reading::of(Role::Other);
        }
        let mut steps = self.steps.clone();
        if reading.role == Role::Other {
            // Whatever the model does to it, what is stored must be the source.
            let decodes = |step: &Step| matches!(step, Step::Quantise(_) | Step::Dequantise(_));
            steps.truncate(steps.iter().rposition(decodes).map_or(0, |last| last + 1));
        }
        Use {
            route: Route { stored, steps, node, position },
            alias: self.alias,
            reading,
            is_cut: self.is_cut,
            is_altered,
            leader: None,
        }
    }
}
