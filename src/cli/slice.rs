//! `slice`

use std::path::Path;

use serde_json::Value;

use super::{CommandResult, Outcome, target};
use crate::{
    app::wires,
    finding::{Finding, accepted, did_you_mean},
    graph::lineage::Item,
};

pub fn slice(manifest: &Path, name: &str) -> CommandResult {
    let lineage = match target::open_manifest(manifest)? {
        Ok(lineage) if accepted(&lineage.findings) => lineage,
        Ok(lineage) => {
            return Ok(Outcome::judged(lineage.findings)
                .line("A refused manifest has no slices, but `lineage-tui FILE` can browse it."));
        }
        Err(finding) => return Ok(Outcome::judged(vec![finding])),
    };
    let name_of = |source: usize| &*lineage.manifest().nodes[source].semantic_name;
    let Some(source) = lineage.sources().find(|&source| name_of(source) == name) else {
        let by_id = lineage.find_node(name).and_then(|node| {
            lineage
                .sources_of(node)
                .first()
                .map(|&source| format!("that is a node's id; its source is `{}`", name_of(source)))
        });
        let finding = Finding::error("manifest/no-such-item", format!("no source has the name `{name}`")).about(name);
        return Ok(Outcome::judged(vec![
            finding.help(by_id.or_else(|| did_you_mean(name, lineage.sources().map(name_of)))),
        ]));
    };
    let slice = lineage.slice(source);
    let line = |(vertex, gutter): (usize, String)| match lineage.item(vertex) {
        Item::Node(node) => format!("{gutter} {:<10} {}  {}", node.stage, node.node_id, node.type_text()),
        Item::Edge(edge) => format!("{gutter}   {}", edge.operation.kind()),
        Item::Binding(binding) => {
            format!("{gutter} {:<10} {}  {}", "binding", binding.binding_id, binding.workload_regime)
        }
    };
    let lines = wires::lay_out(&lineage, &lineage.slice_vertices(source))
        .into_iter()
        .map(line)
        .chain([format!("slice  {}", slice.slice_sha256)])
        .collect();
    let Ok(Value::Object(fields)) = serde_json::to_value(&slice) else { unreachable!("a slice is an object") };
    Ok(Outcome { fields, lines, ..Outcome::default() })
}
