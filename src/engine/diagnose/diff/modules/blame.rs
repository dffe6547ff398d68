//! Which module call is at fault, once an output of the graph is known to be wrong.

use super::evidence::{Evidence, class_of};
use crate::graph::operators::NodeId;

/// Exporters make one node of two calls in a row whose classes have these words in their names.
const FOLDS: [(&str, &str); 4] = [
    ("Conv", "BatchNorm"),
    ("Linear", "BatchNorm"),
    ("Pad", "Conv"),
    ("Pad", "Pool"),
];

pub enum Cause {
    /// It is given the right inputs, and the graph lacks its output.
    Computes,
    /// The same, where the graph has one node for it and for this earlier call.
    ComputesFoldedWith(usize),
    /// Its own `forward` gives this child something else in the graph. An earlier part that was folded away may be why.
    Feeds {
        child: usize,
        folded: Option<usize>,
    },
    /// This node of its own fails.
    Fails(NodeId),
    /// Its own `forward` calls this child, of which the graph has no node.
    Skips(usize),
    /// The graph has no node of it.
    IsAbsent,
    Draws(NodeId),
}

pub struct Blame {
    pub call: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Reproduced,
    /// Its output is not in the graph, but something that follows from it is.
    Excused,
    /// The graph has neither its output nor a node of it. It may only have been folded away, or never be used.
    Absent,
    Suspect,
}

/// By call. The root is a suspect.
pub fn standings(evidence: &Evidence) -> Vec<Standing> {
    let has_strays = evidence.has_stray_suspect_node();
    let mut standings = vec![Standing::Suspect; evidence.calls.len()];
    for call in (0..evidence.root()).rev() {
        let parent = evidence.parent(call);
        let is_in_excused = parent.is_some_and(|parent| standings[parent] == Standing::Excused);
        // That a parent's nodes are right says nothing of a part which has none.
        let covers = |parent: usize| {
            standings[parent] == Standing::Reproduced || (is_in_excused && evidence.nodes_of(parent).is_empty())
        };
        // A reader that passes its input on, or gives zeros, would be found whatever this call did.
        let vouches = |reader: usize| standings[reader] == Standing::Reproduced && evidence.makes_something(reader);
        standings[call] = if evidence.has_outputs_in_place(call) {
            Standing::Reproduced
        } else if evidence.has_suspect_node(call) {
            Standing::Suspect
        } else if !evidence.nodes_of(call).is_empty()
            || parent.is_some_and(covers)
            || evidence.readers(call).any(vouches)
        {
            Standing::Excused
        } else if has_strays && !is_in_excused && evidence.makes_something(call) {
            Standing::Suspect
        } else {
            Standing::Absent
        };
    }
    standings
}

pub fn blame(evidence: &Evidence, standings: &[Standing]) -> Blame {
    let suspect = standings.iter().position(|&standing| standing == Standing::Suspect);
    let suspect = suspect.unwrap_or(evidence.root());
    if let Some(plain) = failure_cause(evidence, suspect).or_else(|| random_cause(evidence, suspect)) {
        return plain;
    }
    let is_absent = |&call: &usize| standings[call] == Standing::Absent && evidence.makes_something(call);
    let absent_part = |parent: usize| {
        (0..parent)
            .filter(is_absent)
            .find(|&part| evidence.parent(part) == Some(parent))
    };

    let lacks =
        |maker: usize, output| !evidence.nodes_of(maker).is_empty() && evidence.sightings.values_of(output).is_empty();

    // The outermost call that is given something else shows whose `forward` went wrong.
    let mut fed = None;
    let mut call = suspect;
    let mut earliest = suspect;
    while let (Some(input), Some(parent)) = (evidence.input_replaced(call), evidence.parent(call)) {
        match evidence.maker(input).filter(|&maker| maker < call) {
            Some(maker) if is_fold(evidence, maker, call) => return own_fault(call, Some(maker)),
            Some(maker) if is_absent(&maker) => return absence(evidence, standings, maker),
            // A norm after it hides a wrong scale, so the maker only seemed to be right.
            Some(maker) if maker < earliest && lacks(maker, input) => (fed, call, earliest) = (None, maker, maker),
            _ => (fed, call) = (Some(call), parent),
        }
    }
    if let Some(child) = fed {
        let folded = absent_part(call).filter(|&part| part < child);
        return Blame { call, cause: Cause::Feeds { child, folded } };
    }
    if let Some(part) = absent_part(call).filter(|&part| gives_result_of(evidence, part, call)) {
        return absence(evidence, standings, part);
    }
    let has_own_node = |reader: usize| !evidence.nodes_of(reader).is_empty() || has_batch_norm(evidence);
    match evidence.readers(call).next() {
        Some(norm) if is_norm(evidence, norm) && is_fold(evidence, call, norm) && !has_own_node(norm) => {
            own_fault(norm, Some(call))
        }
        _ => own_fault(call, None),
    }
}

