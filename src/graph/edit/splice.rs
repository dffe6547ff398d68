//! Writing a list of nodes anew, with new nodes among them.

use std::mem;

use super::FreshNames;
use crate::{
    format::onnx::proto::{GraphProto, NodeProto},
    tensor::{DType, Tensor},
};

/// The methods that add a node take a wish for the name of its output, and give the name that it got.
pub struct Splice {
    pub names: FreshNames,
    /// Of the body that is being written.
    nodes: Vec<NodeProto>,
    /// Of the bodies around it, the innermost last.
    outer: Vec<Vec<NodeProto>>,
}

impl Splice {
    pub fn beside(main: &GraphProto) -> Self {
        Self {
            names: FreshNames::beside(main),
            nodes: Vec::new(),
            outer: Vec::new(),
        }
    }

    /// Puts whatever `replace` adds in the place of each node, at any depth. A holder comes after the nodes inside it.
    pub fn replace_each(&mut self, nodes: &mut Vec<NodeProto>, replace: &mut impl FnMut(&mut Self, NodeProto)) {
        self.begin_body();
        for mut node in mem::take(nodes) {
            for body in node.bodies_mut() {
                self.replace_each(&mut body.node, replace);
            }
            replace(self, node);
        }
        *nodes = self.end_body();
    }

    pub fn begin_body(&mut self) {
        self.outer.push(mem::take(&mut self.nodes));
    }

    /// Gives the nodes that were added to the innermost body.
    pub fn end_body(&mut self) -> Vec<NodeProto> {
        mem::replace(&mut self.nodes, self.outer.pop().unwrap_or_default())
    }

    pub fn push(&mut self, node: NodeProto) {
        self.nodes.push(node);
    }

    pub fn add(&mut self, op: &str, inputs: &[&str], name: &str) -> String {
        self.add_named(name, |output| NodeProto::of(op, inputs, output))
    }

    pub fn cast(&mut self, value: &str, dtype: DType, name: &str) -> String {
        self.add_named(name, |output| NodeProto::cast(value, output, dtype))
    }

    pub fn constant(&mut self, tensor: &Tensor, name: &str) -> String {
        self.add_named(name, |output| NodeProto::of("Constant", &[], output).with_tensor("value", tensor))
    }

    pub fn add_named(&mut self, name: &str, node: impl FnOnce(&str) -> NodeProto) -> String {
        let output = self.names.like(name);
        self.push(node(&output));
        output
    }

    /// Gives a node's result another name, so that a later node can make the old one. Returns the new name.
    pub fn set_aside(&mut self, result: &mut String) -> String {
        *result = self.names.like(&format!("{result}_exact"));
        result.clone()
    }
}
