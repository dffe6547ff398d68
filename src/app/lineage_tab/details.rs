//! The Details pane: all that the manifest says of one node, edge or binding.

use serde::Serialize;
use serde_json::Value;

use super::{LineageTab, control::is_lossy};
use crate::{
    app::{Link, Mark, Row, Tone},
    finding::{Finding, Verdict},
    format::manifest::{Binding, Edge, Node, Port},
    graph::lineage::{Item, Vertex},
    tensor::{byte_size, dims},
};

/// Lists in the pane are cut to this many rows.
const MAX_LISTED: usize = 200;

impl LineageTab {
    pub(super) fn detail_rows(&self, vertex: Option<Vertex>, findings: &[Finding]) -> Vec<Row> {
        let Some(vertex) = vertex else {
            return self.totals.clone();
        };
        let lineage = &self.lineage;
        let mut rows = self.fault_rows(vertex, findings);
        if lineage.node(vertex).is_some() {
            let edges = lineage.parents(vertex).take(MAX_LISTED);
            rows.extend(edges.flat_map(|edge| self.fault_rows(edge, findings)));
        }
        rows.extend(match lineage.item(vertex) {
            Item::Node(node) => self.node_rows(vertex, node),
            Item::Edge(edge) => self.edge_rows(vertex, edge),
            Item::Binding(binding) => self.binding_rows(binding),
        });
        rows
    }

    fn fault_rows(&self, vertex: Vertex, findings: &[Finding]) -> Vec<Row> {
        let Some(indices) = self.findings.get(&vertex) else {
            return Vec::new();
        };
        // The two sides come first: they show at a glance what the message spells out.
        let mut rows = self.sides(vertex).unwrap_or_default();
        for &index in indices.iter().take(MAX_LISTED) {
            rows.push(
                Row::prose(format!("✗ {}", findings[index].message), Tone::Bad).to(Link::FindingOfOpening(index)),
            );
        }
        rows
    }

    /// An edge's first input beside its first output, with `≠` where they differ.
    fn sides(&self, edge: Vertex) -> Option<Vec<Row>> {
        let input = self.lineage.node(self.lineage.parents(edge).next()?)?;
        let output = self.lineage.node(self.lineage.children(edge).next()?)?;
        let row = |label: &str, change: Mark, show: fn(&Node) -> String| {
            let [before, after] = [input, output].map(show);
            let Mark { symbol, tone } = if before == after {
                Mark::new('=', Tone::Plain)
            } else {
                change
            };
            Row::of(format!("{label:<13}"), Tone::Dim).then(format!("{before:<18.18} {symbol} {after:.18}"), tone)
        };
        let differs = Mark::new('≠', Tone::Changed);
        Some(vec![
            Row::heading(format!("{} → {}", input.node_id, output.node_id)),
            row("stage", Mark::new('→', Tone::Plain), |node| node.stage.to_string()),
            row("codec", differs, |node| node.codec.name().into()),
            row("shape", differs, |node| dims(&node.shape)),
            row("bytes", differs, |node| node.byte_sha256.to_string()),
            row("values", differs, |node| node.logical_f32_sha256.to_string()),
        ])
    }

    fn link(&self, label: &str, vertex: Vertex) -> Row {
        let id = self.lineage.item(vertex).id();
        Row::label(label).then(id, Tone::Accent).to(Link::Vertex(vertex))
    }

    fn links(&self, label: &str, vertices: impl Iterator<Item = Vertex>) -> Vec<Row> {
        vertices.take(MAX_LISTED).map(|vertex| self.link(label, vertex)).collect()
    }

    /// A row that leads to the node, or says that there is none.
    fn node_link(&self, label: &str, id: &str) -> Row {
        match self.lineage.find_node(id) {
            Some(node) => self.link(label, node),
            None => Row::label(label).then(format!("{id} (no such node)"), Tone::Bad),
        }
    }

    fn ports(&self, label: &str, ports: &[Port]) -> Vec<Row> {
        let row = |port: &Port| match &*port.role {
            "" => self.node_link(label, &port.node_id),
            role => self.node_link(label, &port.node_id).then(format!(" as {role}"), Tone::Dim),
        };
        ports.iter().take(MAX_LISTED).map(row).collect()
    }

