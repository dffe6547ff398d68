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
    /// The slice's items again, in the order in which they are drawn.
    #[serde(skip)]
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    /// The wires to its left.
    gutter: String,
    item: Item<'a>,
}

pub fn slice(manifest: &Path, name: &str) -> CommandResult {
    let lineage = match open_manifest(manifest)? {
        Ok(lineage) => lineage,
        Err(finding) => return Ok(Outcome::judged(vec![finding])),
    };
    if !accepted(&lineage.findings) {
        let advice = "A refused manifest has no slices, but `lineage-tui FILE` can browse it.";
        return Ok(Outcome::judged(lineage.findings).line(advice));
    }
    let Some(source) = lineage.sources().find(|&source| name_of(&lineage, source) == name) else {
        return Ok(Outcome::judged(vec![no_such_source(&lineage, name)]));
    };
    let report = Report::of(&lineage, source);
    Ok(Outcome::of(&report))
}

fn name_of(lineage: &Lineage, node: Vertex) -> &str {
    &lineage.nodes()[node].semantic_name
}

fn no_such_source(lineage: &Lineage, name: &str) -> Finding {
    let source_of_node = lineage
        .find_node(name)
        .and_then(|node| lineage.sources_of(node).first().copied());
    let help = match source_of_node {
        Some(source) => Some(format!("that is a node's id; its source is `{}`", name_of(lineage, source))),
        None => did_you_mean(name, lineage.sources().map(|source| name_of(lineage, source))),
    };
    Finding::error(&NO_SUCH_ITEM, format!("no source has the name `{name}`"))
        .about(name)
        .help(help)
}

impl<'a> Report<'a> {
    fn of(lineage: &'a Lineage, source: Vertex) -> Self {
        let layout = wires::lay_out(lineage, &lineage.slice_vertices(source));
        let rows = layout
            .into_iter()
            .map(|(vertex, gutter)| Row { gutter, item: lineage.item(vertex) })
            .collect();
        Self { slice: lineage.slice(source), rows }
    }
}

impl Printable for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.rows.iter().map(Row::line).collect();
        lines.push(format!("slice  {}", self.slice.slice_sha256));
        lines
    }
}

impl Row<'_> {
    fn line(&self) -> String {
        let gutter = &self.gutter;
        match self.item {
            Item::Node(node) => format!("{gutter} {:<10} {}  {}", node.stage, node.node_id, node.type_text()),
            Item::Edge(edge) => format!("{gutter}   {}", edge.operation.kind()),
            Item::Binding(binding) => {
                format!("{gutter} {:<10} {}  {}", "binding", binding.binding_id, binding.workload_regime)
            }
        }
    }
}
