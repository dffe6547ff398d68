//! The workflow as a graph of operations, values and cells: who writes and who reads.

use std::collections::{BTreeSet, HashSet};

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, EdgeFiltered, EdgeRef},
};

use super::plan::{Carry, Loop, OpKind, Plan, Producer, StepId, StepShape, ValueId};
use crate::format::workflow::{CellScope, Management, Recurrence};

#[derive(Clone, Copy, PartialEq)]
enum Vertex {
    /// An operation of the plan, which is a step or a part of a loop or branch.
    Op(usize),
    Value(ValueId),
    Cell(ValueId),
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// From a value to an operation that uses its elements.
    ReadBy,
    /// From an operation to a value that it computes.
    Writes,
    /// From a value to one that this operation copies it into: a cell, or the output of a branch.
    CopiedBy(usize),
    /// From a loop's test or a branch to an operation that runs only if it says so.
    Controls,
    /// From an operation to one that may run right after it.
    Precedes,
}

pub struct Dataflow {
    /// The operations come first, and then the values, each in the plan's order.
    graph: DiGraph<Vertex, Edge>,
    op_count: usize,
}

impl Dataflow {
    pub fn of(plan: &Plan) -> Self {
        let mut dataflow = Self { graph: DiGraph::new(), op_count: plan.ops.len() };
        for op in 0..plan.ops.len() {
            dataflow.graph.add_node(Vertex::Op(op));
        }
        for (id, value) in plan.values.iter_enumerated() {
            let is_cell = matches!(value.producer, Producer::Cell(_));
            dataflow
                .graph
                .add_node(if is_cell { Vertex::Cell(id) } else { Vertex::Value(id) });
        }
        for op in 0..plan.ops.len() {
            dataflow.add_edges(plan, op);
        }
        dataflow
    }

    fn value(&self, value: ValueId) -> NodeIndex {
        NodeIndex::new(self.op_count + value.index())
    }

    fn add_edges(&mut self, plan: &Plan, op: usize) {
        let here = NodeIndex::new(op);
        for value in reads(plan, op) {
            self.graph.add_edge(self.value(value), here, Edge::ReadBy);
        }
        for value in writes(plan, op) {
            self.graph.add_edge(here, self.value(value), Edge::Writes);
        }
        for (from, to) in copies(plan, op) {
            self.graph.add_edge(self.value(from), self.value(to), Edge::CopiedBy(op));
        }
        if let Some(controller) = controller(plan, op) {
            self.graph.add_edge(NodeIndex::new(controller), here, Edge::Controls);
        }
        for next in successors(plan, op).into_iter().filter(|&next| next < self.op_count) {
            self.graph.add_edge(here, NodeIndex::new(next), Edge::Precedes);
        }
    }

    /// The operations at the far end of the value's edges, going through any copies.
    fn ops_around(&self, value: ValueId, direction: Direction) -> BTreeSet<usize> {
        let mut ops = BTreeSet::new();
        let mut seen = HashSet::from([self.value(value)]);
        let mut open = vec![self.value(value)];
        while let Some(vertex) = open.pop() {
            for other in self.graph.neighbors_directed(vertex, direction) {
                match self.graph[other] {
                    Vertex::Op(op) => _ = ops.insert(op),
                    _ if seen.insert(other) => open.push(other),
                    _ => {}
                }
            }
        }
        ops
    }

    /// The steps that compute what the value holds. For a cell, those are of its start and of its next value.
    pub fn writers(&self, plan: &Plan, value: ValueId) -> Vec<StepId> {
        steps_of(plan, self.ops_around(value, Incoming))
    }

    /// The steps that use the value, or a cell or branch output that it is copied into.
    pub fn readers(&self, plan: &Plan, value: ValueId) -> Vec<StepId> {
        steps_of(plan, self.ops_around(value, Outgoing))
    }

    /// Whether a run at this position may still use the value before it is computed anew.
    pub fn is_read_again(&self, plan: &Plan, position: usize, value: ValueId) -> bool {
        if position >= self.op_count {
            return false;
        }
        // Each commit checks a cell, and the server reads what `serving` names.
        let vertex = self.value(value);
        if matches!(self.graph[vertex], Vertex::Cell(_)) || plan.serving.iter().any(|(_, read)| read.value == value) {
            return true;
        }
        let users = self.touching_ops(vertex, Outgoing);
        let writers = self.touching_ops(vertex, Incoming);
        let until_written = EdgeFiltered::from_fn(&self.graph, |edge| {
            *edge.weight() == Edge::Precedes && !writers.contains(&edge.source().index())
        });
        let mut search = Dfs::new(&until_written, NodeIndex::new(position));
        std::iter::from_fn(|| search.next(&until_written)).any(|op| users.contains(&op.index()))
    }

