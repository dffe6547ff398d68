//! What ONNX Runtime's optimisers make of a graph: which nodes are folded, and which are fused into which.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    engine::{
        census::{Census, Pins},
        runtime::{
            isolated::{DEFAULT_TIME_LIMIT, IsolatedRuntime, OptimisedModel, SessionOptions},
            onnx::Placements,
        },
        task::Context,
    },
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
};

/// The bytes that the census beside the view may compute.
const FOLD_BUDGET: usize = 64 << 20;

/// What becomes of a node of the main graph.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// With the node that it is in the optimised graph.
    Kept(NodeId),
    /// That node does its work, perhaps with that of others.
    Replaced(NodeId),
    /// Its result is computed as the model is loaded.
    Folded,
    /// No node could be told to stand for it.
    Removed,
}

pub struct Optimised {
    pub before: Arc<Operators>,
    /// Our own verdict on each of its nodes.
    pub census: Census,
    /// Or why there is none.
    pub after: Result<After, String>,
}

pub struct After {
    pub graph: Operators,
    /// By node of the original.
    pub fates: TiVec<NodeId, Fate>,
    placements: Placements,
}

pub fn optimise(graph: Arc<Operators>, context: &Context) -> Result<Optimised, Finding> {
    let mut isolated = IsolatedRuntime::new(DEFAULT_TIME_LIMIT, &context.progress)?;
    Optimised::take(graph, &SessionOptions::of(&context.settings), &mut isolated)
}

impl Optimised {
    pub fn take(before: Arc<Operators>, setup: &SessionOptions, trials: &mut IsolatedRuntime) -> Result<Self, Finding> {
        let after = trials.optimise(&before.model, setup)?.map_err(|failure| failure.why).and_then(
            |OptimisedModel { model, placements }| {
                let graph = Operators::new(model.into())
                    .map_err(|faults| format!("the optimised graph is not valid: {}", faults[0]))?;
                Ok(After { fates: fates(&before, &graph), graph, placements })
            },
        );
        Ok(Self {
            census: Census::take(before.clone(), Pins::default(), FOLD_BUDGET)?,
            before,
            after,
        })
    }
}

impl After {
    pub fn provider(&self, node: NodeId) -> &str {
        self.placements.provider_of(self.graph.proto(node)).unwrap_or("?")
    }
}

/// The runtime does not say what it has fused, but a fused node keeps the output of the last node that it replaces.
fn fates(before: &Operators, after: &Operators) -> TiVec<NodeId, Fate> {
    let varies = before.varying();
    let twin = |value: ValueId| after.find(&before.values[value].name);
    let named = before.main().order.iter().map(|&node| (before.proto(node).name(), node));
    let by_name: HashMap<_, _> = named.filter(|(name, _)| !name.is_empty()).collect();
    let mut successors: TiVec<NodeId, Option<NodeId>> = ti_vec![None; before.main().nodes.len()];
    let mut ends = Vec::new();
    for &node in &after.main().order {
        let proto = after.proto(node);
        // A convolution in the blocked layout has a new output, and the name of the old one.
        let outputs = proto
            .output
            .iter()
            .map(String::as_str)
            .chain(proto.name().strip_suffix("_nchwc"));
        let makers = outputs.filter_map(|name| before.producer(before.find(name)?));
        for old in makers.chain(by_name.get(proto.name()).copied()) {
            if successors[old].is_none() {
                successors[old] = Some(node);
                ends.push((old, node));
            }
        }
    }
    for (end, node) in ends {
        let mut open = vec![end];
        while let Some(old) = open.pop() {
            let vanished = before.nodes[old]
                .reads()
                .filter(|&value| varies[value] && twin(value).is_none());
            // A node that is as it was has taken over nothing; what fed it was removed.
            for maker in vanished
                .filter_map(|value| before.producer(value))
                .filter(|_| before.proto(end).full_op() != after.proto(node).full_op())
            {
                if successors[maker].is_none() {
                    successors[maker] = Some(node);
                    open.push(maker);
                }
            }
        }
    }
    let mut predecessors: TiVec<NodeId, usize> = ti_vec![0; after.nodes.len()];
    for &node in successors.iter().flatten() {
        predecessors[node] += 1;
    }
    // A fused node may have the name and the type of one of its parts.
    let is_kept = |old: NodeId, node: NodeId| {
        predecessors[node] == 1 && before.proto(old).full_op() == after.proto(node).full_op()
    };
    let is_constant = |value: ValueId| !varies[value] || twin(value).is_some_and(|twin| after.storage(twin).is_some());
    let fate = |(old, successor): (NodeId, Option<NodeId>)| match successor {
        Some(node) if is_kept(old, node) => Fate::Kept(node),
        Some(node) => Fate::Replaced(node),
        None if before.nodes[old].makes().all(is_constant) => Fate::Folded,
        None => Fate::Removed,
    };
    successors.into_iter_enumerated().map(fate).collect()
}
