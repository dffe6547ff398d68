//! One node: the facts of its outputs, its guard, and what holds it back or else its values.

use std::cmp::Reverse;

use super::{
    Coverage, Ruling, Status,
    fact::{Blocker, Content, Dependence, Fact, Inferred, Lack, Shape, complete, require},
    folding::{Budget, Unfolded, fold},
    op::{Layout, MAX_PARTS, Op},
    partial,
    registry::{Entry, Kernel, Unregistered},
};
use crate::{
    graph::operators::ValueId,
    tensor::{Scalar, Tensor, dims},
};

/// Of one node, as of a `Split`.
const MAX_OUTPUTS: usize = 8192;

/// What keeps a node from folding.
struct Hold {
    dependence: Dependence,
    blocker: Blocker,
    /// The operand through which the blocker reaches the node.
    via: Option<ValueId>,
    distance: usize,
}

impl Hold {
    /// One that arises at the node itself.
    fn own(dependence: Dependence, blocker: Blocker) -> Self {
        Self { dependence, blocker, via: None, distance: 0 }
    }

    fn status(&self, op: &Op) -> Status {
        match self.dependence {
            Dependence::Runtime => Status::Runtime,
            Dependence::Symbolic => Status::Symbolic,
            Dependence::Invariant if self.blocker == Blocker::Refused(op.id) => Status::Refused,
            Dependence::Invariant => Status::Blocked,
        }
    }
}

/// Gives a fact for each of the node's outputs.
pub fn judge(op: &Op, entry: Result<&Entry, Unregistered>, budget: &mut Budget) -> (Ruling, Vec<Fact>) {
    let shapes = match &entry {
        Ok(entry) if is_within_bounds(op) => (entry.shapes)(op).and_then(|shapes| checked(op, shapes)),
        _ => op.beyond_the_rule(),
    };
    let mut facts = output_facts(op, entry.as_ref().ok().copied(), &shapes);
    let mut ruling = Ruling::new(Status::Folded);
    if let Err(Lack::Invalid(why)) = &shapes {
        ruling.fault = Some(why.clone());
    }

    let entry = entry.and_then(|entry| match &entry.kernel {
        Some(kernel) => Ok((entry, kernel)),
        None => Err(Unregistered::NoKernel(op.node().full_op())),
    });
    let blocked = |blocker| Some(Hold::own(Dependence::Invariant, blocker));
    let refused = ruling.fault.is_some().then_some(Blocker::Refused(op.id));
    let held = match entry {
        Err(why) => {
            ruling.coverage = Coverage::Unregistered(why);
            hold(op, None).or(blocked(refused.unwrap_or(Blocker::Unregistered(op.id))))
        }
        Ok((entry, kernel)) => {
            let layout = shapes.and_then(|_| guard(op, entry, kernel, &facts));
            if let Err(lack) = &layout {
                ruling.coverage = Coverage::GuardNotTrue(lack.clone());
            }
            match (hold(op, Some(kernel)), layout) {
                (Some(held), _) => follow_parts(op, kernel, held, &mut facts),
                (None, Err(lack)) => blocked(refused.unwrap_or(blocker_of(op, &lack))),
                (None, Ok(layout)) => match fold(op, entry, kernel, &layout, budget) {
                    Ok(folded) => return (ruling, folded),
                    Err(unfolded) => blocked(note_unfolded(op, unfolded, &mut ruling)),
                },
            }
        }
    };
    if let Some(held) = held {
        ruling.status = held.status(op);
        ruling.blocker = Some(held.blocker);
        ruling.via = held.via;
        for fact in &mut facts {
            fact.dependence = held.dependence;
            fact.blocker = Some(held.blocker);
            fact.distance = held.distance;
        }
    }
    (ruling, facts)
}

/// Dtypes and shapes, with no values yet.
fn output_facts(op: &Op, entry: Option<&Entry>, shapes: &Inferred<Vec<Shape>>) -> Vec<Fact> {
    let fact = |slot: usize| {
        let shape = match shapes {
            Ok(shapes) => shapes.get(slot).cloned().ok_or(Blocker::NoShapeRule(op.id)),
            Err(Lack::Unknown(cause)) => Err(*cause),
            Err(Lack::Invalid(_)) => Err(Blocker::Refused(op.id)),
        };
        Fact::new(entry.and_then(|entry| (entry.types)(op, slot)), shape)
    };
    (0..op.slots()).map(fact).collect()
}

/// Puts the reason in the ruling, and gives the blocker that it amounts to.
fn note_unfolded(op: &Op, unfolded: Unfolded, ruling: &mut Ruling) -> Blocker {
    match unfolded {
        Unfolded::Refused(why) => {
            ruling.fault = Some(why);
            Blocker::Refused(op.id)
        }
        Unfolded::Guard(lack) => {
            let blocker = blocker_of(op, &lack);
            ruling.coverage = Coverage::GuardNotTrue(lack);
            blocker
        }
    }
}

