//! Bindings with their evidence, and dispositions.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{
    BINDINGS, DISPOSITIONS, Judge, ManifestRule,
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
    format::manifest::{Binding, Capability, Disposition, Evidence, Fate, Keyed, Node, Stage, Text},
    graph::lineage::Vertex,
    tensor::Digest,
};

static PORT_RULES: PortRules = PortRules {
    empty_role: &BINDING_ROLE_EMPTY,
    repeated_role: &BINDING_ROLE_REPEATED,
    repeated_node: &BINDING_NODE_REPEATED,
};

impl<'a> Judge<'a> {
    pub(super) fn bindings_and_dispositions(&mut self) {
        let manifest = self.manifest;
        let mut origins = Origins::new(self.lineage);
        self.identities(&BINDING_ID_EMPTY, &BINDING_DUPLICATE, &BINDINGS, &manifest.operations);
        for (about, binding) in entries(&BINDINGS, &manifest.operations) {
            self.at(about).binding(binding, &mut origins);
            self.at(about).capability(binding);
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
            let mut judge = self.at(about);
            if repeated.binary_search(&about.index).is_ok() {
                judge.refuse(&DISPOSITION_DUPLICATE, "source_node_id", "comes after another for the same source");
            }
            judge.disposition(disposition, terminals);
        }
        if origins.gave_up() {
            let what = "the joins and splits are past the limit for working out which sources each node descends from";
            self.refuse(&TOO_TANGLED, "transforms", what);
        }
    }

    fn binding(&mut self, binding: &Binding, origins: &mut Origins) {
        let names = &binding.source_tensor_names;
        self.filled(&BINDING_FIELD_EMPTY, "operation_id", &binding.operation_id);
        self.filled(&BINDING_FIELD_EMPTY, "graph_path", &binding.graph_path);
        self.filled(&BINDING_FIELD_EMPTY, "entrypoint", &binding.entrypoint);
        if binding.invocation_count == 0 {
            self.expect(&BINDING_ZERO_INVOCATIONS, "invocation_count", "at least 1", 0);
        }
        self.ports(&PORT_RULES, "inputs", &binding.inputs);
        for (index, name) in names.iter().enumerate() {
            self.filled(&BINDING_SOURCE_EMPTY, format_args!("source_tensor_names[{index}]"), name);
        }
        self.distinct(&BINDING_SOURCE_REPEATED, "source_tensor_names", names);
        for node in self.bound_nodes().filter(|node| node.stage != Stage::Executed) {
            let what = format!("reads `{}`, which is {} and not executed", node.node_id, node.stage);
            self.refuse(&BINDING_NOT_EXECUTED, "inputs", what);
        }
        self.has_entries(&BINDING_NO_INPUTS, "inputs", &binding.inputs);
        self.has_entries(&BINDING_NO_SOURCES, "source_tensor_names", names);
        let inputs = self.resolve_all(&BINDING_UNKNOWN_INPUT, "inputs", &binding.inputs);
        let is_whole = inputs.is_some_and(|inputs| !inputs.is_empty()) && !names.is_empty();
        if is_whole && let Some(sources) = origins.of(self.lineage.binding_vertex(self.about.index)) {
            self.listed_sources(names, &sources);
        }
    }

