//! How two recorded runs were set up differently. That is worth a note, and is no difference in itself.

use std::collections::BTreeSet;

use crate::{finding::listed, format::record::Header};

/// The two must have graphs for the same components.
pub fn differences(a: &Header, b: &Header) -> Vec<String> {
    let mut notes = Vec::new();
    if a.identity != b.identity {
        notes.push("the metadata differs".into());
    }
    let both_have_sessions = !a.sessions.is_empty() && !b.sessions.is_empty();
    if both_have_sessions && providers(a) != providers(b) {
        notes.push(format!("the providers were {} and {}", listed(providers(a)), listed(providers(b))));
    }
    let changed: Vec<_> = a.graphs.keys().filter(|name| !has_same_graph(a, b, name)).collect();
    if !changed.is_empty() {
        notes.push(format!("the graph files differ for {}", listed(changed)));
    }
    for ((name, of_a), of_b) in a.graphs.iter().zip(b.graphs.values()) {
        let locations = of_a.changed_weights(of_b);
        if !locations.is_empty() {
            notes.push(format!("the external weights of `{name}` differ: {}", listed(locations)));
        }
    }
    if a.settings.contains_key("emulate") != b.settings.contains_key("emulate") {
        notes.push("only one was run with --emulate".into());
    }
    for (key, of_a) in &a.settings {
        if let Some(of_b) = b.settings.get(key).filter(|&of_b| of_b != of_a) {
            notes.push(format!("{key} was {of_a} and {of_b}"));
        }
    }
    notes
}

pub fn has_same_graph(a: &Header, b: &Header, component: &str) -> bool {
    a.graphs.get(component).map(|graph| &graph.sha256) == b.graphs.get(component).map(|graph| &graph.sha256)
}

/// The first choice of each session: `CUDAExecutionProvider` is `cuda`.
fn providers(header: &Header) -> BTreeSet<String> {
    let firsts = header.sessions.iter().filter_map(|session| session.providers.first());
    firsts
        .map(|name| name.to_lowercase().replace("executionprovider", ""))
        .collect()
}
