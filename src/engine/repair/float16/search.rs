//! Finding by trial what no rule foresees: the nodes that the target needs, and those that the provider cannot run.

use std::collections::BTreeSet;

use super::conversion::Conversion;
use crate::{
    engine::{
        minimise::minimise,
        probe::Call,
        repair::{Kept, Part, Target, bench::Bench},
    },
    finding::Finding,
    graph::operators::NodeId,
    tensor::counted,
};

/// A search ends, with the fewest nodes so far, when its trials have loaded about this many nodes.
const NODE_BUDGET: usize = 100_000;
/// Enough to find one node among thousands.
const LEAST_TRIALS: usize = 32;
const MOST_TRIALS: usize = 200;

/// What a search may keep in float32.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Node,
    /// A node with its weights.
    Weights,
}

impl Keep {
    pub fn why(self) -> &'static str {
        match self {
            Self::Node => "its rounding costs too much of the outputs' accuracy",
            Self::Weights => "its rounding, or that of its weights, costs too much of the outputs' accuracy",
        }
    }
}

impl Conversion {
    pub fn after_search(&self, keep: Keep, found: &[NodeId]) -> Self {
        let mut conversion = Self { is_searched: true, ..self.clone() };
        if keep == Keep::Weights {
            conversion.with_weights.extend(found);
        }
        conversion
    }
}

/// Few nodes that reach the aim when they are kept too. None, if not even all of them do.
pub fn needed(
    conversion: &Conversion,
    keep: Keep,
    part: &Part,
    aim: Target,
    bench: &Bench,
) -> Result<Vec<NodeId>, Finding> {
    let kept_already = match keep {
        Keep::Node => &part.kept,
        Keep::Weights => &conversion.with_weights,
    };
    let mut nodes: Vec<_> = conversion.float_nodes().filter(|node| !kept_already.contains(node)).collect();
    let budget = (NODE_BUDGET / conversion.typed().graph.nodes.len().max(1)).clamp(LEAST_TRIALS, MOST_TRIALS);
    let mut trials = 0;
    // An error of `None` is the end of the trials.
    let mut suffices = |more: &[NodeId]| {
        trials += 1;
        if trials > budget {
            return Err(None);
        }
        let kept: Kept = part.kept.iter().chain(more).copied().collect();
        let conversion = conversion.after_search(keep, more);
        let score = bench.load(&conversion, &kept)?.measure(&part.calls)?.score;
        let count = counted(kept.len(), "node");
        bench
            .progress
            .note(format!("{}: {count} kept: {}", part.component, score.text(aim)));
        Ok(aim.is_met(&score))
    };
    let searched = suffices(&nodes).and_then(|can_reach| {
        if !can_reach {
            nodes.clear();
        }
        minimise(&mut nodes, &mut suffices)
    });
    match searched {
        Err(Some(finding)) => Err(finding),
        _ => Ok(nodes),
    }
}

/// The nodes of each operator that keeps the model from loading or running while it is in float16.
///
/// A schema says what a model may hold, and not what a provider has a kernel for.
pub fn unrunnable(conversion: &Conversion, kept: &Kept, call: &Call, bench: &Bench) -> Result<Vec<NodeId>, Finding> {
    let graph = &conversion.typed().graph;
    let in_half: Vec<_> = conversion.float_nodes().filter(|node| !kept.contains(node)).collect();
    let nodes_of = |ops: &[&str]| -> Vec<NodeId> {
        let is_listed = |node: &NodeId| ops.contains(&graph.proto(*node).op_type());
        in_half.iter().copied().filter(is_listed).collect()
    };
    let run = |ops: &[&str]| {
        let model = conversion.model(&kept.iter().copied().chain(nodes_of(ops)).collect())?;
        bench
            .load_proto(&graph.model, model, &bench.exact)?
            .measure(std::slice::from_ref(call))
    };
    let runs = |ops: &[&str]| {
        let ran = run(ops);
        bench.progress.check_cancelled()?;
        Ok::<_, Finding>(ran.is_ok())
    };
    if runs(&[])? {
        return Ok(Vec::new());
    }
    let mut ops = Vec::from_iter(in_half.iter().map(|&node| graph.proto(node).op_type()).collect::<BTreeSet<_>>());
    run(&ops)?;
    minimise(&mut ops, runs)?;
    Ok(nodes_of(&ops))
}
