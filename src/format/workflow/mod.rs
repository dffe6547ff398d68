//! The metadata of an onnx-genai package.

mod contract;
mod field;
mod identity;
mod model;
pub mod overlays;
mod package;
pub mod preprocessing;
mod read;
mod read_steps;
pub mod rules;

use std::sync::Arc;

pub use contract::{Contract, Dim, Layout};
pub use model::*;
pub use package::{Folder, PathFault, find_metadata, leaves_package};

use super::yaml::{self, Flaw, Node, SyntaxError, Value};
use crate::finding::{Finding, Origin, Source};
use rules::WORKFLOW_SYNTAX;

/// What could be understood of a metadata file.
pub struct Document {
    pub source: Arc<Source>,
    pub tree: Node,
    pub version: Version,
    pub workflow: Workflow,
    /// Warnings, and at most one error: reading goes on past a fault only so that the rest can be browsed.
    pub findings: Vec<Finding>,
}

impl Document {
    pub fn read(source: Arc<Source>) -> Self {
        let parsed = yaml::parse(&source.bytes).and_then(|tree| match tree.value {
            Value::Map(_) => Ok(tree),
            _ => Err(Flaw::NotAMap(tree.describe()).at(tree.span)),
        });
        let reader = field::Reader::new(source.clone());
        let tree = parsed.unwrap_or_else(|SyntaxError { span, flaw }| {
            let origin = source.origin("", span);
            reader.report(Finding::error(&WORKFLOW_SYNTAX, flaw.to_string()).at(&origin));
            Node::NULL
        });
        let (version, workflow) = read::document(&reader.root(&tree));
        Self {
            source,
            tree,
            version,
            workflow,
            findings: reader.into_findings(),
        }
    }

    /// `None` if the file did not parse.
    pub fn identity(&self) -> Option<String> {
        matches!(self.tree.value, Value::Map(_)).then(|| identity::of(&self.tree))
    }

    /// The place of a key outside the workflow, if it is there.
    pub fn find(&self, keys: &[&str]) -> Option<Origin> {
        let (last, parents) = keys.split_last()?;
        let entry = parents.iter().try_fold(&self.tree, |node, key| node.get(key))?.entry(last)?;
        Some(self.source.origin(keys.join("."), entry.key_span.clone()))
    }
}
