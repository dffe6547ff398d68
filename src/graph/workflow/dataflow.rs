//! The workflow as a graph of operations, values and cells: who writes and who reads.

use std::collections::{BTreeSet, HashSet};

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, EdgeFiltered, EdgeRef, VisitMap, Visitable},
};

use super::plan::{Carry, Loop, OpKind, Plan, Producer, StepId, StepShape, ValueId};
use crate::format::workflow::{Cell, CellScope, Management, Recurrence};

#[derive(Clone, Copy, PartialEq)]
enum Vertex {
    /// An operation of the plan, which is a step or a part of a loop or branch.
    Op(usize),
    Value(ValueId),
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

#[derive(Default)]
struct Reached {
    ops: BTreeSet<usize>,
    values: HashSet<ValueId>,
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
        for value in plan.values.keys() {
            dataflow.graph.add_node(Vertex::Value(value));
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

    /// All that can be reached from the values. `follows` is given a vertex, an edge, and where that leads.
    fn reach(
        &self,
        values: Vec<ValueId>,
        direction: Direction,
        follows: impl Fn(Vertex, Edge, Vertex) -> bool,
    ) -> Reached {
        let mut pending: Vec<_> = values.into_iter().map(|value| self.value(value)).collect();
        let mut seen = self.graph.visit_map();
        let mut reached = Reached::default();
        while let Some(here) = pending.pop() {
            if !seen.visit(here) {
                continue;
            }
            match self.graph[here] {
                Vertex::Op(op) => reached.ops.insert(op),
                Vertex::Value(value) => reached.values.insert(value),
            };
            for edge in self.graph.edges_directed(here, direction) {
                let next = match direction {
                    Outgoing => edge.target(),
                    Incoming => edge.source(),
                };
                if follows(self.graph[here], *edge.weight(), self.graph[next]) {
                    pending.push(next);
                }
            }
        }
        reached
    }

    /// The steps at the far end of the value's edges, going through any copies.
    fn steps_around(&self, plan: &Plan, value: ValueId, direction: Direction) -> Vec<StepId> {
        let reached = self.reach(vec![value], direction, |from, _, _| matches!(from, Vertex::Value(_)));
        let steps: BTreeSet<_> = reached.ops.into_iter().map(|op| plan.ops[op].step).collect();
        steps.into_iter().collect()
    }

    /// The steps that compute what the value holds. For a cell, those are of its start and of its next value.
    pub fn writers(&self, plan: &Plan, value: ValueId) -> Vec<StepId> {
        self.steps_around(plan, value, Incoming)
    }

    /// The steps that use the value, or a cell or branch output that it is copied into.
    pub fn readers(&self, plan: &Plan, value: ValueId) -> Vec<StepId> {
        self.steps_around(plan, value, Outgoing)
    }

    /// Whether a run at this position may still use the value before it is computed anew.
    pub fn is_read_again(&self, plan: &Plan, position: usize, value: ValueId) -> bool {
        if position >= self.op_count {
            return false;
        }
        // Each commit checks a cell, and the server reads what `serving` names.
        let vertex = self.value(value);
        let is_cell = matches!(plan.values[value].producer, Producer::Cell(_));
        if is_cell || plan.serving.iter().any(|(_, read)| read.value == value) {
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
        self.reach(Vec::from_iter(values), Outgoing, |_, edge, _| edge != Edge::Precedes)
            .ops
    }

    /// The values that may differ from one iteration of the loop to the next. `is_random` is asked of operations.
    pub fn changing_in(&self, plan: &Plan, each: &Loop, is_random: impl Fn(usize) -> bool) -> HashSet<ValueId> {
        let body = each.test..each.exit;
        let updated = each.carries.iter().filter(|carry| carry.is_updated());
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
        let stays_in_body = |_, edge, next| match (edge, next) {
            (Edge::ReadBy, Vertex::Op(op)) => body.contains(&op),
            _ => matches!(edge, Edge::Writes | Edge::CopiedBy(_)),
        };
        self.reach(changing, Outgoing, stays_in_body).values
    }

    /// The cells that a loop updates, and that neither a step nor the server ever reads.
    pub fn unread_cells<'a>(&self, plan: &'a Plan) -> Vec<&'a Carry> {
        let of_steps = (0..self.op_count).flat_map(|op| reads(plan, op));
        let used = of_steps.chain(plan.serving.iter().map(|(_, read)| read.value)).collect();
        let is_copy = |_, edge, _| matches!(edge, Edge::CopiedBy(_));
        let read = self.reach(used, Incoming, is_copy).values;
        let is_local = |cell: &Cell| cell.management == Management::Workflow && cell.scope == CellScope::Invocation;
        let is_unread = |carry: &&Carry| is_local(&carry.cell) && carry.is_updated() && !read.contains(&carry.inside);
        plan.carries().filter(is_unread).collect()
    }
}

fn reads(plan: &Plan, op: usize) -> Vec<ValueId> {
    match &plan.ops[op].kind {
        OpKind::Invoke(invoke) => {
            let of_guards = invoke.guards.iter().flat_map(|guard| [guard.capacity, guard.logical_lengths]);
            let of_ports = invoke.inputs.iter().map(|(_, read)| read.value);
            of_ports.chain(of_guards.flatten()).collect()
        }
        OpKind::Emit(emit) => {
            let reads = emit.value.iter().chain(&emit.when).chain(&emit.valid_length);
            reads.map(|read| read.value).collect()
        }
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
