//! Visiting every node that runs, at any depth, in the order of execution.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
    sync::Arc,
};

use super::{Prober, Values, excerpt::can_be_given};
use crate::{
    engine::task::rules::RUN_INTERRUPTED,
    finding::{Finding, Unchecked},
    graph::operators::{NodeId, NodePath, Operators, ValueId},
};

/// A value that crosses into or out of a body, with no operator between.
#[derive(Clone, Copy)]
pub struct Flow {
    pub from: ValueId,
    pub to: ValueId,
}

/// In each method, `values` holds what the node read, weights aside, and what it made.
pub trait Visitor {
    /// An operator has run.
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()>;

    /// An `If`, a `Loop`, a `Scan` or a call has ended, and the nodes inside it have been visited.
    fn left(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        self.ran(path, values)
    }

    /// Whether [`replacements`](Self::replacements) may be for this node's outputs, so that its readers must wait.
    fn may_replace(&self, _node: NodeId) -> bool {
        false
    }

    /// Asked after each node: the values that its readers are to get in place of its own.
    fn replacements(&mut self) -> Values {
        Values::new()
    }

    /// The flows happen at once, as when a loop swaps two values.
    fn copied(&mut self, _flows: &[Flow]) {}

    /// One iteration's value becomes a part of a loop's output.
    fn stacked(&mut self, _flow: Flow, _iteration: u64, _values: &Values) {}
}

/// A visitor that takes a holder for one more node, which comes after the nodes inside it.
pub fn each_node(visit: impl FnMut(&NodePath, &Values) -> ControlFlow<()>) -> impl Visitor {
    struct EachNode<F>(F);

    impl<F: FnMut(&NodePath, &Values) -> ControlFlow<()>> Visitor for EachNode<F> {
        fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
            (self.0)(path, values)
        }
    }

    EachNode(visit)
}

/// The first node that could not be run.
#[derive(Clone)]
pub struct Failure {
    pub path: NodePath,
    pub finding: Finding,
}

/// A holder that ONNX Runtime ran whole.
#[derive(Clone)]
pub struct Closed {
    pub node: NodeId,
    pub why: &'static str,
}

impl Closed {
    pub fn unchecked(&self, graph: &Operators) -> Unchecked {
        Unchecked::new(format!("the nodes inside {}", graph.title(self.node)), self.why)
    }
}

/// Why a sweep, or the part of it inside one holder, ends early.
pub(super) enum Halt {
    /// The visitor has seen enough.
    Done,
    Failed(Box<Failure>),
    /// The holder cannot be followed, and must run whole.
    Closed(&'static str),
}

pub(super) struct Sweep<'a> {
    pub prober: &'a mut Prober,
    pub visitor: &'a mut dyn Visitor,
    pub graph: Arc<Operators>,
    pub values: Values,
    /// Of the loops that are running, outermost first.
    pub iterations: Vec<u64>,
}

impl Prober {
    /// Runs nodes of the main graph, and the nodes inside them, and shows each to the visitor.
    ///
    /// They run in batches whose values and weights fit the budget, and only what later nodes read is kept.
    pub fn sweep(&mut self, inputs: Values, nodes: &[NodeId], visitor: &mut dyn Visitor) -> Result<(), Box<Failure>> {
        let graph = self.graph.clone();
        let mut sweep = Sweep {
            prober: self,
            visitor,
            graph,
            values: inputs,
            iterations: Vec::new(),
        };
        match sweep.run_nodes(nodes, &[]) {
            Err(Halt::Failed(failure)) => Err(failure),
            _ => Ok(()),
        }
    }
}

