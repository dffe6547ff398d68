//! Putting the findings that follow from one fault under it.

use std::collections::HashMap;

use typed_index_collections::TiVec;

use super::{Lineage, Vertex, rules::Fault};
use crate::finding::Finding;

/// These break the graph, so that what lies downstream has the wrong ancestors.
const BREAKS: &str = "edge-no-inputs edge-no-outputs edge-unknown-input edge-unknown-output edge-self-loop edge-stages \
    no-producer multiple-producers cycle";
/// These fire because of what lies upstream.
const INHERITED: &str = "ancestry cycle quantize-needs-roundtrip binding-source-missing binding-source-extra \
    terminal-missing terminal-unreachable";
/// These compare a node with its neighbour, and so fire when the node itself is wrong.
const COMPARISONS: &str = "edge-shape-changed edge-codec-changed edge-bytes-changed edge-values-changed edge-input-codec \
    edge-output-codec concat-shape concat-sum split-input-shape split-output-shape transpose-shape squeeze-shape \
    pad-shape region-length capability-needs-ggml capability-has-ggml";

pub fn group(lineage: &Lineage, faults: Vec<Fault>) -> Vec<Finding> {
    if faults.is_empty() {
        return Vec::new();
    }
    let is_in = |rules: &str, index: usize| {
        rules
            .split(' ')
            .any(|rule| faults[index].finding.rule.id.strip_prefix("manifest/") == Some(rule))
    };
    let vertex_of = |index: usize| lineage.vertex_of(&faults[index].finding);
    let mut broken = TiVec::<Vertex, _>::from(vec![None; lineage.vertex_count()]);
    let (mut wrong, mut absent) = (HashMap::new(), HashMap::new());
    for index in (0..faults.len()).rev() {
        match vertex_of(index) {
            Some(vertex) if is_in(BREAKS, index) => broken[vertex] = Some(index),
            Some(vertex) if faults[index].finding.rule.id.starts_with("manifest/node-") => {
                _ = wrong.insert(vertex, index)
            }
            _ => {}
        }
        absent.extend(faults[index].absent_node.as_ref().map(|id| (id, index)));
    }
    for vertex in lineage.order() {
        broken[vertex] = lineage
            .parents(vertex)
            .filter_map(|parent| broken[parent])
            .chain(broken[vertex])
            .min();
    }
    let lost_outputs: Vec<_> = (0..faults.len())
        .filter(|&index| is_in("edge-no-outputs edge-unknown-output", index))
        .collect();
    let cause_of = |index: usize| match (&faults[index].absent_node, vertex_of(index)) {
        (Some(id), _) => absent.get(id).copied(),
        _ if is_in("no-producer", index) && lost_outputs.len() == 1 => Some(lost_outputs[0]),
        (None, Some(vertex)) if is_in(INHERITED, index) => broken[faults[index].other_node.unwrap_or(vertex)],
        (None, Some(vertex)) if is_in(COMPARISONS, index) => {
            let neighbours = lineage.parents(vertex).chain(lineage.children(vertex)).take(64);
            neighbours.chain([vertex]).filter_map(|node| wrong.get(&node).copied()).min()
        }
        _ => None,
    };
    // A cause comes before its consequences in the order of checking, so one pass finds each root.
    let mut roots = Vec::with_capacity(faults.len());
    for index in 0..faults.len() {
        roots.push(
            cause_of(index)
                .filter(|&cause| cause < index)
                .map_or(index, |cause| roots[cause]),
        );
    }
    let mut findings: Vec<_> = faults.into_iter().zip(roots).enumerate().collect();
    findings.sort_by_key(|&(_, (_, root))| root);
    findings
        .into_iter()
        .map(|(index, (fault, root))| fault.finding.following(index != root))
        .collect()
}
