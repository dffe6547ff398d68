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
    finding::{Finding, did_you_mean},
    format::manifest::{Keyed, Manifest},
};

const MOST_SUGGESTIONS: usize = 50;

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

impl List {
    fn entry<'a>(&'static self, index: usize, item: &'a impl Keyed) -> About<'a> {
        About { list: Some(self), index, id: item.key() }
    }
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

/// Checks one entry of the manifest, or its header.
struct Judge<'a> {
    lineage: &'a Lineage,
    manifest: &'a Manifest<'a>,
    ids: &'a HashMap<&'a str, Vertex>,
    about: About<'a>,
    faults: &'a mut Vec<Fault>,
}

pub fn judge(lineage: &Lineage, ids: &HashMap<&str, Vertex>, cycles: &[Vec<Vertex>]) -> Vec<Fault> {
    let manifest = lineage.manifest();
    let faults_of = |check: &dyn Fn(Judge)| {
        let mut faults = Vec::new();
        check(Judge {
            lineage,
            manifest,
            ids,
            about: HEADER,
            faults: &mut faults,
        });
        faults
    };
    let first_half = |mut judge: Judge| {
        judge.header();
        judge.artifacts_and_nodes();
        judge.edges();
    };
    let second_half = |mut judge: Judge| {
        judge.flow(cycles);
        judge.bindings_and_dispositions();
        judge.seal();
    };
    let (mut first, second) = rayon::join(|| faults_of(&first_half), || faults_of(&second_half));
    first.extend(second);
    first
}

fn entries<'a, T: Keyed>(list: &'static List, items: &'a [T]) -> impl Iterator<Item = (About<'a>, &'a T)> {
    items.iter().enumerate().map(|(index, item)| (list.entry(index, item), item))
}

/// It looks at every byte, with no early exit, so that the loop is vectorised.
fn is_hex(text: &str, digits: usize) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.len() == digits && text.bytes().fold(true, |all, byte| all & is_digit(byte))
}

/// The positions of the texts that an earlier one equals.
fn repeats<'t>(texts: impl ExactSizeIterator<Item = &'t str>) -> Vec<usize> {
    if texts.len() < 2 {
        return Vec::new();
    }
    let mut sorted: Vec<_> = texts.zip(0..).collect();
    sorted.sort_unstable();
    let twins = sorted.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    let mut later: Vec<_> = twins.map(|pair| pair[1].1).collect();
    later.sort_unstable();
    later
}

impl Judge<'_> {
    fn at<'b>(&'b mut self, about: About<'b>) -> Judge<'b> {
        Judge { about, faults: self.faults, ..*self }
    }

    fn at_node(&mut self, node: Vertex) -> Judge<'_> {
        self.at(NODES.entry(node.index(), &self.lineage.nodes()[node]))
    }

    /// `field` is the path inside the entry.
    fn refuse(&mut self, rule: &'static ManifestRule, field: impl Display, what: impl Display) -> &mut Fault {
        let About { list, index, id } = self.about;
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
        field: impl Display,
        expected: impl Display,
        found: impl Display,
    ) -> &mut Fault {
        let path = field.to_string();
        let name = path.rsplit('.').next().unwrap_or_default();
        let expected = format!("{:.300}", expected.to_string());
        let found = format!("{:.300}", found.to_string());
        let is_header = self.about.list.is_none();
        let has = if is_header { "the manifest has" } else { "has" };
        let fault = self.refuse(rule, &path, format_args!("{has} `{name}` {found}, but needs {expected}"));
        fault.finding.sides = Some((expected, found));
        fault
    }

    fn equal<T: PartialEq + Display>(&mut self, rule: &'static ManifestRule, field: &str, expected: T, found: T) {
        if found != expected {
            self.expect(rule, field, expected, found);
        }
    }

    fn has_entries<T>(&mut self, rule: &'static ManifestRule, field: &str, list: &[T]) {
        if list.is_empty() {
            self.expect(rule, field, "at least one entry", "[]");
        }
    }

    fn filled(&mut self, rule: &'static ManifestRule, field: impl Display, text: &str) {
        if text.is_empty() {
            self.expect(rule, field, "some text", "\"\"");
        }
    }

    fn hex(&mut self, rule: &'static ManifestRule, field: impl Display, text: &str, digits: usize) -> bool {
        if is_hex(text, digits) {
            return true;
        }
        let expected = format!("{digits} characters of 0-9a-f");
        let fault = self.expect(rule, field, expected, format_args!("\"{text}\""));
        if is_hex(&text.to_lowercase(), digits) {
            fault.finding.help = Some("upper case is refused; write the same digits in lower case".into());
        }
        false
    }

    fn digest(&mut self, rule: &'static ManifestRule, field: impl Display, text: &str) -> bool {
        self.hex(rule, field, text, 64)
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
            self.at(about).filled(empty, list.id_field, about.id);
        }
        for index in repeats(items.iter().map(Keyed::key)) {
            let about = list.entry(index, &items[index]);
            self.at(about).refuse(duplicate, list.id_field, "has the id of an earlier one");
        }
    }

    /// The node with this id; if there is none, the rule fires.
    fn resolve(&mut self, rule: &'static ManifestRule, field: impl Display, node_id: &str) -> Option<Vertex> {
        let node = self.ids.get(node_id).copied();
        if node.is_none() {
            let suggestion = self.node_like(node_id);
            let fault = self.refuse(rule, field, format_args!("names `{node_id:.300}`, and there is no such node"));
            fault.absent_id = Some(node_id.into());
            fault.finding.help = suggestion;
        }
        node
    }

    /// One typo leaves a half of the id as it was.
    /// Each search goes through all the nodes, so only the first faults get one.
    fn node_like(&self, node_id: &str) -> Option<String> {
        if self.faults.len() >= MOST_SUGGESTIONS {
            return None;
        }
        let (start, end) = node_id.split_at(node_id.floor_char_boundary(node_id.len() / 2));
        let ids = self.lineage.nodes().iter().map(Keyed::key);
        did_you_mean(node_id, ids.filter(|id| id.starts_with(start) || id.ends_with(end)))
    }
}
