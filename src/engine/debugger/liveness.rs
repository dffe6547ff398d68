//! Whether replacing a value at a position can change anything that follows.

use crate::{
    format::workflow::Recurrence,
    graph::workflow::{Carry, OpKind, Plan, Producer, ValueId},
};

/// Whether some path from the position reads the value before it is made anew.
pub fn is_read_again(plan: &Plan, position: usize, value: ValueId) -> bool {
    // Each commit reads a cell, and so does the copy that outlives its loop.
    let is_always_read = matches!(plan.values[value].producer, Producer::Cell(_))
        || plan.serving.iter().any(|(_, read)| read.value == value);
    let mut is_seen = vec![false; plan.ops.len()];
    let mut open = vec![position];
    while let Some(op) = open.pop() {
        if op >= plan.ops.len() || std::mem::replace(&mut is_seen[op], true) {
            continue;
        }
        if is_always_read || reads(plan, op).contains(&value) {
            return true;
        }
        if !writes(plan, op, value) {
            open.extend(successors(plan, op));
        }
    }
    false
}

fn reads(plan: &Plan, op: usize) -> Vec<ValueId> {
    match &plan.ops[op].kind {
        OpKind::Invoke(invoke) => {
            let of_guards = invoke.guards.iter().flat_map(|guard| [guard.capacity, guard.logical_lengths]).flatten();
            invoke.inputs.iter().map(|(_, read)| read.value).chain(of_guards).collect()
        }
        OpKind::Emit(emit) => {
            [&emit.value, &emit.when, &emit.valid_length].into_iter().flatten().map(|read| read.value).collect()
        }
        OpKind::LoopEnter(index) => {
            let each = &plan.loops[*index];
            let starts = each.carries.iter().map(|carry| carry.initial.as_ref().unwrap_or(&carry.initializer).value);
            starts.chain([each.max_iterations.value]).collect()
        }
        OpKind::LoopTest(index) => vec![plan.loops[*index].continue_when.value],
        OpKind::LoopCommit(index) => plan.loops[*index].carries.iter().flat_map(commit_reads).collect(),
        OpKind::Branch(branch) => vec![branch.predicate.value],
        OpKind::Join { copies, .. } => copies.iter().map(|&(from, _)| from).collect(),
    }
}

fn commit_reads(carry: &Carry) -> Vec<ValueId> {
    match &carry.recurrence {
        Recurrence::Invariant => vec![carry.next.value],
        Recurrence::Bounded { max, .. } => vec![carry.next.value, max.value],
        Recurrence::Growing { increment, max, .. } => vec![carry.next.value, increment.value, max.value],
    }
}

fn writes(plan: &Plan, op: usize, value: ValueId) -> bool {
    match &plan.ops[op].kind {
        OpKind::Invoke(invoke) => invoke.outputs.iter().any(|&(_, made)| made == value),
        OpKind::LoopTest(index) => plan.loops[*index].iteration == Some(value),
        OpKind::Join { copies, .. } => copies.iter().any(|&(_, to)| to == value),
        _ => false,
    }
}

fn successors(plan: &Plan, op: usize) -> Vec<usize> {
    match &plan.ops[op].kind {
        OpKind::LoopTest(index) => vec![op + 1, plan.loops[*index].exit],
        OpKind::LoopCommit(index) => vec![plan.loops[*index].test],
        OpKind::Branch(branch) => branch.arms.iter().map(|&(_, start)| start).collect(),
        OpKind::Join { to, .. } => vec![*to],
        _ => vec![op + 1],
    }
}
