//! Converting to float16, with as little kept in float32 as the run's real values allow.

mod ranges;
mod reasons;

use std::{collections::BTreeMap, sync::Arc};

use self::{ranges::Ranges, reasons::Reasons};
use super::{
    Kept, Layer, Part, Remedy, Repair,
    bench::{Bench, Candidate, size_of},
    samples::Calls,
};
use crate::{
    engine::{minimise::minimise, outputs::OutputView},
    finding::{Finding, Unchecked},
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::{MAIN, NodeId, Operators, Source, ValueId},
        precision::{Precision, Typed},
        workflow::ComponentId,
    },
    tensor::{DType, counted},
};

/// A constant with more elements is a weight. It is stored in float16 even for a node that computes in float32.
const SMALL: usize = 1024;
/// The search for what the rules have missed ends after this many trials, with the fewest nodes so far.
const MAX_TRIALS: usize = 200;

/// What the samples show of one graph.
struct Survey {
    ranges: Ranges,
    widened: Option<Candidate>,
}

/// A graph that computes in float32 throughout.
struct Conversion {
    typed: Typed,
    /// By value: whether it is a constant that float16 holds well.
    fits: Vec<bool>,
    /// The float32 copy of a float16 model, which `typed` describes.
    _widened: Option<Candidate>,
}

/// Gives the outputs of a whole run in float32.
pub fn repair(repair: &mut Repair, bench: &Bench) -> Result<Vec<OutputView>, Finding> {
    let program = repair.pipeline.program().clone();
    let graphs: Vec<_> = (0..program.plan.components.len())
        .filter_map(|id| Some((id, program.operators(id)?.ok()?)))
        .collect();
    let mut debugger = bench.debugger(&repair.pipeline, &bench.exact);
    let mut surveys = BTreeMap::new();
    for &(id, graph) in graphs.iter().filter(|(id, _)| !program.is_auxiliary(*id)) {
        let (typed, copy) = widened(graph)?;
        if copy.is_some() {
            debugger.invoker.sessions.substitute(id, typed.graph.model.clone());
        }
        surveys.insert(id, Survey { ranges: Ranges::new(typed), widened: copy });
    }

    let mut evidence = repair.samples.run(&mut debugger, bench, |id, call| {
        surveys.get_mut(&id).map_or(Ok(()), |survey| survey.ranges.observe(call, bench))
    })?;
    drop(debugger);
    repair.warnings.append(&mut evidence.warnings);
    for (id, survey) in surveys {
        let name = program.plan.components[id].0.to_string();
        match evidence.calls.remove(&id) {
            Some(calls) => {
                let mut part = convert(id, name, survey, calls, repair, bench)?;
                part.source_bytes = program.graph(id).map_or(0, |model| size_of(&mut model.to_proto()));
                repair.parts.push(part);
            }
            None => repair
                .checks
                .unchecked
                .push(Unchecked::new(format!("`{name}`"), "the run never invokes it, so it is left as it is")),
        }
    }
    if repair.parts.is_empty() {
        return Err(Finding::error(
            "repair/inputs",
            "the run invokes no ONNX graph, so there is nothing to convert",
        ));
    }
    Ok(evidence.outputs)
}

/// The graph in float32 throughout, with the copy that was made if it was not.
fn widened(graph: &Arc<Operators>) -> Result<(Typed, Option<Candidate>), Finding> {
    let typed = Typed::of(graph)?;
    if (0..typed.types.len()).all(|value| typed.float(value).is_none_or(|dtype| dtype == DType::F32)) {
        return Ok((typed, None));
    }
    let proto = typed.rewrite(&Precision::of(&typed, |_| DType::F32))?;
    let copy = Candidate::of(&graph.model, proto)?;
    let operators = Operators::of((*copy.model).clone())?;
    Ok((Typed::of(&Arc::new(operators))?, Some(copy)))
}

