//! Going into an invocation, moving among its operators, and leaving it.

use std::sync::Arc;

use super::{
    CensusTab,
    probing::{made, slowest, warnings},
};
use crate::{
    app::{Acted, Level, Link, Pane, Shell, TabState, shell::Refusal},
    engine::{
        background::jobs::Job,
        probe::{Call, Probe},
    },
    graph::operators::NodeId,
    tensor::{counted, duration},
};

/// Exporters put the arithmetic of shapes first, and the layers begin with the first float.
fn first_of_interest(probe: &Probe) -> Option<NodeId> {
    let graph = &probe.call.graph;
    let is_operator =
        |&node: &NodeId| probe.has_run(node) && !graph.proto(node).is("Constant") && !graph.nodes[node].is_holder();
    let operators = || graph.order.iter().copied().filter(is_operator);
    let first_float = operators().find(|&node| made(probe, node).any(|summary| summary.is_float));
    first_float.or_else(|| operators().next()).or(graph.order.first().copied())
}

impl CensusTab {
    pub fn take_probe(&mut self, probe: Probe, shell: &mut Shell) -> Acted {
        let failure = probe.failure_text();
        self.enter(probe, failure, shell)
    }

    /// Takes the probe of the invocation that made the first NaN or infinity.
    pub fn take_nonfinite_probe(&mut self, probe: Probe, shell: &mut Shell) -> Acted {
        let doubt = probe.blame.is_none().then(|| probe.doubt());
        self.enter(probe, doubt, shell)
    }

    /// `warning` is said if the probe blames no operator.
    fn enter(&mut self, probe: Probe, warning: Option<String>, shell: &mut Shell) -> Acted {
        let mut graphs = self.subjects.iter().map(|subject| &subject.graph);
        let subject = graphs.position(|graph| Arc::ptr_eq(graph, &probe.call.graph));
        let subject = subject.ok_or("the graph has been read again")?;
        // Another iteration of the same invocation leaves the cursor where it is.
        let is_other_iteration = self.probe().is_some() && std::mem::take(&mut self.awaits_iteration);
        let probe = Arc::new(probe);
        self.probe = Some((subject, probe.clone()));
        if is_other_iteration {
            return Ok(());
        }
        let title = &probe.call.title;
        let blame = probe.blame.as_ref().map(|blame| format!("in {title}, {}", blame.text));
        warnings(&probe).for_each(|warning| shell.say(Level::Warning, warning));
        if let Some(warning) = blame.or(warning) {
            shell.say(Level::Warning, warning);
        } else {
            let seen = counted(probe.summaries.iter().flatten().count(), "value");
            shell.say(Level::Info, format!("inside {title}: {seen} seen; s steps, Enter opens, o leaves"));
        }
        shell.forget_cursors(&[Pane::Overview]);
        let at_fault = probe.place_of_fault().map(|path| path.node);
        let node = at_fault.or_else(|| first_of_interest(&probe));
        self.go_to_node(subject, node.ok_or("the graph has no operators")?, shell)
    }

    /// Shows another iteration of the innermost loop around the selected node: `3`, `+1` or `-1`.
    pub fn show_iteration(&mut self, text: &str, shell: &mut Shell) -> Acted {
        let probe = self.current_probe()?;
        let graph = &probe.call.graph;
        let node = self.selected_node(shell).ok_or("select a node first")?;
        let run = probe.runs[node].as_ref().ok_or("this node did not run")?;
        let innermost = graph.holders(node).into_iter().rfind(|&holder| graph.iterates(holder));
        let innermost = innermost.ok_or("this node is in no Loop or Scan")?;
        let mut iterations = probe.call.iterations.clone();
        iterations.extend(run.shown.iter().flat_map(|path| graph.loops_of(path)));
        let not_a_number = |_| format!("`{text}` is not the number of an iteration");
        let number: i64 = text.parse().map_err(not_a_number)?;
        let from = match iterations.get(&innermost) {
            Some(&shown) if text.starts_with(['+', '-']) => shown,
            _ => 0,
        };
        let count = probe.iteration_counts.get(&innermost).copied().unwrap_or(0);
        let Some(wanted) = from.checked_add_signed(number).filter(|&wanted| wanted < count) else {
            return Err(format!("{} has iterations 0 to {}", graph.title(innermost), count.saturating_sub(1)).into());
        };
        iterations.insert(innermost, wanted);
        shell.say(Level::Info, format!("iteration {wanted} of {}", graph.title(innermost)));
        self.awaits_iteration = true;
        shell.start(Job::Probe(Call { iterations, ..probe.call.clone() }));
        Ok(())
    }

