//! Putting the findings that follow from one fault under it.

use std::collections::HashMap;

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Lineage, Vertex,
    rules::{Cause, Effect, Fault},
};

/// A vertex may have any number of neighbours, and each may have a fault.
const MAX_NEIGHBOURS: usize = 64;

/// The faults that others may follow from. Each is an index into the list of faults, the first where there are several.
#[derive(Default)]
struct Suspects<'a> {
    /// What breaks the graph at the vertex, or upstream of it.
    breaks: TiVec<Vertex, Option<usize>>,
    wrong_nodes: HashMap<Vertex, usize>,
    /// By the id that was looked for in vain.
    absences: HashMap<&'a str, usize>,
    /// Every fault that leaves some node without its producer.
    lost_outputs: Vec<usize>,
}

impl<'a> Suspects<'a> {
    fn among(faults: &'a [Fault], lineage: &Lineage) -> Self {
        let mut breaks: TiVec<Vertex, _> = ti_vec![None; lineage.vertex_count()];
        let mut suspects = Self::default();
        for (index, fault) in faults.iter().enumerate().rev() {
            match (fault.rule.effect, lineage.vertex_of(&fault.finding)) {
                (Effect::BrokenGraph | Effect::LostOutput, Some(vertex)) => breaks[vertex] = Some(index),
                (Effect::WrongNode, Some(vertex)) => _ = suspects.wrong_nodes.insert(vertex, index),
                _ => {}
            }
            if fault.rule.effect == Effect::LostOutput {
                suspects.lost_outputs.push(index);
            }
            if let Some(id) = &fault.absent_id {
                suspects.absences.insert(id.as_str(), index);
            }
        }
        for vertex in lineage.order() {
            let upstream = lineage.parents(vertex).filter_map(|parent| breaks[parent]);
            breaks[vertex] = upstream.chain(breaks[vertex]).min();
        }
        Self { breaks, ..suspects }
    }

    fn cause_of(&self, fault: &Fault, lineage: &Lineage) -> Option<usize> {
        if let Some(id) = &fault.absent_id {
            return self.absences.get(id.as_str()).copied();
        }

        let vertex = lineage.vertex_of(&fault.finding)?;
        match fault.rule.cause {
            Cause::None => None,
            // Among several, nothing says which one meant this node.
            Cause::LostOutput => (self.lost_outputs.len() == 1).then(|| self.lost_outputs[0]),
            Cause::BrokenUpstream => self.breaks[fault.other_node.unwrap_or(vertex)],
            Cause::WrongNeighbour => {
                let neighbours = lineage.parents(vertex).chain(lineage.children(vertex)).take(MAX_NEIGHBOURS);
                let fault_of = |node| self.wrong_nodes.get(&node).copied();
                neighbours.chain([vertex]).filter_map(fault_of).min()
            }
        }
    }
}

/// Each fault that follows from no other, and right after it those that follow from it.
pub fn group(lineage: &Lineage, mut faults: Vec<Fault>) -> Vec<Fault> {
    if faults.is_empty() {
        return faults;
    }
    let suspects = Suspects::among(&faults, lineage);
    // A cause comes before its consequences in the order of checking, so one pass finds each root.
    let mut roots: Vec<usize> = Vec::with_capacity(faults.len());
    for (index, fault) in faults.iter().enumerate() {
        let earlier_cause = suspects.cause_of(fault, lineage).filter(|&cause| cause < index);
        roots.push(earlier_cause.map_or(index, |cause| roots[cause]));
    }
    for (index, fault) in faults.iter_mut().enumerate() {
        fault.finding.follows = roots[index] != index;
    }
    let mut by_root: Vec<_> = roots.into_iter().zip(faults).collect();
    by_root.sort_by_key(|&(root, _)| root);
    by_root.into_iter().map(|(_, fault)| fault).collect()
}
