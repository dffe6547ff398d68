//! The Graph tab's state: each graph with its pins and its latest census, and the tree of the one on screen.

mod control;
mod details;
mod inside;
mod overview;
mod pins;
mod probing;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use typed_index_collections::ti_vec;

use super::{
    Link, Row, Rows, Tone,
    search::{Choice, Choices},
    shell::Refusal,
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

/// In a graph with more nodes, a long stretch of nodes that belong to no layer is folded into one row.
const SMALL_GRAPH: usize = 200;
const LONG_STRETCH: usize = 8;
const FEW_CONSTANTS: usize = 2;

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
    /// The values of one invocation, with the index of its subject.
    probe: Option<(usize, Arc<Probe>)>,
    /// Whether the probe on its way is of the same invocation, in another iteration of a loop.
    awaits_iteration: bool,
    /// Whether the next census answers a change of pins by the user.
    awaits_census: bool,
    /// Whether the run has yet to hear of the last change of pins.
    has_new_pins: bool,
}

pub fn mark(status: Status) -> (char, Tone) {
    match status {
        Status::Constant => ('=', Tone::Dim),
        Status::Folded => ('✓', Tone::Good),
        Status::Runtime => ('·', Tone::Plain),
        Status::Symbolic => ('?', Tone::Accent),
        Status::Blocked => ('■', Tone::Warning),
        // A fold that is refused is no fault of the model.
        Status::Refused => ('×', Tone::Warning),
    }
}

/// Puts the `Constant` nodes of each scope that has several in a folder, after the nodes that compute.
fn gather_constants(graph: &Operators, labels: &mut [(String, NodeId)]) {
    let is_constant = |node: NodeId| graph.proto(node).is("Constant");
    let scope_end = |label: &str| label.rfind('/').map_or(0, |slash| slash + 1);
    let mut counts = HashMap::<_, usize>::new();
    for (label, _) in labels.iter().filter(|(_, node)| is_constant(*node)) {
        *counts.entry(label[..scope_end(label)].to_owned()).or_default() += 1;
    }
    let is_gathered =
        |(label, node): &(String, NodeId)| is_constant(*node) && counts[&label[..scope_end(label)]] > FEW_CONSTANTS;
    labels.sort_by_cached_key(is_gathered);
    for entry in labels.iter_mut().filter(|entry| is_gathered(entry)) {
        entry.0.insert_str(scope_end(&entry.0), "(constants)/");
    }
}

/// Exporters leave the arithmetic of masks and shapes outside any layer, where it would push the layers off the screen.
fn with_loose_nodes_folded(names: &[(&str, NodeId)]) -> Vec<(String, NodeId)> {
    fn scope(name: &str) -> &str {
        name.rfind('/').map_or("", |end| &name[..=end])
    }
    let stretches: Vec<_> = names.chunk_by(|a, b| scope(a.0) == scope(b.0)).collect();
    let mut folded = Vec::with_capacity(names.len());
    for (index, stretch) in stretches.iter().enumerate() {
        let own = scope(stretch[0].0);
        let neighbours = [index.checked_sub(1), Some(index + 1)].into_iter().flatten();
        let is_beside_layer = neighbours
            .filter_map(|at| stretches.get(at))
            .any(|other| scope(other[0].0).starts_with(own));
        let folder = if is_beside_layer && stretch.len() >= LONG_STRETCH {
            "(other nodes)/"
        } else {
            ""
        };
        folded.extend(
            stretch
                .iter()
                .map(|&(name, node)| (format!("{own}{folder}{}", &name[own.len()..]), node)),
        );
    }
    folded
}

