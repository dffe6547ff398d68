//! The census: for each node, whether its result is the same in every run, and if we did not compute it, why.

mod advice;
mod error;
mod fact;
mod folding;
mod judge;
mod misfit;
mod op;
mod partial;
mod pass;
mod pins;
mod registry;
mod repeated;
pub mod rules;
pub mod shapes;
pub mod subjects;
mod why;
mod write;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use typed_index_collections::{TiSlice, TiVec};

pub use advice::{Advice, Sizing};
pub use error::CensusError;
pub use fact::{Blocker, Fact};
use fact::{Content, Dim, Lack, Part};
pub use pins::{Pin, PinError, Pins};
pub use subjects::CensusReport;
pub use why::Cause;
pub use write::{check_writable, write};

use crate::{
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
};
use rules::{CENSUS_REFUSED, CENSUS_SHAPE, CENSUS_UNREADABLE};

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
    pub const ALL: [Self; 6] = [
        Self::Constant,
        Self::Folded,
        Self::Runtime,
        Self::Symbolic,
        Self::Blocked,
        Self::Refused,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Folded => "folded",
            Self::Runtime => "runtime",
            Self::Symbolic => "symbolic",
            Self::Blocked => "blocked",
            Self::Refused => "refused",
        }
    }
}

#[derive(Clone)]
enum Coverage {
    GuardTrue,
    GuardNotTrue(Lack),
    Unregistered(registry::Unregistered),
}

/// What the census says of one node.
#[derive(Clone)]
pub struct Ruling {
    pub status: Status,
    pub blocker: Option<Blocker>,
    /// Why the node cannot run on the operands that it has.
    pub fault: Option<String>,
    /// The operand through which the blocker reaches it.
    via: Option<ValueId>,
    coverage: Coverage,
}

impl Ruling {
    fn new(status: Status) -> Self {
        Self {
            status,
            blocker: None,
            fault: None,
            via: None,
            coverage: Coverage::GuardTrue,
        }
    }
}

/// Which nodes a count is of.
#[derive(Clone, Copy)]
pub enum Depth {
    Main,
    /// Those inside subgraphs and calls too.
    Any,
}

/// The facts hold for this graph under these pins, and for nothing else.
pub struct Census {
    pub graph: Arc<Operators>,
    pub pins: Pins,
    pub facts: TiVec<ValueId, Fact>,
    pub rulings: TiVec<NodeId, Ruling>,
    free: pins::FreeDims,
    pub budget: usize,
    /// The census with no pins, which is taken when a fault is to be explained.
    unpinned: OnceLock<Option<Box<Self>>>,
}

impl Census {
    pub fn take(graph: Arc<Operators>, pins: Pins, budget: usize) -> Result<Self, CensusError> {
        let (inputs, free) = pins.apply(&graph)?;
        let (facts, rulings) = pass::run(&graph, inputs, free.last_identity(), budget);
        let unpinned = OnceLock::new();
        Ok(Self {
            graph,
            pins,
            facts,
            rulings,
            free,
            budget,
            unpinned,
        })
    }

    pub fn rulings_at(&self, depth: Depth) -> &TiSlice<NodeId, Ruling> {
        match depth {
            // The nodes of the main graph come first.
            Depth::Main => &self.rulings[..NodeId::new(self.graph.main().nodes.len())],
            Depth::Any => &self.rulings,
        }
    }

    fn count(&self, status: Status, depth: Depth) -> usize {
        self.rulings_at(depth).iter().filter(|ruling| ruling.status == status).count()
    }

    /// `3 constant, 41 folded, 118 runtime`
    pub fn summary(&self) -> String {
        let counts = Status::ALL.into_iter().map(|status| (self.count(status, Depth::Any), status));
        let shown = counts.filter(|&(count, status)| count > 0 || status == Status::Folded);
        let texts: Vec<_> = shown.map(|(count, status)| format!("{count} {}", status.name())).collect();
        texts.join(", ")
    }

