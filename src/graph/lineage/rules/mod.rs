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
    pub other_node: Option<Vertex>,
    /// The id that it looked for in vain.
    pub absent_id: Option<String>,
}

/// What a finding is about: an entry of one of the manifest's lists, or the header.
#[derive(Clone, Copy)]
struct About<'a> {
    list: &'static str,
    noun: &'static str,
    index: usize,
    id: &'a str,
}

const HEADER: About = About { list: "", noun: "", index: 0, id: "" };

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

fn entries<'a, T: Keyed>(
    list: &'static str,
    noun: &'static str,
    items: &'a [T],
) -> impl Iterator<Item = (About<'a>, &'a T)> {
    items
        .iter()
        .enumerate()
        .map(move |(index, item)| (About { list, noun, index, id: item.key() }, item))
}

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
        let About { list, noun, index, id: subject } = about;
        let mut finding = match list {
            "" => Finding::error(&rule.rule, what.to_string()),
            _ => Finding::error(&rule.rule, format!("the {noun} `{subject:.300}` {what}")).about(subject),
        };
        finding.path = Some(if list.is_empty() {
            field.to_string()
        } else {
            format!("{list}[{index}].{field}").trim_end_matches('.').into()
        });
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
        let (name, expected, found) = (
            field.to_string(),
            format!("{:.300}", expected.to_string()),
            format!("{:.300}", found.to_string()),
        );
        let has = if about.list.is_empty() {
            "the manifest has"
        } else {
            "has"
        };
        let fault = self.refuse(
            rule,
            about,
            &name,
            format_args!("{has} `{}` {found}, but needs {expected}", name.rsplit('.').next().unwrap_or_default()),
        );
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
        let is_sound = is_hex(text, digits);
        if !is_sound {
            let help = is_hex(&text.to_lowercase(), digits)
                .then(|| "upper case is refused; write the same digits in lower case".to_owned());
            self.expect(
                rule,
                about,
                field,
                format_args!("{digits} characters of 0-9a-f"),
                format_args!("\"{text}\""),
            )
            .finding
            .help = help;
        }
        is_sound
    }

    fn digest(&mut self, rule: &'static ManifestRule, about: About, field: impl Display, text: &str) -> bool {
        self.hex(rule, about, field, text, 64)
    }

    /// Ids must be there and differ.
    fn identities<T: Keyed>(
        &mut self,
        empty: &'static ManifestRule,
        duplicate: &'static ManifestRule,
        list: &'static str,
        field: &str,
        items: &[T],
    ) {
        let noun = match list {
            "artifacts" => "artifact",
            "nodes" => "node",
            "transforms" => "edge",
            _ => "binding",
        };
        entries(list, noun, items).for_each(|(about, item)| self.filled(empty, about, field, item.key()));
        for index in repeats(items.iter().map(Keyed::key)) {
            self.refuse(
                duplicate,
                About { list, noun, index, id: items[index].key() },
                field,
                "has the id of an earlier one",
            );
        }
    }

    fn about_node(&self, node: Vertex) -> About<'a> {
        About {
            list: "nodes",
            noun: "node",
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
