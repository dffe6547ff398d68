//! Changing a copy of a model. Its file is only read, and its weights stay where they lie.
//!
//! A [`Draft`] is the copy. An [`Excerpt`] chooses nodes for one, a [`Splice`] puts new nodes among the old ones at any
//! depth, and a [`Renamer`] replaces every name.

mod excerpt;
mod inline;
mod make;
mod names;
mod prune;
mod rename;
mod splice;
#[cfg(test)]
pub(super) mod tests;

use std::collections::HashSet;

pub use excerpt::Excerpt;
pub use names::{FreshNames, Labels};
pub use rename::Renamer;
pub use splice::Splice;

use super::operators::{BodyId, NodeId, Operators, Origin, ValueId};
use crate::format::onnx::{
    Model, plain_domain,
    proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto},
};

/// From this version of the format on, an initializer need not be listed as an input.
const UNLISTED_WEIGHTS_VERSION: i64 = 4;

/// A model that is being changed.
pub struct Draft<'a> {
    /// Its external data lie beside this model.
    source: &'a Model,
    /// Without its graph.
    pub header: ModelProto,
    pub graph: GraphProto,
}

impl<'a> Draft<'a> {
    pub fn of(source: &'a Model) -> Self {
        Self::with_graph(source, source.graph.clone())
    }

    pub fn with_graph(source: &'a Model, graph: GraphProto) -> Self {
        Self { source, header: source.header.clone(), graph }
    }

    pub fn with_proto(source: &'a Model, mut proto: ModelProto) -> Self {
        let graph = proto.graph.take().unwrap_or_default();
        Self { source, header: proto, graph }
    }

    /// A node of the source, at any depth, as long as nodes have only been added after the others.
    pub fn node_mut(&mut self, source: &Operators, node: NodeId) -> &mut NodeProto {
        let body = source.nodes[node].body;
        &mut self.body_mut(source, body).node[source.bodies[body].nodes.position(node)]
    }

    /// The same of a subgraph. The body of a function is no part of a draft.
    pub fn body_mut(&mut self, source: &Operators, body: BodyId) -> &mut GraphProto {
        let Origin::Attribute { holder, position } = source.bodies[body].origin else {
            return &mut self.graph;
        };
        let subgraph = self.node_mut(source, holder).bodies_mut().nth(position);
        subgraph.expect("the body was made from this subgraph")
    }

    /// Makes values of the main graph outputs, unless they are already.
    pub fn expose(&mut self, ports: impl IntoIterator<Item = ValueInfoProto>) {
        let outputs = &mut self.graph.output;
        let mut listed: HashSet<_> = outputs.iter().map(|output| output.name().to_owned()).collect();
        outputs.extend(ports.into_iter().filter(|port| listed.insert(port.name().to_owned())));
    }

    /// Adds the value's initializer, dense or sparse, if it has one.
    pub fn copy_initializer(&mut self, from: &Operators, value: ValueId) {
        self.graph.initializer.extend(from.initializer(value).cloned());
        self.graph.sparse_initializer.extend(from.sparse_initializer(value).cloned());
    }

    /// Lets the graph have initializers that are not among its inputs.
    pub fn allow_unlisted_weights(&mut self) {
        self.header.ir_version = Some(self.header.ir_version().max(UNLISTED_WEIGHTS_VERSION));
    }

    /// Adds the domains that are not imported yet.
    pub fn import<'i>(&mut self, imports: impl IntoIterator<Item = &'i OperatorSetIdProto>) {
        let own = &mut self.header.opset_import;
        for import in imports {
            let domain = plain_domain(import.domain());
            if own.iter().all(|other| plain_domain(other.domain()) != domain) {
                own.push(import.clone());
            }
        }
    }

    /// For nodes that were taken out of a function, which may use a domain that the model itself does not import.
    pub fn import_for_functions(&mut self) {
        let source = self.source;
        self.import(source.header.functions.iter().flat_map(|function| &function.opset_import));
    }

    /// In subgraphs, attributes and functions too.
    pub fn visit_tensors(&mut self, mut visit: impl FnMut(&mut TensorProto)) {
        self.header.graph = Some(std::mem::take(&mut self.graph));
        self.header.visit_tensors(&mut visit);
        self.graph = self.header.graph.take().unwrap_or_default();
    }

    pub fn into_proto(self) -> ModelProto {
        ModelProto { graph: Some(self.graph), ..self.header }
    }

    /// A model in memory. It refers to the source's file for each large weight that is unchanged.
    pub fn finish(mut self) -> Model {
        let source = self.source;
        self.visit_tensors(source.referrer());
        self.finish_copying()
    }

    /// A model in memory that holds the weights which the source's own file holds. External data stay external.
    pub fn finish_copying(self) -> Model {
        let source = self.source;
        source.derived(self.into_proto())
    }
}
