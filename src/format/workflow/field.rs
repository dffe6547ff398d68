//! A cursor over the YAML tree. A read that fails reports its fault and gives an empty stand-in.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use super::{
    Name,
    rules::{WORKFLOW_BAD_VALUE, WORKFLOW_MISSING_FIELD, WORKFLOW_UNKNOWN_FIELD},
};
use crate::{
    finding::{Finding, Origin, Rule, Source, Span, did_you_mean, listed},
    format::yaml::{Entry, Node, Value},
    tensor::Scalar,
};

static ABSENT: Node = Node::NULL;

pub struct Reader {
    source: Arc<Source>,
    findings: RefCell<Vec<Finding>>,
    /// Set for schema versions later than the last whose fields we know.
    pub tolerates_unknown_fields: Cell<bool>,
}

#[derive(Clone)]
pub struct Field<'a> {
    pub reader: &'a Reader,
    pub node: &'a Node,
    key: &'a str,
    /// The key, or for an item of a list the item itself.
    head: Span,
    path: String,
}

impl Reader {
    pub fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            findings: RefCell::default(),
            tolerates_unknown_fields: Cell::new(false),
        }
    }

    pub fn root<'a>(&'a self, node: &'a Node) -> Field<'a> {
        Field {
            reader: self,
            node,
            key: "",
            head: node.span.start..node.span.start,
            path: String::new(),
        }
    }

    /// Whatever follows the first error may be a consequence of it, and is dropped.
    pub fn report(&self, finding: Finding) {
        if !self.has_failed() {
            self.findings.borrow_mut().push(finding);
        }
    }

    fn has_failed(&self) -> bool {
        self.findings.borrow().last().is_some_and(Finding::is_error)
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.findings.into_inner()
    }
}

impl<'a> Field<'a> {
    /// Marks a scalar itself, and the key of anything larger.
    pub fn origin(&self) -> Origin {
        match self.node.value {
            Value::Null | Value::List(_) | Value::Map(_) => self.key_origin(),
            _ => self.reader.source.origin(&self.path, self.node.span.clone()),
        }
    }

    pub fn key_origin(&self) -> Origin {
        self.reader.source.origin(&self.path, self.head.clone())
    }

    pub fn fault(&self, rule: &'static Rule, message: String) {
        self.reader.report(Finding::error(rule, message).at(&self.origin()));
    }

    pub fn refuse(&self, wanted: &str) {
        self.fault(
            &WORKFLOW_BAD_VALUE,
            format!("`{}` must be {wanted}, not {}", self.key, self.node.describe()),
        );
    }

    fn child(&self, entry: &'a Entry) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let path = format!("{}{dot}{:.200}", self.path, entry.key);
        Self {
            reader: self.reader,
            node: &entry.node,
            key: &entry.key,
            head: entry.key_span.clone(),
            path,
        }
    }

    fn expect_map(&self) {
        if !matches!(self.node.value, Value::Map(_) | Value::Null) {
            self.refuse("a map");
        }
    }

    /// Requires a map with no field but those named, which are split by spaces.
    pub fn only(&self, known: &str) -> &Self {
        self.expect_map();
        let unknown = self
            .node
            .entries()
            .filter(|entry| !known.split(' ').any(|name| name == &*entry.key));
        for entry in unknown {
            if self.reader.has_failed() {
                break;
            }
            let help = did_you_mean(&entry.key, known.split(' '))
                .unwrap_or_else(|| format!("the fields here are {}", listed(known.split(' '))));
            let finding = Finding::error(&WORKFLOW_UNKNOWN_FIELD, format!("unknown field `{}`", entry.key));
            let finding = finding.at(&self.child(entry).key_origin()).help(help);
            self.reader.report(if self.reader.tolerates_unknown_fields.get() {
                finding.lowered()
            } else {
                finding
            });
        }
        self
    }

