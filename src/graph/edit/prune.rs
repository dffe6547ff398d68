//! Dropping what a changed graph no longer needs.

use typed_index_collections::{TiVec, ti_vec};

use super::Draft;
use crate::{
    format::onnx::{Model, proto::GraphProto},
    graph::operators::{BodyId, GraphError, MAIN, NodeId, Operators, ValueId},
};

struct Needed<'a> {
    graph: &'a Operators,
    nodes: TiVec<NodeId, bool>,
    values: TiVec<ValueId, bool>,
}

impl Draft<'_> {
    /// Puts the nodes in order, and drops the nodes and dense weights that no output needs, at any depth.
    pub fn prune(&mut self) -> Result<(), GraphError> {
        let whole = Operators::of(Model {
            path: self.source.path.clone(),
            header: self.header.clone(),
            graph: self.graph.clone(),
            encoded: None,
            mapped: 0..0,
        })?;
        Needed::in_graph(&whole).keep(MAIN, &mut self.graph);
        Ok(())
    }
}

impl<'a> Needed<'a> {
    fn in_graph(graph: &'a Operators) -> Self {
        let mut nodes = ti_vec![false; graph.nodes.len()];
        let mut values = ti_vec![false; graph.values.len()];
        let mut open: Vec<_> = graph.main().results().collect();
        while let Some(value) = open.pop() {
            values[value] = true;
            let Some(node) = graph.producer(value).filter(|&node| !nodes[node]) else {
                continue;
            };
            nodes[node] = true;
            let operator = &graph.nodes[node];
            operator.makes().for_each(|made| values[made] = true);
            // Not its captures, which count those of inner nodes that are dropped.
            open.extend(operator.inputs.iter().flatten());
            open.extend(operator.bodies.iter().flat_map(|&body| graph.bodies[body].results()));
        }
        Self { graph, nodes, values }
    }

    fn keep(&self, body: BodyId, proto: &mut GraphProto) {
        let graph = self.graph;
        let mut old_nodes = std::mem::take(&mut proto.node);
        for &node in graph.bodies[body].order.iter().filter(|&&node| self.nodes[node]) {
            let mut kept = std::mem::take(&mut old_nodes[graph.bodies[body].nodes.position(node)]);
            for (&inner, subgraph) in graph.nodes[node].bodies.iter().zip(kept.bodies_mut()) {
                self.keep(inner, subgraph);
            }
            proto.node.push(kept);
        }

        let is_used = |name: &str| graph.find_in(body, name).is_some_and(|value| self.values[value]);
        let is_weight = |name: &str| graph.find_in(body, name).is_some_and(|value| graph.storage(value).is_some());
        proto.initializer.retain(|weight| is_used(weight.name()));
        proto.input.retain(|port| is_used(port.name()) || !is_weight(port.name()));
        proto.value_info.retain(|info| is_used(info.name()));
    }
}
