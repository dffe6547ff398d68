//! Probing every invocation of a run for the magnitudes that each operator reads and makes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    sync::Arc,
};

use super::{Headroom, Peak};
use crate::{
    engine::{
        census::Pins,
        context::Context,
        debugger::{Debugger, Unseen},
        probe::{Call, ProbeError, ProberCache, Values, Visitor},
        repair::KEEP_FROM,
    },
    finding::Unchecked,
    graph::{
        operators::{BodyId, NodeId, NodePath, Operators},
        workflow::ComponentId,
    },
    tensor::{Stats, counted},
};

#[derive(Default)]
pub struct HeadroomSurvey {
    components: BTreeMap<ComponentId, Peaks>,
    probers: BTreeMap<ComponentId, ProberCache<Pins>>,
    unseen: Unseen,
}

/// What is known so far of one component. It visits the nodes of its graph.
struct Peaks {
    component: String,
    graph: Arc<Operators>,
    by_node: BTreeMap<NodeId, Peak>,
    /// The holders whose insides were followed.
    opened: BTreeSet<NodeId>,
    /// Of the invocation that is being probed.
    iteration: Option<u64>,
    unchecked: Vec<Unchecked>,
    has_failed: bool,
}

impl HeadroomSurvey {
    /// Probes the last invocation, unless that has been done.
    pub fn observe(&mut self, debugger: &Debugger) {
        let Some((component, call)) = self.unseen.take_call(debugger) else {
            return;
        };
        let (name, _) = &debugger.program().plan.components[component];
        let peaks = self
            .components
            .entry(component)
            .or_insert_with(|| Peaks::new(name, &call.graph));
        peaks.iteration = debugger.now.last.as_ref().and_then(|done| done.iteration);
        peaks.probe(call, self.probers.entry(component).or_default(), debugger.context());
    }

    pub fn has_seen_invocation(&self) -> bool {
        self.unseen.has_taken_any()
    }

    pub fn finish(self, has_run_ended: bool) -> Headroom {
        let mut headroom = Headroom::default();
        let checks = &mut headroom.checks;
        if !has_run_ended {
            let rest = Unchecked::new("the rest of the run", "it did not reach its end");
            checks.unchecked.push(rest);
        }
        for peaks in self.components.into_values() {
            checks.passed += peaks.by_node.len();
            checks.unchecked.extend_from_slice(&peaks.unchecked);
            checks.unchecked.extend(peaks.skipped_bodies());
            for peak in peaks.by_node.into_values() {
                if peak.made > 0.0 || peak.read > 0.0 {
                    headroom.peaks.push(peak);
                } else {
                    headroom.idle.push(peak);
                }
            }
        }
        headroom.peaks.sort_by(|a, b| b.made.total_cmp(&a.made));
        headroom
    }
}

impl Peaks {
    fn new(component: &str, graph: &Arc<Operators>) -> Self {
        Self {
            component: component.into(),
            graph: graph.clone(),
            by_node: BTreeMap::new(),
            opened: BTreeSet::new(),
            iteration: None,
            unchecked: Vec::new(),
            has_failed: false,
        }
    }

    fn probe(&mut self, call: Call, prober: &mut ProberCache<Pins>, context: &Context) {
        let prober = match prober.get(call.pins(), || call.prober(&context.uncounted())) {
            Ok(prober) => prober,
            Err(error) => return self.note_failure(call.title, error),
        };
        if let Err(failure) = prober.sweep_call(&call, self) {
            let what = format!("{}, from {} on", call.title, call.graph.path_title(&failure.path));
            self.note_failure(what, failure.error);
        }
        prober.note_closed(&mut self.unchecked);
    }

    /// Only the first is kept, since every later invocation is likely to fail alike.
    fn note_failure(&mut self, what: String, error: ProbeError) {
        if !self.has_failed {
            self.unchecked.push(Unchecked::new(what, format!("the probe fails: {error}")));
        }
        self.has_failed = true;
    }

    /// The branches that were never taken, and the loops that never ran.
    fn skipped_bodies(&self) -> impl Iterator<Item = Unchecked> {
        let graph = &self.graph;
        let has_run = |node: NodeId| self.by_node.contains_key(&node) || self.opened.contains(&node);
        let if_skipped = move |&body: &BodyId| {
            let nodes = &graph.bodies[body].nodes;
            if nodes.len() == 0 || nodes.iter().any(has_run) {
                return None;
            }
            let what =
                format!("{} of {} in `{}`", counted(nodes.len(), "node"), self.component, graph.body_label(body));
            Some(Unchecked::new(what, "these inputs never lead there"))
        };
        let bodies = self.opened.iter().flat_map(|&holder| &graph.nodes[holder].bodies);
        bodies.filter_map(if_skipped)
    }
}

fn largest(tensors: &[Stats]) -> f64 {
    tensors.iter().map(Stats::absmax).fold(0.0, f64::max)
}

impl Visitor for Peaks {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let graph = &self.graph;
        let proto = graph.proto(path.node);
        let floats = |value| {
            let tensor = values.get(&value).or_else(|| graph.stored(value).ok())?;
            tensor.has_floats().then(|| *tensor.stats())
        };
        let operands: Vec<_> = graph.nodes[path.node].reads().filter_map(floats).collect();
        let results: Vec<_> = graph.nodes[path.node].makes().filter_map(floats).collect();
        let reads_finite = !operands.is_empty() && operands.iter().all(|stats| stats.nonfinite() == 0);
        // The logarithm of 0 is infinite in any type.
        let overflows = reads_finite && !proto.is("Log") && results.iter().any(|stats| stats.infinities > 0);
        let made = if overflows { f64::INFINITY } else { largest(&results) };

        let peak = self.by_node.entry(path.node).or_insert_with(|| Peak {
            component: self.component.clone(),
            node: graph.label(path.node),
            qualified: graph.qualified_label(path.node),
            is_named: !proto.name().is_empty(),
            op: proto.full_op(),
            iteration: self.iteration,
            within: graph.within(path),
            ..Peak::default()
        });
        peak.read = peak.read.max(largest(&operands));
        if made > peak.made {
            peak.made = made;
            peak.iteration = self.iteration;
            peak.within = graph.within(path);
        }
        // A node that reads a large value must be in float32 too, or the value would be rounded on its way in.
        peak.keep = peak.made.max(peak.read) >= KEEP_FROM;
        ControlFlow::Continue(())
    }

    /// A holder computes nothing itself.
    fn left(&mut self, path: &NodePath, _: &Values) -> ControlFlow<()> {
        self.opened.insert(path.node);
        ControlFlow::Continue(())
    }
}
