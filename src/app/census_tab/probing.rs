//! The Census tab inside one invocation, where each node has its real values and its time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::CensusTab;
use crate::{
    app::{App, Link, Pane, Row, Tone},
    engine::{
        jobs::Job,
        probe::{Probe, Summary},
    },
    graph::operators::{NodeId, ValueId},
    tensor::{brief, counted, duration},
};

const RANKED: usize = 5;

fn made(probe: &Probe, node: NodeId) -> impl Iterator<Item = &Summary> {
    probe.call.graph.nodes[node].makes().filter_map(|value| probe.summaries[value].as_ref())
}

/// Of the floats that the nodes make.
fn absmax(probe: &Probe, nodes: &[NodeId]) -> Option<f64> {
    let floats = nodes.iter().flat_map(|&node| made(probe, node)).filter(|summary| summary.is_float);
    floats.map(|summary| summary.stats.absmax()).filter(|largest| !largest.is_nan()).reduce(f64::max)
}

fn slowest(probe: &Probe) -> Vec<(NodeId, Duration)> {
    let mut times: Vec<_> = probe.times.iter().enumerate().filter_map(|(node, time)| Some((node, (*time)?))).collect();
    times.sort_by_key(|&(_, time)| Reverse(time));
    times.truncate(RANKED);
    times
}

pub fn fault_rows(probe: &Probe, node: NodeId) -> Vec<Row> {
    let blame = probe.blame.iter().filter(|blame| blame.place == Some(node)).map(|blame| blame.text.clone());
    let failure =
        probe.failure.iter().filter(|(failing, _)| *failing == node).map(|(_, why)| format!("It fails: {why}"));
    blame.chain(failure).map(|text| Row { is_heading: true, ..Row::prose(text, Tone::Bad) }).collect()
}

impl CensusTab {
    pub(in crate::app) fn probe(&self) -> Option<&Arc<Probe>> {
        self.probe.as_ref().filter(|(subject, _)| *subject == self.current).map(|(_, probe)| probe)
    }

    pub(super) fn probed_row(&self, probe: &Probe, row: usize) -> Row {
        let nodes = self.tree.items(row);
        let summaries = || nodes.iter().flat_map(|&node| made(probe, node));
        let mark = match () {
            () if summaries().any(|summary| summary.fault().is_some()) => ('✗', Tone::Bad),
            () if summaries().next().is_none() => ('?', Tone::Dim),
            () => (' ', Tone::Plain),
        };
        let time = nodes.iter().filter_map(|&node| probe.times[node]).reduce(|sum, time| sum + time);
        let line = self.tree.row(row, mark).right(absmax(probe, nodes).map(brief).unwrap_or_default(), mark.1);
        line.right(format!(" {:>7}", time.map(duration).unwrap_or_default()), Tone::Dim)
    }

    pub(super) fn probe_rows(&self, probe: &Probe) -> Vec<Row> {
        let (graph, mut rows) = (self.graph(), Vec::new());
        let named = |node: NodeId, figure: String| {
            Row::of(graph.label(node), Tone::Plain).right(figure, Tone::Plain).to(self.link(node))
        };
        let faults = probe.blame.iter().filter_map(|blame| blame.place).map(|node| (node, "First bad value"));
        for (node, title) in faults.chain(probe.failure.iter().map(|&(node, _)| (node, "Fails at"))) {
            rows.extend([Row::heading(title), named(node, String::new())]);
        }
        rows.extend(probe.caveats.iter().map(|caveat| Row::prose(caveat, Tone::Warning)));
        let mut largest: Vec<_> =
            graph.order.iter().filter_map(|&node| Some((node, absmax(probe, &[node])?))).collect();
        largest.sort_by(|a, b| b.1.total_cmp(&a.1));
        rows.push(Row::heading("Largest magnitudes"));
        rows.extend(largest.into_iter().take(RANKED).map(|(node, size)| named(node, brief(size))));
        rows.push(Row::heading("Slowest, unoptimised"));
        rows.extend(slowest(probe).into_iter().map(|(node, time)| named(node, duration(time))));
        rows.push(Row::heading("Census"));
        rows
    }
}

