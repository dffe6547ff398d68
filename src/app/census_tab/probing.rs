//! The Census tab inside one invocation, where each node has its real values and its time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::CensusTab;
use crate::{
    app::{App, Link, Pane, Row, Tone},
    engine::{
        jobs::Job,
        probe::{Call, Probe, Summary},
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
    let blame = probe.blame.iter().filter(|blame| blame.place.as_ref().is_some_and(|place| place.node == node));
    let failure = probe.failure.iter().filter(|failure| failure.path.node == node);
    let texts = blame
        .map(|blame| blame.text.clone())
        .chain(failure.map(|failure| format!("It fails: {}", failure.finding.message)));
    texts.map(|text| Row { is_heading: true, ..Row::prose(text, Tone::Bad) }).collect()
}

/// What probing changed, and what it could not see.
fn warnings(probe: &Probe) -> impl Iterator<Item = String> {
    probe.caveats.iter().cloned().chain(probe.unchecked.iter().map(|unchecked| format!("unchecked: {unchecked}")))
}

impl CensusTab {
    pub(in crate::app) fn probe(&self) -> Option<&Arc<Probe>> {
        self.probe.as_ref().filter(|(subject, _)| *subject == self.current).map(|(_, probe)| probe)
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
        let time = nodes.iter().filter_map(|&node| probe.times[node]).reduce(|sum, time| sum + time);
        let line = self.tree.row(row, mark).right(absmax(probe, nodes).map(brief).unwrap_or_default(), mark.1);
        line.right(format!(" {:>7}", time.map(duration).unwrap_or_default()), Tone::Dim)
    }

    pub(super) fn probe_rows(&self, probe: &Probe) -> Vec<Row> {
        let (graph, mut rows) = (self.graph(), Vec::new());
        let named = |node: NodeId, figure: String| {
            Row::of(graph.label(node), Tone::Plain).right(figure, Tone::Plain).to(self.link(node))
        };
        let faults =
            probe.blame.iter().filter_map(|blame| blame.place.as_ref()).map(|place| (place.node, "First bad value"));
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
        // Another iteration of the same invocation leaves the cursor where it is.
        let is_other_iteration = tab.probe().is_some() && std::mem::take(&mut tab.awaits_iteration);
        let seen = counted(probe.summaries.iter().flatten().count(), "value");
        let (message, tone) = match &probe.blame {
            Some(blame) => (format!("in {}, {}", probe.call.title, blame.text), Tone::Warning),
            None if is_bad || probe.failure.is_some() => (probe.doubt(), Tone::Warning),
            None => (format!("inside {}: {seen} seen; s steps, Enter opens, o leaves", probe.call.title), Tone::Plain),
        };
        let is_operator =
            |&node: &NodeId| probe.has_run(node) && !graph.proto(node).is("Constant") && !graph.nodes[node].is_holder();
        // Exporters put the arithmetic of shapes first, and the layers begin with the first float.
        let makes_float = |&node: &NodeId| made(&probe, node).any(|summary| summary.is_float);
        let operators = || graph.order.iter().copied().filter(is_operator);
        let first = operators().find(makes_float).or_else(|| operators().next()).or(graph.order.first().copied());
        let place = probe.place_of_fault().map(|path| path.node).or(first);
        let probe = Arc::new(probe);
        tab.probe = Some((subject, probe.clone()));
        if is_other_iteration {
            return Ok(());
        }
        warnings(&probe).for_each(|warning| self.say(warning, Tone::Warning));
        self.say(message, tone);
        self.cursors.remove(&Pane::Overview);
        self.follow(Link::Node(subject, place.ok_or("the graph has no operators")?))
    }

    /// Shows another iteration of the innermost loop around the selected node: `3`, `+1` or `-1`.
    pub(in crate::app) fn show_iteration(&mut self, text: &str) -> Result<(), String> {
        let probe = self.current_probe()?;
        let graph = &probe.call.graph;
        let node = self.selected_node().ok_or("select a node first")?;
        let run = probe.runs[node].as_ref().ok_or("this node did not run")?;
        let innermost = graph.holders(node).into_iter().rfind(|&holder| graph.iterates(holder));
        let innermost = innermost.ok_or("this node is in no Loop or Scan")?;
        let mut iterations = probe.call.iterations.clone();
        iterations.extend(run.shown.iter().flat_map(|path| graph.loops_of(path)));
        let number: i64 = text.parse().map_err(|_| format!("`{text}` is not the number of an iteration"))?;
        let from = if text.starts_with(['+', '-']) { iterations.get(&innermost).copied().unwrap_or(0) } else { 0 };
        let count = probe.iteration_counts.get(&innermost).copied().unwrap_or(0);
        let wanted = from.checked_add_signed(number).filter(|&wanted| wanted < count);
        let wanted = wanted
            .ok_or_else(|| format!("{} has iterations 0 to {}", graph.title(innermost), count.saturating_sub(1)))?;
        iterations.insert(innermost, wanted);
        self.say(format!("iteration {wanted} of {}", graph.title(innermost)), Tone::Plain);
        self.census_tab()?.awaits_iteration = true;
        self.start(Job::Probe(Call { iterations, ..probe.call.clone() }, self.preferences.settings.clone(), false));
        Ok(())
    }

    pub(in crate::app) fn watch_node(&mut self) -> Result<(), String> {
        let selected = match self.selected(self.focus()).and_then(|row| row.link) {
            Some(Link::Probed(value)) => Some(value),
            _ => None,
        };
        let node = self.selected_node();
        let tab = self.census_tab()?;
        let value =
            selected.or_else(|| tab.graph().nodes[node?].makes().next()).ok_or("select a node or a value first")?;
        let name = tab.graph().qualified_name(value);
        let component = tab.subjects[tab.current].component;
        let plan = &self.opened.package.as_ref().ok_or("there is no run here")?.plan;
        let component = &plan.components[component.unwrap_or(0)].0;
        self.watch_named(&format!("{component}:{name}"))
    }

    pub(in crate::app) fn open_stored(&mut self, value: ValueId) -> Result<(), String> {
        let tab = self.census_tab()?;
        let job = Job::StoredValues(tab.subjects[tab.current].graph.clone(), value);
        self.start(job);
        Ok(())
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

    /// In the order in which the nodes run, past the constants and the branches that were not taken.
    pub(in crate::app) fn step_node(&mut self, by: isize) -> Result<(), String> {
        let row = self.cursor(Pane::Nodes).selected;
        let tab = self.census_tab()?;
        let (graph, here) = (tab.graph(), tab.tree.items(row).first());
        let at = graph.order.iter().position(|node| Some(node) == here).unwrap_or(0);
        let onwards =
            std::iter::successors(Some(at), |at| at.checked_add_signed(by)).skip(1).map_while(|at| graph.order.get(at));
        let is_stop =
            |&node: &NodeId| !graph.proto(node).is("Constant") && tab.probe().is_none_or(|probe| probe.has_run(node));
        let next = onwards.copied().find(is_stop).ok_or("there is no further node")?;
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
        let probe = self.current_probe()?;
        let graph = &probe.call.graph;
        // Both branches of an If may have the name.
        let named = graph.values_named(name);
        let seen = named.iter().find(|&&value| probe.summaries[value].is_some());
        let value = seen.or(named.first()).copied().or_else(|| graph.nodes[graph.find_node(name)?].makes().next());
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
