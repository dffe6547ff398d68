//! How two recorded runs were set up differently. That is worth a note, and is no difference in itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    finding::listed,
    format::record::{Header, options_of},
};

/// The two must have graphs for the same components.
pub fn differences(reference: &Header, other: &Header) -> Vec<String> {
    let mut notes = Vec::new();
    if other.identity != reference.identity {
        notes.push("the metadata differs".into());
    }
    let both_have_sessions = !other.sessions.is_empty() && !reference.sessions.is_empty();
    let [first, second] = [other, reference].map(providers);
    if both_have_sessions && first != second {
        notes.push(format!("the providers were {} and {}", listed(first), listed(second)));
    }
    let components = other.graphs.keys();
    let changed: Vec<_> = components.filter(|name| !has_same_graph(reference, other, name)).collect();
    if !changed.is_empty() {
        notes.push(format!("the graph files differ for {}", listed(changed)));
    }
    for ((name, of_other), of_reference) in other.graphs.iter().zip(reference.graphs.values()) {
        let locations = of_other.changed_weights(of_reference);
        if !locations.is_empty() {
            notes.push(format!("the external weights of `{name}` differ: {}", listed(locations)));
        }
    }
    notes.extend(
        other
            .graphs
            .keys()
            .flat_map(|component| option_differences(reference, other, component)),
    );
    if other.settings.contains_key("emulate") != reference.settings.contains_key("emulate") {
        notes.push("only one was run with --emulate".into());
    }
    for (key, of_other) in &other.settings {
        if let Some(of_reference) = reference.settings.get(key).filter(|&of_reference| of_reference != of_other) {
            notes.push(format!("{key} was {of_other} and {of_reference}"));
        }
    }
    notes
}

/// Where both say how the component's session was made.
fn option_differences(reference: &Header, other: &Header, component: &str) -> Vec<String> {
    let Some((of_other, of_reference)) = other.setup_of(component).zip(reference.setup_of(component)) else {
        return Vec::new();
    };
    let mut notes = Vec::new();
    // The record of a replay has them in its graph.
    let are_of_programs = other.replays.is_none() && reference.replays.is_none();
    if are_of_programs && (of_other.initializers != of_reference.initializers || of_other.files != of_reference.files) {
        notes.push(format!("the weights that were supplied to `{component}` differ"));
    }
    let [first, second] = [of_other, of_reference].map(|setup| BTreeMap::from_iter(options_of(setup)));
    for name in first.keys().chain(second.keys()).collect::<BTreeSet<_>>() {
        let [of_other, of_reference] =
            [&first, &second].map(|options| options.get(name).map_or("not set", |value| value));
        if of_other != of_reference {
            notes.push(format!("for `{component}`, {name} was {of_other} and {of_reference}"));
        }
    }
    notes
}

pub fn has_same_graph(reference: &Header, other: &Header, component: &str) -> bool {
    other.graphs.get(component).map(|graph| &graph.sha256) == reference.graphs.get(component).map(|graph| &graph.sha256)
}

/// The first choice of each session: `CUDAExecutionProvider` is `cuda`.
fn providers(header: &Header) -> BTreeSet<String> {
    let firsts = header.sessions.iter().filter_map(|session| session.providers.first());
    firsts
        .map(|name| name.to_lowercase().replace("executionprovider", ""))
        .collect()
}