fn own_fault(call: usize, folded: Option<usize>) -> Blame {
    Blame {
        call,
        cause: folded.map_or(Cause::Computes, Cause::ComputesFoldedWith),
    }
}

fn is_norm(evidence: &Evidence, call: usize) -> bool {
    class_of(&evidence.calls[call]).contains("BatchNorm")
}

/// Only where the nodes have no scopes does it matter, since a scope says whether this very norm was folded.
fn has_batch_norm(evidence: &Evidence) -> bool {
    let graph = evidence.graph;
    let is_stray_norm = |node: NodeId| graph.proto(node).is("BatchNormalization") && evidence.owners[node].is_none();
    graph.order.iter().copied().any(is_stray_norm)
}

fn is_fold(evidence: &Evidence, earlier: usize, later: usize) -> bool {
    let class = |call: usize| class_of(&evidence.calls[call]);
    let are_foldable = FOLDS
        .iter()
        .any(|(first, second)| class(earlier).contains(first) && class(later).contains(second));
    are_foldable && (evidence.nodes_of(earlier).is_empty() || evidence.nodes_of(later).is_empty())
}

fn gives_result_of(evidence: &Evidence, part: usize, whole: usize) -> bool {
    evidence.calls[whole].outputs.iter().any(|output| {
        evidence.sightings.values_of(output).is_empty()
            && evidence.calls[part].outputs.iter().any(|own| own.sha256 == output.sha256)
    })
}

/// Whether to call a part is decided by the `forward` around it, unless that is a `Sequential`, which calls them all.
fn absence(evidence: &Evidence, standings: &[Standing], mut part: usize) -> Blame {
    while let Some(parent) = evidence.parent(part).filter(|&parent| standings[parent] == Standing::Absent) {
        part = parent;
    }
    match evidence.parent(part) {
        Some(parent) if class_of(&evidence.calls[parent]) != "Sequential" => {
            Blame { call: parent, cause: Cause::Skips(part) }
        }
        _ => Blame { call: part, cause: Cause::IsAbsent },
    }
}

/// The module of the node that fails, unless the graph came as far as the suspect. Otherwise that only seems wrong.
fn failure_cause(evidence: &Evidence, suspect: usize) -> Option<Blame> {
    let node = evidence.sightings.failing?;
    let has_run = |&node: &NodeId| {
        evidence.graph.nodes[node]
            .makes()
            .any(|value| evidence.sightings.seen.contains_key(&value))
    };
    let own = evidence.nodes_of(suspect);
    if own.contains(&node) || (!own.is_empty() && own.iter().all(has_run)) {
        return None;
    }
    let owner = evidence.owners[node]?;
    let call = evidence.calls.iter().position(|call| call.component == owner)?;
    Some(Blame { call, cause: Cause::Fails(node) })
}

/// The first node on the way to a wrong output that draws random numbers, unless the suspect came before it.
fn random_cause(evidence: &Evidence, suspect: usize) -> Option<Blame> {
    let graph = evidence.graph;
    let is_matched = |value| evidence.sightings.seen.get(&value).is_some_and(|seen| seen.is_matched);
    let is_live = |&node: &NodeId| {
        let changes_nothing = graph.nodes[node].makes().next().is_some_and(is_matched);
        evidence.leads_to_fault[node] && graph.draws(node) && !changes_nothing
    };
    let node = graph.main().order.iter().copied().find(is_live)?;
    let operand = graph.nodes[node].input(0);
    let takes_operand = |&call: &usize| {
        let mut values = evidence.calls[call]
            .inputs
            .iter()
            .flat_map(|port| evidence.sightings.values_of(port));
        values.any(|&value| Some(value) == operand)
    };
    let calls = || 0..evidence.calls.len();
    let call = match evidence.owners[node] {
        Some(owner) => calls().find(|&call| evidence.calls[call].component == owner)?,
        None => {
            let is_dropout = |&call: &usize| class_of(&evidence.calls[call]).contains("Dropout");
            let in_forward = || {
                evidence
                    .parent(suspect)
                    .or(Some(suspect))
                    .filter(|_| operand.is_none_or(is_matched))
            };
            calls().filter(is_dropout).find(takes_operand).or_else(in_forward)?
        }
    };
    let is_after_suspect = evidence.nodes_of(suspect).last().is_some_and(|&last| last < node) && call > suspect;
    (!is_after_suspect).then_some(Blame { call, cause: Cause::Draws(node) })
}
