//! Converting to float16, with as little kept in float32 as the run's real values allow.

mod conversion;
mod growth;
mod lengths;
mod origins;
mod ranges;
mod reasons;
mod resolution;
mod search;

use std::{collections::BTreeMap, sync::Arc};

pub use reasons::KEEP_FROM;

use self::{
    conversion::{Conversion, Original, computes_floats, makes_floats, reads_floats},
    ranges::Ranges,
    reasons::Reasons,
};
use super::{
    Kept, Part, Remedy, Repair, RepairError, Target,
    bench::{Bench, Candidate, bytes_with_data},
    graphs,
};
use crate::{
    engine::probe::{Call, ProbeError},
    finding::Unchecked,
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::{NodeId, Operators},
        precision::{Precision, Typed, mark_as_mixed, masks::only_moves},
        workflow::ComponentId,
    },
    tensor::{DType, counted},
};

/// What the samples show of one graph.
struct Survey {
    ranges: Ranges,
    /// The float32 copy that is measured, if the graph has other floats.
    widened: Option<Candidate>,
}

/// Gives the repair a part for each graph, with the nodes that the rules keep.
pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), RepairError> {
    let program = repair.pipeline.program().clone();
    let mut surveys = BTreeMap::new();
    for (id, graph) in graphs(&program).filter(|&(id, _)| !program.is_auxiliary(id)) {
        let survey = Survey::of(graph)?;
        if survey.widened.is_some() {
            repair.reference.widened.push((id, survey.ranges.typed.graph.model.clone()));
        }
        surveys.insert(id, survey);
    }

    let mut calls = repair.run_samples(bench, |id, call| match surveys.get_mut(&id) {
        Some(survey) => Ok(survey.ranges.observe(call, bench)?),
        None => Ok(()),
    })?;
    for (id, survey) in surveys {
        let name = program.plan.components[id].0.to_string();
        let Some(calls) = calls.remove(&id) else {
            repair.reference.widened.retain(|&(widened, _)| widened != id);
            repair.note_never_invoked(&name);
            continue;
        };
        repair.unchecked.extend(survey.branches_not_taken(&name));
        let mut part = survey.into_part(id, name, calls, bench)?;
        part.source_bytes = program.graph(id).map_or(0, |model| bytes_with_data(&mut model.to_proto()));
        repair.parts.push(part);
    }
    if repair.parts.is_empty() {
        return Err(RepairError::NoGraphInvoked);
    }
    Ok(())
}

impl Survey {
    /// Of the graph in float32 throughout.
    fn of(graph: &Arc<Operators>) -> Result<Self, RepairError> {
        let typed = Typed::of(graph)?;
        let is_wide = |value| typed.float(value).is_none_or(|dtype| dtype == DType::F32);
        if typed.graph.values.keys().all(is_wide) {
            return Ok(Self { ranges: Ranges::new(typed), widened: None });
        }
        let proto = typed.rewrite(&Precision::of(&typed, |_| DType::F32))?;
        let copy = Candidate::of(&graph.model, proto)?;
        let typed = Typed::of(&Arc::new(Operators::of(copy.model.clone())?))?;
        Ok(Self { ranges: Ranges::new(typed), widened: Some(copy) })
    }

    fn branches_not_taken(&self, component: &str) -> Option<Unchecked> {
        let Ranges { typed, has_run, .. } = &self.ranges;
        let graph = &typed.graph;
        let is_in_branch = |&node: &NodeId| graph.holders(node).iter().any(|&holder| graph.proto(holder).is("If"));
        let is_skipped =
            |&node: &NodeId| !has_run[node] && computes_floats(typed, node) && !only_moves(graph.proto(node).op_type());
        let count = graph.nodes.keys().filter(is_skipped).filter(is_in_branch).count();
        let why = "these inputs never take their branch, so they stay in float32";
        (count > 0).then(|| Unchecked::new(format!("{} of `{component}`", counted(count, "node")), why))
    }

    /// It keeps what the rules keep, and what ONNX Runtime cannot run in float16.
    fn into_part(
        self,
        id: ComponentId,
        component: String,
        calls: Vec<Call>,
        bench: &Bench,
    ) -> Result<Part, RepairError> {
        let Reasons { mut why, fits, with_weights } = Reasons::of(&self.ranges).map_err(ProbeError::from)?;
        let original = Original {
            typed: self.ranges.into_typed(),
            fits,
            _widened: self.widened,
        };
        let conversion = Conversion {
            original: original.into(),
            with_weights,
            is_searched: false,
        };
        let count = counted(why.len(), "node");
        bench.progress.note(format!("{component}: loading float16 with {count} kept"));
        for node in search::unrunnable(&conversion, &why.keys().copied().collect(), &calls[0], bench)? {
            why.insert(node, "ONNX Runtime cannot run the model with this operator in float16".into());
        }

        let mut part = Part::new(component, id, Arc::new(conversion.clone()), calls);
        conversion.apply(&mut part, why);
        Ok(part)
    }
}

impl Remedy for Conversion {
    fn source(&self) -> &Model {
        &self.typed().graph.model
    }

    fn build(&self, kept: &Kept) -> Result<ModelProto, RepairError> {
        let typed = self.typed();
        let compute = |node| {
            let is_half = typed.can_narrow(node) && !kept.contains(&node);
            if is_half { DType::F16 } else { DType::F32 }
        };
        let mut precision = Precision::of(typed, compute);
        for (value, stored) in precision.stored.iter_mut_enumerated() {
            *stored = self.is_stored_in_half(value, kept).then_some(DType::F16);
        }
        let mut model = typed.rewrite(&precision)?;
        mark_as_mixed(&mut model, DType::F16);
        Ok(model)
    }

    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        search::choose(self, part, aim, bench)
    }

    fn fixed_nodes(&self) -> Vec<String> {
        let typed = self.typed();
        let graph = &typed.graph;
        let is_fixed = |&node: &NodeId| {
            let has_floats = reads_floats(typed, node) || makes_floats(typed, node);
            has_floats && !graph.nodes[node].is_holder() && !typed.can_narrow(node)
        };
        graph
            .order
            .iter()
            .copied()
            .filter(is_fixed)
            .map(|node| graph.label(node))
            .collect()
    }

    fn keeps_everything(&self, kept: &Kept) -> bool {
        let mut values = self.typed().graph.values.keys();
        self.float_nodes().all(|node| kept.contains(&node)) && !values.any(|value| self.is_stored_in_half(value, kept))
    }

    fn is_futile(&self, kept: &Kept) -> bool {
        let has_weights = || self.typed().graph.values.keys().any(|value| self.is_weight(value));
        (self.is_searched || has_weights()) && self.keeps_everything(kept)
    }
}
