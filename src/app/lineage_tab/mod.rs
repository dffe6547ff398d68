//! The Lineage tab's state: the sources, the slice of the selected one, and what is known of each vertex.

mod about;
mod control;
mod details;
mod filter;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use typed_index_collections::TiVec;

use super::{
    Link, Row, Rows, Tone,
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
    pub lineage: Arc<Lineage>,
    /// Where the artifacts are looked for.
    pub folder: PathBuf,
    pub tree: Tree<Vertex>,
    /// By node; empty until the bytes have been verified.
    pub verdicts: TiVec<Vertex, Verdict>,
    pub errors: HashMap<Vertex, Distance>,
    /// In the order of their names.
    sources: Vec<Vertex>,
    filter: String,
    /// The vertex whose slice is shown, and the slice's rows.
    root: Option<Vertex>,
    slice: Vec<(Vertex, String)>,
    /// The errors about each vertex, as indices among all findings.
    findings: HashMap<Vertex, Vec<usize>>,
    /// By vertex: the worst mark of it and its descendants.
    below: TiVec<Vertex, Mark>,
    totals: Vec<Row>,
    /// The row of the Sources pane whose slice was last shown.
    synced_row: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    None,
    Verified,
    Unchecked,
    Faulty,
}

impl Mark {
    fn glyph(self) -> (char, Tone) {
        [
            (' ', Tone::Plain),
            ('✓', Tone::Good),
            ('?', Tone::Warning),
            ('✗', Tone::Bad),
        ][self as usize]
    }
}

impl LineageTab {
    pub fn new(lineage: Arc<Lineage>, folder: PathBuf, findings: &[Finding]) -> Self {
        let (nodes, mut sources) = (lineage.nodes(), lineage.sources().collect::<Vec<_>>());
        sources.sort_by(|&a, &b| natural_order(&nodes[a].semantic_name, &nodes[b].semantic_name));
        let (tree, verdicts, errors, filter, slice, marked, below) = Default::default();
        let totals = details::totals(&lineage);
        let mut tab = Self {
            synced_row: None,
            lineage,
            folder,
            tree,
            verdicts,
            errors,
            sources,
            filter,
            root: None,
            slice,
            findings: marked,
            below,
            totals,
        };
        tab.mark(findings);
        tab.plant(&tab.sources.clone());
        tab
    }

    fn plant(&mut self, sources: &[Vertex]) {
        let nodes = self.lineage.nodes();
        self.tree = Tree::new(
            &sources
                .iter()
                .map(|&source| (&*nodes[source].semantic_name, source))
                .collect::<Vec<_>>(),
            '.',
        );
    }

    fn mark(&mut self, findings: &[Finding]) {
        self.findings.clear();
        for (index, finding) in findings.iter().enumerate().filter(|(_, finding)| finding.is_error()) {
            self.lineage
                .vertex_of(finding)
                .into_iter()
                .for_each(|vertex| self.findings.entry(vertex).or_default().push(index));
        }
        self.below = self.worst_below(|vertex| self.mark_of(vertex));
    }

    fn mark_of(&self, vertex: Vertex) -> Mark {
        match self.verdicts.get(vertex) {
            _ if self.findings.contains_key(&vertex) => Mark::Faulty,
            Some(Verdict::Failed) => Mark::Faulty,
            Some(Verdict::Unchecked(_)) => Mark::Unchecked,
            Some(Verdict::Passed) => Mark::Verified,
            None => Mark::None,
        }
    }

    /// For each vertex, the most that `own` gives for it or a descendant.
    fn worst_below<T: Copy + Ord>(&self, own: impl Fn(Vertex) -> T) -> TiVec<Vertex, T> {
        let mut worst: TiVec<Vertex, _> = self.lineage.vertices().map(own).collect();
        for vertex in self.lineage.order().rev() {
            worst[vertex] = self
                .lineage
                .children(vertex)
                .map(|child| worst[child])
                .fold(worst[vertex], T::max);
        }
        worst
    }

    fn show(&mut self, root: Option<Vertex>) {
        if std::mem::replace(&mut self.root, root) != root {
            self.slice = root
                .map(|root| wires::lay_out(&self.lineage, &self.lineage.slice_vertices(root)))
                .unwrap_or_default();
        }
    }

    fn slice_row_of(&self, vertex: Vertex) -> Option<usize> {
        self.slice.iter().position(|&(other, _)| other == vertex)
    }

    pub fn sources_title(&self) -> String {
        if self.filter.is_empty() {
            "Sources".into()
        } else {
            format!("Sources: {}", self.filter)
        }
    }

    pub fn slice_title(&self) -> String {
        self.root
            .and_then(|root| self.lineage.node(root))
            .map_or("Slice".into(), |node| format!("Slice of {}", node.semantic_name))
    }

    pub fn source_rows(&self) -> Rows<'_> {
        Rows::new(self.tree.len(), |row| {
            let mark = self
                .tree
                .items(row)
                .iter()
                .map(|&source| self.below[source])
                .max()
                .unwrap_or(Mark::None);
            self.tree.row(row, mark.glyph())
        })
    }

    pub fn slice_rows(&self) -> Rows<'_> {
        if self.slice.is_empty() {
            return vec![Row::prose("No source passes; :filter alone shows all.", Tone::Dim)].into();
        }
        Rows::new(self.slice.len(), |row| {
            let (vertex, gutter) = &self.slice[row];
            let (mark, tone) = self.mark_of(*vertex).glyph();
            let (row, is_faulty) = (Row::of(mark, tone).then(format!("{gutter} "), Tone::Accent), tone == Tone::Bad);
            let tone = |usual| if is_faulty { Tone::Bad } else { usual };
            match self.lineage.item(*vertex) {
                Item::Node(node) => row
                    .then(format!("{:<10}", node.stage), tone(Tone::Strong))
                    .name(&*node.node_id, tone(Tone::Plain))
                    .right(node.type_text(), Tone::Dim),
                Item::Edge(edge) => {
                    let loss = self
                        .errors
                        .get(vertex)
                        .map(|error| format!("{:.1} dB", error.signal_to_noise()));
                    row.then(format!("  {}", edge.operation.kind()), tone(Tone::Dim))
                        .right(loss.unwrap_or_default(), Tone::Plain)
                }
                Item::Binding(binding) => row
                    .then("binding   ", tone(Tone::Strong))
                    .then(&*binding.binding_id, tone(Tone::Plain))
                    .right(binding.workload_regime.word(), Tone::Dim),
            }
        })
    }

    fn choices(&self) -> Choices {
        let (lineage, sources) = (self.lineage.clone(), self.sources.clone());
        let others = Some(lineage.vertex_count()).filter(|&count| count <= MAX_SEARCHED).unwrap_or(0);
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
