//! Moving about the lineage, and the jobs that it starts.

use super::LineageTab;
use crate::{
    app::{App, Link, Pane, Tone},
    engine::jobs::Job,
    finding::Finding,
    format::manifest::Transform,
    graph::lineage::{Item, Vertex},
    tensor::counted,
};

impl App {
    pub(in crate::app) fn lineage_tab(&mut self) -> Result<&mut LineageTab, String> {
        self.lineage.as_mut().ok_or_else(|| "there is no manifest here".into())
    }

    /// Shows the slice of the source under the cursor.
    pub(in crate::app) fn show_source(&mut self) {
        let row = self.cursor(Pane::Sources).selected;
        let Some(tab) = &mut self.lineage else { return };
        tab.show(tab.tree.leaf(row));
        let row = tab.root.and_then(|root| tab.slice_row_of(root)).unwrap_or(0);
        self.select(Pane::Slice, row);
    }

    pub(in crate::app) fn remark_lineage(&mut self) {
        self.lineage.iter_mut().for_each(|tab| tab.mark(&self.findings));
    }

    pub(in crate::app) fn selected_vertex(&self) -> Option<Vertex> {
        Some(self.lineage.as_ref()?.slice.get(self.cursor(Pane::Slice).selected)?.0)
    }

    /// Gives the vertex's row, in the slice on screen if it is there, else in that of its nearest source.
    pub(in crate::app) fn reveal_vertex(&mut self, vertex: Vertex) -> Result<usize, String> {
        let tab = self.lineage_tab()?;
        let is_other_source =
            tab.lineage.is_at(vertex, crate::format::manifest::Stage::Source) && tab.root != Some(vertex);
        if let Some(row) = tab.slice_row_of(vertex).filter(|_| !is_other_source) {
            return Ok(row);
        }
        let source = tab.lineage.sources_of(vertex).first().copied();
        if source.is_some_and(|source| tab.tree.reveal(source).is_none()) {
            tab.set_filter("", &[])?;
        }
        if let Some(row) = source.and_then(|source| tab.tree.reveal(source)) {
            self.select(Pane::Sources, row);
        }
        let tab = self.lineage_tab()?;
        tab.show(source.or(Some(vertex)));
        Ok(tab.slice_row_of(vertex).unwrap_or(0))
    }

    /// A finding about an edge leads to the node that the edge makes, whose details show the edge's two sides.
    pub(in crate::app) fn vertex_link(&self, finding: &Finding) -> Option<Link> {
        let lineage = self.opened.lineage.as_ref()?;
        let vertex = lineage.vertex_of(finding)?;
        let made = lineage.children(vertex).next().filter(|_| matches!(lineage.item(vertex), Item::Edge(_)));
        Some(Link::Vertex(made.unwrap_or(vertex)))
    }

    /// To the first parent or child; the details list the others.
    pub(in crate::app) fn walk(&mut self, to_parent: bool) {
        let Some((vertex, tab)) = self.selected_vertex().zip(self.lineage.as_ref()) else { return };
        let step =
            |vertex| if to_parent { tab.lineage.parents(vertex).next() } else { tab.lineage.children(vertex).next() };
        let past_edge =
            |next| if matches!(tab.lineage.item(next), Item::Edge(_)) { step(next).unwrap_or(next) } else { next };
        match step(vertex).map(past_edge).and_then(|next| self.reveal_vertex(next).ok()) {
            Some(row) => self.select(Pane::Slice, row),
            None if to_parent => self.focus = Some(Pane::Sources),
            None => {}
        }
    }

    /// A node's values, or the error that an edge adds.
    pub(in crate::app) fn open_vertex(&mut self, vertex: Vertex) -> Result<(), String> {
        let tab = self.lineage_tab()?;
        let (lineage, folder) = (tab.lineage.clone(), tab.folder.clone());
        match lineage.item(vertex) {
            Item::Node(_) => self.start(Job::NodeValues(lineage, folder, vertex)),
            Item::Edge(edge) if is_lossy(&edge.operation) => self.start(Job::EdgeError(lineage, folder, vertex)),
            _ => self.focus = Some(Pane::Details),
        }
        Ok(())
    }

    pub(in crate::app) fn verify(&mut self, folder: &str) -> Result<(), String> {
        if self.is_about_census() {
            return self.verify_folds();
        } else if let Some(file) = self.opened.weights.clone() {
            self.start(Job::CheckFile(file));
            return Ok(());
        }
        let tab = self.lineage_tab()?;
        if !folder.is_empty() {
            (tab.folder, tab.errors) = (crate::format::files::typed_path(folder.as_ref()), Default::default());
        }
        let job = Job::Verify(tab.lineage.clone(), tab.folder.clone());
        self.start(job);
        Ok(())
    }

    pub(in crate::app) fn filter(&mut self, text: &str) -> Result<(), String> {
        if self.is_about_census() {
            return self.filter_nodes(text);
        }
        let tab = self.lineage.as_mut().ok_or("there is no manifest here")?;
        let (kept, all) = (tab.set_filter(text, &self.findings)?, tab.sources.len());
        self.say(
            format!(
                "{kept} of {}{}",
                counted(all, "source"),
                if text.is_empty() { "" } else { "; :filter alone shows all" }
            ),
            Tone::Plain,
        );
        self.go_to(Pane::Sources, 0);
        self.show_source();
        Ok(())
    }

    pub(in crate::app) fn go_to_id(&mut self, id: &str) -> Result<(), String> {
        let lineage = &self.lineage_tab()?.lineage;
        let is_it = |&vertex: &Vertex| {
            lineage.item(vertex).id() == id || lineage.node(vertex).is_some_and(|node| *node.semantic_name == *id)
        };
        let vertex = lineage.find_node(id).or_else(|| lineage.sources().chain(0..lineage.vertex_count()).find(is_it));
        self.follow(Link::Vertex(vertex.ok_or_else(|| format!("no node, edge or binding is called `{id}`"))?))
    }
}

pub fn is_lossy(transform: &Transform) -> bool {
    matches!(
        transform,
        Transform::F16Roundtrip
            | Transform::GgufQuantize { .. }
            | Transform::GgufDenseStore { .. }
            | Transform::Qwen35LoadQ4Amax7V1
    )
}
