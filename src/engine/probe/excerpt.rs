//! A part of one body as a model of its own, in memory. External weights stay in their files.

use std::collections::{BTreeSet, HashSet};

use prost::Message;

use typed_index_collections::TiSlice;

use super::Values;
use crate::{
    format::onnx::{
        Model, Signature, plain_domain,
        proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, ValueInfoProto},
    },
    graph::{
        operators::{NodeId, Operators, ValueId},
        precision::Dequantising,
    },
    tensor::{DType, Tensor},
};

/// From this opset on, the operators that read an optional take a plain value too.
const PLAIN_OPTIONALS_OPSET: i64 = 18;

pub struct Excerpt<'a> {
    graph: &'a Operators,
    at_hand: &'a Values,
    wanted: &'a [ValueId],
    is_widened: &'a TiSlice<ValueId, bool>,
    nodes: Vec<NodeId>,
    /// The values at hand that it takes.
    inputs: Vec<ValueId>,
    /// What it reads and neither makes nor is given.
    pub stored: Vec<ValueId>,
}

/// Two excerpts of one graph with the same key are the same model.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    wanted: Vec<ValueId>,
    inputs: Vec<InputKey>,
}

#[derive(PartialEq, Eq, Hash)]
struct InputKey {
    value: ValueId,
    dtype: DType,
    item_dtype: Option<DType>,
    is_empty_sequence: bool,
}

/// Whether one excerpt can hand the value to the next. Otherwise the next computes it again.
pub fn can_be_given(tensor: &Tensor) -> bool {
    tensor.is_absent() || TypeProto::of(tensor).is_some()
}

/// ONNX Runtime's interface cannot make one, so the excerpt does.
fn is_empty_sequence(tensor: &Tensor) -> bool {
    tensor.dtype() == DType::Sequence && tensor.items().is_empty()
}

impl<'a> Excerpt<'a> {
    /// `turns` has each node's place in the graph's order.
    pub fn new(
        graph: &'a Operators,
        at_hand: &'a Values,
        wanted: &'a [ValueId],
        is_widened: &'a TiSlice<ValueId, bool>,
        turns: &TiSlice<NodeId, usize>,
    ) -> Self {
        let is_given = |value: &ValueId| at_hand.get(value).is_some_and(can_be_given);
        let mut needed = HashSet::new();
        let mut open: Vec<_> = wanted.iter().filter_map(|&value| graph.producer(value)).collect();
        while let Some(node) = open.pop() {
            if needed.insert(node) {
                let missing = graph.nodes[node].reads().filter(|value| !is_given(value));
                open.extend(missing.filter_map(|value| graph.producer(value)));
            }
        }
        let mut nodes = Vec::from_iter(needed.iter().copied());
        nodes.sort_unstable_by_key(|&node| turns[node]);
        let read: BTreeSet<_> = nodes.iter().flat_map(|&node| graph.nodes[node].reads()).collect();
        let outside = read
            .into_iter()
            .filter(|&value| graph.producer(value).is_none_or(|node| !needed.contains(&node)));
        let (inputs, stored) = outside.partition(is_given);
        Self {
            graph,
            at_hand,
            wanted,
            is_widened,
            nodes,
            inputs,
            stored,
        }
    }

    pub fn key(&self) -> Key {
        let input = |&value: &ValueId| {
            let tensor = &self.at_hand[&value];
            InputKey {
                value,
                dtype: tensor.dtype(),
                item_dtype: tensor.item_dtype(),
                is_empty_sequence: is_empty_sequence(tensor),
            }
        };
        Key {
            wanted: self.wanted.to_vec(),
            inputs: self.inputs.iter().map(input).collect(),
        }
    }

    /// The name by which a value goes in or comes out.
    fn port(&self, value: ValueId) -> String {
        format!(
            "{}{}",
            self.graph.values[value].name,
            if self.is_widened[value] { " (as float32)" } else { "" }
        )
    }

    pub fn given(&self) -> Vec<(String, &'a Tensor)> {
        let all = self.inputs.iter().map(|&value| (self.port(value), &self.at_hand[&value]));
        all.filter(|(_, tensor)| !is_empty_sequence(tensor)).collect()
    }

    pub fn output_names(&self) -> Vec<String> {
        self.wanted.iter().map(|&value| self.port(value)).collect()
    }

    /// Each node's label, made unique: the nodes of a function may share a name.
    pub fn node_names(&self) -> Vec<(String, NodeId)> {
        let mut taken = HashSet::new();
        let name = |&node: &NodeId| {
            let label = self.graph.label(node);
            (
                if taken.insert(label.clone()) {
                    label
                } else {
                    format!("{label}#{}", node.index())
                },
                node,
            )
        };
        self.nodes.iter().map(name).collect()
    }

