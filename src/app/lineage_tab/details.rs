//! The Details pane: all that the manifest says of one node, edge or binding.

use serde::Serialize;
use serde_json::Value;

use super::{LineageTab, control::is_lossy};
use crate::{
    app::{Link, Row, Tone},
    finding::{Finding, Verdict},
    format::manifest::{Binding, Edge, Node, Port},
    graph::lineage::{Item, Lineage, Vertex},
    tensor::{byte_size, counted, dims},
};

/// Lists in the pane are cut to this many rows.
const MAX_LISTED: usize = 200;

pub fn totals(lineage: &Lineage) -> Vec<Row> {
    let row = |((stage, codec), (count, bytes)): ((_, &str), (usize, u128))| {
        Row::of(format!("{stage:<10}"), Tone::Dim).then(codec, Tone::Plain).right(
            format!("{:>12}{:>11}", counted(count, "node"), byte_size(bytes.try_into().unwrap_or(u64::MAX))),
            Tone::Plain,
        )
    };
    [Row::heading("Totals of the whole manifest")]
        .into_iter()
        .chain(lineage.totals().into_iter().map(row))
        .collect()
}

impl LineageTab {
    pub fn totals(&self) -> &[Row] {
        &self.totals
    }

    pub fn detail_rows(&self, vertex: Option<Vertex>, findings: &[Finding]) -> Vec<Row> {
        let Some(vertex) = vertex else {
            return self.totals.clone();
        };
        let lineage = &self.lineage;
        let broken = lineage
            .parents(vertex)
            .take(MAX_LISTED)
            .filter(|edge| lineage.node(vertex).is_some() && self.findings.contains_key(edge));
        let mut rows = Vec::new();
        for at_fault in [vertex].into_iter().chain(broken) {
            let about = self.findings.get(&at_fault).into_iter().flatten().take(MAX_LISTED);
            let mut about = about
                .map(|&index| Row::prose(format!("✗ {}", findings[index].message), Tone::Bad).to(Link::Finding(index)))
                .peekable();
            // The two sides come first: they show at a glance what the message spells out.
            if about.peek().is_some() {
                rows.extend(self.sides(at_fault));
            }
            rows.extend(about);
        }
        rows.extend(match lineage.item(vertex) {
            Item::Node(node) => self.node_rows(vertex, node),
            Item::Edge(edge) => self.edge_rows(vertex, edge),
            Item::Binding(binding) => self.binding_rows(binding),
        });
        rows
    }

    /// An edge's first input beside its first output, with `≠` where they differ.
    fn sides(&self, edge: Vertex) -> Vec<Row> {
        let lineage = &self.lineage;
        let ends = lineage
            .parents(edge)
            .next()
            .and_then(|input| lineage.node(input))
            .zip(lineage.children(edge).next().and_then(|output| lineage.node(output)));
        let Some((input, output)) = ends else { return Vec::new() };
        type Show = fn(&Node) -> String;
        let aspects: [(&str, Show); 5] = [
            ("stage", |node| node.stage.to_string()),
            ("codec", |node| node.codec.name().into()),
            ("shape", |node| dims(&node.shape)),
            ("bytes", |node| node.byte_sha256.to_string()),
            ("values", |node| node.logical_f32_sha256.to_string()),
        ];
        let row = |(label, show): (&str, Show)| {
            let (before, after) = (show(input), show(output));
            let (sign, tone) = if before == after {
                ('=', Tone::Plain)
            } else if label == "stage" {
                ('→', Tone::Plain)
            } else {
                ('≠', Tone::Changed)
            };
            Row::of(format!("{label:<13}"), Tone::Dim).then(format!("{before:<18.18} {sign} {after:.18}"), tone)
        };
        [Row::heading(format!("{} → {}", input.node_id, output.node_id))]
            .into_iter()
            .chain(aspects.map(row))
            .collect()
    }

    fn links(&self, label: &str, vertices: impl Iterator<Item = Vertex>) -> Vec<Row> {
        vertices
            .take(MAX_LISTED)
            .map(|vertex| {
                Row::fact(label, "")
                    .then(self.lineage.item(vertex).id(), Tone::Accent)
                    .to(Link::Vertex(vertex))
            })
            .collect()
    }

    /// A row that leads to the node, or says that there is none.
    fn node_link(&self, label: &str, id: &str, role: &str) -> Row {
        let row = match self.lineage.find_node(id) {
            Some(node) => Row::fact(label, "").then(id, Tone::Accent).to(Link::Vertex(node)),
            None => Row::fact(label, "").then(format!("{id} (no such node)"), Tone::Bad),
        };
        row.then(
            if role.is_empty() {
                String::new()
            } else {
                format!(" as {role}")
            },
            Tone::Dim,
        )
    }

    fn ports(&self, label: &str, ports: &[Port]) -> Vec<Row> {
        ports
            .iter()
            .take(MAX_LISTED)
            .map(|port| self.node_link(label, &port.node_id, &port.role))
            .collect()
    }

