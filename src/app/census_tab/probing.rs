//! The Graph tab inside one invocation, where each node has its real values and its time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::CensusTab;
use crate::{
    app::{Link, Mark, Row, Tone},
    engine::probe::{Probe, Summary},
    graph::operators::NodeId,
    tensor::{brief, duration},
};

const RANKED: usize = 5;

pub fn made(probe: &Probe, node: NodeId) -> impl Iterator<Item = &Summary> {
    let values = probe.call.graph.nodes[node].makes();
    values.filter_map(|value| probe.summaries[value].as_ref())
}

/// Of the floats that the nodes make.
fn absmax(probe: &Probe, nodes: &[NodeId]) -> Option<f64> {
    let summaries = nodes.iter().flat_map(|&node| made(probe, node));
    let floats = summaries.filter(|summary| summary.is_float);
    let magnitudes = floats.map(|summary| summary.stats.absmax());
    magnitudes.filter(|magnitude| !magnitude.is_nan()).reduce(f64::max)
}

fn largest(probe: &Probe) -> Vec<(NodeId, f64)> {
    let graph = &probe.call.graph;
    let operators = graph.order.iter().filter(|&&node| !graph.nodes[node].is_holder());
    let mut magnitudes: Vec<_> = operators.filter_map(|&node| Some((node, absmax(probe, &[node])?))).collect();
    magnitudes.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    magnitudes.truncate(RANKED);
    magnitudes
}

pub fn slowest(probe: &Probe) -> Vec<(NodeId, Duration)> {
    let timed = |node: NodeId| Some((node, probe.times[node]?));
    let mut times: Vec<_> = probe.times.keys().filter_map(timed).collect();
    times.sort_by_key(|&(_, time)| Reverse(time));
    times.truncate(RANKED);
    times
}

fn blamed(probe: &Probe) -> Option<NodeId> {
    Some(probe.blame.as_ref()?.place.as_ref()?.node)
}

pub fn fault_rows(probe: &Probe, node: NodeId) -> impl Iterator<Item = Row> {
    let mut texts = Vec::new();
    if blamed(probe) == Some(node) {
        texts.extend(probe.blame.iter().map(|blame| blame.text.clone()));
    }
    if let Some(failure) = probe.failure.as_ref().filter(|failure| failure.path.node == node) {
        texts.push(format!("It fails: {}", failure.error));
        texts.extend(probe.fixed_by.iter().map(|(_, text)| text.clone()));
    }
    texts.into_iter().map(|text| Row::prose(text, Tone::Bad).unselectable())
}

/// How often the node ran, unless that was once.
pub fn runs_row(probe: &Probe, node: NodeId) -> Option<Row> {
    Some(match &probe.runs[node] {
        None => Row::warning("It did not run in this invocation."),
        Some(run) if run.shown.is_none() => Row::warning("It did not run in this iteration."),
        Some(run) if run.count <= 1 => return None,
        Some(run) => Row::note(format!("It ran {} times; [ and ] go through the iterations.", run.count)),
    })
}

/// What probing changed, and what it could not see.
pub fn warnings(probe: &Probe) -> impl Iterator<Item = String> {
    let unchecked = probe.unchecked.iter().map(|unchecked| format!("unchecked: {unchecked}"));
    probe.caveats.iter().cloned().chain(unchecked)
}

impl CensusTab {
    pub(in crate::app) fn probe(&self) -> Option<&Arc<Probe>> {
        let (subject, probe) = self.probe.as_ref()?;
        (*subject == self.current).then_some(probe)
    }

    pub(super) fn probed_row(&self, probe: &Probe, row: usize) -> Row {
        let nodes = self.tree.items(row);
        if !nodes.iter().any(|&node| probe.has_run(node)) {
            return self.tree.row(row, Mark::new('-', Tone::Dim)).right("did not run", Tone::Dim);
        }
        let summaries = || nodes.iter().flat_map(|&node| made(probe, node));
        let mark = match summaries().find_map(Summary::fault) {
            Some(_) if probe.blame.is_some() => Mark::FAILED,
            // It reaches no output, as with the -inf of an attention mask.
            Some(_) => Mark::new('!', Tone::Dim),
            None if summaries().next().is_none() => Mark::UNKNOWN,
            None => Mark::NONE,
        };
        let magnitude = absmax(probe, nodes).map(brief).unwrap_or_default();
        let times = nodes.iter().filter_map(|&node| probe.times[node]);
        let time = times.reduce(|sum, time| sum + time).map(duration).unwrap_or_default();
        let line = self.tree.row(row, mark).right(magnitude, mark.tone);
        line.right(format!(" {time:>7}"), Tone::Dim)
    }

    pub(super) fn probe_rows(&self, probe: &Probe) -> Vec<Row> {
        let named = |node: NodeId| Row::named(self.graph().label(node), Tone::Plain).to(self.link(node));
        let mut rows = Row::section("First bad value", blamed(probe).map(named));
        rows.extend(Row::section("Fails at", probe.failure.iter().map(|failure| named(failure.path.node))));
        rows.extend(warnings(probe).map(Row::warning));
        rows.push(Row::heading("Largest magnitudes"));
        for (node, magnitude) in largest(probe) {
            rows.push(named(node).right(brief(magnitude), Tone::Plain));
        }
        rows.push(Row::heading("Slowest, unoptimised"));
        for (node, time) in slowest(probe) {
            rows.push(named(node).right(duration(time), Tone::Plain));
        }
        rows.push(Row::of("o leaves, and shows what folds", Tone::Dim).to(Link::Command("out".into())));
        rows
    }
}
