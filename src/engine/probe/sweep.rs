//! Visiting every node that runs, at any depth, in the order of execution.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
};

use super::{Call, Failure, ProbeError, Prober, Values, evaluation::can_be_given};
use crate::{
    finding::Unchecked,
    graph::operators::{Flow, NodeId, NodePath, Operator, Operators, ValueId},
    tensor::Tensor,
};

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

/// A visitor's answer.
pub fn stop_if(has_seen_enough: bool) -> ControlFlow<()> {
    if has_seen_enough {
        ControlFlow::Break(())
    } else {
        ControlFlow::Continue(())
    }
}

/// The values at hand that the node has made.
pub fn made_by<'v>(node: &Operator, values: &'v Values) -> impl Iterator<Item = (ValueId, &'v Tensor)> {
    node.makes().filter_map(|value| Some((value, values.get(&value)?)))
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
    pub graph: &'a Operators,
    pub values: Values,
    /// Of the loops that are running, outermost first.
    pub iterations: Vec<u64>,
}

impl Prober {
    /// [Sweeps](Self::sweep) the whole graph, on the inputs of a call of it.
    pub fn sweep_call(&mut self, call: &Call, visitor: &mut dyn Visitor) -> Result<(), Box<Failure>> {
        self.sweep(call.inputs.clone(), &call.graph.main().order, visitor)
    }

    /// Runs nodes of the main graph, and the nodes inside them, and shows each to the visitor.
    ///
    /// They run in batches whose values and weights fit the budget, and only what later nodes read is kept.
    pub fn sweep(&mut self, inputs: Values, nodes: &[NodeId], visitor: &mut dyn Visitor) -> Result<(), Box<Failure>> {
        let graph = self.graph.clone();
        let mut sweep = Sweep {
            prober: self,
            visitor,
            graph: &graph,
            values: inputs,
            iterations: Vec::new(),
        };
        match sweep.run_nodes(nodes, &[]) {
            Err(Halt::Failed(failure)) => Err(failure),
            _ => Ok(()),
        }
    }
}

/// How long the values of one body are needed.
struct Lifetimes {
    /// The position of the last node that reads or makes each.
    last_uses: HashMap<ValueId, usize>,
    kept: HashSet<ValueId>,
}

impl Lifetimes {
    fn of(graph: &Operators, nodes: &[NodeId], kept: &[ValueId]) -> Self {
        let mut last_uses = HashMap::new();
        for (position, &node) in nodes.iter().enumerate() {
            let operator = &graph.nodes[node];
            let own = operator.touches().filter(|&value| graph.values[value].body == operator.body);
            last_uses.extend(own.map(|value| (value, position)));
        }
        Self { last_uses, kept: kept.iter().copied().collect() }
    }

    /// `done` counts the nodes that have run, with those of the batch.
    fn drop_unneeded(&mut self, graph: &Operators, batch: &[NodeId], done: usize, values: &mut Values) {
        let operators = || batch.iter().map(|&node| &graph.nodes[node]);
        for operator in operators() {
            // What cannot be handed on is computed again by its readers, from these.
            if !operator.makes().all(|value| values.get(&value).is_some_and(can_be_given)) {
                self.kept.extend(operator.touches());
            }
        }
        for value in operators().flat_map(|operator| operator.touches()) {
            if self.last_uses.get(&value).is_some_and(|&last| last < done) && !self.kept.contains(&value) {
                values.remove(&value);
            }
        }
    }
}

impl Sweep<'_> {
    /// The nodes are of one body. Its values are dropped after their last reader, but for those in `kept`.
    pub fn run_nodes(&mut self, nodes: &[NodeId], kept: &[ValueId]) -> Result<(), Halt> {
        let mut lifetimes = Lifetimes::of(self.graph, nodes, kept);
        let is_counted = self.iterations.is_empty();
        if is_counted {
            self.prober.progress.expect(nodes.len() as u64);
        }
        let mut done = 0;
        let mut longest_batch = usize::MAX;
        while done < nodes.len() {
            let batch = self.next_batch(&nodes[done..], longest_batch);
            if !self.open_or_run(batch)? {
                // Closes in on the node that fails, so that all before it are seen.
                longest_batch = batch.len().div_ceil(2);
                continue;
            }
            self.values.extend(self.visitor.replacements());
            done += batch.len();
            if is_counted {
                // Running the next batch notices a cancellation, and has a node to name.
                _ = self.prober.progress.advance(batch.len() as u64);
            }
            lifetimes.drop_unneeded(self.graph, batch, done, &mut self.values);
        }
        Ok(())
    }

    fn next_batch<'n>(&self, rest: &'n [NodeId], longest: usize) -> &'n [NodeId] {
        let ends_batch = |&node: &NodeId| self.visitor.may_replace(node) || self.graph.nodes[node].is_holder();
        let candidates = rest.split_inclusive(ends_batch).next().unwrap_or_default();
        &rest[..self.prober.batch_len(candidates).min(longest)]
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
                Err(Halt::Closed(why)) => self.close(first, why),
                Err(halt) => return Err(halt),
            }
        }
        match self.run_whole(batch) {
            Err(Halt::Failed(failure)) if batch.len() > 1 && !failure.error.is_cancelled() => return Ok(false),
            ran => ran?,
        }
        for &node in batch {
            proceed(self.visitor.ran(&self.path(node), &self.values))?;
        }
        Ok(true)
    }

    fn close(&mut self, node: NodeId, why: &'static str) {
        if self.prober.closed.iter().all(|closed| closed.node != node) {
            self.prober.closed.push(Closed { node, why });
        }
    }

    /// Leaves the nodes, and all inside them, to ONNX Runtime.
    pub fn run_whole(&mut self, batch: &[NodeId]) -> Result<(), Halt> {
        let wanted: Vec<_> = batch.iter().flat_map(|&node| self.graph.nodes[node].makes()).collect();
        if wanted.is_empty() {
            return self.check_cancelled(batch[0]);
        }
        for value in &wanted {
            self.values.remove(value);
        }
        let made = self.prober.evaluate(&self.values, &wanted);
        self.check_cancelled(batch[0])?;
        self.values.extend(made.map_err(|error| self.failure(batch[0], error))?);
        Ok(())
    }

    pub fn check_cancelled(&self, node: NodeId) -> Result<(), Halt> {
        let checked = self.prober.progress.check_cancelled();
        checked.map_err(|cancelled| self.failure(node, cancelled.into()))
    }

    fn failure(&self, node: NodeId, error: ProbeError) -> Halt {
        Halt::Failed(Box::new(Failure { path: self.path(node), error }))
    }

    fn path(&self, node: NodeId) -> NodePath {
        NodePath { node, iterations: self.iterations.clone() }
    }
}

fn proceed(flow: ControlFlow<()>) -> Result<(), Halt> {
    if flow.is_break() { Err(Halt::Done) } else { Ok(()) }
}