    /// The operations that read or copy the value itself, or in the other direction fill it.
    fn touching_ops(&self, value: NodeIndex, direction: Direction) -> HashSet<usize> {
        let edges = self.graph.edges_directed(value, direction);
        let op_of = |edge: petgraph::graph::EdgeReference<Edge>| match *edge.weight() {
            Edge::CopiedBy(op) => op,
            Edge::ReadBy => edge.target().index(),
            _ => edge.source().index(),
        };
        edges.map(op_of).collect()
    }

    /// The operations whose results, or whether they run at all, depend on one of the values.
    pub fn affected_by(&self, values: impl IntoIterator<Item = ValueId>) -> BTreeSet<usize> {
        let starts = values.into_iter().map(|value| self.value(value)).collect();
        let reached = self.reach(starts, |edge, _| edge != Edge::Precedes);
        reached
            .filter_map(|vertex| if let Vertex::Op(op) = vertex { Some(op) } else { None })
            .collect()
    }

    /// The values that may differ from one iteration of the loop to the next. `is_random` is asked of operations.
    pub fn changing_in(&self, plan: &Plan, each: &Loop, is_random: impl Fn(usize) -> bool) -> HashSet<ValueId> {
        let body = each.test..each.exit;
        let updated = each.carries.iter().filter(|carry| carry.next.value != carry.inside);
        let mut changing: Vec<_> = updated.map(|carry| carry.inside).chain(each.iteration).collect();
        for op in body.clone() {
            match &plan.ops[op].kind {
                OpKind::Invoke(_) if is_random(op) => changing.extend(writes(plan, op)),
                OpKind::Dispatch(_) => changing.extend(writes(plan, op)),
                OpKind::Branch(branch) => changing.extend(branch.joins.iter().map(|&(value, _)| value)),
                OpKind::LoopEnter(inner) => {
                    let inner = &plan.loops[*inner];
                    changing.extend(inner.carries.iter().map(|carry| carry.inside).chain(inner.iteration));
                }
                _ => {}
            }
        }
        let starts = changing.into_iter().map(|value| self.value(value)).collect();
        let reached = self.reach(starts, |edge, target| match (edge, target) {
            (Edge::ReadBy, Vertex::Op(op)) => body.contains(&op),
            _ => matches!(edge, Edge::Writes | Edge::CopiedBy(_)),
        });
        let value_of = |vertex| match vertex {
            Vertex::Value(value) | Vertex::Cell(value) => Some(value),
            Vertex::Op(_) => None,
        };
        reached.filter_map(value_of).collect()
    }

    fn reach(&self, starts: Vec<NodeIndex>, follows: impl Fn(Edge, Vertex) -> bool) -> impl Iterator<Item = Vertex> {
        let followed = EdgeFiltered::from_fn(&self.graph, |edge| follows(*edge.weight(), self.graph[edge.target()]));
        let mut search = Dfs::empty(&followed);
        search.stack = starts;
        let reached: Vec<_> = std::iter::from_fn(|| search.next(&followed)).collect();
        reached.into_iter().map(|vertex| self.graph[vertex])
    }

    /// The cells that a loop updates, and that neither a step nor the server ever reads.
    pub fn unread_cells<'a>(&self, plan: &'a Plan) -> Vec<&'a Carry> {
        let mut read = HashSet::new();
        let of_steps = self.graph.edge_references().filter(|edge| *edge.weight() == Edge::ReadBy);
        let of_server = plan.serving.iter().map(|(_, read)| self.value(read.value));
        let mut open: Vec<_> = of_steps.map(|edge| edge.source()).chain(of_server).collect();
        while let Some(vertex) = open.pop() {
            if read.insert(vertex) {
                let sources = self.graph.neighbors_directed(vertex, Incoming);
                open.extend(sources.filter(|&source| !matches!(self.graph[source], Vertex::Op(_))));
            }
        }
        let is_local =
            |carry: &Carry| carry.cell.management == Management::Workflow && carry.cell.scope == CellScope::Invocation;
        let is_updated = |carry: &Carry| carry.next.value != carry.inside;
        plan.carries()
            .filter(|carry| is_local(carry) && is_updated(carry) && !read.contains(&self.value(carry.inside)))
            .collect()
    }
}

