//! The Graph tab's state: each graph with its pins and its latest census, and the tree of the one on screen.

mod control;
mod details;
mod filter;
mod inside;
mod overview;
mod pins;
mod probing;
mod scopes;

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Link, Mark, Row, Rows, Tone,
    search::{Choice, Choices},
    tree::Tree,
};
use crate::{
    engine::{
        census::{CensusReport, Status, subjects::Subject},
        diagnose::trace::onnx::OnnxTrace,
        probe::Probe,
    },
    graph::operators::{NodeId, Operators, ValueId},
};

pub struct CensusTab {
    subjects: Vec<Subject>,
    reports: Vec<Option<Arc<CensusReport>>>,
    /// The subjects whose pins have changed since their census was started.
    stale: BTreeSet<usize>,
    /// By subject: the nodes whose status the last change of pins moved, each with its status before.
    changes: Vec<Vec<(NodeId, Status)>>,
    current: usize,
    /// Of the graphs of one folder against their checkpoint.
    pub(super) trace: Option<Arc<OnnxTrace>>,
    tree: Tree<NodeId>,
    filter: String,
    /// One that was typed before there was a census to apply it to.
    awaited_filter: Option<String>,
    /// The values of one invocation, with the index of its subject.
    probe: Option<(usize, Arc<Probe>)>,
    /// Whether the probe on its way is of the same invocation, in another iteration of a loop.
    awaits_iteration: bool,
    /// Whether the next census answers a change of pins by the user.
    awaits_census: bool,
    /// Whether the run has yet to hear of the last change of pins.
    has_new_pins: bool,
}

impl CensusTab {
    /// The largest graph is shown first. Pins are taken over from `earlier` where they still fit.
    pub fn new(mut subjects: Vec<Subject>, earlier: Option<&Self>) -> Option<Self> {
        for subject in &mut subjects {
            let old = earlier.and_then(|tab| tab.subjects.iter().find(|old| old.name == subject.name));
            let pinned = old.map(|old| Subject { asked: old.asked.clone(), ..subject.clone() });
            if let Some(pinned) = pinned.filter(|pinned| pinned.check_pins().is_ok()) {
                *subject = pinned;
            }
        }
        let current = (0..subjects.len()).max_by_key(|&at| subjects[at].graph.nodes.len())?;
        let tree = scopes::tree_of(&subjects[current].graph, |_| true);
        Some(Self {
            reports: vec![None; subjects.len()],
            changes: vec![Vec::new(); subjects.len()],
            stale: (0..subjects.len()).collect(),
            subjects,
            current,
            trace: None,
            tree,
            filter: String::new(),
            awaited_filter: None,
            probe: None,
            awaits_iteration: false,
            awaits_census: false,
            has_new_pins: false,
        })
    }

    fn graph(&self) -> &Operators {
        &self.subjects[self.current].graph
    }

    pub fn current_graph(&self) -> Arc<Operators> {
        self.subjects[self.current].graph.clone()
    }

    fn report(&self) -> Option<&Arc<CensusReport>> {
        self.reports[self.current].as_ref()
    }

    fn first_result(&self, node: NodeId) -> Option<ValueId> {
        self.graph().nodes[node].makes().next()
    }

    fn link(&self, node: NodeId) -> Link {
        Link::Node(self.current, node)
    }

    /// What can stand for a command's argument.
    fn argument_words(&self, argument: &str) -> Vec<String> {
        let graph = self.graph();
        match argument {
            "[COMPONENT]" => self.subjects.iter().map(|subject| subject.name.clone()).collect(),
            "INPUT=1,10" => graph.input_names().into_iter().map(|name| format!("{name}=")).collect(),
            "SYMBOL=N" => graph.symbols().into_iter().map(|name| name + "=").collect(),
            "TENSOR" if self.probe().is_some() => graph.values.iter().map(|value| value.name.to_string()).collect(),
            "NODE" => graph.nodes.keys().map(|node| graph.label(node)).collect(),
            _ => Vec::new(),
        }
    }

    fn nodes_title(&self) -> String {
        let title = match self.probe() {
            Some(probe) => format!("Inside {}", probe.call.title),
            None => format!("Nodes of {}", self.subjects[self.current].name),
        };
        match &*self.filter {
            "" => title,
            filter => format!("{title}, only {filter}"),
        }
    }

    fn node_rows(&self) -> Rows<'_> {
        let Some(CensusReport { census, .. }) = self.report().map(|report| &**report) else {
            return Rows::new(self.tree.len(), |row| self.tree.row(row, Mark::NONE));
        };
        if self.tree.len() == 0 {
            return vec![Row::of("No node passes; Esc shows all.", Tone::Dim)].into();
        }
        Rows::new(self.tree.len(), move |row| {
            if let Some(probe) = self.probe() {
                return self.probed_row(probe, row);
            }
            let statuses = || self.tree.items(row).iter().map(|&node| census.rulings[node].status);
            let line = self.tree.row(row, statuses().max().unwrap_or(Status::Constant).into());
            let note = match self.tree.leaf(row) {
                Some(node) => self.first_result(node).map(|value| census.facts[value].to_string()),
                None => Some(format!("{} folded", statuses().filter(|&status| status == Status::Folded).count())),
            };
            line.right(note.unwrap_or_default(), Tone::Dim)
        })
    }

    /// The nodes, then the values.
    fn choices(&self) -> Choices {
        let subject = self.current;
        let graph = self.current_graph();
        Choices::new(graph.order.len() + graph.values.len(), move |index| {
            if let Some(&node) = graph.order.get(index) {
                let op = graph.proto(node).full_op();
                return Some(Choice::new(&graph.qualified_label(node), op, Link::Node(subject, node)));
            }
            let id = ValueId::new(index - graph.order.len());
            let value = &graph.values[id];
            let (kind, node) = match graph.producer(id) {
                // Exporters name most values after their nodes.
                Some(node) if value.name.starts_with(&graph.label(node)) => return None,
                Some(node) => ("value", node),
                None if graph.storage(id).is_some() => ("initializer", *value.readers.first()?),
                None => ("input", *value.readers.first()?),
            };
            Some(Choice::new(&value.name, kind, Link::Node(subject, node)))
        })
    }
}