    /// Requires one of the kinds, and no field but those listed for it.
    pub fn tagged(&self, kinds: &[(&'static str, &str)]) -> &'static str {
        self.expect_map();
        let kind = self.need("kind").choose(kinds.iter().map(|&(kind, _)| kind));
        if let Some((_, fields)) = kinds.iter().find(|&&(name, _)| name == kind) {
            self.only(format!("kind {fields}").trim_end());
        }
        kind
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.expect_map();
        self.node.entry(key).map(|entry| self.child(entry))
    }

    /// The field, or a stand-in that reads as an empty map or list.
    pub fn or_empty(&self, key: &str) -> Self {
        self.get(key).unwrap_or_else(|| Self { node: &ABSENT, ..self.clone() })
    }

    pub fn need(&self, key: &str) -> Self {
        if self.get(key).is_none() {
            self.fault(&WORKFLOW_MISSING_FIELD, format!("the field `{key}` is missing from `{}`", self.path));
        }
        self.or_empty(key)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Self) -> T) -> Option<T> {
        self.get(key).map(|field| read(&field))
    }

    pub fn list<T>(&self, mut read: impl FnMut(&Self) -> T) -> Vec<T> {
        let Value::List(items) = &self.node.value else {
            if !matches!(self.node.value, Value::Null) {
                self.refuse("a list");
            }
            return Vec::new();
        };
        let item = |(index, node): (usize, &'a Node)| {
            let item = Self {
                node,
                head: node.span.clone(),
                path: format!("{}[{index}]", self.path),
                ..self.clone()
            };
            if matches!(node.value, Value::Null) {
                item.refuse("a list of values");
            }
            read(&item)
        };
        items.iter().enumerate().map(item).collect()
    }

    pub fn map<T>(&self, mut read: impl FnMut(&Self) -> T) -> BTreeMap<Name, T> {
        self.expect_map();
        let fields = self.node.entries().map(|entry| self.child(entry));
        fields
            .map(|field| (Name { text: field.key.into(), origin: field.key_origin() }, read(&field)))
            .collect()
    }

    pub fn name(&self) -> Name {
        let text = self.node.text().unwrap_or_else(|| {
            self.refuse("text");
            ""
        });
        self.named(text)
    }

    fn named(&self, text: &str) -> Name {
        Name { text: text.into(), origin: self.origin() }
    }

    /// Text, or a number as it was typed: people leave the quotes off `'1.0'`.
    pub fn version(&self) -> Name {
        match self.node.value {
            Value::Int(n) => self.named(&n.to_string()),
            Value::Float(x) => self.named(&format!("{x:?}")),
            _ => self.name(),
        }
    }

    /// One of the words, which are split by spaces, or the empty text.
    pub fn choice(&self, choices: &'static str) -> &'static str {
        self.choose(choices.split(' '))
    }

    /// One of the words. The first stands in for any other text.
    pub fn word<T: Copy + Into<&'static str>>(&self, words: &[T]) -> T {
        let chosen = self.choose(words.iter().map(|&word| word.into()));
        words.iter().copied().find(|&word| word.into() == chosen).unwrap_or(words[0])
    }

    pub fn optional_word<T: Copy + Into<&'static str>>(&self, key: &str, words: &[T]) -> Option<T> {
        self.optional(key, |field| field.word(words))
    }

    fn choose(&self, choices: impl Iterator<Item = &'static str> + Clone) -> &'static str {
        if let Some(chosen) = choices.clone().find(|&choice| Some(choice) == self.node.text()) {
            return chosen;
        }
        let message =
            format!("`{}` must be one of {}, not {}", self.key, listed(choices.clone()), self.node.describe());
        let help = self.node.text().and_then(|text| did_you_mean(text, choices));
        self.reader
            .report(Finding::error(&WORKFLOW_BAD_VALUE, message).at(&self.origin()).help(help));
        ""
    }

    pub fn count(&self) -> usize {
        self.node.count().unwrap_or_else(|| {
            self.refuse("an integer that is not negative");
            0
        })
    }

    pub fn flag(&self) -> bool {
        if !matches!(self.node.value, Value::Bool(_)) {
            self.refuse("true or false");
        }
        matches!(self.node.value, Value::Bool(true))
    }

    /// `None` for text.
    pub fn scalar(&self) -> Option<Scalar> {
        match self.node.value {
            Value::Bool(flag) => Some(Scalar::Bool(flag)),
            Value::Int(n) => Some(Scalar::Int(n)),
            Value::Float(x) => Some(Scalar::Float(x)),
            Value::Text(_) => None,
            _ => {
                self.refuse("a scalar");
                None
            }
        }
    }
}
