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
    conversion::{Conversion, Why, makes_floats, reads_floats},
    ranges::Ranges,
    reasons::Reasons,
};
use super::{
    Kept, Part, Remedy, Repair, RepairError, Target,
    bench::{Bench, bytes_with_data},
    forms::Rung,
    graphs,
};
use crate::{
    engine::probe::{Call, ProbeError},
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::NodeId,
        precision::{Precision, mark_as_mixed},
    },
    tensor::{DType, counted},
};

/// Gives the repair a part for each graph, with the nodes that the rules keep.
pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), RepairError> {
    let program = repair.pipeline.program().clone();
    let mut by_graph = BTreeMap::new();
    for (id, graph) in graphs(&program).filter(|&(id, _)| !program.is_auxiliary(id)) {
        let ranges = Ranges::of(graph)?;
        if ranges.widened.is_some() {
            repair.widened.insert(id, ranges.typed.graph.model.clone());
        }
        by_graph.insert(id, ranges);
    }

    let mut calls = repair.run_samples(bench, |id, call| match by_graph.get_mut(&id) {
        Some(ranges) => Ok(ranges.observe(call, bench)?),
        None => Ok(()),
    })?;
    for (id, _) in by_graph.extract_if(.., |id, _| !calls.contains_key(id)) {
        repair.widened.remove(&id);
        repair.note_never_invoked(id);
    }
    if by_graph.is_empty() {
        return Err(RepairError::NoGraphInvoked);
    }
    let first_calls: Vec<_> = by_graph.keys().map(|id| &calls[id].calls[0]).collect();
    let targets = repair.targets_by_graph(&first_calls)?;
    for ((id, ranges), target) in by_graph.into_iter().zip(targets) {
        let calls = calls.remove(&id).unwrap_or_default().calls;
        let name = repair.name_of(id);
        repair.unchecked.extend(ranges.branches_not_taken(&name));
        let (conversion, why) = first_choice(ranges, &name, &calls[0], bench)?;
        let mut part = Part::new(name, id, Arc::new(conversion.clone()), target, calls);
        conversion.apply(&mut part, why);
        part.source_bytes = program.graph(id).map_or(0, |model| bytes_with_data(&mut model.to_proto()));
        part.float_bytes = part.source_bytes;
        repair.parts.push(part);
    }
    Ok(())
}

/// With the reason for each node that it keeps: by the rules, or since ONNX Runtime cannot run it in float16.
fn first_choice(ranges: Ranges, name: &str, call: &Call, bench: &Bench) -> Result<(Conversion, Why), RepairError> {
    let Reasons { mut why, fits, with_weights, .. } = Reasons::of(&ranges).map_err(ProbeError::from)?;
    let original = ranges.into_original(fits).into();
    let conversion = Conversion { original, with_weights, is_searched: false };
    let count = counted(why.len(), "node");
    bench.progress.note(format!("{name}: loading float16 with {count} kept"));
    for node in conversion.unrunnable(&why.keys().copied().collect(), call, bench)? {
        why.insert(node, "ONNX Runtime cannot run the model with this operator in float16".into());
    }
    Ok((conversion, why))
}

impl Conversion {
    fn build_keeping(&self, kept: &Kept) -> Result<ModelProto, RepairError> {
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

    /// The names of the nodes that stay in float32 whatever is chosen.
    fn fixed_nodes(&self) -> Vec<String> {
        let typed = self.typed();
        let graph = &typed.graph;
        let is_fixed = |&node: &NodeId| {
            let has_floats = reads_floats(typed, node) || makes_floats(typed, node);
            has_floats && !graph.nodes[node].is_holder() && !typed.can_narrow(node)
        };
        let fixed = graph.order.iter().copied().filter(is_fixed);
        fixed.map(|node| graph.label(node)).collect()
    }

    fn leaves_nothing_in_half(&self, kept: &Kept) -> bool {
        let mut values = self.typed().graph.values.keys();
        self.float_nodes().all(|node| kept.contains(&node)) && !values.any(|value| self.is_stored_in_half(value, kept))
    }
}

impl Remedy for Conversion {
    fn source(&self) -> &Model {
        &self.typed().graph.model
    }

    fn build(&self, part: &Part) -> Result<ModelProto, RepairError> {
        self.build_keeping(&part.kept)
    }

    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        self.search(part, aim, bench)
    }

    fn shift(&self, part: &mut Part, layer: usize, _: Option<Rung>, bench: &Bench) -> Result<(), RepairError> {
        let node = part.layers[layer].id;
        if !part.kept.remove(&node) {
            part.kept.insert(node);
        }
        part.measure(bench)
    }

    fn exclusions(&self, part: &Part) -> Option<Vec<String>> {
        Some(
            part.kept()
                .flat_map(|layer| layer.nodes.clone())
                .chain(self.fixed_nodes())
                .collect(),
        )
    }

    fn keeps_everything(&self, part: &Part) -> bool {
        self.leaves_nothing_in_half(&part.kept)
    }

    fn is_futile(&self, part: &Part) -> bool {
        let has_weights = || self.typed().graph.values.keys().any(|value| self.is_weight(value));
        (self.is_searched || has_weights()) && self.keeps_everything(part)
    }
}
