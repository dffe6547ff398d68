//! Following a link, and remembering where it started.

use super::{App, Link, Pane, Purpose, Row, Shown, Tone, Viewer, compound_rows, search::Choice};
use crate::engine::jobs::Job;

impl App {
    /// A link to where the cursor is now, which holds however the trees are folded meanwhile.
    fn here(&mut self) -> Link {
        let (pane, row) = (self.focus(), self.cursor(self.focus()).selected);
        let link = match pane {
            Pane::Steps => self.selected_step().map(Link::Step),
            Pane::Sources | Pane::Slice | Pane::Details => self.selected_vertex().map(Link::Vertex),
            Pane::Nodes | Pane::Node => {
                self.selected_node().zip(self.census.as_ref()).map(|(node, tab)| Link::Node(tab.current, node))
            }
            _ => self.tree(pane).and_then(|tree| tree.items(row).first()).map(|&item| Link::Row(pane, item)),
        };
        link.unwrap_or(Link::Row(pane, row))
    }

    pub(super) fn follow(&mut self, link: Link) -> Result<(), String> {
        let here = self.here();
        let (pane, index) = match link {
            Link::Step(step) => (Pane::Steps, self.run_tab()?.reveal(step)),
            Link::Finding(index) => (Pane::Findings, index),
            Link::Vertex(vertex) => (Pane::Slice, self.reveal_vertex(vertex)?),
            Link::Node(subject, node) => {
                let (row, stays) = (self.reveal_node(subject, node)?, self.focus() == Pane::Node);
                self.select(Pane::Nodes, row);
                // Walking from node to node goes on in the pane that lists their edges.
                if stays { (Pane::Node, 0) } else { (Pane::Nodes, row) }
            }
            Link::Row(Pane::Tensors, item) => {
                (Pane::Tensors, self.tree(Pane::Tensors).and_then(|tree| tree.reveal(item)).unwrap_or(0))
            }
            Link::Row(pane, index) => (pane, index),
            in_place => return self.open(in_place),
        };
        self.trail.push(here);
        self.go_to(pane, index);
        Ok(())
    }

    /// Follows a link that leaves the cursor where it is.
    fn open(&mut self, link: Link) -> Result<(), String> {
        match link {
            Link::Tensor(subject) => {
                let shown = self.shown(&subject).ok_or("the run has not computed this value yet")?;
                if shown.tensor.dtype().is_numeric() {
                    self.viewer = Some(Viewer::new(subject, &shown));
                } else {
                    self.list_compound(&shown);
                }
            }
            Link::Open(vertex) => self.open_vertex(vertex)?,
            Link::Entry(index) => {
                self.start(Job::EntryValues(self.opened.weights.clone().ok_or("there is no weight file here")?, index))
            }
            Link::Initializer(model, index) => self.start(Job::InitializerValues(model, index)),
            Link::Text(title, text) => {
                self.list(&title, text.lines().map(|line| Row::prose(line, Tone::Plain)).collect())
            }
            Link::Unmeasured(name, tensor) => self.start(Job::Summarize(name, tensor)),
            Link::Stored(value) => self.open_stored(value)?,
            Link::Probed(value) => self.open_probed(value)?,
            Link::Recorded(port) => {
                self.start(Job::RecordedTensor(self.opened.record.clone().ok_or("there is no record here")?, port))
            }
            Link::Traced(tensor, is_source) => self.start(Job::TracedValues(
                self.opened.trace.clone().ok_or("there is no trace here")?,
                tensor,
                is_source,
            )),
            Link::Command(line) => self.execute(&line)?,
            Link::Prompt(line) => _ = self.ask(Purpose::Command, &line),
            Link::Step(_) | Link::Finding(_) | Link::Vertex(_) | Link::Node(..) | Link::Row(..) => self.follow(link)?,
        }
        Ok(())
    }

    fn list_compound(&mut self, Shown { name, tensor, .. }: &Shown) {
        let title = format!("{name}: {tensor}");
        if tensor.items().is_empty() {
            return self.list(&title, compound_rows(name, tensor).collect());
        }
        let choice = |row: Row| Some(Choice::new(&row.text(), "", row.link?));
        self.choose(title, compound_rows(name, tensor).filter_map(choice).collect());
    }

    pub(super) fn go_to(&mut self, pane: Pane, index: usize) {
        (self.focus, self.viewer) = (Some(pane), None);
        self.select(pane, index);
    }
}
