//! The nodes of an ONNX model at any depth, joined by numbered values.
//!
//! The main graph, each subgraph and each call of a local function is a [`Body`]. All share one numbering, in which the
//! main graph comes first. A subgraph that reads an outer value reads that very value, and so does the node that holds it.

mod build;
mod codes;
mod error;
mod flow;
mod functions;
mod names;
mod quantised;
mod random;
pub mod rules;
mod schema;
mod types;

use std::{
    collections::HashMap,
    mem,
    path::Path,
    sync::{Arc, OnceLock},
};

pub use codes::Codes;
pub use error::GraphError;
pub use flow::{Flow, Step, Use};
pub use names::{Holder, NodePath};
pub use quantised::{Encoding, QGEMM_BIAS};
pub use random::{can_draw, is_random_op};
use rules::ONNX_UNREADABLE;
pub use schema::Slot;
use typed_index_collections::{TiVec, ti_vec};

use super::id::{IdRange, id};
use crate::{
    finding::Finding,
    format::onnx::{
        Model, Signature, ValuesError, plain_domain,
        proto::{GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto},
    },
    tensor::Tensor,
};

id! {
    /// A node at any depth. In the main graph, its index is its place in the file.
    pub struct NodeId;
}

id! {
    /// An input, an initializer or the output of a node, at any depth.
    pub struct ValueId;
}

id! {
    /// The main graph, a subgraph, or the body of one call of a function.
    pub struct BodyId;
}

pub const MAIN: BodyId = BodyId::new(0);
/// A sparse initializer is written out in full when its values are asked for, up to this size.
const MAX_DENSIFIED_BYTES: usize = 256 << 20;

pub struct Operators {
    pub model: Arc<Model>,
    pub nodes: TiVec<NodeId, Operator>,
    pub values: TiVec<ValueId, Value>,
    pub bodies: TiVec<BodyId, Body>,
    /// Every node in the order of its body, with the nodes that it holds right after it.
    pub order: Vec<NodeId>,
}

pub struct Body {
    pub origin: Origin,
    pub nodes: IdRange<NodeId>,
    /// Producers before their readers, and otherwise as in the file.
    pub order: Vec<NodeId>,
    /// By position. `None` is one without a name.
    pub inputs: Vec<Option<ValueId>>,
    /// By position. `None` is one without a name.
    pub outputs: Vec<Option<ValueId>>,
    by_name: HashMap<Arc<str>, ValueId>,
}

pub enum Origin {
    Main,
    /// The holder's subgraph at this position among its subgraphs.
    Attribute {
        holder: NodeId,
        position: usize,
    },
    /// A function's body, with the attributes of this call filled in.
    Call {
        holder: NodeId,
        proto: Arc<GraphProto>,
    },
}

/// `None` is an omitted slot.
#[derive(Default)]
pub struct Operator {
    /// The body that it is in.
    pub body: BodyId,
    /// Its place in [`Operators::order`].
    pub turn: usize,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// Its subgraphs, or the body of the function that it calls.
    pub bodies: Vec<BodyId>,
    /// The outer values that its subgraphs read.
    pub captures: Vec<ValueId>,
    /// Whether it calls a local function.
    pub is_call: bool,
    /// Whether it, a subgraph of it or a function that it calls draws random numbers.
    pub is_random: bool,
}

pub struct Value {
    pub name: Arc<str>,
    pub body: BodyId,
    pub source: Source,
    /// At any depth.
    pub readers: Vec<NodeId>,
    stored: OnceLock<Result<Tensor, ValuesError>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// An input of its body, with the initializer that stands in when it is not given.
    Input {
        index: usize,
        default: Option<Stored>,
    },
    Initializer(Stored),
    Node(NodeId),
}

/// An index into one of a body's two lists of initializers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    Dense(usize),
    Sparse(usize),
}

impl Body {
    pub fn holder(&self) -> Option<NodeId> {
        match self.origin {
            Origin::Main => None,
            Origin::Attribute { holder, .. } | Origin::Call { holder, .. } => Some(holder),
        }
    }

    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }
}

impl Operator {
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().chain(&self.captures).copied()
    }

    pub fn makes(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }

    /// What it reads, and then what it makes.
    pub fn touches(&self) -> impl Iterator<Item = ValueId> {
        self.reads().chain(self.makes())
    }

    pub fn input(&self, position: usize) -> Option<ValueId> {
        *self.inputs.get(position)?
    }

    /// Each input that is not omitted, with its position.
    pub fn operands(&self) -> impl Iterator<Item = (usize, ValueId)> {
        filled_slots(&self.inputs)
    }

    /// Each output that is not omitted, with its position.
    pub fn results(&self) -> impl Iterator<Item = (usize, ValueId)> {
        filled_slots(&self.outputs)
    }

    /// Whether other nodes run inside it.
    pub fn is_holder(&self) -> bool {
        self.is_call || !self.bodies.is_empty()
    }

    /// Whether it is a call that has no body, being recursive or past the limits.
    pub fn is_closed_call(&self) -> bool {
        self.is_call && self.bodies.is_empty()
    }
}