    fn selected_value_name(&self, shell: &Shell) -> Result<String, Refusal> {
        let value = match self.selected_row(shell.focus, shell).and_then(|row| row.link) {
            Some(Link::Probed(value)) => Some(value),
            _ => self.selected_node(shell).and_then(|node| self.first_result(node)),
        };
        Ok(self.graph().qualified_name(value.ok_or("select a node or a value first")?))
    }

    pub(super) fn offer_fork(&self, shell: &mut Shell) -> Acted {
        self.current_probe()?;
        shell.offer(&format!("fork {}=", self.selected_value_name(shell)?));
        Ok(())
    }

    pub(super) fn watch_node(&self, shell: &mut Shell) -> Acted {
        let name = self.selected_value_name(shell)?;
        shell.follow(Link::Watch(self.subjects[self.current].component.unwrap_or_default(), name));
        Ok(())
    }

    pub(super) fn current_probe(&self) -> Result<Arc<Probe>, Refusal> {
        let probe = self.probe().cloned();
        Ok(probe.ok_or("no invocation is being probed; i in the Run tab goes into one")?)
    }

    pub fn leave_probe(&mut self) {
        self.probe = None;
    }

    pub fn step_out(&mut self, shell: &mut Shell) -> Acted {
        self.current_probe()?;
        self.leave_probe();
        shell.go_to(Pane::Steps, shell.selected(Pane::Steps));
        Ok(())
    }

    /// In the order in which the nodes run, past the constants and the branches that were not taken.
    pub(super) fn step_node(&mut self, by: isize, shell: &mut Shell) -> Acted {
        let graph = self.graph();
        let here = self.tree.items(shell.selected(Pane::Nodes)).first();
        let at = graph.order.iter().position(|node| Some(node) == here).unwrap_or(0);
        let onwards = (1..).map_while(|count: isize| graph.order.get(at.checked_add_signed(by * count)?));
        let is_stop =
            |&node: &NodeId| !graph.proto(node).is("Constant") && self.probe().is_none_or(|probe| probe.has_run(node));
        let next = onwards.copied().find(is_stop).ok_or("there is no further node")?;
        shell.viewer = None;
        self.select_node(next, shell)
    }

    /// By a value's name, or by a node's for its first output.
    pub fn probe_named(&self, name: &str, shell: &mut Shell) -> Acted {
        let probe = self.current_probe()?;
        let graph = &probe.call.graph;
        // Both branches of an If may have the name.
        let named = graph.values_named(name);
        let seen = named.iter().find(|&&value| probe.summaries[value].is_some());
        let value = seen.or(named.first()).copied();
        let value = value.or_else(|| self.first_result(graph.find_node(name)?));
        let value = value.ok_or_else(|| format!("there is no value or node `{name}`; Tab completes"))?;
        shell.follow(match graph.stored(value) {
            Ok(weight) => Link::Unmeasured(name.into(), weight.clone()),
            Err(_) => Link::Probed(value),
        });
        Ok(())
    }

    pub fn say_times(&self, shell: &mut Shell) -> Acted {
        let probe = self.current_probe()?;
        let timed = |(node, time)| format!("{} {}", probe.call.graph.label(node), duration(time));
        let times: Vec<_> = slowest(&probe).into_iter().map(timed).collect();
        shell.say(Level::Info, format!("slowest: {}", times.join(", ")));
        Ok(())
    }
}
