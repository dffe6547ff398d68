//! A part of a graph as a model of its own, in memory. External weights stay in their files.

use std::collections::BTreeSet;

use prost::Message;

use super::Values;
use crate::{
    format::onnx::{
        Model, Signature,
        proto::{AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, attribute_proto::AttributeType},
    },
    graph::operators::{NodeId, Operators, Source, ValueId},
    tensor::DType,
};

pub struct Excerpt<'a> {
    graph: &'a Operators,
    at_hand: &'a Values,
    wanted: &'a [ValueId],
    is_widened: &'a [bool],
    nodes: Vec<NodeId>,
    /// The values at hand that it takes.
    pub inputs: Vec<ValueId>,
    /// What it reads and neither makes nor is given.
    stored: Vec<ValueId>,
}

impl<'a> Excerpt<'a> {
    pub fn new(graph: &'a Operators, at_hand: &'a Values, wanted: &'a [ValueId], is_widened: &'a [bool]) -> Self {
        let needed = graph.needed_for(wanted, |value| at_hand.contains_key(&value));
        let nodes: Vec<_> = graph.order.iter().copied().filter(|&node| needed[node]).collect();
        let read: BTreeSet<_> = nodes.iter().flat_map(|&node| graph.nodes[node].reads()).collect();
        let outside = read.into_iter().filter(|&value| graph.producer(value).is_none_or(|node| !needed[node]));
        let (inputs, stored) = outside.partition(|value| at_hand.contains_key(value));
        Self { graph, at_hand, wanted, is_widened, nodes, inputs, stored }
    }

    /// The name by which a value goes in or comes out.
    pub fn port(&self, value: ValueId) -> String {
        format!("{}{}", self.graph.values[value].name, if self.is_widened[value] { " (as float32)" } else { "" })
    }

    /// No declared shape is kept, since one may be stale.
    pub fn model(&self) -> Model {
        let (graph, source) = (self.graph, &self.graph.model);
        let declared = |value: ValueId, dtype: Option<DType>| ValueInfoProto {
            name: Some(self.port(value)),
            r#type: dtype.map(|dtype| Signature { dtype: Some(dtype), shape: None }.to_proto()),
            ..Default::default()
        };
        let widened = |values: &[ValueId]| {
            let chosen = values.iter().filter(|&&value| self.is_widened[value]);
            chosen.map(|&value| (self.port(value), graph.values[value].name.to_string())).collect::<Vec<_>>()
        };
        let nodes = (widened(&self.inputs).into_iter().map(|(wide, half)| cast(wide, half, DType::F16)))
            .chain(
                self.nodes.iter().map(|&node| NodeProto { name: Some(graph.label(node)), ..graph.proto(node).clone() }),
            )
            .chain(widened(self.wanted).into_iter().map(|(wide, half)| cast(half, wide, DType::F32)));
        let mut excerpt = GraphProto {
            name: Some("excerpt".into()),
            node: nodes.collect(),
            input: self.inputs.iter().map(|&value| declared(value, Some(self.at_hand[&value].dtype()))).collect(),
            output: self.wanted.iter().map(|&value| declared(value, None)).collect(),
            ..Default::default()
        };
        for &value in &self.stored {
            match graph.values[value].source {
                Source::SparseInitializer(at) => {
                    excerpt.sparse_initializer.push(source.graph.sparse_initializer[at].clone())
                }
                Source::Input { index, default: None } => excerpt.input.push(source.graph.input[index].clone()),
                _ => excerpt.initializer.extend(graph.initializer(value).cloned()),
            }
        }
        // From version 4 on, an initializer need not be listed as an input.
        let ir_version = Some(source.header.ir_version().max(4));
        let encoded =
            Some(ModelProto { graph: Some(excerpt), ir_version, ..source.header.clone() }.encode_to_vec().into());
        Model { path: source.path.clone(), header: ModelProto::default(), graph: GraphProto::default(), encoded }
    }
}

fn cast(from: String, to: String, dtype: DType) -> NodeProto {
    let (name, code, kind) = (Some("to".into()), Some(dtype.onnx_code().into()), Some(AttributeType::Int.into()));
    let attribute = vec![AttributeProto { name, i: code, r#type: kind, ..Default::default() }];
    NodeProto { op_type: Some("Cast".into()), input: vec![from], output: vec![to], attribute, ..Default::default() }
}
