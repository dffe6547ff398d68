//! A copy of a case with none of its owner's names or notes.

use crate::{
    engine::diagnose::bisect::{BisectError, case::Case},
    format::onnx::{Model, plain_domain, proto::ModelProto},
    graph::{
        edit::Renamer,
        operators::{NodeId, Operators},
    },
};

/// Functions are inlined, since their names and domains are the user's too.
pub fn renamed(case: &Case) -> Result<Case, BisectError> {
    let graph = case.graph()?;
    let inlined = graph.inlined().into_proto();
    let mut source = case.model.resolve_all(inlined).map_err(BisectError::ExternalData)?;
    source
        .opset_import
        .retain(|import| uses_domain(&graph, plain_domain(import.domain())));
    let mut renamer = Renamer::default();
    let proto = ModelProto {
        ir_version: source.ir_version,
        opset_import: source.opset_import,
        graph: source.graph.map(|graph| renamer.graph(graph)),
        ..ModelProto::default()
    };
    let mut inputs = case.inputs.clone();
    inputs.iter_mut().for_each(|(name, _)| renamer.value(name));
    let model = Model {
        path: "model.onnx".into(),
        ..case.model.derived(proto)
    };
    Ok(Case { model: model.into(), inputs, pinned: case.pinned })
}

/// Once the functions are inlined.
fn uses_domain(graph: &Operators, domain: &str) -> bool {
    let is_of_domain = |&node: &NodeId| !graph.nodes[node].is_call && graph.proto(node).domain() == domain;
    domain.is_empty() || graph.order.iter().any(is_of_domain)
}
