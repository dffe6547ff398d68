//! `slice`

use std::path::Path;

use serde::Serialize;

use super::{CommandResult, Outcome};
use crate::{
    app::wires,
    engine::open::open_manifest,
    finding::{Finding, Printable, accepted, did_you_mean},
    graph::lineage::{Item, Lineage, Slice, Vertex, rules::catalogue::header::NO_SUCH_ITEM},
};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    slice: Slice<'a>,
    /// A line for each of the slice's items, with its wires.
    #[serde(skip)]
    drawing: Vec<String>,
}

pub fn slice(manifest: &Path, name: &str) -> CommandResult {
    let lineage = match open_manifest(manifest)? {
        Ok(lineage) => lineage,
        Err(finding) => return Ok(Outcome::refused(finding)),
    };
    if !accepted(&lineage.findings) {
        let advice = "A refused manifest has no slices, but `lineage-tui FILE` can browse it.";
        return Ok(Outcome::judged(lineage.findings).line(advice));
    }
    let Some(source) = lineage.sources().find(|&source| name_of(&lineage, source) == name) else {
        return Ok(Outcome::refused(no_such_source(&lineage, name)));
    };
    let layout = wires::lay_out(&lineage, &lineage.slice_vertices(source));
    let drawing = layout
        .iter()
        .map(|(vertex, gutter)| line(gutter, lineage.item(*vertex)))
        .collect();
    Ok(Outcome::of(&Report { slice: lineage.slice(source), drawing }))
}

fn name_of(lineage: &Lineage, node: Vertex) -> &str {
    &lineage.nodes()[node].semantic_name
}

fn no_such_source(lineage: &Lineage, name: &str) -> Finding {
    let node = lineage.find_node(name);
    let help = match node.and_then(|node| lineage.sources_of(node).first().copied()) {
        Some(source) => Some(format!("that is a node's id; its source is `{}`", name_of(lineage, source))),
        None => did_you_mean(name, lineage.sources().map(|source| name_of(lineage, source))),
    };
    Finding::error(&NO_SUCH_ITEM, format!("no source has the name `{name}`"))
        .about(name)
        .help(help)
}

impl Printable for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let digest = format!("slice  {}", self.slice.slice_sha256);
        self.drawing.iter().cloned().chain([digest]).collect()
    }
}

fn line(gutter: &str, item: Item) -> String {
    match item {
        Item::Node(node) => format!("{gutter} {:<10} {}  {}", node.stage, node.node_id, node.type_text()),
        Item::Edge(edge) => format!("{gutter}   {}", edge.operation.kind()),
        Item::Binding(binding) => format!("{gutter} binding    {}  {}", binding.binding_id, binding.workload_regime),
    }
}
