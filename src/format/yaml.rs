//! YAML 1.2, and so JSON, as a tree in which every key and value knows its place in the text.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use granit_parser::{Event, Parser, ScalarStyle};

use crate::finding::Span;

pub const MAX_BYTES: usize = 16 << 20;
/// Every alias counts as a copy of its anchor, here and towards the bytes and the depth.
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub node: Node,
}

pub struct SyntaxError {
    pub span: Span,
    pub flaw: Flaw,
}

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file is past the limit of {} MiB", MAX_BYTES >> 20)]
    LongFile,
    #[error("the text is not UTF-8; save the file as UTF-8")]
    NotText,
    /// In the parser's words.
    #[error("{0}")]
    Malformed(String),
    #[error("an alias lies inside its anchor")]
    RecursiveAlias,
    #[error("the file holds more than one document")]
    SeveralDocuments,
    #[error(
        "with its aliases written out, the document is past the limit of {MAX_NODES} nodes, {} MiB or {MAX_DEPTH} levels",
        MAX_BYTES >> 20
    )]
    LargeDocument,
    #[error("a key must be text")]
    KeyNotText,
    #[error("the key `{0}` repeats in one map")]
    RepeatedKey(Arc<str>),
    /// With a description of what it is.
    #[error("the document must be a map, not {0}")]
    NotAMap(String),
}

impl Flaw {
    pub fn at(self, span: Span) -> SyntaxError {
        SyntaxError { span, flaw: self }
    }
}

impl Node {
    pub const NULL: Self = Self { span: 0..0, value: Value::Null };

    /// The entries of a map that are not null.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let entries = if let Value::Map(entries) = &self.value {
            &entries[..]
        } else {
            &[]
        };
        entries.iter().filter(|entry| !matches!(entry.node.value, Value::Null))
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().find(|entry| &*entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.node)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    /// For the sections that serde reads. A null field is left out, as an absent one.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Int(number) => i64::try_from(*number).map_or((*number as f64).into(), Into::into),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => (**text).into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(_) => self.entries().map(|entry| (&*entry.key, entry.node.to_json())).collect(),
        }
    }

    /// An integer that is not negative.
    pub fn count(&self) -> Option<usize> {
        let Value::Int(n) = self.value else { return None };
        n.try_into().ok()
    }

    /// For messages: `the number 3`, `a list`.
    pub fn describe(&self) -> String {
        match &self.value {
            Value::Null => "nothing".into(),
            Value::Bool(flag) => format!("the boolean {flag}"),
            Value::Int(n) => format!("the number {n}"),
            Value::Float(x) => format!("the number {x:?}"),
            Value::Text(text) => format!("the text `{text:.80}`"),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        }
    }
}

/// What a node would take if its aliases were written out.
#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl Weight {
    fn add(&mut self, child: Self) {
        self.nodes += child.nodes + 1;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth);
    }
}

/// A map or list whose end has not come yet.
#[derive(Default)]
struct Open {
    is_map: bool,
    anchor: usize,
    start: usize,
    children: Vec<Node>,
    weight: Weight,
}

pub fn parse(bytes: &[u8]) -> Result<Node, SyntaxError> {
    if bytes.len() > MAX_BYTES {
        return Err(Flaw::LongFile.at(0..0));
    }
    let text =
        std::str::from_utf8(bytes).map_err(|error| Flaw::NotText.at(error.valid_up_to()..error.valid_up_to()))?;
    let mut open = Vec::<Open>::new();
    let mut anchors = HashMap::<usize, (Value, Weight)>::new();
    let mut root = None;
    let mut whole = Weight::default();
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| {
            let at = error.marker().byte_offset().unwrap_or(0);
            Flaw::Malformed(error.info().to_string()).at(at..at)
        })?;
        let span = span.byte_range().unwrap_or(0..0);
        let is_map = matches!(event, Event::MappingStart { .. });
        let is_closing = matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. });
        let (node, weight, anchor) = match event {
            Event::MappingStart { anchor_id, .. } | Event::SequenceStart { anchor_id, .. } => {
                open.push(Open {
                    is_map,
                    anchor: anchor_id,
                    start: span.start,
                    ..Open::default()
                });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let Open { is_map, anchor, start, children, weight } = open.pop().unwrap_or_default();
                let value = if is_map {
                    pair_up(children)?
                } else {
                    Value::List(children.into())
                };
                (
                    Node { span: start..span.end.max(start), value },
                    Weight { depth: weight.depth + 1, ..weight },
                    anchor,
                )
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_key = open
                    .last()
                    .is_some_and(|parent| parent.is_map && parent.children.len() % 2 == 0);
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.core_suffix() == Some("str"));
                let weight = Weight { bytes: value.len(), ..Weight::default() };
                let value = match resolve(&value) {
                    resolved @ Value::Bool(_) if !is_text => resolved,
                    resolved if !is_text && !is_key => resolved,
                    _ => Value::Text((*value).into()),
                };
                (Node { span: span.clone(), value }, weight, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let (value, weight) = anchors.get(&anchor_id).ok_or_else(|| Flaw::RecursiveAlias.at(span.clone()))?;
                (Node { span: span.clone(), value: value.clone() }, *weight, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, (node.value.clone(), weight));
        }
        let Some(parent) = open.last_mut() else {
            if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
                return Err(Flaw::SeveralDocuments.at(span));
            }
            continue;
        };
        parent.children.push(node);
        parent.weight.add(weight);
        // What a collection holds has been counted as it came.
        whole.add(if is_closing {
            Weight { nodes: 0, bytes: 0, ..weight }
        } else {
            weight
        });
        if whole.nodes > MAX_NODES || whole.bytes > MAX_BYTES || whole.depth >= MAX_DEPTH {
            return Err(Flaw::LargeDocument.at(span));
        }
    }
    Ok(root.unwrap_or(Node::NULL))
}

fn pair_up(children: Vec<Node>) -> Result<Value, SyntaxError> {
    let mut children = children.into_iter();
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    while let (Some(Node { span: key_span, value }), Some(node)) = (children.next(), children.next()) {
        let key: Arc<str> = match value {
            Value::Text(text) => text,
            Value::Bool(flag) => flag.to_string().into(),
            Value::Int(n) => n.to_string().into(),
            _ => return Err(Flaw::KeyNotText.at(key_span)),
        };
        if !seen.insert(key.clone()) {
            return Err(Flaw::RepeatedKey(key).at(key_span));
        }
        entries.push(Entry { key, key_span, node });
    }
    Ok(Value::Map(entries.into()))
}

/// The core schema of YAML 1.2.
fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Value::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Value::Float(f64::NEG_INFINITY),
        _ => number(plain).unwrap_or_else(|| Value::Text(plain.into())),
    }
}

fn number(plain: &str) -> Option<Value> {
    let in_radix = |(prefix, radix)| i128::from_str_radix(plain.strip_prefix(prefix)?, radix).ok();
    if let Some(integer) = [("", 10), ("0x", 16), ("0o", 8)].into_iter().find_map(in_radix) {
        return Some(Value::Int(integer));
    }
    // Rust would also read the words `inf` and `nan`.
    if !plain.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    plain.parse().ok().map(Value::Float)
}