fn convert(
    id: ComponentId,
    component: String,
    survey: Survey,
    calls: Calls,
    repair: &Repair,
    bench: &Bench,
) -> Result<Part, Finding> {
    let Reasons { mut why, fits } = Reasons::of(&survey.ranges);
    let conversion = Arc::new(Conversion {
        typed: survey.ranges.into_typed(),
        fits,
        _widened: survey.widened,
    });
    let mut part = Part {
        component,
        layers: Arc::default(),
        curve: Vec::new(),
        fitted: Default::default(),
        held_out: None,
        source_bytes: 0,
        id,
        kept: why.keys().copied().collect(),
        remedy: conversion.clone(),
        calls: calls.into(),
    };
    bench
        .progress
        .note(format!("{}: measuring float16 with {} kept", part.component, counted(why.len(), "node")));
    part.settle(bench)?;
    if !repair.target.is_met(&part.fitted.score) {
        let found = search(&conversion, &part, repair, bench)?;
        why.extend(
            found
                .iter()
                .map(|&node| (node, "its rounding costs too much of the outputs' accuracy".to_owned())),
        );
        part.kept.extend(found);
        part.settle(bench)?;
    }

    bench.check_loads(&*conversion, &part.kept)?;

    let graph = &conversion.typed.graph;
    let layer = |&node: &NodeId| {
        let name = graph.label(node);
        Some(Layer {
            id: node,
            op: graph.proto(node).full_op(),
            why: why.remove(&node)?,
            nodes: vec![name.clone()],
            name,
            damage: None,
            spread: None,
        })
    };
    part.layers = Arc::new(graph.order.iter().filter_map(layer).collect());
    Ok(part)
}

/// Few more nodes that reach the target when they are kept too. None, if not even all of them do.
fn search(conversion: &Conversion, part: &Part, repair: &Repair, bench: &Bench) -> Result<Vec<NodeId>, Finding> {
    let typed = &conversion.typed;
    let mut nodes: Vec<_> = typed
        .graph
        .order
        .iter()
        .copied()
        .filter(|node| computes_floats(typed, *node) && !part.kept.contains(node))
        .collect();
    let mut trials = 0;
    // An error of `None` is the end of the trials.
    let mut suffices = |more: &[NodeId]| {
        trials += 1;
        if trials > MAX_TRIALS {
            return Err(None);
        }
        let kept = part.kept.iter().chain(more).copied().collect();
        let score = bench.load(conversion, &kept)?.measure(&part.calls.fitting)?.score;
        bench.progress.note(format!(
            "{}: {} kept: {}",
            part.component,
            counted(kept.len(), "node"),
            score.text(repair.target)
        ));
        Ok(repair.target.is_met(&score))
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

/// Whether keeping the node in float32 would change anything.
fn computes_floats(typed: &Typed, node: NodeId) -> bool {
    let operator = &typed.graph.nodes[node];
    let is_float = |value: ValueId| typed.float(value).is_some();
    let reads_floats = operator.reads().any(is_float) && !typed.takes_any_float(node);
    typed.can_convert(node)
        && typed.cast_source(node).is_none()
        && !typed.graph.proto(node).is("Constant")
        && (reads_floats || operator.makes().any(is_float))
}

impl Conversion {
    /// Whether each reader, past any casts, takes the value freely and is one of which `holds` is true.
    fn all_readers(&self, value: ValueId, holds: &impl Fn(NodeId) -> bool) -> bool {
        let graph = &self.typed.graph;
        let is_output = graph.bodies[graph.values[value].body].results().any(|result| result == value);
        let is_fine = |&reader: &NodeId| match self.typed.cast_source(reader) {
            Some(_) => graph.nodes[reader].makes().all(|cast| self.all_readers(cast, holds)),
            None => graph.nodes[reader].is_holder() || holds(reader),
        };
        !is_output && self.typed.is_read_freely(value) && graph.values[value].readers.iter().all(is_fine)
    }

    fn is_stored_in_half(&self, value: ValueId, kept: &Kept) -> bool {
        let graph = &self.typed.graph;
        let Some(tensor) = graph
            .constant(value)
            .filter(|_| self.fits[value] && self.typed.float(value) == Some(DType::F32))
        else {
            return false;
        };
        let is_weight = tensor.len() > SMALL;
        let is_port = graph.values[value].body == MAIN && matches!(graph.values[value].source, Source::Input { .. });
        graph.sparse_initializer(value).is_none()
            && (is_weight || !is_port)
            && self.all_readers(value, &|reader| is_weight || !kept.contains(&reader))
    }
}

impl Remedy for Conversion {
    fn source(&self) -> &Model {
        &self.typed.graph.model
    }

    fn build(&self, kept: &Kept) -> Result<ModelProto, Finding> {
        let stored = (0..self.fits.len())
            .map(|value| self.is_stored_in_half(value, kept).then_some(DType::F16))
            .collect();
        let precision = Precision::of(&self.typed, |node| if kept.contains(&node) { DType::F32 } else { DType::F16 });
        Ok(self.typed.rewrite(&Precision { stored, ..precision })?)
    }
}
