//! A summary of every value in one invocation, and each operator's time.

use std::{collections::HashMap, ops::ControlFlow, time::Duration};

use typed_index_collections::{TiVec, ti_vec};

use super::{Blame, Call, Failure, OverflowSearch, ProbeError, Summary, Values, Visitor, blame::Tracker};
use crate::{
    engine::context::{Context, Settings},
    finding::Unchecked,
    graph::operators::{Flow, MAIN, NodeId, NodePath, ValueId},
    tensor::{Distance, Tensor},
};

pub struct Probe {
    pub call: Call,
    /// By value. `None` for a weight, and for what could not be seen.
    pub summaries: TiVec<ValueId, Option<Summary>>,
    /// By node. `None` if it did not run, as in a branch that was not taken.
    pub runs: TiVec<NodeId, Option<NodeRun>>,
    /// The most iterations that each `Loop` and `Scan` made in one run.
    pub iteration_counts: HashMap<NodeId, u64>,
    /// By node, over all its runs.
    pub times: TiVec<NodeId, Option<Duration>>,
    pub failure: Option<Box<Failure>>,
    /// If that is for a size fixed at export: the constant that holds it, and the same in words.
    pub fixed_by: Option<(ValueId, String)>,
    pub blame: Option<Blame>,
    /// What probing changed.
    pub caveats: Vec<String>,
    /// What it could not see.
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone)]
pub struct NodeRun {
    pub count: u64,
    /// The run whose values the summaries are of: the one that the call asks for, else the last.
    pub shown: Option<NodePath>,
}

struct Inspector<'a> {
    probe: Probe,
    tracker: Tracker<'a>,
}

impl Inspector<'_> {
    fn summarize(&mut self, path: &NodePath, values: &Values) {
        let probe = &mut self.probe;
        let graph = &probe.call.graph;
        let run = probe.runs[path.node].get_or_insert(NodeRun { count: 0, shown: None });
        run.count += 1;
        for (holder, iteration) in graph.loops_of(path) {
            let count = probe.iteration_counts.entry(holder).or_default();
            *count = (iteration + 1).max(*count);
        }
        if !probe.call.shows(path) {
            return;
        }
        run.shown = Some(path.clone());
        let operator = &graph.nodes[path.node];
        let is_body_input = |&value: &ValueId| graph.producer(value).is_none() && graph.values[value].body != MAIN;
        for value in operator.makes().chain(operator.reads().filter(is_body_input)) {
            let Some(tensor) = values.get(&value) else { continue };
            probe.summaries[value] = self.tracker.summary(value, values);
            if let Some(real) = probe.call.outputs.get(&value) {
                probe.caveats.extend(change(&graph.values[value].name, real, tensor));
            }
        }
    }
}

impl Visitor for Inspector<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        self.summarize(path, values);
        self.tracker.ran(path, values);
        ControlFlow::Continue(())
    }

    fn left(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        self.summarize(path, values);
        self.tracker.note_outputs(path, values);
        ControlFlow::Continue(())
    }

    fn copied(&mut self, flows: &[Flow]) {
        self.tracker.copied(flows);
    }

    fn stacked(&mut self, flow: Flow, iteration: u64, values: &Values) {
        self.tracker.stacked(flow, iteration, values);
    }
}

impl Probe {
    pub fn take(call: Call, context: &Context) -> Result<Self, ProbeError> {
        let graph = &call.graph;
        let folder = tempfile::tempdir().ok();
        let profile = folder.as_ref().map(|folder| folder.path().join("profile"));
        let mut prober = call.prober(&context.with_settings(Settings { profile, ..context.settings.clone() }))?;
        let tracker = Tracker::new(&call, prober.is_widened.clone());
        let mut inspector = Inspector { probe: Self::before_run(&call), tracker };
        let swept = prober.sweep_call(&call, &mut inspector);
        let Inspector { mut probe, tracker } = inspector;
        if let Err(failure) = swept {
            if failure.error.is_cancelled() {
                return Err(failure.error);
            }
            let misfit = prober.sizes.misfit(failure.path.node);
            probe.fixed_by = misfit.map(|misfit| (misfit.constant, prober.sizes.misfit_text(&misfit)));
            probe.failure = Some(failure);
        }

        if graph.nodes.iter().any(|node| node.is_random) {
            let caveat = "the graph draws random numbers, and the probe drew its own";
            probe.caveats.push(caveat.into());
        }
        probe.unchecked = prober.closed.iter().map(|closed| closed.unchecked(graph)).collect();
        let times = prober.sessions.into_times();
        probe.times = graph.nodes.keys().map(|node| times.get(&node).copied()).collect();
        probe.blame = tracker.blame();
        if probe.failure.is_none()
            && let Some(overflow) = OverflowSearch::default().find(&call, context)?
        {
            probe.blame = Some(match probe.blame {
                Some(shown) => shown.behind(overflow, graph),
                None => overflow,
            });
        }
        Ok(probe)
    }

