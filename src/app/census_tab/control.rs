//! Changing pins, keeping each census current, and the jobs that the tab starts.

use std::sync::Arc;

use super::CensusTab;
use crate::{
    app::{App, Link, Pane, Tone},
    engine::{
        fold::{Pin, Pins, Reading, subjects},
        jobs::{COUNTING, Job},
    },
    graph::{operators::NodeId, workflow::ComponentId},
    tensor::{Tensor, counted},
};

impl CensusTab {
    /// Takes note of the tensors that a component is really given.
    pub(in crate::app) fn observe<'a>(
        &mut self,
        component: ComponentId,
        ports: impl Iterator<Item = (&'a str, &'a Tensor)>,
    ) {
        let Some(at) = self.subject_of(component) else { return };
        let subject = &mut self.subjects[at];
        let fits = |&(port, tensor): &(&str, &Tensor)| {
            subject.graph.find(port).is_some_and(|input| subject.graph.signature(input).admits(tensor))
        };
        let shapes =
            ports.filter(fits).map(|(port, tensor)| (port.into(), tensor.shape().iter().copied().map(Some).collect()));
        let seen = Pins { shapes: shapes.collect(), ..Pins::default() };
        if seen != subject.seen {
            subject.seen = seen;
            self.stale.insert(at);
        }
    }
}

impl App {
    pub(in crate::app) fn census_tab(&mut self) -> Result<&mut CensusTab, String> {
        self.census.as_mut().ok_or_else(|| "there is no ONNX graph here".into())
    }

    /// One census is taken at a time, so shapes that change at every step cost no more than that.
    pub(in crate::app) fn refresh_census(&mut self) {
        let is_idle = !self.jobs.iter().any(|job| job.label == COUNTING);
        if let Some(tab) = self.census.as_mut().filter(|tab| is_idle && !tab.stale.is_empty()) {
            let subjects =
                std::mem::take(&mut tab.stale).into_iter().map(|at| (at, tab.subjects[at].clone())).collect();
            self.start(Job::Census(subjects, self.preferences.fold_budget));
        }
    }

    pub(in crate::app) fn take_census(&mut self, readings: Vec<(usize, Reading)>) -> Result<(), String> {
        let selected = self.selected_node();
        let tab = self.census_tab()?;
        let mut was_asked = false;
        for (at, reading) in readings {
            let pairs = tab.readings[at]
                .iter()
                .flat_map(|old| old.census.rulings.iter().zip(&reading.census.rulings))
                .enumerate();
            tab.changes[at] = pairs
                .filter(|(_, (old, new))| old.status != new.status)
                .map(|(node, (old, _))| (node, old.status))
                .collect();
            was_asked |= tab.readings[at].replace(Arc::new(reading)).is_some() && at == tab.current;
        }
        let summary = tab.reading().map(|reading| reading.census.summary()).unwrap_or_default();
        let message = format!("{} changed: {summary}", counted(tab.changes[tab.current].len(), "node"));
        if was_asked && !tab.filter.is_empty() {
            let filter = tab.filter.clone();
            tab.set_filter(&filter).or_else(|_| tab.set_filter(""))?;
            let row = selected.and_then(|node| tab.tree.reveal(node)).unwrap_or(0);
            self.select(Pane::Nodes, row);
        }
        if std::mem::take(&mut self.awaits_census) {
            self.say(message, Tone::Plain);
        }
        Ok(())
    }

    /// Each word is a pin. Nothing changes unless all of them fit.
    pub(in crate::app) fn pin(&mut self, text: &str, are_symbols: bool) -> Result<(), String> {
        let words = text.replace(", ", ",");
        let words = if words.matches('=').count() == 1 { vec![&*words] } else { words.split_whitespace().collect() };
        let pins = words.into_iter().map(str::parse).collect::<Result<Vec<Pin>, _>>()?;
        let size = |pin: &Pin| match pin.extents[..] {
            [Some(size)] => Ok((pin.name.clone(), size)),
            _ => Err("a dimension takes one number"),
        };
        let (shapes, symbols) = if are_symbols {
            (Vec::new(), pins.iter().map(size).collect::<Result<_, _>>()?)
        } else {
            (pins, Vec::new())
        };
        let tab = self.census_tab()?;
        let mut pinned = tab.subjects.clone();
        // What the graph on screen has goes to it alone, since other components may use the name for another size.
        let outcome = subjects::pin(&mut pinned[tab.current..=tab.current], &shapes, &symbols)
            .or_else(|_| subjects::pin(&mut pinned, &shapes, &symbols));
        outcome.and_then(|()| pinned.iter().try_for_each(subjects::Subject::check_pins))?;
        tab.stale.extend((0..pinned.len()).filter(|&at| pinned[at].asked != tab.subjects[at].asked));
        tab.subjects = pinned;
        self.awaits_census = !tab.stale.is_empty();
        self.pins_changed();
        Ok(())
    }

