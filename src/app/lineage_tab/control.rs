//! Moving about the lineage, and the jobs that it starts.

use super::{LineageTab, about::manifest_info};
use crate::{
    app::{
        Acted, Action, Level, Link, Motion, Pane, Row, Rows, Shell, TabState, search::Choices, shell::Refusal,
        tree::Foldable,
    },
    engine::{background::jobs::Job, diagnose::check::Check, weights::Verification},
    finding::Finding,
    format::{
        files::typed_path,
        manifest::{Stage, Transform},
    },
    graph::lineage::{Item, Lineage, Vertex},
    tensor::{Distance, counted},
};

impl TabState for LineageTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Sources => self.source_rows(),
            Pane::Slice => self.slice_rows(),
            _ => self.detail_rows(self.selected_vertex(shell), shell.findings.all()).into(),
        }
    }

    fn title(&self, pane: Pane, _: &Shell) -> Option<String> {
        match pane {
            Pane::Sources if !self.filter.is_empty() => Some(format!("Sources: {}", self.filter)),
            Pane::Slice => Some(format!("Slice of {}", self.lineage.node(self.root?)?.semantic_name)),
            _ => None,
        }
    }

    fn searchable(&self, _: &Shell) -> Choices {
        self.choices()
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        match (shell.focus, action) {
            (Pane::Slice, Action::Move(motion @ (Motion::Left | Motion::Right))) => self.walk(motion, shell),
            (Pane::Slice, Action::Follow) => match self.selected_vertex(shell) {
                Some(vertex) => self.open_vertex(vertex, shell),
                None => return Some(Err("select a source first".into())),
            },
            _ => return None,
        }
        Some(Ok(()))
    }

    fn clear_filter(&mut self, shell: &mut Shell) -> Acted {
        if self.filter.is_empty() {
            return Ok(());
        }
        let selected = self.tree.leaf(shell.selected(Pane::Sources));
        self.filter("", shell)?;
        shell.select(Pane::Sources, selected.and_then(|source| self.tree.reveal(source)).unwrap_or(0));
        Ok(())
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match *link {
            Link::Vertex(vertex) => Some(self.reveal(vertex, shell).map(|row| shell.jump(Pane::Slice, row))),
            Link::Open(vertex) => {
                self.open_vertex(vertex, shell);
                Some(Ok(()))
            }
            _ => None,
        }
    }

    fn here(&self, shell: &Shell) -> Option<Link> {
        self.selected_vertex(shell).map(Link::Vertex)
    }

    /// A finding about an edge leads to the node that the edge makes, whose details show the edge's two sides.
    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let vertex = self.lineage.vertex_of(finding)?;
        Some(Link::Vertex(past_edge(&self.lineage, vertex, Motion::Right)))
    }

    fn tree(&mut self, pane: Pane) -> Option<&mut dyn Foldable> {
        (pane == Pane::Sources).then_some(&mut self.tree)
    }

    fn info(&self) -> Vec<Row> {
        [self.totals.clone(), manifest_info(&self.lineage)].concat()
    }

    /// Shows the slice of the source under the cursor.
    fn sync(&mut self, shell: &mut Shell) {
        let row = shell.selected(Pane::Sources);
        if self.synced_row.replace(row) != Some(row) {
            // A folder shows its first source, so that the pane is never empty.
            self.show(self.tree.items(row).first().copied());
            shell.select(Pane::Slice, self.root.and_then(|root| self.slice_row_of(root)).unwrap_or(0));
        }
    }
}

impl LineageTab {
    fn selected_vertex(&self, shell: &Shell) -> Option<Vertex> {
        Some(self.slice.get(shell.selected(Pane::Slice))?.0)
    }

    /// Gives the vertex's row, in the slice on screen if it is there, else in that of its nearest source.
    fn reveal(&mut self, vertex: Vertex, shell: &mut Shell) -> Result<usize, Refusal> {
        let is_other_source = self.lineage.is_at(vertex, Stage::Source) && self.root != Some(vertex);
        if !is_other_source && let Some(row) = self.slice_row_of(vertex) {
            return Ok(row);
        }
        let source = self.lineage.sources_of(vertex).first().copied();
        if let Some(source) = source {
            if self.tree.reveal(source).is_none() {
                self.set_filter("", &[])?;
            }
            self.synced_row = self.tree.reveal(source);
            shell.select(Pane::Sources, self.synced_row.unwrap_or(0));
        }
        self.show(source.or(Some(vertex)));
        Ok(self.slice_row_of(vertex).unwrap_or(0))
    }

