//! The nodes that turn a product of integers back into floats, as dynamic quantisation writes them.
//!
//! The product is far past float16's range, and its scale far below it. A provider fuses the nodes into one operator,
//! so only their last result is rounded.

use crate::{
    format::onnx::proto::{NodeProto, StringStringEntryProto},
    graph::operators::{NodeId, Operators, ValueId},
    tensor::DType,
};

/// A key in a node's metadata. An excerpt needs it, since it may lack the node's neighbours.
const KEY: &str = "lineage_tui.dequantising";

#[derive(Clone, Copy, PartialEq)]
pub enum Dequantising {
    /// The cast of the product, or the product of the scales.
    Factor,
    /// The product of the factors.
    Result,
}

impl Dequantising {
    pub fn of(graph: &Operators, node: NodeId) -> Option<Self> {
        let proto = graph.proto(node);
        if let Some(mark) = proto.metadata_props.iter().find(|entry| entry.key() == KEY) {
            let roles = [Self::Factor, Self::Result];
            return roles.into_iter().find(|role| role.name() == mark.value());
        }
        if scales_product(graph, node) {
            return Some(Self::Result);
        }
        let is_scale = |value: ValueId| {
            let readers = &graph.values[value].readers;
            !readers.is_empty() && readers.iter().all(|&reader| scales_product(graph, reader))
        };
        let multiplies_scales = proto.is("Mul") && graph.nodes[node].makes().all(is_scale);
        (multiplies_scales || casts_product(graph, node)).then_some(Self::Factor)
    }

    pub fn mark(self, node: &mut NodeProto) {
        node.metadata_props.push(StringStringEntryProto::of(KEY, self.name()));
    }

    fn name(self) -> &'static str {
        match self {
            Self::Factor => "factor",
            Self::Result => "result",
        }
    }
}

fn casts_product(graph: &Operators, node: NodeId) -> bool {
    let proto = graph.proto(node);
    let is_product = |node: NodeId| matches!(graph.proto(node).op_type(), "MatMulInteger" | "ConvInteger");
    let adds_bias = |node: NodeId| graph.proto(node).is("Add") && graph.makers(node).any(is_product);
    proto.is("Cast")
        && proto.find("to").is_some_and(|to| to.i() == i64::from(DType::F32.onnx_code()))
        && graph.makers(node).any(|maker| is_product(maker) || adds_bias(maker))
}

fn scales_product(graph: &Operators, node: NodeId) -> bool {
    graph.proto(node).is("Mul") && graph.makers(node).any(|maker| casts_product(graph, maker))
}
