//! A copy of a case with none of its owner's names or notes.

use crate::{
    engine::diagnose::bisect::case::Case,
    finding::Finding,
    format::onnx::{Model, plain_domain, proto::ModelProto, rules::ONNX_EXTERNAL_DATA},
    graph::edit::Renamer,
};

/// Functions are inlined, since their names and domains are the user's too.
pub fn renamed(case: &Case) -> Result<Case, Finding> {
    let graph = case.graph()?;
    let source = case
        .model
        .resolve_all(graph.inlined().into_proto())
        .map_err(|why| Finding::error(&ONNX_EXTERNAL_DATA, why.to_string()))?;
    let mut renamer = Renamer::default();
    let is_used = |domain: &str| {
        domain.is_empty()
            || graph
                .order
                .iter()
                .any(|&node| !graph.nodes[node].is_call && graph.proto(node).domain() == domain)
    };
    let proto = ModelProto {
        ir_version: source.ir_version,
        opset_import: source
            .opset_import
            .into_iter()
            .filter(|import| is_used(plain_domain(import.domain())))
            .collect(),
        graph: source.graph.map(|graph| renamer.graph(graph)),
        ..ModelProto::default()
    };
    let mut inputs = case.inputs.clone();
    inputs.iter_mut().for_each(|(name, _)| renamer.value(name));
    Ok(Case {
        model: Model {
            path: "model.onnx".into(),
            ..case.model.derived(proto)
        }
        .into(),
        inputs,
        pinned: case.pinned,
    })
}
