//! References for the values inside a graph, which are computed again from an invocation's recorded inputs.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    reference::{Reference, readings},
    watcher::{Wanted, Watcher},
};
use crate::{
    engine::{
        diagnose::diff::{
            Options,
            rerun::{RerunError, Site, as_recorded, open_graph, recorded_call},
            runs::{Gap, Role, Turn},
        },
        probe::ProberCache,
    },
    finding::listed,
    format::record::{Entry, Record},
    graph::operators::{MAIN, NodePath, Operators, ValueId},
    tensor::{Tensor, compare::Measure},
};

/// A record's graphs, opened when they are first needed, with the references that name their values.
pub struct Inner<'a> {
    record: &'a Record,
    graphs: BTreeMap<&'a str, Result<Arc<Operators>, RerunError>>,
    /// By component.
    wanted: BTreeMap<&'a str, Vec<Wanted>>,
}

pub enum Lookup {
    /// It will be compared.
    Found,
    /// It may name a value, but for this reason cannot be compared.
    Unchecked(String),
    Unknown,
}

impl<'a> Inner<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self {
            record,
            graphs: BTreeMap::new(),
            wanted: BTreeMap::new(),
        }
    }

    fn graph(&mut self, component: &'a str) -> Result<&Arc<Operators>, &RerunError> {
        let open = || open_graph(self.record, component);
        self.graphs.entry(component).or_insert_with(open).as_ref()
    }

    /// A key is a value's name, with `component.` before it and iterations after it as needed.
    pub fn look_up(&mut self, key: &str, tensor: &Tensor) -> Lookup {
        let mut unreadable = None;
        for reading in readings(key) {
            let mut found = Vec::new();
            for component in self.record.header.graphs.keys() {
                match self.graph(component) {
                    Ok(graph) => found.push((&**component, values_named(graph, component, reading.name))),
                    Err(why) => unreadable = Some(format!("it may be inside `{component}`, but {why}")),
                }
            }
            found.retain(|(_, values)| !values.is_empty());
            if let [(first, _), _, ..] = found[..] {
                let components = listed(found.iter().map(|(component, _)| component));
                return Lookup::Unchecked(format!("{components} each have that value; name it as `{first}.{key}`"));
            }
            if let Some((component, values)) = found.pop() {
                let reference = Reference::new(key, tensor, reading.iterations);
                self.wanted.entry(component).or_default().push(Wanted::new(reference, values));
                return Lookup::Found;
            }
        }
        unreadable.map_or(Lookup::Unknown, Lookup::Unchecked)
    }

    /// Runs the invocations that the references concern.
    pub fn compare(&mut self, options: &Options) -> Vec<Gap> {
        let record = self.record;
        let end = record.entries.len();
        let mut gaps = Vec::new();
        for (component, mut wanted) in std::mem::take(&mut self.wanted) {
            let Ok(graph) = self.graph(component) else { continue };
            let failure = compare_calls(record, component, graph, &mut wanted, options).err();
            let failure = failure.map(|why| format!("`{component}` could not be run again: {why}"));
            for Wanted { reference, doubt, .. } in wanted {
                match doubt.or_else(|| failure.clone()) {
                    Some(why) => gaps.push(Gap::new(end, Role::Inner, &reference.key, Measure::Unchecked(why))),
                    None => gaps.extend(reference.finish(end)),
                }
            }
        }
        gaps
    }

    /// Gives the outputs of an invocation their nodes and their turns, if its graph is at hand.
    pub fn place_outputs(&mut self, index: usize, gaps: &mut [Gap]) {
        let Some(Ok(graph)) = self.record.entries.get(index).map(|entry| self.graph(entry.graph())) else {
            return;
        };
        for gap in gaps.iter_mut().filter(|gap| gap.entry == index && gap.role == Role::Output) {
            let value = readings(&gap.name).find_map(|reading| graph.find(reading.name));
            if let Some(node) = value.and_then(|value| graph.producer(value)) {
                gap.site = Some(Site::of(graph, &NodePath { node, iterations: Vec::new() }));
                gap.turn = Turn { node: graph.nodes[node].turn, ..Turn::LAST };
            }
        }
    }
}

/// A value of the main graph hides those of its name further in.
fn values_named(graph: &Operators, component: &str, name: &str) -> Vec<ValueId> {
    let mut values = graph.values_named(name);
    let own = name.strip_prefix(component).and_then(|rest| rest.strip_prefix('.'));
    if values.is_empty()
        && let Some(own) = own
    {
        values = graph.values_named(own);
    }
    if values.first().is_some_and(|&value| graph.values[value].body == MAIN) {
        values.truncate(1);
    }
    values
}

/// The first call in each iteration; of a component that no loop calls, the first of all.
fn calls_of<'a>(record: &'a Record, component: &str) -> Vec<(usize, &'a Entry)> {
    let entries = record.entries.iter().enumerate();
    let mut calls: Vec<_> = entries.filter(|(_, entry)| entry.graph() == component).collect();
    let is_looped = calls.iter().any(|(_, entry)| entry.iteration.is_some());
    let mut seen = HashSet::new();
    calls.retain(|(_, entry)| entry.iteration.is_some() == is_looped && seen.insert(entry.iteration));
    calls
}

fn compare_calls(
    record: &Record,
    component: &str,
    graph: &Arc<Operators>,
    wanted: &mut [Wanted],
    options: &Options,
) -> Result<(), RerunError> {
    let mut watcher = Watcher::new(graph, wanted, options.tolerance);
    let mut probers = ProberCache::default();
    for (index, entry) in calls_of(record, component) {
        watcher.enter(index, entry);
        if !watcher.has_work() {
            continue;
        }
        let call = recorded_call(record, entry, graph)?;
        if !options.may_rerun {
            return Err(RerunError::NotAllowed);
        }
        let prober = probers.get(call.pins(), || call.exact_prober(&as_recorded(record, options.context)))?;
        prober.sweep_call(&call, &mut watcher).map_err(|failure| failure.error)?;
        for closed in &prober.closed {
            watcher.doubt_inside(closed.node, closed.why);
        }
    }
    Ok(())
}