fn filled_slots(slots: &[Option<ValueId>]) -> impl Iterator<Item = (usize, ValueId)> {
    slots
        .iter()
        .enumerate()
        .filter_map(|(position, &value)| Some((position, value?)))
}

impl Operators {
    pub fn open(path: &Path) -> Result<Self, Vec<Finding>> {
        let unreadable = |why| {
            let name = path.display().to_string();
            vec![Finding::error(&ONNX_UNREADABLE, format!("{name} cannot be read: {why}")).about(name)]
        };
        Self::new(Arc::new(Model::open(path).map_err(unreadable)?))
    }

    /// Refuses a model in which a name does not stand for exactly one value, as ONNX Runtime does.
    pub fn new(model: Arc<Model>) -> Result<Self, Vec<Finding>> {
        build::build(&model).map_err(|faults| faults.into_iter().map(Finding::from).collect())
    }

    /// For a model of our own making, where the first fault says enough.
    pub fn of(model: impl Into<Arc<Model>>) -> Result<Self, GraphError> {
        build::build(&model.into()).map_err(|mut faults| faults.swap_remove(0))
    }

    pub fn main(&self) -> &Body {
        &self.bodies[MAIN]
    }

    pub fn body_proto(&self, body: BodyId) -> &GraphProto {
        match &self.bodies[body].origin {
            Origin::Main => &self.model.graph,
            Origin::Attribute { holder, position } => {
                let subgraph = self.proto(*holder).bodies().nth(*position);
                subgraph.expect("the body was made from this subgraph")
            }
            Origin::Call { proto, .. } => proto,
        }
    }

    pub fn proto(&self, node: NodeId) -> &NodeProto {
        let body = self.nodes[node].body;
        &self.body_proto(body).node[self.bodies[body].nodes.position(node)]
    }

    /// A domain that only a function uses is imported by that function.
    pub fn opset(&self, node: NodeId) -> Option<i64> {
        let domain = plain_domain(self.proto(node).domain());
        let imported = self.model.opset(domain);
        if imported.is_some() || self.nodes[node].body == MAIN {
            return imported;
        }
        let mut imports = self.model.header.functions.iter().flat_map(|function| &function.opset_import);
        Some(imports.find(|import| plain_domain(import.domain()) == domain)?.version())
    }

    /// Whether the node runs its body again and again.
    pub fn iterates(&self, node: NodeId) -> bool {
        self.proto(node).is("Loop") || self.proto(node).is("Scan")
    }

    /// Whether the node's results do not depend on the elements of its operand.
    pub fn reads_only_shape(&self, node: NodeId) -> bool {
        self.proto(node).is("Shape") || self.proto(node).is("Size")
    }

    /// A value of the main graph.
    pub fn find(&self, name: &str) -> Option<ValueId> {
        self.find_in(MAIN, name)
    }

    /// A value that the body itself defines.
    pub fn find_in(&self, body: BodyId, name: &str) -> Option<ValueId> {
        self.bodies[body].by_name.get(name).copied()
    }

    /// All that the body itself defines, in order.
    pub fn values_of(&self, body: BodyId) -> Vec<ValueId> {
        let mut values: Vec<_> = self.bodies[body].by_name.values().copied().collect();
        values.sort_unstable();
        values
    }

    /// A subgraph sees the values of the bodies around it. A function sees only its own.
    fn visible_from(&self, mut body: BodyId, name: &str) -> Option<ValueId> {
        loop {
            if let Some(value) = self.find_in(body, name) {
                return Some(value);
            }
            let Origin::Attribute { holder, .. } = self.bodies[body].origin else {
                return None;
            };
            body = self.nodes[holder].body;
        }
    }

    /// Whether its body gives it as an output.
    pub fn is_result(&self, value: ValueId) -> bool {
        self.bodies[self.values[value].body].outputs.contains(&Some(value))
    }

    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        match self.values[value].source {
            Source::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The node that makes each value which this node reads.
    pub fn makers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes[node].reads().filter_map(|value| self.producer(value))
    }

    /// The values that are given at run time, each with whether it has a default.
    pub fn inputs(&self) -> impl Iterator<Item = (ValueId, bool)> {
        let ports = self.main().inputs.iter().flatten();
        ports.filter_map(|&value| match self.values[value].source {
            Source::Input { default, .. } => Some((value, default.is_some())),
            _ => None,
        })
    }