    /// How many nodes have a guard that is true, how many one that is not, and how many are unregistered.
    pub fn coverage(&self, depth: Depth) -> [usize; 3] {
        let [mut guard_true, mut guard_not_true, mut unregistered] = [0; 3];
        for ruling in self.rulings_at(depth) {
            match ruling.coverage {
                Coverage::GuardTrue => guard_true += 1,
                Coverage::GuardNotTrue(_) => guard_not_true += 1,
                Coverage::Unregistered(_) => unregistered += 1,
            }
        }
        [guard_true, guard_not_true, unregistered]
    }

    /// Each op with its count of nodes by status, the commonest first.
    pub fn by_op(&self) -> Vec<(String, [usize; 6])> {
        let mut table = BTreeMap::<_, [usize; 6]>::new();
        for (node, ruling) in self.rulings.iter_enumerated() {
            table.entry(self.graph.proto(node).full_op()).or_default()[ruling.status as usize] += 1;
        }
        let mut table = Vec::from_iter(table);
        table.sort_by_key(|(_, counts)| Reverse(counts.iter().sum::<usize>()));
        table
    }

    /// `float32[batch,?,384]`, with the name of an input's dimension where an extent is that very one.
    pub fn type_text(&self, value: ValueId) -> String {
        self.facts[value].text(|&dim| self.name_of(dim).map_or_else(|| dim.to_string(), str::to_owned))
    }

    fn value_name(&self, value: ValueId) -> &str {
        &self.graph.values[value].name
    }

    /// The name of an input's dimension, if the number is that very one.
    fn name_of(&self, dim: Dim) -> Option<&str> {
        let Dim::Open(open) = dim else { return None };
        self.free.name_of(open.identity)
    }

    /// The elements of a value as far as they are known. The caller has made sure that there are few.
    fn parts(&self, value: ValueId) -> Option<Vec<Part>> {
        let tensor = match &self.facts[value].content {
            Content::Unknown => return None,
            Content::Parts(parts) => return Some(parts.clone()),
            Content::Value(tensor) => tensor,
            Content::Stored => self.graph.stored(value).ok()?,
        };
        Some(tensor.scalars().map(Part::Known).collect())
    }

    /// Whether the node is outside every subgraph, any of which may never run.
    fn always_runs(&self, node: NodeId) -> bool {
        self.graph.holders(node).iter().all(|&holder| self.graph.nodes[holder].is_call)
    }

    /// The nodes that every run comes to and that cannot run, each with the reason.
    pub fn faulty(&self) -> impl Iterator<Item = (NodeId, &str)> {
        let fault_of = |&node: &NodeId| Some((node, self.rulings[node].fault.as_deref()?));
        let faults = self.graph.order.iter().filter_map(fault_of);
        faults.filter(|&(node, _)| self.always_runs(node))
    }

    /// Warnings: nodes that cannot run, and weights that were needed but could not be read.
    pub fn findings(&self) -> Vec<Finding> {
        let faults = self.faulty().map(|(node, why)| self.fault_finding(node, why));
        faults.chain(self.unreadable_weight()).collect()
    }

    pub fn fault_finding(&self, node: NodeId, why: &str) -> Finding {
        let title = self.graph.title(node);
        let finding = match self.rulings[node].status {
            Status::Refused => Finding::warning(&CENSUS_REFUSED, format!("{title} is refused: {why}")),
            _ if self.pins.is_empty() => Finding::warning(&CENSUS_SHAPE, format!("{title} cannot run: {why}")),
            _ => Finding::warning(&CENSUS_SHAPE, format!("{title} cannot run with these pins: {why}")),
        };
        let help = self.misfit(node).map(|misfit| self.misfit_text(&misfit));
        finding.about_node(self.graph.label(node)).help(help)
    }

    pub fn unreadable_weight(&self) -> Option<Finding> {
        let blockers = self.rulings.iter().filter_map(|ruling| ruling.blocker);
        let first = blockers.filter(|blocker| matches!(blocker, Blocker::Unreadable(_))).min()?;
        Some(Finding::warning(&CENSUS_UNREADABLE, self.explain(first)))
    }
}