fn steps_of(plan: &Plan, ops: BTreeSet<usize>) -> Vec<StepId> {
    let steps: BTreeSet<_> = ops.into_iter().map(|op| plan.ops[op].step).collect();
    steps.into_iter().collect()
}

fn reads(plan: &Plan, op: usize) -> Vec<ValueId> {
    match &plan.ops[op].kind {
        OpKind::Invoke(invoke) => {
            let of_guards = invoke
                .guards
                .iter()
                .flat_map(|guard| [guard.capacity, guard.logical_lengths])
                .flatten();
            invoke.inputs.iter().map(|(_, read)| read.value).chain(of_guards).collect()
        }
        OpKind::Emit(emit) => [&emit.value, &emit.when, &emit.valid_length]
            .into_iter()
            .flatten()
            .map(|read| read.value)
            .collect(),
        OpKind::LoopEnter(index) => vec![plan.loops[*index].max_iterations.value],
        OpKind::LoopTest(index) => vec![plan.loops[*index].continue_when.value],
        OpKind::LoopCommit(index) => plan.loops[*index].carries.iter().flat_map(size_limits).collect(),
        OpKind::Branch(branch) => vec![branch.predicate.value],
        OpKind::Dispatch(dispatch) => dispatch.reads.clone(),
        OpKind::Join { .. } => Vec::new(),
    }
}

fn size_limits(carry: &Carry) -> Vec<ValueId> {
    match &carry.recurrence {
        Recurrence::Invariant => Vec::new(),
        Recurrence::Bounded { max, .. } => vec![max.value],
        Recurrence::Growing { increment, max, .. } => vec![increment.value, max.value],
    }
}

fn writes(plan: &Plan, op: usize) -> Vec<ValueId> {
    match &plan.ops[op].kind {
        OpKind::Invoke(invoke) => invoke.outputs.iter().map(|&(_, value)| value).collect(),
        OpKind::Dispatch(dispatch) => dispatch.writes.clone(),
        OpKind::LoopTest(index) => Vec::from_iter(plan.loops[*index].iteration),
        _ => Vec::new(),
    }
}

/// Each from one value to another.
fn copies(plan: &Plan, op: usize) -> Vec<(ValueId, ValueId)> {
    let carries = |index: usize| plan.loops[index].carries.iter();
    match &plan.ops[op].kind {
        OpKind::LoopEnter(index) => carries(*index).map(|carry| (carry.start().value, carry.inside)).collect(),
        OpKind::LoopTest(index) => carries(*index).map(|carry| (carry.inside, carry.after)).collect(),
        OpKind::LoopCommit(index) => carries(*index).map(|carry| (carry.next.value, carry.inside)).collect(),
        OpKind::Join { copies, .. } => copies.clone(),
        _ => Vec::new(),
    }
}

/// The nearest operation that decides whether this one runs.
fn controller(plan: &Plan, op: usize) -> Option<usize> {
    plan.ancestry(plan.ops[op].step).find_map(|step| {
        let info = &plan.steps[step];
        match info.shape {
            StepShape::Branch if op > info.ops.start => Some(info.ops.start),
            StepShape::Loop(index) if op > plan.loops[index].test => Some(plan.loops[index].test),
            // The limit is read as the loop is entered.
            StepShape::Loop(index) if op == plan.loops[index].test => Some(op - 1),
            _ => None,
        }
    })
}

fn successors(plan: &Plan, op: usize) -> Vec<usize> {
    match &plan.ops[op].kind {
        OpKind::LoopTest(index) => vec![op + 1, plan.loops[*index].exit],
        OpKind::LoopCommit(index) => vec![plan.loops[*index].test],
        OpKind::Branch(branch) => branch.arms.iter().map(|&(_, start)| start).collect(),
        OpKind::Dispatch(dispatch) => dispatch.targets.clone(),
        OpKind::Join { to, .. } => vec![*to],
        _ => vec![op + 1],
    }
}
