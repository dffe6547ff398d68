//! Some nodes of one body, and the values that they need from the rest.

use std::collections::{BTreeSet, HashSet};

use super::Draft;
use crate::{
    format::onnx::proto::{ModelProto, NodeProto},
    graph::operators::{NodeId, Operators, ValueId},
};

/// Making one costs what its own nodes cost, however large the graph is.
pub struct Excerpt<'a> {
    graph: &'a Operators,
    /// In the order of the graph. A holder stands for the nodes inside it.
    nodes: Vec<NodeId>,
    members: HashSet<NodeId>,
    read: BTreeSet<ValueId>,
}

impl<'a> Excerpt<'a> {
    pub fn of(graph: &'a Operators, nodes: &[NodeId]) -> Self {
        Self::of_members(graph, nodes.iter().copied().collect())
    }

    /// The nodes that make `wanted` from values that are given or stored. A wanted value is made even if it is given.
    pub fn leading_to(graph: &'a Operators, wanted: &[ValueId], is_given: impl Fn(ValueId) -> bool) -> Self {
        let mut members = HashSet::new();
        graph.walk_back(wanted.to_vec(), is_given, |node| members.insert(node));
        Self::of_members(graph, members)
    }

    fn of_members(graph: &'a Operators, members: HashSet<NodeId>) -> Self {
        let mut nodes = Vec::from_iter(members.iter().copied());
        nodes.sort_unstable_by_key(|&node| graph.nodes[node].turn);
        let read = nodes.iter().flat_map(|&node| graph.nodes[node].reads()).collect();
        Self { graph, nodes, members, read }
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    pub fn protos(&self) -> impl Iterator<Item = NodeProto> {
        self.nodes.iter().map(|&node| self.graph.proto(node).clone())
    }

    pub fn reads(&self, value: ValueId) -> bool {
        self.read.contains(&value)
    }

    pub fn makes(&self, value: ValueId) -> bool {
        self.graph.producer(value).is_some_and(|node| self.members.contains(&node))
    }

    /// What it reads and does not make.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.read.iter().copied().filter(|&value| !self.makes(value))
    }

    /// An empty model for these nodes. It has the source's functions only if a node may call one.
    pub fn draft(&self, mut header: ModelProto) -> Draft<'a> {
        let source = &*self.graph.model;
        header.ir_version = source.header.ir_version;
        header.functions.clear();
        if self.nodes.iter().any(|&node| self.graph.nodes[node].is_holder()) {
            header.functions.clone_from(&source.header.functions);
        }
        let mut draft = Draft::with_proto(source, header);
        draft.allow_unlisted_weights();
        draft
    }
}
