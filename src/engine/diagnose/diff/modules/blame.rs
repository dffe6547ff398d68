//! Which module call is at fault, once an output of the graph is known to be wrong.

use super::evidence::{Evidence, class_of, has};
use crate::graph::operators::NodeId;

/// A family of PyTorch's layers. `Conv` has `Conv1d`, `ConvTranspose2d` and a user's own `CausalConv`.
struct Layer {
    word: &'static str,
}

impl Layer {
    const BATCH_NORM: Self = Self { word: "BatchNorm" };
    const CONV: Self = Self { word: "Conv" };
    const DROPOUT: Self = Self { word: "Dropout" };
    const LINEAR: Self = Self { word: "Linear" };
    const PAD: Self = Self { word: "Pad" };
    const POOL: Self = Self { word: "Pool" };

    /// A record has only the name of a module's class, and users name their subclasses freely.
    fn has(&self, evidence: &Evidence, call: usize) -> bool {
        class_of(&evidence.calls[call]).contains(self.word)
    }
}

/// Exporters make one node of two such calls in a row.
const FOLDS: [(Layer, Layer); 4] = [
    (Layer::CONV, Layer::BATCH_NORM),
    (Layer::LINEAR, Layer::BATCH_NORM),
    (Layer::PAD, Layer::CONV),
    (Layer::PAD, Layer::POOL),
];

