//! Ranking the layers of a quantised graph by their damage to its outputs, and restoring the fewest that reach
//! a target.

mod activations;
mod cause;
mod damage;
mod identity;
mod matching;
mod restoration;
mod rounding;
mod search;

use std::sync::Arc;

use self::matching::Matching;
use super::{
    Kept, Part, Remedy, Repair, RepairError, Target,
    bench::{Bench, bytes_with_data},
    error::WrongReference,
    graphs,
};
use crate::{
    finding::Unchecked,
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::Operators,
        workflow::{ComponentId, Program},
    },
};

/// A quantised graph, with the graph of the reference that it was made from.
struct Matched {
    id: ComponentId,
    reference_id: ComponentId,
    matching: Matching,
}

/// Gives the repair a part for each quantised graph, with its layers ranked.
pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), RepairError> {
    let program = repair.pipeline.program().clone();
    let matched = match_graphs(&program, repair.reference.program())?;
    if matched.is_empty() {
        return Err(RepairError::NothingQuantised { path: repair.question.path.clone() });
    }

    let mut calls = repair.run_samples(bench, |_, _| Ok(()))?;
    for Matched { id, reference_id, matching } in matched {
        let Some(calls) = calls.remove(&reference_id) else {
            repair.note_never_invoked(id);
            continue;
        };
        repair.unchecked.extend_from_slice(&matching.unchecked);
        repair.parts.push(Part {
            layers: damage::rank(&matching, &calls, bench)?.into(),
            source_bytes: bytes_with_data(&mut matching.source().to_proto()),
            reference_id,
            ..Part::new(repair.name_of(id), id, Arc::new(matching), calls)
        });
    }
    if repair.parts.is_empty() {
        return Err(RepairError::NoQuantisedGraphInvoked);
    }
    let has_several_steps = graphs(&program).count() > 1 || program.plan.main_cell().is_some();
    let can_follow_whole_run = repair.pipeline.runs_like(&*repair.reference) || repair.reference.has_recorded_inputs();
    if has_several_steps && !can_follow_whole_run {
        let why = "the reference is another kind of pipeline, so each invocation is measured alone";
        repair.unchecked.push(Unchecked::new("a whole run", why));
    }
    Ok(())
}

fn match_graphs(program: &Program, reference: &Program) -> Result<Vec<Matched>, RepairError> {
    let is_quantised = |graph: &Operators| graph.order.iter().any(|&node| graph.quantises(node));
    let mut matched = Vec::new();
    for (id, graph) in graphs(program).filter(|(_, graph)| is_quantised(graph)) {
        let (name, _) = &program.plan.components[id];
        let of_that_name = graphs(reference).find(|&(other, _)| reference.plan.components[other].0 == *name);
        let with_those_ports =
            || graphs(reference).find(|(_, original)| identity::check_ports(original, graph).is_ok());
        // Matching it with the first says how their ports differ.
        let original = of_that_name.or_else(with_those_ports).or_else(|| graphs(reference).next());
        let (reference_id, original) = original.ok_or(WrongReference::NoGraph)?;
        let matching = Matching::of(original, graph)?;
        matched.push(Matched { id, reference_id, matching });
    }
    Ok(matched)
}

impl Remedy for Matching {
    fn source(&self) -> &Model {
        &self.quantised.model
    }

    fn build(&self, kept: &Kept) -> Result<ModelProto, RepairError> {
        if kept.is_empty() {
            return Ok(self.source().to_proto());
        }
        restoration::restore(self, kept)
    }

    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        search::choose(part, aim, bench)
    }

    fn keeps_everything(&self, kept: &Kept) -> bool {
        self.unchecked.is_empty() && self.spans.iter().all(|span| kept.contains(&span.node))
    }
}
