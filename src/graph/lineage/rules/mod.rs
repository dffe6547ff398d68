//! Every rule of the manifest, in the order in which hf2q checks them.

mod bindings;
pub mod catalogue;
mod edges;
mod flow;
mod header;
mod nodes;
mod origins;
mod rule;
mod transforms;

use std::{collections::HashMap, fmt::Display};

pub use rule::{Cause, Effect, ManifestRule};

use super::{Lineage, Vertex};
use crate::{
    finding::Finding,
    format::manifest::{Keyed, Manifest},
};

/// A finding, with what is needed to tell whether it follows from another.
pub struct Fault {
    pub rule: &'static ManifestRule,
    pub finding: Finding,
    /// The node whose ancestors it is about, if that is not the entry that it is reported at.
    pub other_node: Option<Vertex>,
    /// The id that it looked for in vain.
    pub absent_id: Option<String>,
}

/// One of the manifest's lists.
struct List {
    field: &'static str,
    /// What messages call an entry.
    noun: &'static str,
    id_field: &'static str,
}

const ARTIFACTS: List = List {
    field: "artifacts",
    noun: "artifact",
    id_field: "artifact_id",
};
const NODES: List = List { field: "nodes", noun: "node", id_field: "node_id" };
const EDGES: List = List {
    field: "transforms",
    noun: "edge",
    id_field: "edge_id",
};
const BINDINGS: List = List {
    field: "operations",
    noun: "binding",
    id_field: "binding_id",
};
const DISPOSITIONS: List = List {
    field: "dispositions",
    noun: "disposition of",
    id_field: "source_node_id",
};

/// What a finding is about: an entry of one of the manifest's lists, or with no list the header.
#[derive(Clone, Copy)]
struct About<'a> {
    list: Option<&'static List>,
    index: usize,
    id: &'a str,
}

const HEADER: About = About { list: None, index: 0, id: "" };

struct Judge<'a> {
    lineage: &'a Lineage,
    manifest: &'a Manifest<'a>,
    ids: &'a HashMap<&'a str, Vertex>,
    faults: Vec<Fault>,
}

pub fn judge<'a>(lineage: &'a Lineage, ids: &'a HashMap<&'a str, Vertex>, cycles: &[Vec<Vertex>]) -> Vec<Fault> {
    let part = |check: &(dyn Fn(&mut Judge<'a>) + Sync)| {
        let mut judge = Judge {
            lineage,
            manifest: lineage.manifest(),
            ids,
            faults: Vec::new(),
        };
        check(&mut judge);
        judge.faults
    };
    let (mut first, second) = rayon::join(
        || {
            part(&|judge| {
                judge.header();
                judge.artifacts_and_nodes();
                judge.edges();
            })
        },
        || {
            part(&|judge| {
                judge.flow(cycles);
                judge.bindings_and_dispositions();
                judge.seal();
            })
        },
    );
    first.extend(second);
    first
}

fn entries<'a, T: Keyed>(list: &'static List, items: &'a [T]) -> impl Iterator<Item = (About<'a>, &'a T)> {
    items
        .iter()
        .enumerate()
        .map(move |(index, item)| (About { list: Some(list), index, id: item.key() }, item))
}

/// It looks at every byte, with no early exit, so that the loop is vectorised.
fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits
        && text
            .bytes()
            .fold(true, |all, byte| all & matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The positions of the texts that an earlier one equals.
fn repeats<'t>(texts: impl ExactSizeIterator<Item = &'t str>) -> Vec<usize> {
    if texts.len() < 2 {
        return Vec::new();
    }
    let mut sorted: Vec<_> = texts.zip(0..).collect();
    sorted.sort_unstable();
    let mut later: Vec<_> = sorted
        .windows(2)
        .filter(|pair| pair[0].0 == pair[1].0)
        .map(|pair| pair[1].1)
        .collect();
    later.sort_unstable();
    later
}

impl<'a> Judge<'a> {
    /// `field` is the path inside the entry.
    fn refuse(
        &mut self,
        rule: &'static ManifestRule,
        about: About,
        field: impl Display,
        what: impl Display,
    ) -> &mut Fault {
        let About { list, index, id } = about;
        let (mut finding, path) = match list {
            None => (Finding::error(&rule.rule, what.to_string()), field.to_string()),
            Some(list) => {
                let message = format!("the {} `{id:.300}` {what}", list.noun);
                (Finding::error(&rule.rule, message).about(id), format!("{}[{index}].{field}", list.field))
            }
        };
        finding.path = Some(path);
        self.faults.push_mut(Fault { rule, finding, other_node: None, absent_id: None })
    }

    /// A field whose value should have been another.
    fn expect(
        &mut self,
        rule: &'static ManifestRule,
        about: About,
        field: impl Display,
        expected: impl Display,
        found: impl Display,
    ) -> &mut Fault {
        let path = field.to_string();
        let name = path.rsplit('.').next().unwrap_or_default();
        let expected = format!("{:.300}", expected.to_string());
        let found = format!("{:.300}", found.to_string());
        let has = if about.list.is_none() {
            "the manifest has"
        } else {
            "has"
        };
        let fault = self.refuse(rule, about, &path, format_args!("{has} `{name}` {found}, but needs {expected}"));
        fault.finding.sides = Some((expected, found));
        fault
    }

    fn filled(&mut self, rule: &'static ManifestRule, about: About, field: impl Display, text: &str) {
        if text.is_empty() {
            self.expect(rule, about, field, "some text", "\"\"");
        }
    }

    fn hex(
        &mut self,
        rule: &'static ManifestRule,
        about: About,
        field: impl Display,
        text: &str,
        digits: usize,
    ) -> bool {
        if is_hex(text, digits) {
            return true;
        }
        let expected = format!("{digits} characters of 0-9a-f");
        let fault = self.expect(rule, about, field, expected, format_args!("\"{text}\""));
        if is_hex(&text.to_lowercase(), digits) {
            fault.finding.help = Some("upper case is refused; write the same digits in lower case".into());
        }
        false
    }

    fn digest(&mut self, rule: &'static ManifestRule, about: About, field: impl Display, text: &str) -> bool {
        self.hex(rule, about, field, text, 64)
    }

    /// Ids must be there and differ.
    fn identities<T: Keyed>(
        &mut self,
        empty: &'static ManifestRule,
        duplicate: &'static ManifestRule,
        list: &'static List,
        items: &[T],
    ) {
        for (about, _) in entries(list, items) {
            self.filled(empty, about, list.id_field, about.id);
        }
        for index in repeats(items.iter().map(Keyed::key)) {
            let about = About { list: Some(list), index, id: items[index].key() };
            self.refuse(duplicate, about, list.id_field, "has the id of an earlier one");
        }
    }

    fn about_node(&self, node: Vertex) -> About<'a> {
        About {
            list: Some(&NODES),
            index: node.index(),
            id: self.lineage.nodes()[node].key(),
        }
    }

    /// The node with this id; if there is none, the rule fires.
    fn resolve(
        &mut self,
        rule: &'static ManifestRule,
        about: About,
        field: impl Display,
        node_id: &str,
    ) -> Option<Vertex> {
        let node = self.ids.get(node_id).copied();
        if node.is_none() {
            self.refuse(rule, about, field, format_args!("names `{node_id:.300}`, and there is no such node"))
                .absent_id = Some(node_id.into());
        }
        node
    }
}
