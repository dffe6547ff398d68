//! Following a graph as it runs again, and comparing the values that references name.

use std::{collections::HashMap, ops::ControlFlow};

use super::reference::Reference;
use crate::{
    engine::{
        diagnose::diff::{
            rerun::Site,
            runs::{Gap, Role, Turn, side::Side},
        },
        probe::{Values, Visitor},
    },
    finding::listed,
    format::record::Entry,
    graph::operators::{NodeId, NodePath, Operators, Source, ValueId},
    tensor::{Digest, Tensor, compare::Tolerance},
};

/// A reference, and the values that it names.
pub struct Wanted {
    pub reference: Reference,
    /// More than one if several subgraphs or calls use the name.
    values: Vec<ValueId>,
    /// What each of several such values was, by its iterations, to tell whether the name is ambiguous.
    digests: HashMap<Vec<u64>, Digest>,
    /// Why the comparison cannot be trusted.
    pub doubt: Option<String>,
}

/// Compares the wanted values as a sweep comes by them.
pub struct Watcher<'a> {
    graph: &'a Operators,
    wanted: &'a mut [Wanted],
    /// Indices into `wanted`.
    by_value: HashMap<ValueId, Vec<usize>>,
    tolerance: Tolerance,
    entry: usize,
    /// Of the workflow's loop.
    iteration: Option<u64>,
    /// Of the value that was seen last. Weights are seen before any node has run.
    turn: Turn,
}

impl<'a> Watcher<'a> {
    pub fn new(graph: &'a Operators, wanted: &'a mut [Wanted], tolerance: Tolerance) -> Self {
        let mut by_value = HashMap::<_, Vec<_>>::new();
        let draws_numbers = graph.nodes.iter().any(|node| node.is_random);
        for (index, wanted) in wanted.iter_mut().enumerate() {
            for &value in &wanted.values {
                by_value.entry(value).or_default().push(index);
                if draws_numbers && may_be_random(graph, value) {
                    wanted.doubt = Some("it may depend on random numbers, which cannot be drawn again".into());
                } else if is_unread_input(graph, value) {
                    wanted.doubt = Some("it is an input that no node reads".into());
                }
            }
        }
        Self {
            graph,
            wanted,
            by_value,
            tolerance,
            entry: 0,
            iteration: None,
            turn: Turn::FIRST,
        }
    }

    /// Begins a call. A weight is the same in all, and needs no run.
    pub fn enter(&mut self, index: usize, entry: &Entry) {
        self.entry = index;
        self.iteration = entry.iteration;
        let is_weight = |value: &ValueId| matches!(self.graph.values[*value].source, Source::Initializer(_));
        let weights: Vec<_> = self.by_value.keys().copied().filter(is_weight).collect();
        for weight in weights {
            self.compare(weight, self.graph.stored(weight).ok(), None, &[]);
            self.by_value.remove(&weight);
        }
    }

    pub fn has_work(&self) -> bool {
        let mut open = self.by_value.values().flatten().map(|&index| &self.wanted[index]);
        open.any(|wanted| wanted.doubt.is_none() && wanted.reference.concerns(self.iteration.as_slice()))
    }

    pub fn doubt_inside(&mut self, holder: NodeId, why: &str) {
        for wanted in self.wanted.iter_mut() {
            let mut holders = wanted.values.iter().flat_map(|&value| holders_of(self.graph, value));
            if holders.any(|around| around == holder) {
                wanted.doubt = Some(format!("it is inside {}, and {why}", self.graph.title(holder)));
            }
        }
    }

    /// `maker` is the run of the node that made it.
    fn compare(&mut self, value: ValueId, tensor: Option<&Tensor>, maker: Option<&NodePath>, iterations: &[u64]) {
        for &index in &self.by_value[&value] {
            let wanted = &mut self.wanted[index];
            let Some(tensor) = tensor else {
                wanted.doubt = Some("it is of a type that we do not read".into());
                continue;
            };
            if wanted.is_ambiguous(iterations, tensor) {
                let names = listed(wanted.values.iter().map(|&value| self.graph.qualified_name(value)));
                wanted.doubt = Some(format!("several values have that name; use one of {names}"));
            }
            let gap = |measure| Gap {
                site: maker.map(|path| Site::of(self.graph, path)),
                turn: self.turn,
                ..Gap::new(self.entry, Role::Inner, &self.graph.values[value].name, measure)
            };
            let side = Side::Tensor(tensor.clone());
            wanted.reference.compare(&side, iterations, self.tolerance, gap);
        }
    }
}

impl Wanted {
    pub fn new(reference: Reference, values: Vec<ValueId>) -> Self {
        Self {
            reference,
            values,
            digests: HashMap::new(),
            doubt: None,
        }
    }

    fn is_ambiguous(&mut self, iterations: &[u64], tensor: &Tensor) -> bool {
        self.values.len() > 1
            && self.reference.concerns(iterations)
            && self.digests.entry(iterations.to_vec()).or_insert(*tensor.digest()) != tensor.digest()
    }
}

impl Visitor for Watcher<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let graph = self.graph;
        let operator = &graph.nodes[path.node];
        // No node makes the input of a body, so it is seen where it is read.
        let inputs = operator.reads().filter(|&value| graph.producer(value).is_none());
        for value in inputs.chain(operator.makes()) {
            if !self.by_value.contains_key(&value) {
                continue;
            }
            self.turn.node = graph.nodes[graph.outermost(path.node)].turn;
            self.turn.step += 1;
            let depth = holders_of(graph, value).filter(|&holder| graph.iterates(holder)).count();
            let iterations = [self.iteration.as_slice(), &path.iterations[..depth]].concat();
            let is_made = graph.producer(value).is_some();
            let tensor = values.get(&value).or_else(|| graph.stored(value).ok());
            self.compare(value, tensor, is_made.then_some(path), &iterations);
        }
        ControlFlow::Continue(())
    }
}

/// The nodes that hold the value's body, outermost first.
fn holders_of(graph: &Operators, value: ValueId) -> impl Iterator<Item = NodeId> {
    let holder = graph.bodies[graph.values[value].body].holder();
    holder.map(|holder| graph.holders(holder)).into_iter().flatten().chain(holder)
}

/// A sweep never comes by it.
fn is_unread_input(graph: &Operators, value: ValueId) -> bool {
    matches!(graph.values[value].source, Source::Input { .. }) && graph.values[value].readers.is_empty()
}

/// Inside a holder, whether anything that the outermost holder gives may be.
fn may_be_random(graph: &Operators, value: ValueId) -> bool {
    let roots = match holders_of(graph, value).next() {
        Some(outermost) => graph.nodes[outermost].makes().collect(),
        None => vec![value],
    };
    let is_needed = graph.needed_for(&roots, |_| false);
    graph.nodes.keys().any(|node| is_needed[node] && graph.nodes[node].is_random)
}