impl Sweep<'_> {
    /// The nodes are of one body. Its values are dropped after their last reader, but for those in `kept`.
    pub fn run_nodes(&mut self, nodes: &[NodeId], kept: &[ValueId]) -> Result<(), Halt> {
        let graph = self.graph.clone();
        let mut last_readers = HashMap::new();
        for (position, &node) in nodes.iter().enumerate() {
            let operator = &graph.nodes[node];
            let own = operator
                .reads()
                .chain(operator.makes())
                .filter(|&value| graph.values[value].body == operator.body);
            last_readers.extend(own.map(|value| (value, position)));
        }
        let mut kept: HashSet<_> = kept.iter().copied().collect();
        if self.iterations.is_empty() {
            self.prober.progress.expect(nodes.len() as u64);
        }
        let mut done = 0;
        let mut longest_batch = usize::MAX;
        while done < nodes.len() {
            let rest = &nodes[done..];
            let is_last = |&node: &NodeId| self.visitor.may_replace(node) || graph.nodes[node].is_holder();
            let rest = &rest[..rest.iter().position(is_last).map_or(rest.len(), |last| last + 1)];
            let batch = &rest[..self.prober.batch_len(rest).min(longest_batch)];
            if !self.open_or_run(batch)? {
                // Closes in on the node that fails, so that all before it are seen.
                longest_batch = batch.len().div_ceil(2);
                continue;
            }
            self.values.extend(self.visitor.replacements());
            done += batch.len();
            if self.iterations.is_empty() {
                _ = self.prober.progress.advance(batch.len() as u64);
            }
            let operators = || batch.iter().map(|&node| &graph.nodes[node]);
            for operator in operators() {
                // What cannot be handed on is computed again by its readers, from these.
                if !operator.makes().all(|value| self.values.get(&value).is_some_and(can_be_given)) {
                    kept.extend(operator.reads().chain(operator.makes()));
                }
            }
            for value in operators().flat_map(|operator| operator.reads().chain(operator.makes())) {
                if last_readers.get(&value).is_some_and(|&last| last < done) && !kept.contains(&value) {
                    self.values.remove(&value);
                }
            }
        }
        Ok(())
    }

    /// Gives `false` if a batch of several nodes failed.
    fn open_or_run(&mut self, batch: &[NodeId]) -> Result<bool, Halt> {
        let first = batch[0];
        if self.graph.nodes[first].is_holder() {
            let depth = self.iterations.len();
            let opened = self.open(first);
            self.iterations.truncate(depth);
            match opened {
                Ok(()) => return proceed(self.visitor.left(&self.path(first), &self.values)).map(|()| true),
                Err(Halt::Closed(why)) => self.note_closed(first, why),
                Err(halt) => return Err(halt),
            }
        }
        match self.run_whole(batch) {
            Err(Halt::Failed(_)) if batch.len() > 1 && !self.prober.progress.interrupt.is_raised() => return Ok(false),
            ran => ran?,
        }
        for &node in batch {
            proceed(self.visitor.ran(&self.path(node), &self.values))?;
        }
        Ok(true)
    }

    fn note_closed(&mut self, node: NodeId, why: &'static str) {
        if self.prober.closed.iter().all(|closed| closed.node != node) {
            self.prober.closed.push(Closed { node, why });
        }
    }

    /// Leaves the nodes, and all inside them, to ONNX Runtime.
    pub fn run_whole(&mut self, batch: &[NodeId]) -> Result<(), Halt> {
        let wanted: Vec<_> = batch.iter().flat_map(|&node| self.graph.nodes[node].makes()).collect();
        wanted.iter().for_each(|value| _ = self.values.remove(value));
        let made = if wanted.is_empty() {
            Ok(Values::new())
        } else {
            self.prober.evaluate(&self.values, &wanted)
        };
        self.check_interrupt(batch[0])?;
        self.values.extend(made.map_err(|finding| self.failure(batch[0], finding))?);
        Ok(())
    }

    pub fn check_interrupt(&self, node: NodeId) -> Result<(), Halt> {
        if self.prober.progress.interrupt.is_raised() {
            return Err(self.failure(node, Finding::error(&RUN_INTERRUPTED, "probing was cancelled")));
        }
        Ok(())
    }

    fn failure(&self, node: NodeId, finding: Finding) -> Halt {
        Halt::Failed(Box::new(Failure { path: self.path(node), finding }))
    }

    fn path(&self, node: NodeId) -> NodePath {
        NodePath { node, iterations: self.iterations.clone() }
    }
}

fn proceed(flow: ControlFlow<()>) -> Result<(), Halt> {
    if flow.is_break() { Err(Halt::Done) } else { Ok(()) }
}