    /// The inputs of the binding, as far as they name nodes.
    fn bound_nodes(&self) -> impl Iterator<Item = &'a Node<'a>> + use<'a> {
        let lineage = self.lineage;
        let inputs = lineage.parents(lineage.binding_vertex(self.about.index));
        inputs.filter_map(|input| lineage.node(input))
    }

    fn distinct(&mut self, rule: &'static ManifestRule, field: &str, list: &[Text]) {
        for index in repeats(list.iter().map(Keyed::key)) {
            self.refuse(rule, format!("{field}[{index}]"), format!("lists `{}` twice", list[index]));
        }
    }

    /// The names that a binding lists, against the sources that its inputs descend from.
    fn listed_sources(&mut self, names: &[Text], sources: &[Vertex]) {
        let lineage = self.lineage;
        let actual: BTreeSet<&str> = sources.iter().map(|&source| &*lineage.nodes()[source].semantic_name).collect();
        let claimed: BTreeSet<&str> = names.iter().map(|name| &**name).collect();
        if actual == claimed {
            return;
        }
        let mut refuse = |rule, words: &str, names: BTreeSet<&str>| {
            if !names.is_empty() {
                let fault = self.refuse(rule, "source_tensor_names", format!("{words}: {}", listed(names)));
                fault.finding.sides = Some((listed(&actual), listed(&claimed)));
            }
        };
        let missing = &actual - &claimed;
        let extra = &claimed - &actual;
        refuse(&BINDING_SOURCE_MISSING, "does not list sources that its inputs descend from", missing);
        refuse(&BINDING_SOURCE_EXTRA, "lists names that its inputs do not descend from", extra);
    }

    fn capability(&mut self, binding: &Binding) {
        let is_ggml = matches!(binding.capability, Capability::Ggml { .. });
        for node in self.bound_nodes().filter(|node| node.codec.wire_id().is_some() != is_ggml) {
            let (rule, kind) = if is_ggml {
                (&CAPABILITY_NEEDS_GGML, "ggml")
            } else {
                (&CAPABILITY_HAS_GGML, "non_ggml")
            };
            let what = format!("has a `{kind}` capability, but its input `{}` is {}", node.node_id, node.codec.name());
            self.refuse(rule, "capability.kind", what);
        }
        match &binding.capability {
            Capability::Ggml {
                requires_device_probe: true,
                resolved_runtime_trace: None,
                ..
            } => {
                let what = "requires a device probe, but has no `resolved_runtime_trace`";
                self.refuse(&CAPABILITY_PROBE_MISSING, "capability.requires_device_probe", what);
            }
            Capability::Ggml { .. } => {}
            Capability::NonGgml { implementation_id, contract_sha256, .. } => {
                self.filled(&CAPABILITY_IMPLEMENTATION_EMPTY, "capability.implementation_id", implementation_id);
                self.digest(&CAPABILITY_CONTRACT, "capability.contract_sha256", contract_sha256);
            }
        }
        for (field, evidence) in binding.capability.evidence() {
            self.evidence(field, evidence);
        }
    }

    fn evidence(&mut self, field: &str, Evidence { canonical_json: text, sha256 }: &Evidence) {
        let actual = Digest::of(&**text).to_string();
        let is_digest = self.digest(&EVIDENCE_DIGEST_FORMAT, format_args!("capability.{field}.sha256"), sha256);
        if is_digest && **sha256 != actual {
            self.expect(&EVIDENCE_DIGEST, format_args!("capability.{field}.sha256"), actual, sha256);
        }
        let path = || format!("capability.{field}.canonical_json");
        // This rests on serde_json being built as hf2q builds it: sorted keys, and floats read the quick, inexact way.
        match serde_json::from_str::<Value>(text).map(|value| value.to_string()) {
            Err(error) => {
                self.refuse(&EVIDENCE_JSON, path(), format_args!("has a `{field}` that is not JSON: {error}"));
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
                let finding = &mut self.refuse(&EVIDENCE_NOT_CANONICAL, path(), what).finding;
                let usual_help = "write it with sorted keys and no white space, and renew its `sha256`";
                finding.help = misread_float(&found).or(Some(usual_help.into()));
                finding.sides = Some((wanted, found));
            }
            Ok(_) => {}
        }
    }

    /// `terminals` gives each source's executed descendants in order, if they could be worked out.
    fn disposition(&mut self, disposition: &Disposition, terminals: Option<&HashMap<Vertex, Vec<Vertex>>>) {
        let nodes = self.lineage.nodes();
        let ids = &disposition.terminal_node_ids;
        let fate = disposition.disposition;
        self.filled(&DISPOSITION_REASON_EMPTY, "reason", &disposition.reason);
        if matches!(fate, Fate::Variable | Fate::Fixed) && ids.is_empty() {
            let what = format!("is `{fate}`, but lists no terminal");
            self.refuse(&DISPOSITION_NO_TERMINALS, "terminal_node_ids", what);
        }
        if fate == Fate::Excluded && !ids.is_empty() {
            self.refuse(&EXCLUDED_HAS_TERMINALS, "terminal_node_ids", "is `excluded`, but lists a terminal");
        }
        self.distinct(&TERMINAL_REPEATED, "terminal_node_ids", ids);
        let mut claimed = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            match self.resolve(&TERMINAL_UNKNOWN, format_args!("terminal_node_ids[{index}]"), id) {
                Some(node) if nodes[node].stage == Stage::Executed => claimed.push((node, index)),
                Some(node) => {
                    let what = format!("lists `{id}`, which is {} and not executed", nodes[node].stage);
                    self.refuse(&TERMINAL_NOT_EXECUTED, format!("terminal_node_ids[{index}]"), what);
                }
                None => {}
            }
        }
        let Some(source) = self.resolve(&DISPOSITION_NOT_SOURCE, "source_node_id", self.about.id) else {
            return;
        };
        if nodes[source].stage != Stage::Source {
            let what = format!("names a node that is {}, not a source", nodes[source].stage);
            self.refuse(&DISPOSITION_NOT_SOURCE, "source_node_id", what);
            return;
        }
        if let Some(terminals) = terminals {
            let actual = terminals.get(&source).map_or(&[][..], Vec::as_slice);
            self.listed_terminals(source, claimed, actual);
        }
    }

    /// `claimed` has the executed nodes that the disposition lists, each with its place in that list.
    fn listed_terminals(&mut self, source: Vertex, mut claimed: Vec<(Vertex, usize)>, actual: &[Vertex]) {
        let nodes = self.lineage.nodes();
        claimed.sort_unstable();
        // Copies of one disposition are compared with the source only once, or they could cost without bound.
        let is_first = self.lineage.disposition_of(source) == Some(self.about.index);
        let compared = if is_first || actual.len() < 1000 { actual } else { &[] };
        let is_claimed = |node: &Vertex| claimed.binary_search_by_key(node, |&(node, _)| node).is_ok();
        let missing: Vec<_> = compared.iter().filter(|node| !is_claimed(node)).collect();
        if let Some(&&first) = missing.first() {
            let ids = listed(missing.iter().map(|&&node| &nodes[node].node_id));
            let what = format!("does not list executed descendants of the source: {ids}");
            self.refuse(&TERMINAL_MISSING, "terminal_node_ids", what).other_node = Some(first);
        }
        for (node, index) in claimed.into_iter().filter(|(node, _)| actual.binary_search(node).is_err()) {
            let what = format!("lists `{}`, which does not descend from the source", nodes[node].node_id);
            self.refuse(&TERMINAL_UNREACHABLE, format_args!("terminal_node_ids[{index}]"), what)
                .other_node = Some(node);
        }
    }
}

/// Advice if the text starts with a float that is written as it should be, but that hf2q reads inexactly.
fn misread_float(text: &str) -> Option<String> {
    let digits = text.split([',', ']', '}']).next()?;
    let exact: f64 = digits.parse().ok()?;
    let is_canonical = serde_json::to_string(&exact).ok()? == digits;
    let is_misread = serde_json::from_str::<f64>(digits).ok()? != exact;
    (is_canonical && is_misread).then(|| {
        format!(
            "{digits} is canonical, but hf2q reads floats inexactly and gets its neighbour; \
             write it with fewer digits, or as a string"
        )
    })
}