fn blocker_of(op: &Op, lack: &Lack) -> Blocker {
    match *lack {
        Lack::Unknown(blocker @ Blocker::Unreadable(_)) => blocker,
        _ => Blocker::Guard(op.id),
    }
}

fn is_within_bounds(op: &Op) -> bool {
    let has_too_many_axes = |operand| op.shape(operand).is_ok_and(|shape| shape.len() > MAX_PARTS);
    op.slots() <= MAX_OUTPUTS && !op.given().any(has_too_many_axes)
}

fn checked(op: &Op, shapes: Vec<Shape>) -> Inferred<Vec<Shape>> {
    for shape in shapes.iter().take(op.slots()) {
        if shape.len() > MAX_PARTS {
            return op.beyond_the_rule();
        }
        let mut known = shape.iter().filter_map(|dim| dim.known().ok());
        let is_possible = known.all(|extent| (0..=i64::MAX.into()).contains(&extent));
        require(is_possible, || format!("its result would have the shape {}", dims(shape)))?;
    }
    Ok(shapes)
}

fn layout_of(facts: &[Fact]) -> Inferred<Layout> {
    let shapes = facts.iter().map(|fact| complete(fact.shape.as_ref().map_err(|&cause| cause)?));
    let dtypes = facts.iter().map(|fact| fact.dtype).collect::<Option<_>>();
    Ok(Layout {
        shapes: shapes.collect::<Result<_, _>>()?,
        dtypes: dtypes.ok_or_else(|| Lack::invalid("its result is of no dtype that we compute in"))?,
    })
}

fn guard(op: &Op, entry: &Entry, kernel: &Kernel, facts: &[Fact]) -> Inferred<Layout> {
    let layout = layout_of(facts)?;
    if let Kernel::Measures(measure) = kernel {
        complete(&measure(op)?)?;
    }
    (entry.guard)(op)?;
    Ok(layout)
}

/// What keeps the node from folding before its own kernel is asked.
fn hold(op: &Op, kernel: Option<&Kernel>) -> Option<Hold> {
    if op.graph.nodes[op.id].is_random || may_be_training(op) {
        return Some(Hold::own(Dependence::Runtime, Blocker::Random(op.id)));
    }
    let inherited = inherited_hold(op)?;
    // A node that only measures its operand needs no more than the extents.
    let Some(Kernel::Measures(measure)) = kernel else {
        return Some(inherited);
    };
    let reads_refused_node = matches!(inherited.blocker, Blocker::Refused(_)) && inherited.distance == 1;
    match measure(op).and_then(|extents| Ok(complete(&extents)?)) {
        Ok(_) => reads_refused_node.then_some(inherited),
        Err(Lack::Unknown(blocker)) if inherited.dependence != Dependence::Invariant => {
            Some(Hold::own(Dependence::Symbolic, blocker))
        }
        Err(_) => Some(inherited),
    }
}

fn may_be_training(op: &Op) -> bool {
    const TRAINING_MODE: usize = 2;
    let is_known_off = || op.scalar(TRAINING_MODE).is_ok_and(|flag| flag == Scalar::Bool(false));
    op.node().is("Dropout") && op.has(TRAINING_MODE) && !is_known_off()
}

/// The strongest among those of its operands, and of equal ones the nearest.
fn inherited_hold(op: &Op) -> Option<Hold> {
    let through = |value: ValueId| {
        let fact = &op.facts[value];
        let hold = Hold::own(fact.dependence, fact.blocker?);
        Some(Hold {
            via: Some(value),
            distance: fact.distance + 1,
            ..hold
        })
    };
    let holds = op.graph.nodes[op.id].reads().filter_map(through);
    holds.min_by_key(|hold| (Reverse(hold.dependence), hold.distance))
}

/// Records the elements that are known. A node that picks only known ones from a symbolic value is held no longer.
fn follow_parts(op: &Op, kernel: &Kernel, mut held: Hold, facts: &mut [Fact]) -> Option<Hold> {
    let Ok(layout) = layout_of(facts) else {
        return Some(held);
    };
    let Some(outputs) = partial::evaluate(op, kernel, &layout) else {
        return Some(held);
    };
    let first_open = outputs.iter().flatten().find_map(|part| part.known().err());
    let is_symbolic = held.dependence == Dependence::Symbolic;
    if is_symbolic && first_open.is_none() && matches!(kernel, Kernel::Moves(..)) {
        for ((fact, out), parts) in facts.iter_mut().zip(layout.outs()).zip(outputs) {
            let elements = parts.iter().filter_map(|part| part.known().ok());
            fact.content = Content::Value(Tensor::from_scalars(out.dtype, out.shape.to_vec(), elements));
        }
        return None;
    }
    for (fact, parts) in facts.iter_mut().zip(outputs) {
        fact.content = Content::Parts(parts);
    }
    if is_symbolic && let Some(cause) = first_open {
        held.blocker = cause;
    }
    Some(held)
}
