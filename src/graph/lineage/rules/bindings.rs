//! Bindings with their evidence, and dispositions.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{
    About, BINDINGS, DISPOSITIONS, HEADER, Judge,
    catalogue::bindings::{
        BINDING_DUPLICATE, BINDING_FIELD_EMPTY, BINDING_ID_EMPTY, BINDING_NO_INPUTS, BINDING_NO_SOURCES,
        BINDING_NODE_REPEATED, BINDING_NOT_EXECUTED, BINDING_ROLE_EMPTY, BINDING_ROLE_REPEATED, BINDING_SOURCE_EMPTY,
        BINDING_SOURCE_EXTRA, BINDING_SOURCE_MISSING, BINDING_SOURCE_REPEATED, BINDING_UNKNOWN_INPUT,
        BINDING_ZERO_INVOCATIONS, CAPABILITY_CONTRACT, CAPABILITY_HAS_GGML, CAPABILITY_IMPLEMENTATION_EMPTY,
        CAPABILITY_NEEDS_GGML, CAPABILITY_PROBE_MISSING, DISPOSITION_DUPLICATE, DISPOSITION_NO_TERMINALS,
        DISPOSITION_NOT_SOURCE, DISPOSITION_REASON_EMPTY, EVIDENCE_DIGEST, EVIDENCE_DIGEST_FORMAT, EVIDENCE_JSON,
        EVIDENCE_NOT_CANONICAL, EXCLUDED_HAS_TERMINALS, TERMINAL_MISSING, TERMINAL_NOT_EXECUTED, TERMINAL_REPEATED,
        TERMINAL_UNKNOWN, TERMINAL_UNREACHABLE, TOO_TANGLED,
    },
    edges::PortRules,
    entries,
    origins::Origins,
    repeats,
};
use crate::{
    finding::listed,
    format::manifest::{Binding, Capability, Disposition, Evidence, Fate, Keyed, Stage, Text},
    graph::lineage::Vertex,
    tensor::Digest,
};

static PORT_RULES: PortRules = PortRules {
    empty_role: &BINDING_ROLE_EMPTY,
    repeated_role: &BINDING_ROLE_REPEATED,
    repeated_node: &BINDING_NODE_REPEATED,
};

