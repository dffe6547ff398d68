//! One run of an excerpt: the model that computes the wanted values from those at hand, and its ports.

use typed_index_collections::TiSlice;

use super::Values;
use crate::{
    format::onnx::{
        Model, Signature,
        proto::{GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto},
    },
    graph::{
        edit::{Excerpt, Labels},
        operators::{NodeId, Operators, ValueId},
        precision::Dequantising,
    },
    tensor::{DType, Tensor},
};

/// From this opset on, the operators that read an optional take a plain value too.
const PLAIN_OPTIONALS_OPSET: i64 = 18;

pub struct Evaluation<'a> {
    graph: &'a Operators,
    at_hand: &'a Values,
    wanted: &'a [ValueId],
    is_widened: &'a TiSlice<ValueId, bool>,
    excerpt: Excerpt<'a>,
    /// The values at hand that it takes.
    inputs: Vec<ValueId>,
    /// What it reads and neither makes nor is given.
    pub stored: Vec<ValueId>,
}

/// Two evaluations in one graph with the same key have the same model.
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

impl<'a> Evaluation<'a> {
    pub fn new(
        graph: &'a Operators,
        at_hand: &'a Values,
        wanted: &'a [ValueId],
        is_widened: &'a TiSlice<ValueId, bool>,
    ) -> Self {
        let is_given = |value: ValueId| at_hand.get(&value).is_some_and(can_be_given);
        let excerpt = Excerpt::leading_to(graph, wanted, is_given);
        let (inputs, stored) = excerpt.operands().partition(|&value| is_given(value));
        Self {
            graph,
            at_hand,
            wanted,
            is_widened,
            excerpt,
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
        let name = &self.graph.values[value].name;
        if self.is_widened[value] {
            format!("{name} (as float32)")
        } else {
            name.to_string()
        }
    }

    pub fn given(&self) -> Vec<(String, &'a Tensor)> {
        let all = self.inputs.iter().map(|&value| (self.port(value), &self.at_hand[&value]));
        all.filter(|(_, tensor)| !is_empty_sequence(tensor)).collect()
    }

    pub fn output_names(&self) -> Vec<String> {
        self.wanted.iter().map(|&value| self.port(value)).collect()
    }

    pub fn node_names(&self) -> impl Iterator<Item = (String, NodeId)> {
        let mut labels = Labels::default();
        let nodes = self.excerpt.nodes().iter();
        nodes.map(move |&node| (labels.unique(self.graph.label(node), node), node))
    }

    /// No declared shape is kept, since one may be stale.
    pub fn model(&self) -> Model {
        let graph = self.graph;
        let opset_import = graph.model.header.opset_import.clone();
        let mut draft = self.excerpt.draft(ModelProto { opset_import, ..ModelProto::default() });
        draft.import_for_functions();
        draft.graph.name = Some("excerpt".into());
        for &value in &self.inputs {
            self.add_input(&mut draft.graph, value);
        }
        for &value in &self.stored {
            draft.copy_initializer(graph, value);
            if graph.storage(value).is_none() {
                // An input that was not given. ONNX Runtime will say so, unless it is optional.
                draft.graph.input.extend(graph.declaration(value).cloned());
            }
        }
        for (name, node) in self.node_names() {
            let mut proto = graph.proto(node).clone().named(name);
            if let Some(role) = Dequantising::of(graph, node) {
                role.mark(&mut proto);
            }
            draft.graph.node.push(proto);
        }
        for &value in self.wanted {
            self.add_output(&mut draft.graph, value);
        }
        draft.finish_copying()
    }

    fn add_input(&self, main: &mut GraphProto, value: ValueId) {
        let name = &self.graph.values[value].name;
        if is_empty_sequence(&self.at_hand[&value]) {
            return main.node.extend(self.empty_sequence(value, name));
        }
        let port = self.port(value);
        if self.is_widened[value] {
            main.node.push(NodeProto::cast(&port, name, DType::F16));
        }
        main.input.push(ValueInfoProto::typed(&port, self.type_of(value)));
    }

    /// The nodes that make it.
    fn empty_sequence(&self, value: ValueId, name: &str) -> Vec<NodeProto> {
        let dtype = self.at_hand[&value].item_dtype().unwrap_or(DType::F32);
        let empty = |name: &str| NodeProto::of("SequenceEmpty", &[], name).with_dtype("dtype", dtype);
        if !self.is_optional(value) {
            return vec![empty(name)];
        }
        let present = format!("{name} (present)");
        vec![empty(&present), NodeProto::of("Optional", &[&present], name)]
    }

    fn add_output(&self, main: &mut GraphProto, value: ValueId) {
        let name = &self.graph.values[value].name;
        let port = self.port(value);
        if self.is_widened[value] {
            main.node.push(NodeProto::cast(name, &port, DType::F32));
        }
        main.output.push(ValueInfoProto::untyped(&port));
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
}