impl CensusTab {
    /// The largest graph is shown first. Pins are taken over from `earlier` where they still fit.
    pub fn new(mut subjects: Vec<Subject>, earlier: Option<&Self>) -> Option<Self> {
        for subject in &mut subjects {
            let old = earlier.and_then(|tab| tab.subjects.iter().find(|old| old.name == subject.name));
            let pinned = old.map(|old| Subject { asked: old.asked.clone(), ..subject.clone() });
            *subject = pinned.filter(|pinned| pinned.check_pins().is_ok()).unwrap_or(subject.clone());
        }
        let (count, current) = (subjects.len(), (0..subjects.len()).max_by_key(|&at| subjects[at].graph.nodes.len())?);
        let (reports, changes, stale) = (vec![None; count], vec![Vec::new(); count], (0..count).collect());
        let mut tab = Self {
            subjects,
            reports,
            stale,
            changes,
            current,
            trace: None,
            tree: Tree::default(),
            filter: String::new(),
            probe: None,
            awaits_iteration: false,
            awaits_census: false,
            has_new_pins: false,
        };
        tab.grow_tree(|_| true);
        Some(tab)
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

    fn link(&self, node: NodeId) -> Link {
        Link::Node(self.current, node)
    }

    /// A scope stands where its first node runs, and holds its nodes in the order in which they run.
    fn grow_tree(&mut self, keeps: impl Fn(NodeId) -> bool) {
        let graph = self.graph();
        let mut labels: Vec<_> = graph
            .order
            .iter()
            .filter(|&&node| keeps(node))
            .map(|&node| (graph.qualified_label(node), node))
            .collect();
        gather_constants(graph, &mut labels);
        let mut firsts = HashMap::new();
        let mut keyed = Vec::new();
        for (at, (label, node)) in labels.iter().enumerate() {
            let name = label.strip_prefix('/').unwrap_or(label);
            let scopes = name
                .match_indices('/')
                .take(32)
                .map(|(end, _)| *firsts.entry(&name[..end]).or_insert(at));
            keyed.push((scopes.chain([at]).collect::<Vec<_>>(), (name, *node)));
        }
        keyed.sort_unstable();
        let names: Vec<_> = keyed.into_iter().map(|(_, named)| named).collect();
        let names = if names.len() > SMALL_GRAPH {
            with_loose_nodes_folded(&names)
        } else {
            names.iter().map(|&(name, node)| (name.to_owned(), node)).collect()
        };
        self.tree = Tree::new(&names.iter().map(|(name, node)| (&**name, *node)).collect::<Vec<_>>(), '/');
    }

    fn set_filter(&mut self, text: &str) -> Result<(), Refusal> {
        let mut kept = ti_vec![true; self.graph().nodes.len()];
        for word in text.split_whitespace() {
            let mut has = ti_vec![false; kept.len()];
            self.nodes_with(word.trim_start_matches('-'))?
                .into_iter()
                .for_each(|node| has[node] = true);
            kept.iter_mut()
                .zip(has)
                .for_each(|(kept, has)| *kept &= has != word.starts_with('-'));
        }
        self.grow_tree(|node| kept[node]);
        self.filter = text.into();
        Ok(())
    }

    fn nodes_with(&self, word: &str) -> Result<Vec<NodeId>, Refusal> {
        let report = self.report().ok_or("the census is still being taken")?;
        let rulings = &report.census.rulings;
        let cause = word
            .strip_prefix("cause:")
            .and_then(|rank| report.causes.get(rank.parse::<usize>().ok()?.checked_sub(1)?));
        match (word, cause) {
            (_, Some(cause)) => Ok(cause.held.clone()),
            ("repeated", _) => Ok(report.repeated.clone()),
            ("changed", _) => Ok(self.changes[self.current].iter().map(|&(node, _)| node).collect()),
            _ if self.filter_words().iter().any(|known| known.eq_ignore_ascii_case(word)) => {
                let is_it = |name: &str| name.eq_ignore_ascii_case(word);
                Ok(rulings
                    .keys()
                    .filter(|&node| is_it(rulings[node].status.name()) || is_it(&self.graph().proto(node).full_op()))
                    .collect())
            }
            _ => Err(format!("`{word}` is no status, and no op of this graph; Tab completes").into()),
        }
    }

    pub(super) fn filter_words(&self) -> Vec<String> {
        let ops = self
            .report()
            .into_iter()
            .flat_map(|report| &report.by_op)
            .map(|(op, _)| op.clone());
        Status::ALL
            .map(Status::name)
            .into_iter()
            .chain(["repeated", "changed"])
            .map(str::to_owned)
            .chain(ops)
            .collect()
    }

    /// What can stand for a command's argument.
    fn argument_words(&self, argument: &str) -> Vec<String> {
        match argument {
            "[COMPONENT]" => self.subjects.iter().map(|subject| subject.name.clone()).collect(),
            "INPUT=1,10" => self.graph().input_names().into_iter().map(|name| format!("{name}=")).collect(),
            "SYMBOL=N" => self.graph().symbols().into_iter().map(|name| name + "=").collect(),
            "TENSOR" if self.probe().is_some() => {
                self.graph().values.iter().map(|value| value.name.to_string()).collect()
            }
            "NODE" => self.graph().nodes.keys().map(|node| self.graph().label(node)).collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn nodes_title(&self) -> String {
        let filter = if self.filter.is_empty() {
            String::new()
        } else {
            format!(", only {}", self.filter)
        };
        self.probe()
            .map_or(format!("Nodes of {}{filter}", self.subjects[self.current].name), |probe| {
                format!("Inside {}{filter}", probe.call.title)
            })
    }

    pub(super) fn node_rows(&self) -> Rows<'_> {
        let Some(CensusReport { census, .. }) = self.report().map(|report| &**report) else {
            return Rows::new(self.tree.len(), |row| self.tree.row(row, (' ', Tone::Plain)));
        };
        if self.tree.len() == 0 {
            return vec![Row::of("No node passes; :filter alone shows all.", Tone::Dim)].into();
        }
        Rows::new(self.tree.len(), move |row| {
            if let Some(probe) = self.probe() {
                return self.probed_row(probe, row);
            }
            let statuses = || self.tree.items(row).iter().map(|&node| census.rulings[node].status);
            let line = self.tree.row(row, mark(statuses().max().unwrap_or(Status::Constant)));
            let note = match self.tree.leaf(row) {
                Some(node) => self.graph().nodes[node]
                    .makes()
                    .next()
                    .map(|value| census.facts[value].to_string()),
                None => Some(format!("{} folded", statuses().filter(|&status| status == Status::Folded).count())),
            };
            line.right(note.unwrap_or_default(), Tone::Dim)
        })
    }

    /// The nodes, then the values.
    fn choices(&self) -> Choices {
        let (subject, graph) = (self.current, self.subjects[self.current].graph.clone());
        Choices::new(graph.order.len() + graph.values.len(), move |index| {
            if let Some(&node) = graph.order.get(index) {
                let note = graph.proto(node).full_op().into();
                return Some(Choice {
                    text: graph.qualified_label(node),
                    note,
                    link: Link::Node(subject, node),
                });
            }
            let id = ValueId::new(index - graph.order.len());
            let value = &graph.values[id];
            let (kind, node) = match graph.producer(id) {
                // Exporters name most values after their nodes.
                Some(node) if value.name.starts_with(&graph.label(node)) => return None,
                Some(node) => ("value", node),
                None => (
                    if graph.storage(id).is_some() {
                        "initializer"
                    } else {
                        "input"
                    },
                    *value.readers.first()?,
                ),
            };
            Some(Choice::new(&value.name, kind, Link::Node(subject, node)))
        })
    }
}