    fn node_rows(&self, vertex: Vertex, node: &Node) -> Vec<Row> {
        let lineage = &self.lineage;
        let (verdict, tone) = match self.verdicts.get(vertex) {
            None => ("unchecked; v verifies them".into(), Tone::Plain),
            Some(Verdict::Passed) => ("verified".into(), Tone::Good),
            Some(Verdict::Failed) => ("differs".into(), Tone::Bad),
            Some(Verdict::Unchecked(why)) => (format!("unchecked: {why}"), Tone::Warning),
        };
        let mut rows = vec![
            Row::label(node.stage.word()).then(&*node.semantic_name, Tone::Strong),
            Row::fact("type", format!("{}, {}", node.type_text(), byte_size(node.byte_len))).to(Link::Open(vertex)),
        ];
        if let Some(region) = &node.artifact_region {
            let place = format!("{}, {} bytes at offset {}", region.artifact_id, region.byte_len, region.byte_offset);
            rows.push(Row::fact("region", place));
        }
        rows.extend([
            Row::label("real bytes").then(verdict, tone),
            Row::fact("byte digest", &*node.byte_sha256),
            Row::fact("logical hash", &*node.logical_f32_sha256),
            Row::fact("id", &*node.node_id),
        ]);
        rows.extend(self.links("made by", lineage.parents(vertex)));
        rows.extend(self.links("parent", lineage.parents(vertex).flat_map(|edge| lineage.parents(edge))));
        rows.extend(self.links("read by", lineage.children(vertex)));
        rows.extend(self.links("child", lineage.children(vertex).flat_map(|edge| lineage.children(edge))));
        if let Some(index) = lineage.disposition_of(vertex) {
            let disposition = &lineage.manifest().dispositions[index];
            rows.push(Row::fact("disposition", format!("{}: {}", disposition.disposition, disposition.reason)));
            let terminals = disposition.terminal_node_ids.iter().take(MAX_LISTED);
            rows.extend(terminals.map(|id| self.node_link("terminal", id)));
        }
        rows
    }

    fn edge_rows(&self, vertex: Vertex, edge: &Edge) -> Vec<Row> {
        let mut rows = vec![Row::label("edge").then(&*edge.edge_id, Tone::Strong)];
        if is_lossy(&edge.operation) {
            let error = self.errors.get(&vertex).map(ToString::to_string);
            let text = error.unwrap_or("Enter measures it from the real bytes".into());
            rows.push(Row::fact("error added", text).to(Link::Open(vertex)));
        }
        rows.extend(fields(&edge.operation));
        rows.extend([self.ports("input", &edge.inputs), self.ports("output", &edge.outputs)].concat());
        rows.extend([
            Row::fact("revision", &*edge.implementation_revision),
            Row::fact("receipt", &*edge.receipt_sha256),
        ]);
        // The sides of a faulty edge stand above its findings.
        if !self.findings.contains_key(&vertex) {
            rows.extend(self.sides(vertex).unwrap_or_default());
        }
        rows
    }

    fn binding_rows(&self, binding: &Binding) -> Vec<Row> {
        let mut rows = vec![
            Row::label("binding").then(&*binding.binding_id, Tone::Strong),
            Row::fact("operation", format!("{}, at {}", binding.operation_id, binding.graph_path)),
            Row::fact("entry point", &*binding.entrypoint),
            Row::fact("regime", format!("{}, invoked {}×", binding.workload_regime, binding.invocation_count)),
        ];
        rows.extend(self.ports("input", &binding.inputs));
        let sources = binding.source_tensor_names.iter().take(MAX_LISTED);
        rows.extend(sources.map(|name| Row::fact("source", &**name)));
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
    let mut fields = Vec::from_iter(fields);
    fields.sort_by_key(|(key, _)| key != "kind");
    let row = |(key, value): (String, Value)| match value {
        Value::Null | Value::Object(_) => None,
        Value::String(text) => Some(Row::fact(&key, text)),
        other => Some(Row::fact(&key, other.to_string())),
    };
    fields.into_iter().filter_map(row).collect()
}