impl Judge<'_> {
    pub(super) fn bindings_and_dispositions(&mut self) {
        let manifest = self.manifest;
        let mut origins = Origins::new(self.lineage);
        self.identities(&BINDING_ID_EMPTY, &BINDING_DUPLICATE, &BINDINGS, &manifest.operations);
        for (about, binding) in entries(&BINDINGS, &manifest.operations) {
            self.binding(about, binding, &mut origins);
            self.capability(about, binding);
        }
        let mut terminals = HashMap::<Vertex, Vec<Vertex>>::new();
        let nodes = self.lineage.nodes();
        for node in nodes.keys().filter(|&node| nodes[node].stage == Stage::Executed) {
            for source in origins.of(node).unwrap_or_default() {
                terminals.entry(source).or_default().push(node);
            }
        }
        let terminals = (!origins.gave_up()).then_some(&terminals);
        let repeated = repeats(manifest.dispositions.iter().map(Keyed::key));
        for (about, disposition) in entries(&DISPOSITIONS, &manifest.dispositions) {
            if repeated.binary_search(&about.index).is_ok() {
                self.refuse(&DISPOSITION_DUPLICATE, about, "source_node_id", "comes after another for the same source");
            }
            self.disposition(about, disposition, terminals);
        }
        if origins.gave_up() {
            self.refuse(
                &TOO_TANGLED,
                HEADER,
                "transforms",
                "the joins and splits are past the limit for working out which sources each node descends from",
            );
        }
    }

    fn binding(&mut self, about: About, binding: &Binding, origins: &mut Origins) {
        let lineage = self.lineage;
        let names = &binding.source_tensor_names;
        for (field, text) in [
            ("operation_id", &binding.operation_id),
            ("graph_path", &binding.graph_path),
            ("entrypoint", &binding.entrypoint),
        ] {
            self.filled(&BINDING_FIELD_EMPTY, about, field, text);
        }
        if binding.invocation_count == 0 {
            self.expect(&BINDING_ZERO_INVOCATIONS, about, "invocation_count", "at least 1", 0);
        }
        self.ports(&PORT_RULES, about, "inputs", &binding.inputs);
        for (index, name) in names.iter().enumerate() {
            self.filled(&BINDING_SOURCE_EMPTY, about, format_args!("source_tensor_names[{index}]"), name);
        }
        for index in repeats(names.iter().map(|name| &**name)) {
            self.refuse(
                &BINDING_SOURCE_REPEATED,
                about,
                format_args!("source_tensor_names[{index}]"),
                format_args!("lists `{}` twice", names[index]),
            );
        }
        let vertex = lineage.binding_vertex(about.index);
        for node in lineage
            .parents(vertex)
            .filter_map(|input| lineage.node(input))
            .filter(|node| node.stage != Stage::Executed)
        {
            self.refuse(
                &BINDING_NOT_EXECUTED,
                about,
                "inputs",
                format_args!("reads `{}`, which is {} and not executed", node.node_id, node.stage),
            );
        }
        for (rule, field, is_empty) in [
            (&BINDING_NO_INPUTS, "inputs", binding.inputs.is_empty()),
            (&BINDING_NO_SOURCES, "source_tensor_names", names.is_empty()),
        ] {
            if is_empty {
                self.expect(rule, about, field, "at least one entry", "[]");
            }
        }
        let is_whole = self
            .resolve_all(&BINDING_UNKNOWN_INPUT, about, "inputs", &binding.inputs)
            .is_some_and(|inputs| !inputs.is_empty());
        if is_whole
            && !names.is_empty()
            && let Some(sources) = origins.of(vertex)
        {
            self.listed_sources(about, names, &sources);
        }
    }

    /// The names that a binding lists, against the sources that its inputs descend from.
    fn listed_sources(&mut self, about: About, names: &[Text], sources: &[Vertex]) {
        let lineage = self.lineage;
        let actual: BTreeSet<&str> = sources.iter().map(|&source| &*lineage.nodes()[source].semantic_name).collect();
        let claimed: BTreeSet<&str> = names.iter().map(|name| &**name).collect();
        if actual == claimed {
            return;
        }
        for (rule, words, names) in [
            (
                &BINDING_SOURCE_MISSING,
                "does not list sources that its inputs descend from",
                &actual - &claimed,
            ),
            (
                &BINDING_SOURCE_EXTRA,
                "lists names that its inputs do not descend from",
                &claimed - &actual,
            ),
        ] {
            if !names.is_empty() {
                self.refuse(rule, about, "source_tensor_names", format_args!("{words}: {}", listed(names)))
                    .finding
                    .sides = Some((listed(&actual), listed(&claimed)));
            }
        }
    }

    fn capability(&mut self, about: About, binding: &Binding) {
        let lineage = self.lineage;
        let is_ggml = matches!(binding.capability, Capability::Ggml { .. });
        let inputs = lineage
            .parents(lineage.binding_vertex(about.index))
            .filter_map(|input| lineage.node(input));
        for node in inputs.filter(|node| node.codec.wire_id().is_some() != is_ggml) {
            let (rule, kind) = if is_ggml {
                (&CAPABILITY_NEEDS_GGML, "ggml")
            } else {
                (&CAPABILITY_HAS_GGML, "non_ggml")
            };
            self.refuse(
                rule,
                about,
                "capability.kind",
                format_args!("has a `{kind}` capability, but its input `{}` is {}", node.node_id, node.codec.name()),
            );
        }
        match &binding.capability {
            Capability::Ggml {
                requires_device_probe: true,
                resolved_runtime_trace: None,
                ..
            } => {
                self.refuse(
                    &CAPABILITY_PROBE_MISSING,
                    about,
                    "capability.requires_device_probe",
                    "requires a device probe, but has no `resolved_runtime_trace`",
                );
            }
            Capability::Ggml { .. } => {}
            Capability::NonGgml { implementation_id, contract_sha256, .. } => {
                self.filled(&CAPABILITY_IMPLEMENTATION_EMPTY, about, "capability.implementation_id", implementation_id);
                self.digest(&CAPABILITY_CONTRACT, about, "capability.contract_sha256", contract_sha256);
            }
        }
        for (field, evidence) in binding.capability.evidence() {
            self.evidence(about, field, evidence);
        }
    }

    fn evidence(&mut self, about: About, field: &str, Evidence { canonical_json: text, sha256 }: &Evidence) {
        let actual = Digest::of(&**text).to_string();
        if self.digest(&EVIDENCE_DIGEST_FORMAT, about, format_args!("capability.{field}.sha256"), sha256)
            && **sha256 != actual
        {
            self.expect(&EVIDENCE_DIGEST, about, format_args!("capability.{field}.sha256"), actual, sha256);
        }
        let path = || format!("capability.{field}.canonical_json");
        // This rests on serde_json being built as hf2q builds it: sorted keys, and floats read the quick, inexact way.
        match serde_json::from_str::<Value>(text).map(|value| value.to_string()) {
            Err(error) => {
                _ = self.refuse(
                    &EVIDENCE_JSON,
                    about,
                    path(),
                    format_args!("has a `{field}` that is not JSON: {error}"),
                )
            }
            Ok(rewritten) if rewritten != **text => {
                let shared = text.bytes().zip(rewritten.bytes()).take_while(|(a, b)| a == b).count();
                // From the start of the word or number that differs.
                let start = text[..text.floor_char_boundary(shared)]
                    .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ".+-".contains(c))
                    .len();
                let found = format!("{:.60}", &text[start..]);
                let wanted = format!("{:.60}", &rewritten[start..]);
                let what = format!("has a `{field}` that changes when it is rewritten: `{found}` becomes `{wanted}`");
                let finding = &mut self.refuse(&EVIDENCE_NOT_CANONICAL, about, path(), what).finding;
                finding.help =
                    Some(misread_float(&found).unwrap_or_else(|| {
                        "write it with sorted keys and no white space, and renew its `sha256`".into()
                    }));
                finding.sides = Some((wanted, found));
            }
            Ok(_) => {}
        }
    }

    /// `terminals` gives each source's executed descendants in order, if they could be worked out.
    fn disposition(
        &mut self,
        about: About,
        disposition: &Disposition,
        terminals: Option<&HashMap<Vertex, Vec<Vertex>>>,
    ) {
        let nodes = self.lineage.nodes();
        let ids = &disposition.terminal_node_ids;
        let fate = disposition.disposition;
        self.filled(&DISPOSITION_REASON_EMPTY, about, "reason", &disposition.reason);
        match (fate, ids.is_empty()) {
            (Fate::Variable | Fate::Fixed, true) => {
                _ = self.refuse(
                    &DISPOSITION_NO_TERMINALS,
                    about,
                    "terminal_node_ids",
                    format_args!("is `{fate}`, but lists no terminal"),
                )
            }
            (Fate::Excluded, false) => {
                _ = self.refuse(
                    &EXCLUDED_HAS_TERMINALS,
                    about,
                    "terminal_node_ids",
                    "is `excluded`, but lists a terminal",
                )
            }
            _ => {}
        }
        let field = |index: usize| format!("terminal_node_ids[{index}]");
        for index in repeats(ids.iter().map(|id| &**id)) {
            self.refuse(&TERMINAL_REPEATED, about, field(index), format_args!("lists `{}` twice", ids[index]));
        }
        let mut claimed = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            match self.resolve(&TERMINAL_UNKNOWN, about, format_args!("terminal_node_ids[{index}]"), id) {
                Some(node) if nodes[node].stage == Stage::Executed => claimed.push((node, index)),
                Some(node) => {
                    _ = self.refuse(
                        &TERMINAL_NOT_EXECUTED,
                        about,
                        field(index),
                        format_args!("lists `{id}`, which is {} and not executed", nodes[node].stage),
                    )
                }
                None => {}
            }
        }
        let Some(source) = self.resolve(&DISPOSITION_NOT_SOURCE, about, "source_node_id", about.id) else {
            return;
        };
        if nodes[source].stage != Stage::Source {
            self.refuse(
                &DISPOSITION_NOT_SOURCE,
                about,
                "source_node_id",
                format_args!("names a node that is {}, not a source", nodes[source].stage),
            );
            return;
        }
        if let Some(terminals) = terminals {
            let actual = terminals.get(&source).map_or(&[][..], Vec::as_slice);
            self.listed_terminals(about, source, claimed, actual);
        }
    }

    /// `claimed` has the executed nodes that the disposition lists, each with its place in that list.
    fn listed_terminals(&mut self, about: About, source: Vertex, mut claimed: Vec<(Vertex, usize)>, actual: &[Vertex]) {
        let nodes = self.lineage.nodes();
        claimed.sort_unstable();
        // Copies of one disposition are compared with the source only once, or they could cost without bound.
        let is_first = self.lineage.disposition_of(source) == Some(about.index);
        let compared = if is_first || actual.len() < 1000 { actual } else { &[] };
        let missing: Vec<_> = compared
            .iter()
            .filter(|&node| claimed.binary_search_by_key(node, |&(node, _)| node).is_err())
            .collect();
        if let Some(&&first) = missing.first() {
            let what = format!(
                "does not list executed descendants of the source: {}",
                listed(missing.iter().map(|&&node| &nodes[node].node_id))
            );
            self.refuse(&TERMINAL_MISSING, about, "terminal_node_ids", what).other_node = Some(first);
        }
        for (node, index) in claimed.into_iter().filter(|(node, _)| actual.binary_search(node).is_err()) {
            let what = format!("lists `{}`, which does not descend from the source", nodes[node].node_id);
            self.refuse(&TERMINAL_UNREACHABLE, about, format_args!("terminal_node_ids[{index}]"), what)
                .other_node = Some(node);
        }
    }
}

/// Advice if the text starts with a float that is written as it should be, but that hf2q reads inexactly.
fn misread_float(text: &str) -> Option<String> {
    let digits = text.split([',', ']', '}']).next()?;
    let exact = digits
        .parse::<f64>()
        .ok()
        .filter(|exact| serde_json::to_string(exact).is_ok_and(|text| text == digits))?;
    (serde_json::from_str::<f64>(digits).ok()? != exact).then(|| {
        format!("{digits} is canonical, but hf2q reads floats inexactly and gets its neighbour; write it with fewer digits, or as a string")
    })
}
