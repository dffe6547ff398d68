//! The Graph tab inside one invocation, where each node has its real values and its time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::CensusTab;
use crate::{
    app::{Link, Row, Tone},
    engine::probe::{Probe, Summary},
    graph::operators::NodeId,
    tensor::{brief, duration},
};

const RANKED: usize = 5;

pub fn made(probe: &Probe, node: NodeId) -> impl Iterator<Item = &Summary> {
    probe.call.graph.nodes[node]
        .makes()
        .filter_map(|value| probe.summaries[value].as_ref())
}

/// Of the floats that the nodes make.
fn absmax(probe: &Probe, nodes: &[NodeId]) -> Option<f64> {
    let floats = nodes
        .iter()
        .flat_map(|&node| made(probe, node))
        .filter(|summary| summary.is_float);
    floats
        .map(|summary| summary.stats.absmax())
        .filter(|largest| !largest.is_nan())
        .reduce(f64::max)
}

pub fn slowest(probe: &Probe) -> Vec<(NodeId, Duration)> {
    let mut times: Vec<_> = probe
        .times
        .iter_enumerated()
        .filter_map(|(node, time)| Some((node, (*time)?)))
        .collect();
    times.sort_by_key(|&(_, time)| Reverse(time));
    times.truncate(RANKED);
    times
}

pub fn fault_rows(probe: &Probe, node: NodeId) -> Vec<Row> {
    let blame = probe
        .blame
        .iter()
        .filter(|blame| blame.place.as_ref().is_some_and(|place| place.node == node));
    let failure = probe.failure.iter().filter(|failure| failure.path.node == node);
    let texts = blame
        .map(|blame| blame.text.clone())
        .chain(failure.map(|failure| format!("It fails: {}", failure.error)));
    let fixed_by = probe
        .fixed_by
        .iter()
        .filter(|_| probe.failure.as_ref().is_some_and(|failure| failure.path.node == node));
    texts
        .chain(fixed_by.map(|(_, text)| text.clone()))
        .map(|text| Row { is_heading: true, ..Row::prose(text, Tone::Bad) })
        .collect()
}

/// What probing changed, and what it could not see.
pub fn warnings(probe: &Probe) -> impl Iterator<Item = String> {
    probe
        .caveats
        .iter()
        .cloned()
        .chain(probe.unchecked.iter().map(|unchecked| format!("unchecked: {unchecked}")))
}

impl CensusTab {
    pub(in crate::app) fn probe(&self) -> Option<&Arc<Probe>> {
        self.probe
            .as_ref()
            .filter(|(subject, _)| *subject == self.current)
            .map(|(_, probe)| probe)
    }

    pub(super) fn probed_row(&self, probe: &Probe, row: usize) -> Row {
        let nodes = self.tree.items(row);
        let summaries = || nodes.iter().flat_map(|&node| made(probe, node));
        if !nodes.iter().any(|&node| probe.has_run(node)) {
            return self.tree.row(row, ('-', Tone::Dim)).right("did not run", Tone::Dim);
        }
        let is_nonfinite = summaries().any(|summary| summary.fault().is_some());
        let mark = if is_nonfinite && probe.blame.is_some() {
            ('✗', Tone::Bad)
        } else if is_nonfinite {
            // It reaches no output, as with the -inf of an attention mask.
            ('!', Tone::Dim)
        } else if summaries().next().is_none() {
            ('?', Tone::Dim)
        } else {
            (' ', Tone::Plain)
        };
        let time = nodes
            .iter()
            .filter_map(|&node| probe.times[node])
            .reduce(|sum, time| sum + time);
        let line = self
            .tree
            .row(row, mark)
            .right(absmax(probe, nodes).map(brief).unwrap_or_default(), mark.1);
        line.right(format!(" {:>7}", time.map(duration).unwrap_or_default()), Tone::Dim)
    }

    pub(super) fn probe_rows(&self, probe: &Probe) -> Vec<Row> {
        let (graph, mut rows) = (self.graph(), Vec::new());
        let named = |node: NodeId, figure: String| {
            Row::named(graph.label(node), Tone::Plain)
                .right(figure, Tone::Plain)
                .to(self.link(node))
        };
        let faults = probe
            .blame
            .iter()
            .filter_map(|blame| blame.place.as_ref())
            .map(|place| (place.node, "First bad value"));
        for (node, title) in faults.chain(probe.failure.iter().map(|failure| (failure.path.node, "Fails at"))) {
            rows.extend([Row::heading(title), named(node, String::new())]);
        }
        rows.extend(warnings(probe).map(|warning| Row::prose(warning, Tone::Warning)));
        let mut largest: Vec<_> = graph
            .order
            .iter()
            .filter(|&&node| !graph.nodes[node].is_holder())
            .filter_map(|&node| Some((node, absmax(probe, &[node])?)))
            .collect();
        largest.sort_by(|a, b| b.1.total_cmp(&a.1));
        rows.push(Row::heading("Largest magnitudes"));
        rows.extend(largest.into_iter().take(RANKED).map(|(node, size)| named(node, brief(size))));
        rows.push(Row::heading("Slowest, unoptimised"));
        rows.extend(slowest(probe).into_iter().map(|(node, time)| named(node, duration(time))));
        rows.push(Row::of("o leaves, and shows what folds", Tone::Dim).to(Link::Command("out".into())));
        rows
    }
}
