//! A copy of a model in which ONNX Runtime can say where a fault is.
//!
//! Its errors name nodes only by their names, and blame a call for any fault in the function. So in the copy every node
//! has the label that we show for it, and every call is replaced by its body.

use std::{collections::HashMap, sync::Arc};

use super::{Draft, Labels};
use crate::{
    format::onnx::proto::{GraphProto, NodeProto},
    graph::operators::{BodyId, Flow, GraphError, MAIN, NodeId, Operator, Operators, ValueId},
};

struct Inliner<'a> {
    graph: &'a Operators,
    /// The values of functions, which would collide under their own names.
    renamed: HashMap<ValueId, String>,
    labels: Labels,
    call_depth: usize,
}

impl Operators {
    pub fn inlined(&self) -> Draft<'_> {
        let mut inliner = Inliner {
            graph: self,
            renamed: HashMap::new(),
            labels: Labels::default(),
            call_depth: 0,
        };
        let mut draft = Draft::with_graph(&self.model, inliner.copy_body(MAIN));
        if !self.nodes.iter().any(Operator::is_closed_call) {
            draft.header.functions.clear();
        }
        draft.import_for_functions();
        draft
    }

    /// The same graph if it has no functions, so that its nodes keep their own names.
    pub fn without_functions(self: &Arc<Self>) -> Result<Arc<Self>, GraphError> {
        if self.model.header.functions.is_empty() {
            return Ok(self.clone());
        }
        Self::of(self.inlined().finish_copying()).map(Arc::new)
    }
}

impl Inliner<'_> {
    fn copy_body(&mut self, body: BodyId) -> GraphProto {
        let mut copy = GraphProto {
            node: Vec::new(),
            ..self.graph.body_proto(body).clone()
        };
        self.add_nodes(body, &mut copy.node);
        for (port, &value) in copy.output.iter_mut().zip(&self.graph.bodies[body].outputs) {
            port.name = Some(self.name(value));
        }
        copy
    }

    fn add_nodes(&mut self, body: BodyId, nodes: &mut Vec<NodeProto>) {
        let graph = self.graph;
        for &node in &graph.bodies[body].order {
            if self.call_depth > 0 {
                for value in graph.nodes[node].makes() {
                    self.renamed
                        .entry(value)
                        .or_insert_with(|| format!("{}#{}", graph.values[value].name, value.index()));
                }
            }
            match graph.nodes[node].bodies[..] {
                [function] if graph.nodes[node].is_call => self.add_call(node, function, nodes),
                _ => nodes.push(self.copy_node(node)),
            }
        }
    }

    fn add_call(&mut self, call: NodeId, function: BodyId, nodes: &mut Vec<NodeProto>) {
        let operator = &self.graph.nodes[call];
        let body = &self.graph.bodies[function];
        for (&parameter, &operand) in body.inputs.iter().zip(&operator.inputs) {
            let name = self.name(operand);
            self.renamed.extend(parameter.map(|parameter| (parameter, name)));
        }
        self.call_depth += 1;
        self.add_nodes(function, nodes);
        self.call_depth -= 1;
        for Flow { from, to } in Flow::pairs(&body.outputs, &operator.outputs) {
            nodes.push(NodeProto::of("Identity", &[&self.name(Some(from))], &self.name(Some(to))));
        }
    }

    fn copy_node(&mut self, node: NodeId) -> NodeProto {
        let operator = &self.graph.nodes[node];
        let label = self.labels.unique(self.graph.qualified_label(node), node);
        let mut copy = self.graph.proto(node).clone().named(label);
        copy.input = operator.inputs.iter().map(|&value| self.name(value)).collect();
        copy.output = operator.outputs.iter().map(|&value| self.name(value)).collect();
        for (subgraph, &body) in copy.bodies_mut().zip(&operator.bodies) {
            *subgraph = self.copy_body(body);
        }
        copy
    }

    /// An omitted slot has the empty name.
    fn name(&self, value: Option<ValueId>) -> String {
        let Some(value) = value else { return String::new() };
        let own = || self.graph.values[value].name.to_string();
        self.renamed.get(&value).cloned().unwrap_or_else(own)
    }
}