    pub(in crate::app) fn unpin(&mut self, _: &str) -> Result<(), String> {
        let tab = self.census_tab()?;
        tab.subjects[tab.current].asked = Pins::default();
        tab.stale.insert(tab.current);
        self.awaits_census = true;
        self.pins_changed();
        Ok(())
    }

    fn pins_changed(&mut self) {
        if let Some((run, tab)) = self.run.as_mut().zip(self.census.as_ref()) {
            run.follow_pins(&tab.subjects[tab.current].asked);
        }
    }

    pub(super) fn show_subject(&mut self, subject: usize) -> Result<&mut CensusTab, String> {
        let tab = self.census_tab()?;
        if std::mem::replace(&mut tab.current, subject) != subject {
            tab.set_filter("")?;
            self.cursors.retain(|pane, _| !matches!(pane, Pane::Overview | Pane::Nodes | Pane::Node));
        }
        self.census_tab()
    }

    pub(in crate::app) fn show_component(&mut self, name: &str) -> Result<(), String> {
        let tab = self.census_tab()?;
        let subject = tab.subjects.iter().position(|subject| subject.name == name);
        let subject = subject.or(name.is_empty().then_some(tab.current));
        let subject = subject.ok_or_else(|| format!("there is no component `{name}` with a graph; Tab completes"))?;
        self.follow(Link::Row(Pane::Overview, 0))?;
        self.show_subject(subject).map(drop)
    }

    pub(in crate::app) fn selected_node(&self) -> Option<NodeId> {
        self.census.as_ref()?.tree.leaf(self.cursor(Pane::Nodes).selected)
    }

    /// Gives its row.
    pub(in crate::app) fn reveal_node(&mut self, subject: usize, node: NodeId) -> Result<usize, String> {
        let tab = self.show_subject(subject)?;
        if tab.tree.reveal(node).is_none() {
            tab.set_filter("")?;
        }
        Ok(tab.tree.reveal(node).unwrap_or(0))
    }

    /// `component:node` names a graph, and else the one on screen is looked in first.
    pub(in crate::app) fn node_link(&self, name: &str) -> Option<Link> {
        let tab = self.census.as_ref()?;
        let find = |at: usize, name: &str| Some(Link::Node(at, tab.subjects[at].graph.find_node(name)?));
        let qualified = |at: usize| find(at, name.strip_prefix(&tab.subjects[at].name)?.strip_prefix(':')?);
        (0..tab.subjects.len())
            .find_map(qualified)
            .or_else(|| [tab.current].into_iter().chain(0..tab.subjects.len()).find_map(|at| find(at, name)))
    }

    pub(in crate::app) fn why(&mut self, name: &str) -> Result<(), String> {
        self.follow(self.node_link(name).ok_or_else(|| format!("there is no node `{name}`; / searches"))?)?;
        let reasons = self.selected_node().and_then(|node| Some(self.census.as_ref()?.reading()?.census.why(node)));
        reasons.into_iter().flatten().for_each(|reason| self.say(reason.text, Tone::Plain));
        Ok(())
    }

    pub(in crate::app) fn filter_nodes(&mut self, text: &str) -> Result<(), String> {
        self.census_tab()?.set_filter(text)?;
        self.say(if text.is_empty() { "all nodes are shown" } else { ":filter alone shows all nodes" }, Tone::Plain);
        self.go_to(Pane::Nodes, 0);
        Ok(())
    }

    pub(in crate::app) fn current_reading(&mut self) -> Result<Arc<Reading>, String> {
        self.census_tab()?.reading().cloned().ok_or_else(|| "the census is still being taken".into())
    }

    pub(in crate::app) fn verify_folds(&mut self) -> Result<(), String> {
        let job = Job::VerifyFolds(self.current_reading()?, self.preferences.settings.clone());
        self.start(job);
        Ok(())
    }
}
