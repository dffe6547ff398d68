//! A part of a graph as a model of its own, in memory. External weights stay in their files.

use std::collections::BTreeSet;

use prost::Message;

use super::Values;
use crate::{
    format::onnx::{
        Model, Signature,
        proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto},
    },
    graph::operators::{Operators, Source, ValueId},
};

/// Also gives the values at hand that the excerpt takes as inputs. No declared shape is kept, since one may be stale.
pub fn cut(graph: &Operators, at_hand: &Values, wanted: &[ValueId]) -> (Model, Vec<ValueId>) {
    let (source, needed) = (&graph.model, graph.needed_for(wanted, |value| at_hand.contains_key(&value)));
    let nodes: Vec<_> = graph.order.iter().copied().filter(|&node| needed[node]).collect();
    let declared = |value: ValueId, dtype| ValueInfoProto {
        name: Some(graph.values[value].name.to_string()),
        r#type: Option::map(dtype, |dtype| Signature { dtype: Some(dtype), shape: None }.to_proto()),
        ..Default::default()
    };
    let mut excerpt = GraphProto {
        name: Some("excerpt".into()),
        node: nodes
            .iter()
            .map(|&node| NodeProto { name: Some(graph.label(node)), ..graph.proto(node).clone() })
            .collect(),
        output: wanted.iter().map(|&value| declared(value, None)).collect(),
        ..Default::default()
    };
    let mut inputs = Vec::new();
    for value in nodes.iter().flat_map(|&node| graph.nodes[node].reads()).collect::<BTreeSet<_>>() {
        match (graph.values[value].source, at_hand.get(&value)) {
            (Source::Node(node), _) if needed[node] => {}
            (_, Some(tensor)) => {
                inputs.push(value);
                excerpt.input.push(declared(value, Some(tensor.dtype())));
            }
            (Source::SparseInitializer(at), _) => {
                excerpt.sparse_initializer.push(source.graph.sparse_initializer[at].clone())
            }
            (Source::Input { index, default: None }, _) => excerpt.input.push(source.graph.input[index].clone()),
            _ => excerpt.initializer.extend(graph.initializer(value).cloned()),
        }
    }
    // From version 4 on, an initializer need not be listed as an input.
    let ir_version = Some(source.header.ir_version().max(4));
    let encoded = Some(ModelProto { graph: Some(excerpt), ir_version, ..source.header.clone() }.encode_to_vec().into());
    (Model { path: source.path.clone(), header: ModelProto::default(), graph: GraphProto::default(), encoded }, inputs)
}