    fn walk(&mut self, motion: Motion, shell: &mut Shell) {
        let Some(vertex) = self.selected_vertex(shell) else {
            return;
        };
        let next = neighbour(&self.lineage, vertex, motion).map(|next| past_edge(&self.lineage, next, motion));
        match next.and_then(|next| self.reveal(next, shell).ok()) {
            Some(row) => shell.select(Pane::Slice, row),
            None if motion == Motion::Left => shell.focus = Pane::Sources,
            None => {}
        }
    }

    /// A node's values, or the error that an edge adds.
    fn open_vertex(&self, vertex: Vertex, shell: &mut Shell) {
        let lineage = self.lineage.clone();
        let folder = self.folder.clone();
        match self.lineage.item(vertex) {
            Item::Node(_) => shell.start(Job::NodeValues { lineage, folder, node: vertex }),
            Item::Edge(edge) if is_lossy(&edge.operation) => {
                shell.start(Job::EdgeError { lineage, folder, edge: vertex })
            }
            _ => shell.focus = Pane::Details,
        }
    }

    pub fn take_edge_error(&mut self, edge: Vertex, distance: Distance, shell: &mut Shell) {
        shell.say(Level::Info, format!("the error that this edge adds: {distance}"));
        self.errors.insert(edge, distance);
    }

    /// Against the files in `folder`, or if that is empty in the last one.
    pub fn verification(&mut self, folder: &str) -> Job {
        if !folder.is_empty() {
            self.folder = typed_path(folder.as_ref());
            self.errors.clear();
        }
        Job::VerifyManifest {
            lineage: self.lineage.clone(),
            folder: self.folder.clone(),
        }
    }

    pub fn take_verification(&mut self, verification: Verification, shell: &mut Shell) {
        let checks = verification.checks(&self.lineage);
        shell.conclude(Check::bytes_topic(), verification.summary(), &checks, verification.findings);
        self.verdicts = verification.verdicts;
        self.take_findings(shell.findings.all());
    }

    pub fn filter(&mut self, text: &str, shell: &mut Shell) -> Acted {
        let kept = self.set_filter(text, shell.findings.all())?;
        let mut message = format!("{kept} of {}", counted(self.sources.len(), "source"));
        if !text.is_empty() {
            message += "; Esc shows them all";
        }
        shell.say(Level::Info, message);
        shell.go_to(Pane::Sources, 0);
        self.synced_row = None;
        Ok(())
    }

    pub fn go_to_id(&self, id: &str, shell: &mut Shell) -> Acted {
        let lineage = &self.lineage;
        let is_it = |&vertex: &Vertex| {
            lineage.item(vertex).id() == id || lineage.node(vertex).is_some_and(|node| *node.semantic_name == *id)
        };
        let mut sources_first = lineage.sources().chain(lineage.vertices());
        let vertex = lineage.find_node(id).or_else(|| sources_first.find(is_it));
        shell.follow(Link::Vertex(vertex.ok_or_else(|| format!("no node, edge or binding is called `{id}`"))?));
        Ok(())
    }
}

/// To the left is the first parent, and to the right the first child. The details list the others.
fn neighbour(lineage: &Lineage, vertex: Vertex, motion: Motion) -> Option<Vertex> {
    match motion {
        Motion::Left => lineage.parents(vertex).next(),
        _ => lineage.children(vertex).next(),
    }
}

/// The vertex itself, or if that is an edge, its node on that side.
fn past_edge(lineage: &Lineage, vertex: Vertex, motion: Motion) -> Vertex {
    match lineage.item(vertex) {
        Item::Edge(_) => neighbour(lineage, vertex, motion).unwrap_or(vertex),
        _ => vertex,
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