    fn node_rows(&self, vertex: Vertex, node: &Node) -> Vec<Row> {
        let lineage = &self.lineage;
        let verdict = match self.verdicts.get(vertex) {
            None => Row::fact("real bytes", "unchecked; v verifies them"),
            Some(Verdict::Passed) => Row::fact("real bytes", "").then("verified", Tone::Good),
            Some(Verdict::Failed) => Row::fact("real bytes", "").then("differs", Tone::Bad),
            Some(Verdict::Unchecked(why)) => {
                Row::fact("real bytes", "").then(format!("unchecked: {why}"), Tone::Warning)
            }
        };
        let mut rows = vec![
            Row::fact(node.stage.word(), "").then(&*node.semantic_name, Tone::Strong),
            Row::fact("type", format!("{}, {}", node.type_text(), byte_size(node.byte_len))).to(Link::Open(vertex)),
        ];
        rows.extend(node.artifact_region.iter().map(|region| {
            Row::fact(
                "region",
                format!("{}, {} bytes at offset {}", region.artifact_id, region.byte_len, region.byte_offset),
            )
        }));
        rows.extend([
            verdict,
            Row::fact("byte digest", &*node.byte_sha256),
            Row::fact("logical hash", &*node.logical_f32_sha256),
            Row::fact("id", &*node.node_id),
        ]);
        rows.extend(self.links("made by", lineage.parents(vertex)));
        rows.extend(self.links("parent", lineage.parents(vertex).flat_map(|edge| lineage.parents(edge))));
        rows.extend(self.links("read by", lineage.children(vertex)));
        rows.extend(self.links("child", lineage.children(vertex).flat_map(|edge| lineage.children(edge))));
        if let Some(disposition) = lineage
            .disposition_of(vertex)
            .map(|index| &lineage.manifest().dispositions[index])
        {
            rows.push(Row::fact("disposition", format!("{}: {}", disposition.disposition, disposition.reason)));
            rows.extend(
                disposition
                    .terminal_node_ids
                    .iter()
                    .take(MAX_LISTED)
                    .map(|id| self.node_link("terminal", id, "")),
            );
        }
        rows
    }

    fn edge_rows(&self, vertex: Vertex, edge: &Edge) -> Vec<Row> {
        let mut rows = vec![Row::fact("edge", "").then(&*edge.edge_id, Tone::Strong)];
        let error = self
            .errors
            .get(&vertex)
            .map_or("Enter measures it from the real bytes".into(), ToString::to_string);
        rows.extend(is_lossy(&edge.operation).then(|| Row::fact("error added", error).to(Link::Open(vertex))));
        rows.extend(fields(&edge.operation));
        rows.extend([self.ports("input", &edge.inputs), self.ports("output", &edge.outputs)].concat());
        rows.extend([
            Row::fact("revision", &*edge.implementation_revision),
            Row::fact("receipt", &*edge.receipt_sha256),
        ]);
        rows.extend(self.sides(vertex).into_iter().filter(|_| !self.findings.contains_key(&vertex)));
        rows
    }

    fn binding_rows(&self, binding: &Binding) -> Vec<Row> {
        let mut rows = vec![
            Row::fact("binding", "").then(&*binding.binding_id, Tone::Strong),
            Row::fact("operation", format!("{}, at {}", binding.operation_id, binding.graph_path)),
            Row::fact("entry point", &*binding.entrypoint),
            Row::fact("regime", format!("{}, invoked {}×", binding.workload_regime, binding.invocation_count)),
        ];
        rows.extend(self.ports("input", &binding.inputs));
        rows.extend(
            binding
                .source_tensor_names
                .iter()
                .take(MAX_LISTED)
                .map(|name| Row::fact("source", &**name)),
        );
        rows.push(Row::heading("Capability"));
        rows.extend(fields(&binding.capability));
        for (field, evidence) in binding.capability.evidence() {
            rows.extend([Row::heading(field), Row::fact("digest", &*evidence.sha256)]);
            let pretty = serde_json::from_str::<Value>(&evidence.canonical_json)
                .map_or(evidence.canonical_json.to_string(), |value| format!("{value:#}"));
            rows.extend(pretty.lines().take(MAX_LISTED).map(|line| Row::prose(line, Tone::Plain)));
        }
        rows
    }
}

/// The kind first, then each field that is not itself an object.
fn fields(tagged: &impl Serialize) -> Vec<Row> {
    let Ok(Value::Object(fields)) = serde_json::to_value(tagged) else {
        return Vec::new();
    };
    let mut fields: Vec<_> = fields
        .into_iter()
        .filter(|(_, value)| !value.is_object() && !value.is_null())
        .collect();
    fields.sort_by_key(|(key, _)| key != "kind");
    fields
        .iter()
        .map(|(key, value)| Row::fact(key, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect()
}
