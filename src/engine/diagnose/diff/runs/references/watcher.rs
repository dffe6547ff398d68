//! Following a graph as it runs again, and comparing the values that references name.

use std::{collections::HashMap, ops::ControlFlow};

use super::reference::{Occurrence, Reference};
use crate::{
    engine::{
        diagnose::diff::runs::{Role, Site, Turn, side::Side},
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
    turns: HashMap<NodeId, usize>,
    tolerance: Tolerance,
    entry: usize,
    /// Of the workflow's loop.
    iteration: Option<u64>,
    steps: usize,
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
                } else if matches!(graph.values[value].source, Source::Input { .. })
                    && graph.values[value].readers.is_empty()
                {
                    wanted.doubt = Some("it is an input that no node reads".into());
                }
            }
        }
        Self {
            graph,
            wanted,
            by_value,
            turns: main_turns(graph),
            tolerance,
            entry: 0,
            iteration: None,
            steps: 0,
        }
    }

    /// Begins a call. A weight is the same in all, and needs no run.
    pub fn enter(&mut self, index: usize, entry: &Entry) {
        self.entry = index;
        self.iteration = entry.iteration;
        let is_weight = |value: &ValueId| matches!(self.graph.values[*value].source, Source::Initializer(_));
        let weights: Vec<_> = self.by_value.keys().copied().filter(is_weight).collect();
        for weight in weights {
            self.compare(weight, self.graph.stored(weight).ok(), None, Turn::FIRST, &[]);
            self.by_value.remove(&weight);
        }
    }

    pub fn has_work(&self) -> bool {
        let mut open = self.by_value.values().flatten().map(|&index| &self.wanted[index]);
        open.any(|wanted| wanted.doubt.is_none() && wanted.reference.concerns(self.iteration.as_slice()))
    }

    pub fn doubt_inside(&mut self, holder: NodeId, why: &str) {
        for wanted in self.wanted.iter_mut() {
            if wanted
                .values
                .iter()
                .any(|&value| holders_of(self.graph, value).contains(&holder))
            {
                wanted.doubt = Some(format!("it is inside {}, and {why}", self.graph.title(holder)));
            }
        }
    }

    /// `maker` is the run of the node that made it.
    fn compare(
        &mut self,
        value: ValueId,
        tensor: Option<&Tensor>,
        maker: Option<&NodePath>,
        turn: Turn,
        iterations: &[u64],
    ) {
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
            let name = &self.graph.values[value].name;
            let site = maker.map(|path| Site::of(self.graph, path));
            let occurrence = Occurrence {
                entry: self.entry,
                role: Role::Inner,
                name,
                site,
                turn,
                iterations,
            };
            wanted
                .reference
                .compare(occurrence, &Side::Tensor(tensor.clone()), self.tolerance);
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
            self.steps += 1;
            let outermost = graph.holders(path.node).first().copied().unwrap_or(path.node);
            let turn = Turn { node: self.turns[&outermost], step: self.steps };
            let depth = holders_of(graph, value)
                .into_iter()
                .filter(|&holder| graph.iterates(holder))
                .count();
            let iterations = [self.iteration.as_slice(), &path.iterations[..depth]].concat();
            let tensor = values.get(&value).or_else(|| graph.stored(value).ok());
            self.compare(value, tensor, graph.producer(value).map(|_| path), turn, &iterations);
        }
        ControlFlow::Continue(())
    }
}

/// The nodes that hold the value's body, outermost first.
fn holders_of(graph: &Operators, value: ValueId) -> Vec<NodeId> {
    let holder = graph.bodies[graph.values[value].body].holder();
    holder
        .into_iter()
        .flat_map(|holder| graph.holders(holder).into_iter().chain([holder]))
        .collect()
}

/// Inside a holder, whether anything that the outermost holder gives may be.
fn may_be_random(graph: &Operators, value: ValueId) -> bool {
    let roots = holders_of(graph, value)
        .first()
        .map_or(vec![value], |&holder| graph.nodes[holder].makes().collect());
    let needed = graph.needed_for(&roots, |_| false);
    graph
        .nodes
        .iter()
        .zip(needed)
        .any(|(node, is_needed)| is_needed && node.is_random)
}

pub fn main_turns(graph: &Operators) -> HashMap<NodeId, usize> {
    graph
        .main()
        .order
        .iter()
        .enumerate()
        .map(|(turn, &node)| (node, turn))
        .collect()
}
