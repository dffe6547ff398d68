//! Finding by trial what no rule foresees: the nodes that the target needs, and those that the provider cannot run.

use std::collections::BTreeSet;

use super::conversion::Conversion;
use crate::{
    engine::{
        minimise::minimise,
        probe::Call,
        repair::{
            Kept, Part, Remedy, RepairError, Target,
            bench::{Bench, Trial},
        },
    },
    graph::operators::NodeId,
    tensor::counted,
};

/// In decibels. A choice that only just reaches the aim on the samples would miss it on half of all other inputs.
const SEARCH_ROOM: f64 = 3.0;
/// A search ends, with the fewest nodes so far, when its trials have loaded about this many nodes.
const NODE_BUDGET: usize = 100_000;
/// Enough to find one node among thousands.
const LEAST_TRIALS: usize = 32;
const MOST_TRIALS: usize = 200;

/// What a search may keep in float32.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Node,
    WithWeights,
}

/// The nodes that one search has found, and what they keep.
type Found = (Keep, Vec<NodeId>);

/// Why a search ends early.
enum Halt {
    OutOfTrials,
    Failed(RepairError),
}

impl Keep {
    fn why(self) -> &'static str {
        match self {
            Self::Node => "its rounding costs too much of the outputs' accuracy",
            Self::WithWeights => "its rounding, or that of its weights, costs too much of the outputs' accuracy",
        }
    }
}

impl Conversion {
    fn after_search(&self, keep: Keep, found: &[NodeId]) -> Self {
        let mut conversion = Self { is_searched: true, ..self.clone() };
        if keep == Keep::WithWeights {
            conversion.with_weights.extend(found);
        }
        conversion
    }

    /// Adds to what the part keeps, unless that reaches the aim with room to spare.
    pub fn search(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        part.measure(bench)?;
        if aim.raised(SEARCH_ROOM).is_met(&part.fitted.score) {
            return Ok(());
        }
        let Some((keep, nodes)) = self.cheapest(part, aim, bench)? else {
            return Ok(());
        };
        let reasons = nodes.iter().map(|&node| (node, keep.why().to_owned())).collect();
        self.after_search(keep, &nodes).apply(part, reasons);
        part.measure(bench)
    }

    /// Weights are most of a model's size, so they stay in float32 only if nothing less will do.
    fn cheapest(&self, part: &Part, aim: Target, bench: &Bench) -> Result<Option<Found>, RepairError> {
        let roomy = aim.raised(SEARCH_ROOM);
        let lacks_only_room = aim.is_met(&part.fitted.score);
        let mut attempts = vec![(Keep::Node, roomy)];
        if !lacks_only_room {
            attempts.extend([(Keep::Node, aim), (Keep::WithWeights, roomy), (Keep::WithWeights, aim)]);
        }
        let mut last_resort = None;
        for (keep, aim) in attempts {
            let nodes = self.needed(keep, part, aim, bench)?;
            if nodes.is_empty() {
                continue;
            }
            if !self.after_search(keep, &nodes).leaves_nothing_in_half(&part.kept_and(&nodes)) {
                return Ok(Some((keep, nodes)));
            }
            if !lacks_only_room {
                last_resort = Some((keep, nodes));
            }
        }
        Ok(last_resort)
    }

    /// Few nodes that reach the aim when they are kept too. None, if not even all of them do.
    fn needed(&self, keep: Keep, part: &Part, aim: Target, bench: &Bench) -> Result<Vec<NodeId>, RepairError> {
        let suffices = |more: &[NodeId]| -> Result<bool, RepairError> {
            let kept = part.kept_and(more);
            let model = self.after_search(keep, more).build_keeping(&kept)?;
            let point = bench.measure(self.source(), model, kept.len(), &part.calls)?;
            let count = counted(point.kept, "node");
            let note = format!("{}: {count} kept: {}", part.component, point.score.text(aim));
            bench.progress.note(note);
            Ok(aim.is_met(&point.score))
        };
        let kept_already = match keep {
            Keep::Node => &part.kept,
            Keep::WithWeights => &self.with_weights,
        };
        let mut nodes: Vec<_> = self.float_nodes().filter(|node| !kept_already.contains(node)).collect();
        if !suffices(&nodes)? {
            return Ok(Vec::new());
        }
        let budget = (NODE_BUDGET / self.typed().graph.nodes.len().max(1)).clamp(LEAST_TRIALS, MOST_TRIALS);
        let mut trials = 1;
        let searched = minimise(&mut nodes, |fewer| {
            trials += 1;
            if trials > budget {
                return Err(Halt::OutOfTrials);
            }
            suffices(fewer).map_err(Halt::Failed)
        });
        match searched {
            Ok(()) | Err(Halt::OutOfTrials) => Ok(nodes),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    /// The nodes of each operator that keeps the model from loading or running while it is in float16.
    ///
    /// A schema says what a model may hold, and not what a provider has a kernel for.
    pub fn unrunnable(&self, kept: &Kept, call: &Call, bench: &Bench) -> Result<Vec<NodeId>, RepairError> {
        let graph = &self.typed().graph;
        let in_half: Vec<_> = self.float_nodes().filter(|node| !kept.contains(node)).collect();
        let nodes_of = |ops: &[&str]| -> Vec<NodeId> {
            let is_listed = |node: &NodeId| ops.contains(&graph.proto(*node).op_type());
            in_half.iter().copied().filter(is_listed).collect()
        };
        let run = |ops: &[&str]| {
            let model = self.build_keeping(&kept.iter().copied().chain(nodes_of(ops)).collect())?;
            Trial::load(&graph.model, model, &bench.exact)?.score(std::slice::from_ref(call))
        };
        let runs = |ops: &[&str]| {
            let ran = run(ops);
            bench.progress.check_cancelled()?;
            Ok::<_, RepairError>(ran.is_ok())
        };
        if runs(&[])? {
            return Ok(Vec::new());
        }
        let mut ops = Vec::from_iter(in_half.iter().map(|&node| graph.proto(node).op_type()).collect::<BTreeSet<_>>());
        run(&ops)?;
        minimise(&mut ops, runs)?;
        Ok(nodes_of(&ops))
    }
}