    /// How its body declares an input.
    pub fn declaration(&self, input: ValueId) -> Option<&ValueInfoProto> {
        let Source::Input { index, .. } = self.values[input].source else {
            return None;
        };
        Some(&self.body_proto(self.values[input].body).input[index])
    }

    pub fn signature(&self, input: ValueId) -> Signature {
        self.declaration(input).map(ValueInfoProto::signature).unwrap_or_default()
    }

    /// Where its initializer is, even if an input may replace it.
    pub fn storage(&self, value: ValueId) -> Option<Stored> {
        match self.values[value].source {
            Source::Initializer(stored) => Some(stored),
            Source::Input { default, .. } => default,
            Source::Node(_) => None,
        }
    }

    pub fn initializer(&self, value: ValueId) -> Option<&TensorProto> {
        let Stored::Dense(at) = self.storage(value)? else {
            return None;
        };
        Some(&self.body_proto(self.values[value].body).initializer[at])
    }

    pub fn sparse_initializer(&self, value: ValueId) -> Option<&SparseTensorProto> {
        let Stored::Sparse(at) = self.storage(value)? else {
            return None;
        };
        Some(&self.body_proto(self.values[value].body).sparse_initializer[at])
    }

    /// The initializer's values, mapped on first use.
    pub fn stored(&self, value: ValueId) -> Result<&Tensor, ValuesError> {
        let read = || match (self.initializer(value), self.sparse_initializer(value)) {
            (Some(dense), _) => self.model.values(dense),
            (_, Some(sparse)) => self.model.densified(sparse, MAX_DENSIFIED_BYTES).ok_or(ValuesError::Sparse),
            _ => Err(ValuesError::NotStored),
        };
        self.values[value].stored.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// As [`constant`](Self::constant), but mapped anew. Its pages count as our memory only while the tensor lives.
    pub fn transient(&self, value: ValueId) -> Option<Tensor> {
        let Some(mut stored) = self.initializer(value).cloned() else {
            return self.constant(value);
        };
        self.model.referrer()(&mut stored);
        self.model.values(&stored).ok()
    }

    /// The values of an initializer or of a `Constant` node.
    pub fn constant(&self, value: ValueId) -> Option<Tensor> {
        let Some(node) = self.producer(value) else {
            return self.stored(value).ok().cloned();
        };
        let proto = self.proto(node);
        if !proto.is("Constant") {
            return None;
        }
        let attribute = proto.attribute.first()?;
        match attribute.name() {
            "value" => self.model.values(attribute.t.as_ref()?).ok(),
            "value_float" => Some(Tensor::from_f32(Vec::new(), [attribute.f()])),
            "value_floats" => Some(Tensor::from_f32(vec![attribute.floats.len()], attribute.floats.iter().copied())),
            "value_int" => Some(Tensor::from_i64(Vec::new(), [attribute.i()])),
            "value_ints" => Some(Tensor::from_i64(vec![attribute.ints.len()], attribute.ints.iter().copied())),
            _ => None,
        }
    }

    /// Whether each value may differ from one run to the next.
    pub fn varying(&self) -> TiVec<ValueId, bool> {
        let is_input = |value: &Value| matches!(value.source, Source::Input { default: None, .. });
        let mut varies: TiVec<ValueId, _> = self.values.iter().map(is_input).collect();
        for &node in &self.order {
            let operator = &self.nodes[node];
            let is_varying = operator.is_random || operator.reads().any(|value| varies[value]);
            operator.makes().for_each(|value| varies[value] = is_varying);
        }
        varies
    }

    /// Marks the nodes that `wanted` needs, looking no further than values for which `is_at_hand` holds.
    /// A holder stands for the nodes inside it.
    pub fn needed_for(&self, wanted: &[ValueId], is_at_hand: impl Fn(ValueId) -> bool) -> TiVec<NodeId, bool> {
        let mut needed = ti_vec![false; self.nodes.len()];
        let missing = wanted.iter().copied().filter(|&value| !is_at_hand(value)).collect();
        self.walk_back(missing, &is_at_hand, |node| !mem::replace(&mut needed[node], true));
        needed
    }

    /// Marks the makers of these values, and theirs in turn, as far as the operands that are at hand.
    /// `mark` gives whether it has not seen the node before.
    pub(super) fn walk_back(
        &self,
        mut open: Vec<ValueId>,
        is_at_hand: impl Fn(ValueId) -> bool,
        mut mark: impl FnMut(NodeId) -> bool,
    ) {
        while let Some(value) = open.pop() {
            if let Some(node) = self.producer(value).filter(|&node| mark(node)) {
                open.extend(self.nodes[node].reads().filter(|&operand| !is_at_hand(operand)));
            }
        }
    }
}