    /// It has seen only the inputs.
    fn before_run(call: &Call) -> Self {
        let given = |value: ValueId| Some(Summary::of(call.inputs.get(&value)?, false));
        Self {
            call: call.clone(),
            summaries: call.graph.values.keys().map(given).collect(),
            runs: ti_vec![None; call.graph.nodes.len()],
            iteration_counts: HashMap::new(),
            times: TiVec::new(),
            failure: None,
            fixed_by: None,
            blame: None,
            caveats: Vec::new(),
            unchecked: Vec::new(),
        }
    }

    /// Probes again if need be, so that the summaries are of the iteration in which things went wrong.
    pub fn at_fault(self, context: &Context) -> Result<Self, ProbeError> {
        let Some(place) = self.place_of_fault() else {
            return Ok(self);
        };
        let were_iterations_chosen = !self.call.iterations.is_empty();
        if were_iterations_chosen || place.iterations.is_empty() {
            return Ok(self);
        }
        let iterations = self.call.graph.loops_of(place).collect();
        Self::take(Call { iterations, ..self.call }, context)
    }

    pub fn place_of_fault(&self) -> Option<&NodePath> {
        let blamed = self.blame.as_ref().and_then(|blame| blame.place.as_ref());
        blamed.or(self.failure.as_ref().map(|failure| &failure.path))
    }

    pub fn has_run(&self, node: NodeId) -> bool {
        self.runs[node].is_some()
    }

    /// The node that fails, with the shapes that reached it and any constant that fixed one.
    pub fn failure_text(&self) -> Option<String> {
        let path = &self.failure.as_ref()?.path;
        let graph = &self.call.graph;
        let operand = |value: ValueId| {
            let seen = self.summaries[value].as_ref().map(|summary| summary.type_text.clone());
            let stored = || {
                let tensor = graph.constant(value)?;
                Some(match tensor.elements_text(8) {
                    Some(elements) => format!("{tensor} = {elements}"),
                    None => tensor.to_string(),
                })
            };
            format!("`{}` {}", graph.values[value].name, stored().or(seen).unwrap_or_default())
        };
        let operands: Vec<_> = graph.nodes[path.node].reads().take(8).map(operand).collect();
        let mut text = format!("{} fails on {}", graph.path_title(path), operands.join(", "));
        text.extend(self.fixed_by.iter().map(|(_, cause)| format!("; {cause}")));
        Some(text)
    }

    /// Why nothing is blamed, although an output was not finite.
    pub fn doubt(&self) -> String {
        match &self.failure {
            Some(failure) => format!("the probe fails at {}: {}", self.call.graph.path_title(&failure.path), failure.error),
            None => "run operator by operator its outputs are finite, so the fault comes with an optimisation or a random draw; `bisect` finds the optimiser".into(),
        }
    }
}

/// Says how probing has changed an output, if it has.
fn change(name: &str, real: &Tensor, probed: &Tensor) -> Option<String> {
    let probed = &probed.cast(real.dtype());
    if probed.shape() != real.shape() {
        return Some(format!("probing changed the output `{name}` from {real} to {probed}"));
    }
    if !real.dtype().is_numeric() {
        return (real != probed).then(|| format!("probing runs unoptimised, and changed the output `{name}`"));
    }
    let distance = Distance::between(real, probed);
    (distance.max_absolute > 0.0)
        .then(|| format!("probing runs unoptimised, and changed the output `{name}`: {distance}"))
}
