//! The Lineage tab's state: the sources, the slice of the selected one, and what is known of each vertex.

mod about;
mod control;
mod details;
mod filter;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use typed_index_collections::TiVec;

use super::{
    Link, Mark, Row, Rows, Tone,
    row::decibels_text,
    search::{Choice, Choices},
    tree::{Tree, natural_order},
    wires,
};
use crate::{
    finding::{Finding, Verdict},
    graph::lineage::{Item, Lineage, Vertex},
    tensor::Distance,
};

/// In a larger manifest only the sources are searched, so that the search ends soon; `:node` finds any id.
const MAX_SEARCHED: usize = 60_000;

pub struct LineageTab {
    lineage: Arc<Lineage>,
    /// Where the artifacts are looked for.
    folder: PathBuf,
    tree: Tree<Vertex>,
    /// By node; empty until the bytes have been verified.
    verdicts: TiVec<Vertex, Verdict>,
    errors: HashMap<Vertex, Distance>,
    /// In the order of their names.
    sources: Vec<Vertex>,
    filter: String,
    /// The vertex whose slice is shown.
    root: Option<Vertex>,
    /// The vertices of the slice on screen, each with its gutter.
    slice: Vec<(Vertex, String)>,
    /// The errors about each vertex, as indices among all findings.
    findings: HashMap<Vertex, Vec<usize>>,
    /// By vertex: the worst standing of it and its descendants.
    below: TiVec<Vertex, Standing>,
    totals: Vec<Row>,
    /// The row of the Sources pane whose slice was last shown.
    synced_row: Option<usize>,
}

/// The worst is the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Unread,
    Verified,
    Unchecked,
    Faulty,
}

impl Standing {
    fn mark(self) -> Mark {
        match self {
            Self::Unread => Mark::NONE,
            Self::Verified => Mark::PASSED,
            Self::Unchecked => Mark::UNCHECKED,
            Self::Faulty => Mark::FAILED,
        }
    }
}

fn tree_of(lineage: &Lineage, sources: &[Vertex]) -> Tree<Vertex> {
    let named = |&source: &Vertex| (&*lineage.nodes()[source].semantic_name, source);
    Tree::new(&sources.iter().map(named).collect::<Vec<_>>(), '.')
}

impl LineageTab {
    pub fn new(lineage: Arc<Lineage>, folder: PathBuf, findings: &[Finding]) -> Self {
        let nodes = lineage.nodes();
        let mut sources: Vec<_> = lineage.sources().collect();
        sources.sort_by(|&a, &b| natural_order(&nodes[a].semantic_name, &nodes[b].semantic_name));
        let mut tab = Self {
            tree: tree_of(&lineage, &sources),
            totals: about::totals(&lineage),
            lineage,
            folder,
            sources,
            verdicts: TiVec::new(),
            errors: HashMap::new(),
            filter: String::new(),
            root: None,
            slice: Vec::new(),
            findings: HashMap::new(),
            below: TiVec::new(),
            synced_row: None,
        };
        tab.take_findings(findings);
        tab
    }

    fn take_findings(&mut self, findings: &[Finding]) {
        self.findings.clear();
        for (index, finding) in findings.iter().enumerate().filter(|(_, finding)| finding.is_error()) {
            if let Some(vertex) = self.lineage.vertex_of(finding) {
                self.findings.entry(vertex).or_default().push(index);
            }
        }
        self.below = self.worst_below(|vertex| self.standing(vertex));
    }

    fn standing(&self, vertex: Vertex) -> Standing {
        match self.verdicts.get(vertex) {
            _ if self.findings.contains_key(&vertex) => Standing::Faulty,
            Some(Verdict::Failed) => Standing::Faulty,
            Some(Verdict::Unchecked(_)) => Standing::Unchecked,
            Some(Verdict::Passed) => Standing::Verified,
            None => Standing::Unread,
        }
    }

    /// For each vertex, the most that `own` gives for it or a descendant.
    fn worst_below<T: Copy + Ord>(&self, own: impl Fn(Vertex) -> T) -> TiVec<Vertex, T> {
        let mut worst: TiVec<Vertex, _> = self.lineage.vertices().map(own).collect();
        for vertex in self.lineage.order().rev() {
            for child in self.lineage.children(vertex) {
                worst[vertex] = worst[vertex].max(worst[child]);
            }
        }
        worst
    }

    fn show(&mut self, root: Option<Vertex>) {
        if std::mem::replace(&mut self.root, root) != root {
            let vertices = root.map(|root| self.lineage.slice_vertices(root));
            self.slice = wires::lay_out(&self.lineage, &vertices.unwrap_or_default());
        }
    }

    fn slice_row_of(&self, vertex: Vertex) -> Option<usize> {
        self.slice.iter().position(|&(other, _)| other == vertex)
    }

    fn source_rows(&self) -> Rows<'_> {
        Rows::new(self.tree.len(), |row| {
            let worst = self.tree.items(row).iter().map(|&source| self.below[source]).max();
            self.tree.row(row, worst.map_or(Mark::NONE, Standing::mark))
        })
    }

    fn slice_rows(&self) -> Rows<'_> {
        if self.slice.is_empty() {
            return vec![Row::note("No source passes; Esc shows all.")].into();
        }
        Rows::new(self.slice.len(), |row| self.slice_row(&self.slice[row]))
    }

    fn slice_row(&self, (vertex, gutter): &(Vertex, String)) -> Row {
        let standing = self.standing(*vertex);
        let mark = standing.mark();
        let tone = |usual| if standing == Standing::Faulty { Tone::Bad } else { usual };
        let row = Row::of(mark.symbol, mark.tone).then(format!("{gutter} "), Tone::Accent);
        match self.lineage.item(*vertex) {
            Item::Node(node) => row
                .then(format!("{:<10}", node.stage), tone(Tone::Strong))
                .name(&*node.node_id, tone(Tone::Plain))
                .right(node.type_text(), Tone::Dim),
            Item::Edge(edge) => {
                let decibels = self.errors.get(vertex).map(Distance::signal_to_noise);
                row.then(format!("  {}", edge.operation.kind()), tone(Tone::Dim))
                    .right(decibels_text(decibels), Tone::Plain)
            }
            Item::Binding(binding) => row
                .then("binding   ", tone(Tone::Strong))
                .then(&*binding.binding_id, tone(Tone::Plain))
                .right(binding.workload_regime.word(), Tone::Dim),
        }
    }

    fn choices(&self) -> Choices {
        let lineage = self.lineage.clone();
        let sources = self.sources.clone();
        let others = match lineage.vertex_count() {
            count @ ..=MAX_SEARCHED => count,
            _ => 0,
        };
        Choices::new(sources.len() + others, move |index| {
            if let Some(&source) = sources.get(index) {
                return Some(Choice::new(&lineage.nodes()[source].semantic_name, "source", Link::Vertex(source)));
            }
            let vertex = Vertex::new(index - sources.len());
            let kind = match lineage.item(vertex) {
                Item::Node(_) => "node",
                Item::Edge(_) => "edge",
                Item::Binding(_) => "binding",
            };
            Some(Choice::new(lineage.item(vertex).id(), kind, Link::Vertex(vertex)))
        })
    }
}