pub enum Cause {
    /// The graph is right until ONNX Runtime optimises it.
    Optimisers,
    /// It is given the right inputs, and the graph lacks its output.
    Computes,
    /// The graph lacks its output, and has one node for it and for this earlier call.
    ComputesFoldedWith(usize),
    /// Its own `forward` gives this child something else in the graph. An earlier part that was folded away may be why.
    Feeds { child: usize, folded: Option<usize> },
    /// This node of its own fails.
    Fails(NodeId),
    /// Its own `forward` calls this child, of which the graph has no node.
    Skips(usize),
    /// The graph has no node of it.
    IsAbsent,
    /// This `Dropout` of its own is in training mode.
    Drops(NodeId),
    /// This other node of its own draws random numbers.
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

/// By call, where an output is wrong. The root is a suspect.
pub fn standings(evidence: &Evidence) -> Vec<Standing> {
    let has_strays = evidence.has_stray_suspect_node();
    let mut standings = vec![Standing::Suspect; evidence.calls.len()];
    for call in (0..evidence.root()).rev() {
        let parent = evidence.parent(call);
        let is_in_excused = parent.is_some_and(|parent| standings[parent] == Standing::Excused);
        // That a parent's nodes are right says nothing of a part which has none.
        let covers =
            |parent: usize| standings[parent] == Standing::Reproduced || (is_in_excused && !evidence.has_nodes(parent));
        // A reader that passes its input on, or gives zeros, would be found whatever this call did.
        let vouches = |reader: usize| standings[reader] == Standing::Reproduced && evidence.makes_something(reader);
        let is_excused =
            || evidence.has_nodes(call) || parent.is_some_and(covers) || evidence.readers(call).any(vouches);
        standings[call] = if evidence.has_outputs_in_place(call) {
            Standing::Reproduced
        } else if evidence.has_suspect_node(call) {
            Standing::Suspect
        } else if is_excused() {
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
    let is_absent = |call: usize| standings[call] == Standing::Absent && evidence.makes_something(call);
    let absent_part =
        |parent: usize| (0..parent).find(|&part| is_absent(part) && evidence.parent(part) == Some(parent));

    // The outermost call that is given something else shows whose `forward` went wrong.
    let mut misfed = None;
    let mut call = suspect;
    let mut earliest = suspect;
    while let (Some(input), Some(parent)) = (evidence.input_replaced(call), evidence.parent(call)) {
        match evidence.maker(input).filter(|&maker| maker < call) {
            Some(maker) if is_fold(evidence, maker, call) => {
                return Blame { call, cause: Cause::ComputesFoldedWith(maker) };
            }
            Some(maker) if is_absent(maker) => return absence(evidence, standings, maker),
            // A norm after it hides a wrong scale, so the maker only seemed to be right.
            Some(maker) if maker < earliest && evidence.has_nodes(maker) && !evidence.sightings.is_found(input) => {
                misfed = None;
                call = maker;
                earliest = maker;
            }
            _ => {
                misfed = Some(call);
                call = parent;
            }
        }
    }
    match (misfed, absent_part(call)) {
        (Some(child), absent) => {
            let folded = absent.filter(|&part| part < child);
            Blame { call, cause: Cause::Feeds { child, folded } }
        }
        (None, Some(part)) if gives_result_of(evidence, part, call) => absence(evidence, standings, part),
        (None, _) => own_fault(evidence, call),
    }
}

/// A BatchNorm that was folded into the call takes the blame with it.
fn own_fault(evidence: &Evidence, call: usize) -> Blame {
    let is_folded_norm = |&reader: &usize| {
        let has_own_node = evidence.has_nodes(reader) || has_batch_norm(evidence);
        Layer::BATCH_NORM.has(evidence, reader) && is_fold(evidence, call, reader) && !has_own_node
    };
    match evidence.readers(call).next().filter(is_folded_norm) {
        Some(norm) => Blame { call: norm, cause: Cause::ComputesFoldedWith(call) },
        None => Blame { call, cause: Cause::Computes },
    }
}

/// Only where the nodes have no scopes does it matter, since a scope says whether this very norm was folded.
fn has_batch_norm(evidence: &Evidence) -> bool {
    let graph = evidence.graph;
    let is_stray_norm = |node: NodeId| graph.proto(node).is("BatchNormalization") && evidence.owners[node].is_none();
    graph.order.iter().copied().any(is_stray_norm)
}

fn is_fold(evidence: &Evidence, earlier: usize, later: usize) -> bool {
    let fits = |(first, second): &(Layer, Layer)| first.has(evidence, earlier) && second.has(evidence, later);
    FOLDS.iter().any(fits) && !(evidence.has_nodes(earlier) && evidence.has_nodes(later))
}

fn gives_result_of(evidence: &Evidence, part: usize, whole: usize) -> bool {
    let mut outputs = evidence.calls[whole].outputs.iter();
    outputs.any(|output| !evidence.sightings.is_found(output) && has(&evidence.calls[part].outputs, output))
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
    let is_seen = |value| evidence.sightings.seen.contains_key(&value);
    let has_run = |&node: &NodeId| evidence.graph.nodes[node].makes().any(is_seen);
    let own = evidence.nodes_of(suspect);
    if own.contains(&node) || (!own.is_empty() && own.iter().all(has_run)) {
        return None;
    }
    let call = first_call_of(evidence, evidence.owners[node]?)?;
    Some(Blame { call, cause: Cause::Fails(node) })
}

fn first_call_of(evidence: &Evidence, module: &str) -> Option<usize> {
    evidence.calls.iter().position(|call| call.component == module)
}

/// The first node on the way to a wrong output that draws random numbers, unless the suspect came before it.
fn random_cause(evidence: &Evidence, suspect: usize) -> Option<Blame> {
    let Evidence { graph, sightings, calls, .. } = evidence;
    let is_matched = |value| sightings.seen.get(&value).is_some_and(|seen| seen.is_matched);
    let is_live = |&node: &NodeId| {
        let changes_nothing = graph.nodes[node].makes().next().is_some_and(is_matched);
        evidence.leads_to_fault[node] && graph.draws(node) && !changes_nothing
    };
    let node = graph.main().order.iter().copied().find(is_live)?;
    let operand = graph.nodes[node].input(0);
    let drops_operand = |&call: &usize| {
        Layer::DROPOUT.has(evidence, call)
            && operand.is_some_and(|value| sightings.is_among(value, &calls[call].inputs))
    };
    let call = if let Some(owner) = evidence.owners[node] {
        first_call_of(evidence, owner)?
    } else if let Some(dropout) = (0..calls.len()).find(drops_operand) {
        dropout
    } else if operand.is_none_or(is_matched) {
        // All is right up to the node, so it lies in the `forward` around the suspect.
        evidence.parent(suspect).unwrap_or(suspect)
    } else {
        return None;
    };
    let is_after_suspect = evidence.nodes_of(suspect).last().is_some_and(|&last| last < node) && call > suspect;
    let cause = if graph.proto(node).is("Dropout") {
        Cause::Drops(node)
    } else {
        Cause::Draws(node)
    };
    (!is_after_suspect).then_some(Blame { call, cause })
}
