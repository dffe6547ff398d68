//! What keys, links and commands do in the Graph tab.

use std::sync::Arc;

use super::CensusTab;
use crate::{
    app::{Acted, Action, Level, Link, Pane, Rows, Shell, TabState, search::Choices, shell::Refusal, tree::Foldable},
    engine::{background::jobs::Job, census::CensusReport, diagnose::Topic, probe::FoldVerification},
    finding::{Finding, Scene},
    graph::operators::NodeId,
};

impl TabState for CensusTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Overview => self.overview_rows().into(),
            Pane::Nodes => self.node_rows(),
            _ => self.detail_rows(shell.selected(Pane::Nodes)).into(),
        }
    }

    fn title(&self, pane: Pane, _: &Shell) -> Option<String> {
        (pane == Pane::Nodes).then(|| self.nodes_title())
    }

    fn searchable(&self, _: &Shell) -> Choices {
        self.choices()
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        Some(match action {
            Action::WatchNode => self.watch_node(shell),
            Action::Fork => self.offer_fork(shell),
            Action::Out => self.step_out(shell),
            Action::NextNode(by) => self.step_node(by, shell),
            _ => return None,
        })
    }

    fn clear_filter(&mut self, shell: &mut Shell) -> Acted {
        if self.filter.is_empty() {
            return Ok(());
        }
        let selected = self.selected_node(shell);
        self.filter("", shell)?;
        selected.map_or(Ok(()), |node| self.select_node(node, shell))
    }

    fn offers(&self, action: Action, _: &Shell) -> bool {
        !matches!(action, Action::Out | Action::NextNode(_)) || self.probe().is_some()
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        Some(match *link {
            Link::Node(subject, node) => self.go_to_node(subject, node, shell),
            Link::Stored(value) => {
                shell.start(Job::StoredValues { graph: self.current_graph(), value });
                Ok(())
            }
            Link::Probed(value) => self.current_probe().map(|probe| shell.start(Job::ProbedValue { probe, value })),
            _ => return None,
        })
    }

    fn here(&self, shell: &Shell) -> Option<Link> {
        let &node = self.tree.items(shell.selected(Pane::Nodes)).first()?;
        (shell.focus != Pane::Overview).then(|| self.link(node))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let (subject, node) = match finding.scene.as_deref() {
            Some(Scene { component: Some(component), node: Some(node), .. }) => self
                .find_node(&format!("{component}:{node}"))
                .or_else(|| self.find_node(node))?,
            _ if finding.is_about_node => self.find_node(finding.subject.as_ref()?)?,
            _ => return None,
        };
        Some(Link::Node(subject, node))
    }

    fn tree(&mut self, pane: Pane) -> Option<&mut dyn Foldable> {
        (pane == Pane::Nodes).then_some(&mut self.tree)
    }

    fn names(&self, argument: &str) -> Vec<String> {
        self.argument_words(argument)
    }

    fn sync(&mut self, shell: &mut Shell) {
        self.refresh(shell);
    }
}

impl CensusTab {
    fn show_subject(&mut self, subject: usize, shell: &mut Shell) -> Acted {
        if std::mem::replace(&mut self.current, subject) != subject {
            self.set_filter("")?;
            shell.forget_cursors(&[Pane::Overview, Pane::Nodes, Pane::Node]);
        }
        Ok(())
    }

    pub fn show_component(&mut self, name: &str, shell: &mut Shell) -> Acted {
        let subject = self.subjects.iter().position(|subject| subject.name == name);
        let subject = subject.or(name.is_empty().then_some(self.current));
        let subject = subject.ok_or_else(|| format!("there is no component `{name}` with a graph; Tab completes"))?;
        shell.jump(Pane::Overview, 0);
        self.show_subject(subject, shell)
    }

    pub(super) fn selected_node(&self, shell: &Shell) -> Option<NodeId> {
        self.tree.leaf(shell.selected(Pane::Nodes))
    }

    pub(super) fn select_node(&mut self, node: NodeId, shell: &mut Shell) -> Acted {
        if self.tree.reveal(node).is_none() {
            self.set_filter("")?;
        }
        shell.select(Pane::Nodes, self.tree.reveal(node).unwrap_or(0));
        Ok(())
    }

    pub(super) fn go_to_node(&mut self, subject: usize, node: NodeId, shell: &mut Shell) -> Acted {
        self.show_subject(subject, shell)?;
        self.select_node(node, shell)?;
        // Walking from node to node goes on in the pane that lists their edges.
        if shell.focus == Pane::Node {
            shell.jump(Pane::Node, 0);
        } else {
            shell.jump(Pane::Nodes, shell.selected(Pane::Nodes));
        }
        Ok(())
    }

    /// `component:node` names a graph, and else the one on screen is looked in first. Gives the subject too.
    fn find_node(&self, name: &str) -> Option<(usize, NodeId)> {
        let find = |at: usize, name: &str| Some((at, self.subjects[at].graph.find_node(name)?));
        let qualified = |at: usize| find(at, name.strip_prefix(&self.subjects[at].name)?.strip_prefix(':')?);
        let mut current_first = [self.current].into_iter().chain(0..self.subjects.len());
        let found = (0..self.subjects.len()).find_map(qualified);
        // The graph of a lone model goes by its file's name, and its component by another.
        let in_only_graph = || match (self.subjects.len(), name.split_once(':')) {
            (1, Some((_, node))) => find(0, node),
            _ => None,
        };
        found
            .or_else(|| current_first.find_map(|at| find(at, name)))
            .or_else(in_only_graph)
    }

    pub fn why(&mut self, name: &str, shell: &mut Shell) -> Acted {
        let found = self.find_node(name);
        let (subject, node) = found.ok_or_else(|| format!("there is no node `{name}`; / searches"))?;
        self.go_to_node(subject, node, shell)?;
        for reason in self.report().into_iter().flat_map(|report| report.census.why(node)) {
            shell.say(Level::Info, reason.text);
        }
        Ok(())
    }

    pub fn current_report(&self) -> Result<Arc<CensusReport>, Refusal> {
        Ok(self.report().ok_or("the census is still being taken")?.clone())
    }

    pub fn take_verification(&self, topic: Topic, result: FoldVerification, shell: &mut Shell) {
        let summary = result.summary();
        shell.conclude(topic, summary.clone(), &result.checks, result.findings);
        if result.checks.failed == 0
            && let Some(unchecked) = result.checks.unchecked.first()
        {
            shell.say(Level::Warning, format!("{summary}: {}", unchecked.why));
        }
    }
}
