//! The fold census: for each node, whether its result is the same in every run, and if we did not compute it, why.

mod advice;
mod fact;
mod judge;
mod op;
mod partial;
mod pass;
mod pins;
mod registry;
mod repeated;
pub mod subjects;
mod verify;
mod why;
mod write;

use std::sync::Arc;

pub use advice::Advice;
pub use fact::{Blocker, Fact};
use fact::{Dim, Lack};
pub use pins::{Pin, Pins};
pub use subjects::Reading;
pub use verify::{Verification, verify};
pub use why::Cause;
pub use write::write;

use crate::{
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::dims,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Constant,
    Folded,
    Runtime,
    Symbolic,
    Blocked,
    Refused,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Constant, Self::Folded, Self::Runtime, Self::Symbolic, Self::Blocked, Self::Refused];

    pub fn name(self) -> &'static str {
        ["constant", "folded", "runtime", "symbolic", "blocked", "refused"][self as usize]
    }
}

#[derive(Clone)]
enum Coverage {
    GuardTrue,
    GuardNotTrue(Lack),
    Unregistered(String),
}

#[derive(Clone)]
pub struct Verdict {
    pub status: Status,
    pub blocker: Option<Blocker>,
    /// Why the node cannot run on the operands that it has.
    pub fault: Option<String>,
    /// The operand through which the blocker reaches it.
    via: Option<ValueId>,
    coverage: Coverage,
}

/// The facts hold for this graph under these pins, and for nothing else.
pub struct Census {
    pub graph: Arc<Operators>,
    pub pins: Pins,
    pub facts: Vec<Fact>,
    pub verdicts: Vec<Verdict>,
    free: pins::FreeDims,
    budget: usize,
}

impl Census {
    pub fn take(graph: Arc<Operators>, pins: Pins, budget: usize) -> Result<Self, Finding> {
        let (inputs, free) = pins.apply(&graph)?;
        let (facts, verdicts) = pass::run(&graph, inputs, budget);
        Ok(Self { graph, pins, facts, verdicts, free, budget })
    }

    pub fn count(&self, status: Status) -> usize {
        self.verdicts.iter().filter(|verdict| verdict.status == status).count()
    }

    /// `3 constant, 41 folded, 118 runtime`
    pub fn summary(&self) -> String {
        let counts = Status::ALL.into_iter().map(|status| (self.count(status), status));
        let shown = counts.filter(|&(count, status)| count > 0 || status == Status::Folded);
        shown.map(|(count, status)| format!("{count} {}", status.name())).collect::<Vec<_>>().join(", ")
    }

    /// Guard true, guard not true, unregistered.
    pub fn coverage(&self) -> [usize; 3] {
        let mut triple = [0; 3];
        for verdict in &self.verdicts {
            triple[match verdict.coverage {
                Coverage::GuardTrue => 0,
                Coverage::GuardNotTrue(_) => 1,
                Coverage::Unregistered(_) => 2,
            }] += 1;
        }
        triple
    }

    /// Each op with its count of nodes by status, the commonest first.
    pub fn by_op(&self) -> Vec<(String, [usize; 6])> {
        let mut table = std::collections::BTreeMap::<_, [usize; 6]>::new();
        for (node, verdict) in self.verdicts.iter().enumerate() {
            table.entry(self.graph.proto(node).full_op()).or_default()[verdict.status as usize] += 1;
        }
        let mut table = Vec::from_iter(table);
        table.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.iter().sum::<usize>()));
        table
    }

    /// `f32[batch,?,384]`, with the name of an input's dimension where an extent is that very one.
    pub fn type_text(&self, value: ValueId) -> String {
        let fact = &self.facts[value];
        let extent = |dim: &Dim| match dim {
            Dim::Open(open) => self.free.name_of(open.identity).unwrap_or("?").to_owned(),
            known => known.to_string(),
        };
        let shape =
            fact.shape.as_ref().map_or("[…]".into(), |shape| dims(&shape.iter().map(extent).collect::<Vec<_>>()));
        format!("{}{shape}", fact.dtype.map_or("?", |dtype| dtype.short_name()))
    }

    /// The nodes that cannot run, each with the reason.
    pub fn faulty(&self) -> impl Iterator<Item = (NodeId, &str)> {
        self.graph.order.iter().filter_map(|&node| Some((node, self.verdicts[node].fault.as_deref()?)))
    }

    /// Warnings: nodes that cannot run, and weights that were needed but could not be read.
    pub fn findings(&self) -> Vec<Finding> {
        let fault = |(node, why): (NodeId, &str)| {
            let title = self.graph.title(node);
            let finding = match self.verdicts[node].status {
                Status::Refused => Finding::warning("census/refused", format!("{title} is refused: {why}")),
                _ if self.pins.is_empty() => Finding::warning("census/shape", format!("{title} cannot run: {why}")),
                _ => Finding::warning("census/shape", format!("{title} cannot run with these pins: {why}")),
            };
            finding.about(self.graph.label(node))
        };
        let unreadable = self.verdicts.iter().filter_map(|verdict| verdict.blocker);
        let unreadable = unreadable.filter(|blocker| matches!(blocker, Blocker::Unreadable(_))).min();
        let unreadable = unreadable.map(|blocker| Finding::warning("census/unreadable", self.explain(blocker)));
        self.faulty().map(fault).chain(unreadable).collect()
    }
}
