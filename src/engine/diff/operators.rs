//! Inside the invocation at which two runs diverge: both graphs on the same inputs, value by value.
//!
//! Values are paired by name at any depth, and the nth time that a name is made with the nth time in the other graph.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    ops::ControlFlow,
};

use super::{
    Difference, Measure, Options, Rerun, Site, Tolerance,
    rerun::{RerunError, open_graph, recorded_call},
    spool::Spool,
};
use crate::{
    engine::probe::{Call, Flow, Prober, Values, Visitor, each_node},
    finding::Verdict,
    format::record::{Entry, Record},
    graph::operators::{NodePath, Operators, ValueId},
};

/// A value of the second graph that has a namesake in the first, and is not equal to it.
#[derive(Clone)]
pub struct OperatorGap {
    pub site: Site,
    pub value: String,
    pub measure: Measure,
    /// Its relative RMS error, less the largest among the compared values that it is computed from.
    pub added: f64,
}

impl Difference {
    pub(super) fn compare_operators(&mut self, a: &Record, b: &Record, options: &Options) {
        let entry = self.first().and_then(|gap| a.entries.get(gap.entry));
        let (Some(entry), Some(rerun)) = (entry, options.rerun) else { return };
        if let Err(why) = self.rank_operators([a, b], entry, rerun, options) {
            self.notes.push(format!("the operators were not compared: {why}"));
        }
    }

    fn rank_operators(
        &mut self,
        [record, other]: [&Record; 2],
        entry: &Entry,
        rerun: Rerun,
        options: &Options,
    ) -> Result<(), RerunError> {
        let a = recorded_call(record, entry, &open_graph(record, &entry.component)?)?;
        let b = recorded_call(record, entry, &open_graph(other, &entry.component)?)?;
        let mut prober = rerun.widening_prober(record, &a, options.progress)?;
        let spool = spool_shared_values(&mut prober, &a, &b.graph)?;
        self.note_blind_spots(&prober, &a.graph);

        prober = rerun.widening_prober(other, &b, options.progress)?;
        let mut ranker = Ranker::new(&b.graph, spool, options.tolerance);
        let swept = prober.sweep(b.inputs.clone(), &b.graph.main().order, &mut ranker);
        self.note_blind_spots(&prober, &b.graph);
        ranker.read_back?;
        // What differs before a node that fails still holds.
        self.culprit = ranker.culprit;
        self.ranking = ranker.worst.into_values().collect();
        self.ranking.sort_by(|a, b| b.added.total_cmp(&a.added));
        if [&a, &b].iter().any(|call| call.graph.nodes.iter().any(|node| node.is_random)) {
            self.notes.push("a graph draws random numbers, and drew new ones when its operators were compared".into());
        }
        Ok(swept?)
    }

    fn note_blind_spots(&mut self, prober: &Prober, graph: &Operators) {
        for unchecked in prober.closed.iter().map(|closed| closed.unchecked(graph)) {
            if !self.checks.unchecked.contains(&unchecked) {
                self.checks.add(unchecked.what, Verdict::Unchecked(unchecked.why));
            }
        }
    }
}

fn spool_shared_values(prober: &mut Prober, call: &Call, other: &Operators) -> Result<Spool, RerunError> {
    let graph = &call.graph;
    let their_names: HashSet<_> = other.values.iter().map(|value| &value.name).collect();
    let mut spool = Spool::new()?;
    let mut written = Ok(());
    let visit = |path: &NodePath, values: &Values| {
        let made =
            graph.nodes[path.node].makes().filter_map(|value| Some((&graph.values[value].name, values.get(&value)?)));
        written =
            made.filter(|(name, _)| their_names.contains(name)).try_for_each(|(name, tensor)| spool.put(name, tensor));
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    prober.sweep(call.inputs.clone(), &graph.main().order, &mut each_node(visit))?;
    written?;
    Ok(spool)
}

/// Follows the second graph as it runs.
struct Ranker<'a> {
    graph: &'a Operators,
    spool: Spool,
    tolerance: Tolerance,
    /// By value: its latest relative RMS error, measured or inherited.
    errors: Vec<f64>,
    culprit: Option<OperatorGap>,
    /// For each value, the run of it that added most.
    worst: BTreeMap<ValueId, OperatorGap>,
    read_back: io::Result<()>,
}

impl<'a> Ranker<'a> {
    fn new(graph: &'a Operators, spool: Spool, tolerance: Tolerance) -> Self {
        let errors = vec![0.0; graph.values.len()];
        Self { graph, spool, tolerance, errors, culprit: None, worst: BTreeMap::new(), read_back: Ok(()) }
    }

    fn compare(&mut self, path: &NodePath, value: ValueId, values: &Values, inherited: f64) -> io::Result<()> {
        let name = &self.graph.values[value].name;
        self.errors[value] = inherited;
        let (Some(ours), Some(theirs)) = (self.spool.take(name)?, values.get(&value)) else { return Ok(()) };
        // A quantised graph may give a float's name to its integers.
        if ours.dtype().is_float() != theirs.dtype().is_float() {
            return Ok(());
        }
        let measure = Measure::of(&ours, theirs, self.tolerance);
        self.errors[value] = match &measure {
            Measure::Equal => 0.0,
            other => other.distance().map_or(inherited, |distance| distance.relative()),
        };
        let added = self.errors[value] - inherited;
        let gap = || OperatorGap {
            site: Site::of(self.graph, path),
            value: name.to_string(),
            measure: measure.clone(),
            added,
        };
        if self.culprit.is_none() && measure.parts() {
            self.culprit = Some(gap());
        }
        if added > self.worst.get(&value).map_or(0.0, |worst| worst.added) {
            self.worst.insert(value, gap());
        }
        Ok(())
    }

    /// `inherited` gives the error that each output would have if the node added none.
    fn visit(
        &mut self,
        path: &NodePath,
        values: &Values,
        inherited: impl Fn(&Self, ValueId) -> f64,
    ) -> ControlFlow<()> {
        let graph = self.graph;
        self.read_back = graph.nodes[path.node]
            .makes()
            .try_for_each(|value| self.compare(path, value, values, inherited(self, value)));
        if self.read_back.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn largest_read(&self, path: &NodePath) -> f64 {
        self.graph.nodes[path.node].reads().map(|value| self.errors[value]).fold(0.0, f64::max)
    }
}

impl Visitor for Ranker<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let read = self.largest_read(path);
        self.visit(path, values, |_, _| read)
    }

    /// The error that came out of the body is not the holder's own.
    fn left(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let read = self.largest_read(path);
        self.visit(path, values, |ranker, value| ranker.errors[value].max(read))
    }

    fn copied(&mut self, flows: &[Flow]) {
        let errors: Vec<_> = flows.iter().map(|flow| self.errors[flow.from]).collect();
        flows.iter().zip(errors).for_each(|(flow, error)| self.errors[flow.to] = error);
    }

    fn stacked(&mut self, flow: Flow, iteration: u64, _: &Values) {
        let so_far = if iteration == 0 { 0.0 } else { self.errors[flow.to] };
        self.errors[flow.to] = so_far.max(self.errors[flow.from]);
    }
}