impl App {
    pub(in crate::app) fn take_probe(&mut self, probe: Probe, is_bad: bool) -> Result<(), String> {
        let (tab, graph) = (self.census_tab()?, probe.call.graph.clone());
        let subject = tab
            .subjects
            .iter()
            .position(|subject| Arc::ptr_eq(&subject.graph, &graph))
            .ok_or("the graph has been read again")?;
        let seen = counted(probe.summaries.iter().flatten().count(), "value");
        let (place, message) = match (&probe.blame, &probe.failure) {
            (Some(blame), _) => (blame.place, (format!("in {}, {}", probe.call.title, blame.text), Tone::Warning)),
            (None, failure) if is_bad || failure.is_some() => {
                (failure.as_ref().map(|(node, _)| *node), (probe.doubt(), Tone::Warning))
            }
            _ => (
                None,
                (format!("inside {}: {seen} seen; s steps, Enter opens, o leaves", probe.call.title), Tone::Plain),
            ),
        };
        probe.caveats.iter().for_each(|caveat| self.say(caveat, Tone::Warning));
        self.say(message.0, message.1);
        self.census_tab()?.probe = Some((subject, Arc::new(probe)));
        self.cursors.remove(&Pane::Overview);
        let first = graph.order.iter().copied().find(|&node| !graph.proto(node).is("Constant"));
        self.follow(Link::Node(subject, place.or(first).ok_or("the graph has no operators")?))
    }

    fn current_probe(&mut self) -> Result<Arc<Probe>, String> {
        self.census_tab()?
            .probe()
            .cloned()
            .ok_or_else(|| "no invocation is being probed; i in the Run tab goes into one".into())
    }

    pub(in crate::app) fn step_out(&mut self) -> Result<(), String> {
        self.current_probe()?;
        self.census_tab()?.probe = None;
        (self.focus, self.viewer) = (Some(Pane::Steps), None);
        Ok(())
    }

    /// In the order in which the nodes run, past the constants.
    pub(in crate::app) fn step_node(&mut self, by: isize) -> Result<(), String> {
        let row = self.cursor(Pane::Nodes).selected;
        let tab = self.census_tab()?;
        let (graph, here) = (tab.graph(), tab.tree.items(row).first());
        let at = graph.order.iter().position(|node| Some(node) == here).unwrap_or(0);
        let onwards =
            std::iter::successors(Some(at), |at| at.checked_add_signed(by)).skip(1).map_while(|at| graph.order.get(at));
        let next =
            onwards.copied().find(|&node| !graph.proto(node).is("Constant")).ok_or("there is no further node")?;
        let subject = tab.current;
        let row = self.reveal_node(subject, next)?;
        self.viewer = None;
        self.select(Pane::Nodes, row);
        Ok(())
    }

    pub(in crate::app) fn open_probed(&mut self, value: ValueId) -> Result<(), String> {
        let job = Job::ProbedValue(self.current_probe()?, value, self.preferences.settings.clone());
        self.start(job);
        Ok(())
    }

    /// By a value's name, or by a node's for its first output.
    pub(in crate::app) fn probe_named(&mut self, name: &str) -> Result<(), String> {
        let graph = self.current_probe()?.call.graph.clone();
        let value = graph.find(name).or_else(|| graph.nodes[graph.find_node(name)?].makes().next());
        match value.ok_or_else(|| format!("there is no value or node `{name}`; Tab completes"))? {
            value
                if graph.producer(value).is_none()
                    && let Ok(weight) = graph.stored(value) =>
            {
                self.follow(Link::Unmeasured(name.into(), weight.clone()))
            }
            value => self.open_probed(value),
        }
    }

    pub(in crate::app) fn say_times(&mut self, _: &str) -> Result<(), String> {
        let probe = self.current_probe()?;
        let times: Vec<_> = slowest(&probe)
            .into_iter()
            .map(|(node, time)| format!("{} {}", probe.call.graph.label(node), duration(time)))
            .collect();
        self.say(format!("slowest: {}", times.join(", ")), Tone::Plain);
        Ok(())
    }
}