    /// No declared shape is kept, since one may be stale.
    pub fn model(&self) -> Model {
        let graph = self.graph;
        let mut excerpt = GraphProto {
            name: Some("excerpt".into()),
            ..GraphProto::default()
        };
        self.inputs.iter().for_each(|&value| self.add_input(&mut excerpt, value));
        self.stored.iter().for_each(|&value| self.add_stored(&mut excerpt, value));
        for (name, node) in self.node_names() {
            let mut proto = NodeProto { name: Some(name), ..graph.proto(node).clone() };
            if let Some(role) = Dequantising::of(graph, node) {
                role.mark(&mut proto);
            }
            excerpt.node.push(proto);
        }
        for &value in self.wanted {
            let port = self.port(value);
            if self.is_widened[value] {
                excerpt.node.push(NodeProto::cast(&graph.values[value].name, &port, DType::F32));
            }
            excerpt
                .output
                .push(ValueInfoProto { name: Some(port), ..ValueInfoProto::default() });
        }
        let encoded = Some(self.header_with(excerpt).encode_to_vec().into());
        Model {
            path: graph.model.path.clone(),
            header: ModelProto::default(),
            graph: GraphProto::default(),
            encoded,
            mapped: 0..0,
        }
    }

    fn add_input(&self, excerpt: &mut GraphProto, value: ValueId) {
        let name = &*self.graph.values[value].name;
        let tensor = &self.at_hand[&value];
        if is_empty_sequence(tensor) {
            let dtype = tensor.item_dtype().unwrap_or(DType::F32).onnx_code().into();
            let plain = if self.is_optional(value) {
                format!("{name} (present)")
            } else {
                name.to_owned()
            };
            excerpt
                .node
                .push(NodeProto::of("SequenceEmpty", &[], &plain).with_int("dtype", dtype));
            excerpt
                .node
                .extend(self.is_optional(value).then(|| NodeProto::of("Optional", &[&plain], name)));
            return;
        }
        let port = self.port(value);
        if self.is_widened[value] {
            excerpt.node.push(NodeProto::cast(&port, name, DType::F16));
        }
        excerpt.input.push(ValueInfoProto {
            name: Some(port),
            r#type: Some(self.type_of(value)),
            ..Default::default()
        });
    }

    fn type_of(&self, value: ValueId) -> TypeProto {
        match (TypeProto::of(&self.at_hand[&value]), self.declared_type(value)) {
            (Some(plain), _) if self.is_optional(value) => TypeProto::optional_of(plain),
            (Some(plain), _) => plain,
            (None, Some(declared)) if declared.is_optional() => declared.clone(),
            (None, _) => TypeProto::optional_of(Signature { dtype: Some(DType::F32), shape: None }.to_proto()),
        }
    }

    fn declared_type(&self, value: ValueId) -> Option<&'a TypeProto> {
        self.graph.declaration(value)?.r#type.as_ref()
    }

    /// A value that is present does not say whether its type is an optional one.
    fn is_optional(&self, value: ValueId) -> bool {
        let graph = self.graph;
        let needs_optional = |&reader: &NodeId| {
            let proto = graph.proto(reader);
            (proto.is("OptionalHasElement") || proto.is("OptionalGetElement"))
                && graph.opset(reader).is_some_and(|opset| opset < PLAIN_OPTIONALS_OPSET)
        };
        self.declared_type(value).is_some_and(TypeProto::is_optional)
            || graph.producer(value).is_some_and(|node| graph.proto(node).is("Optional"))
            || graph.values[value].readers.iter().any(needs_optional)
    }

    fn add_stored(&self, excerpt: &mut GraphProto, value: ValueId) {
        match (self.graph.initializer(value), self.graph.sparse_initializer(value)) {
            (Some(dense), _) => excerpt.initializer.push(dense.clone()),
            (_, Some(sparse)) => excerpt.sparse_initializer.push(sparse.clone()),
            // An input that was not given. ONNX Runtime will say so, unless it is optional.
            (None, None) => excerpt.input.extend(self.graph.declaration(value).cloned()),
        }
    }

    fn header_with(&self, excerpt: GraphProto) -> ModelProto {
        let source = &self.graph.model.header;
        let is_closed_holder = |&node: &NodeId| self.graph.nodes[node].is_holder();
        let functions = if self.nodes.iter().any(is_closed_holder) {
            source.functions.clone()
        } else {
            Vec::new()
        };
        // The body of a function may use a domain that the model itself does not import.
        let mut opset_import = source.opset_import.clone();
        for import in source.functions.iter().flat_map(|function| &function.opset_import) {
            let is_same = |other: &OperatorSetIdProto| plain_domain(other.domain()) == plain_domain(import.domain());
            if !opset_import.iter().any(is_same) {
                opset_import.push(import.clone());
            }
        }
        // From version 4 on, an initializer need not be listed as an input.
        let ir_version = Some(source.ir_version().max(4));
        ModelProto {
            graph: Some(excerpt),
            ir_version,
            opset_import,
            functions,
            ..ModelProto::default()
        }
    }
}
