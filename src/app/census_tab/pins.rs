//! Changing pins, and keeping each census current.

use std::sync::Arc;

use super::CensusTab;
use crate::{
    app::{Acted, Level, Pane, Shell},
    engine::{
        background::jobs::{Activity, Job},
        census::{CensusReport, Pin, PinError, Pins, subjects},
    },
    graph::workflow::ComponentId,
    tensor::{Tensor, counted},
};

/// Each word is a pin, but a lone pin may have spaces in it.
fn parse(text: &str) -> Result<Vec<Pin>, PinError> {
    let text = text.replace(", ", ",");
    let words = if text.matches('=').count() == 1 {
        vec![&*text]
    } else {
        text.split_whitespace().collect()
    };
    words.into_iter().map(str::parse).collect()
}

impl CensusTab {
    /// Takes note of the tensors that a component is really given.
    pub fn observe(&mut self, component: ComponentId, ports: &[(String, Tensor)]) {
        let Some(at) = self.subject_of(component) else { return };
        let subject = &mut self.subjects[at];
        let mut seen = Pins::default();
        for (port, tensor) in ports {
            let input = subject.graph.find(port);
            if input.is_some_and(|input| subject.graph.signature(input).admits(tensor)) {
                let extents = tensor.shape().iter().copied().map(Some).collect();
                seen.shapes.insert(port.clone(), extents);
            }
        }
        if seen != subject.seen {
            subject.seen = seen;
            self.stale.insert(at);
        }
    }

    /// One census is taken at a time, so shapes that change at every step cost no more than that.
    pub(super) fn refresh(&mut self, shell: &mut Shell) {
        if !self.stale.is_empty() && !shell.jobs.has(Activity::COUNTING) {
            let stale = std::mem::take(&mut self.stale);
            let subjects = stale.into_iter().map(|at| (at, self.subjects[at].clone())).collect();
            shell.start(Job::Census { subjects, budget: shell.preferences.fold_budget });
        }
    }

    pub fn take_reports(&mut self, reports: Vec<(usize, CensusReport)>, shell: &mut Shell) -> Acted {
        let selected = self.selected_node(shell);
        let mut is_replaced = false;
        for (at, report) in reports {
            let old_rulings = self.reports[at].iter().flat_map(|old| &old.census.rulings);
            let pairs = old_rulings.zip(report.census.rulings.iter_enumerated());
            let changed = pairs.filter(|(old, (_, new))| old.status != new.status);
            self.changes[at] = changed.map(|(old, (node, _))| (node, old.status)).collect();
            is_replaced |= self.reports[at].replace(Arc::new(report)).is_some() && at == self.current;
        }
        if is_replaced && !self.filter.is_empty() {
            let filter = self.filter.clone();
            self.set_filter(&filter).or_else(|_| self.set_filter(""))?;
            shell.select(Pane::Nodes, selected.and_then(|node| self.tree.reveal(node)).unwrap_or(0));
        }
        if let Some(filter) = self.awaited_filter.take() {
            self.apply_filter(&filter, shell)?;
        }
        if std::mem::take(&mut self.awaits_census) {
            let summary = self.report().map(|report| report.census.summary()).unwrap_or_default();
            let changed = counted(self.changes[self.current].len(), "node");
            shell.say(Level::Info, format!("{changed} changed: {summary}"));
        }
        Ok(())
    }

    pub fn pin_shapes(&mut self, text: &str) -> Acted {
        self.pin(&parse(text)?, &[])
    }

    pub fn pin_symbols(&mut self, text: &str) -> Acted {
        let symbols: Result<Vec<_>, _> = parse(text)?.into_iter().map(Pin::into_symbol).collect();
        self.pin(&[], &symbols?)
    }

    /// Nothing changes unless all of them fit.
    fn pin(&mut self, shapes: &[Pin], symbols: &[(String, usize)]) -> Acted {
        let mut pinned = self.subjects.clone();
        // What the graph on screen has goes to it alone, since other components may use the name for another size.
        if subjects::pin(&mut pinned[self.current..=self.current], shapes, symbols).is_err() {
            subjects::pin(&mut pinned, shapes, symbols)?;
        }
        pinned.iter().try_for_each(subjects::Subject::check_pins)?;
        let has_changed = |&at: &usize| pinned[at].asked != self.subjects[at].asked;
        self.stale.extend((0..pinned.len()).filter(has_changed));
        self.subjects = pinned;
        self.awaits_census = !self.stale.is_empty();
        self.has_new_pins = true;
        Ok(())
    }

    pub fn unpin(&mut self) -> Acted {
        self.subjects[self.current].asked = Pins::default();
        self.stale.insert(self.current);
        self.awaits_census = true;
        self.has_new_pins = true;
        Ok(())
    }

    pub fn take_changed_pins(&mut self) -> Option<Pins> {
        std::mem::take(&mut self.has_new_pins).then(|| self.subjects[self.current].asked.clone())
    }
}
