//! Converting to float16, with as little kept in float32 as the run's real values allow.

mod conversion;
mod fine;
mod growth;
mod lengths;
mod origins;
mod ranges;
mod reasons;
mod search;

use std::{collections::BTreeMap, sync::Arc};

pub use reasons::KEEP_FROM;

use self::{
    conversion::{Conversion, Original, computes_floats},
    ranges::Ranges,
    reasons::Reasons,
    search::Keep,
};
use super::{
    Kept, Layer, Part, Remedy, Repair, Target,
    bench::{Bench, Candidate, size_of},
    rules::REPAIR_INPUTS,
};
use crate::{
    engine::probe::Call,
    finding::{Finding, Unchecked},
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::{NodeId, Operators},
        precision::{Precision, Typed, masks::only_moves},
        workflow::ComponentId,
    },
    tensor::{DType, counted},
};

/// In decibels. A choice that only just reaches the aim on the samples would miss it on half of all other inputs.
const SEARCH_ROOM: f64 = 3.0;

/// What the samples show of one graph.
struct Survey {
    ranges: Ranges,
    widened: Option<Candidate>,
}

/// Gives the repair a part for each graph, with the nodes that the rules keep.
pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), Finding> {
    let program = repair.pipeline.program().clone();
    let graphs: Vec<_> = program
        .plan
        .components
        .keys()
        .filter_map(|id| Some((id, program.operators(id)?.ok()?)))
        .collect();
    let mut surveys = BTreeMap::new();
    for &(id, graph) in graphs.iter().filter(|(id, _)| !program.is_auxiliary(*id)) {
        let (typed, copy) = widened(graph)?;
        if copy.is_some() {
            repair.reference.widened.push((id, typed.graph.model.clone()));
        }
        surveys.insert(id, Survey { ranges: Ranges::new(typed), widened: copy });
    }

    let mut evidence = repair.samples.run(&mut repair.reference.debugger(bench), bench, |id, call| {
        surveys.get_mut(&id).map_or(Ok(()), |survey| survey.ranges.observe(call, bench))
    })?;
    repair.warnings.append(&mut evidence.warnings);
    for (id, survey) in surveys {
        let name = program.plan.components[id].0.to_string();
        match evidence.calls.remove(&id) {
            Some(calls) => {
                repair.checks.unchecked.extend(branches_not_taken(&name, &survey.ranges));
                let mut part = by_the_rules(id, name, survey, calls, bench)?;
                part.source_bytes = program.graph(id).map_or(0, |model| size_of(&mut model.to_proto()));
                repair.parts.push(part);
            }
            None => {
                repair.reference.widened.retain(|&(widened, _)| widened != id);
                let why = "the run never invokes it, so it is left as it is";
                repair.checks.unchecked.push(Unchecked::new(format!("`{name}`"), why));
            }
        }
    }
    if repair.parts.is_empty() {
        return Err(Finding::error(
            &REPAIR_INPUTS,
            "the run invokes no ONNX graph, so there is nothing to convert",
        ));
    }
    Ok(())
}

fn branches_not_taken(component: &str, ranges: &Ranges) -> Option<Unchecked> {
    let graph = &ranges.typed.graph;
    let is_in_branch = |node: NodeId| graph.holders(node).iter().any(|&holder| graph.proto(holder).is("If"));
    let is_skipped = |&node: &NodeId| {
        !ranges.has_run[node] && computes_floats(&ranges.typed, node) && !only_moves(graph.proto(node).op_type())
    };
    let count = graph.nodes.keys().filter(is_skipped).filter(|&node| is_in_branch(node)).count();
    let why = "these inputs never take their branch, so they stay in float32";
    (count > 0).then(|| Unchecked::new(format!("{} of `{component}`", counted(count, "node")), why))
}

/// The graph in float32 throughout, with the copy that was made if it was not.
fn widened(graph: &Arc<Operators>) -> Result<(Typed, Option<Candidate>), Finding> {
    let typed = Typed::of(graph)?;
    if typed
        .graph
        .values
        .keys()
        .all(|value| typed.float(value).is_none_or(|dtype| dtype == DType::F32))
    {
        return Ok((typed, None));
    }
    let proto = typed.rewrite(&Precision::of(&typed, |_| DType::F32))?;
    let copy = Candidate::of(&graph.model, proto)?;
    let operators = Operators::of((*copy.model).clone())?;
    Ok((Typed::of(&Arc::new(operators))?, Some(copy)))
}

fn by_the_rules(
    id: ComponentId,
    component: String,
    survey: Survey,
    calls: Vec<Call>,
    bench: &Bench,
) -> Result<Part, Finding> {
    let Reasons { mut why, fits, with_weights } = Reasons::of(&survey.ranges)?;
    let original = Original {
        typed: survey.ranges.into_typed(),
        fits,
        _widened: survey.widened,
    };
    let conversion = Conversion {
        original: original.into(),
        with_weights,
        is_searched: false,
    };
    bench
        .progress
        .note(format!("{component}: loading float16 with {} kept", counted(why.len(), "node")));
    for node in search::unrunnable(&conversion, &why.keys().copied().collect(), &calls[0], bench)? {
        why.insert(node, "ONNX Runtime cannot run the model with this operator in float16".into());
    }

    let mut part = Part::new(component, id, Arc::new(conversion.clone()), calls);
    conversion.keep(&mut part, why);
    Ok(part)
}

impl Conversion {
    /// Adds the nodes to those that the part keeps and lists. A node that it has already gets the new reason.
    fn keep(self, part: &mut Part, mut why: BTreeMap<NodeId, String>) {
        part.kept.extend(why.keys());
        for layer in part.layers.iter() {
            why.entry(layer.id).or_insert_with(|| layer.why.clone());
        }
        let graph = &self.typed().graph;
        let layer = |&node: &NodeId| {
            Some(Layer {
                id: node,
                why: why.remove(&node)?,
                name: graph.label(node),
                op: graph.proto(node).full_op(),
                nodes: self.with_feeders(node),
                damage: None,
                spread: None,
            })
        };
        part.layers = Arc::new(graph.order.iter().filter_map(layer).collect());
        part.remedy = Arc::new(self);
    }

    /// The names of the node, and of the constants that feed it. Another converter would round those.
    ///
    /// The casts between them are left out. The runtime's converter drops such a cast only if it is not listed.
    fn with_feeders(&self, node: NodeId) -> Vec<String> {
        let typed = self.typed();
        let graph = &typed.graph;
        let mut names = Vec::new();
        let mut open = vec![node];
        while let Some(node) = open.pop() {
            if typed.cast_source(node).is_none() {
                names.push(graph.label(node));
            }
            let floats = graph.nodes[node].reads().filter(|&value| typed.float(value).is_some());
            let only_feeds = |&maker: &NodeId| graph.proto(maker).is("Constant") || typed.cast_source(maker).is_some();
            open.extend(floats.filter_map(|value| graph.producer(value)).filter(only_feeds));
        }
        names
    }
}

impl Remedy for Conversion {
    fn source(&self) -> &Model {
        &self.typed().graph.model
    }

    fn build(&self, kept: &Kept) -> Result<ModelProto, Finding> {
        self.model(kept)
    }

    /// Weights are most of a model's size, so they stay in float32 only if nothing less will do.
    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), Finding> {
        part.settle(bench)?;
        let roomy = aim.raised(SEARCH_ROOM);
        if roomy.is_met(&part.fitted.score) {
            return Ok(());
        }
        let is_met = aim.is_met(&part.fitted.score);
        let attempts = if is_met {
            vec![(Keep::Node, roomy)]
        } else {
            vec![
                (Keep::Node, roomy),
                (Keep::Node, aim),
                (Keep::Weights, roomy),
                (Keep::Weights, aim),
            ]
        };
        let mut chosen = None;
        for (keep, aim) in attempts {
            let found = search::needed(self, keep, part, aim, bench)?;
            let conversion = self.after_search(keep, &found);
            let is_futile = conversion.converts_nothing(&part.kept.iter().chain(&found).copied().collect());
            if found.is_empty() || (is_futile && is_met) {
                continue;
            }
            chosen = Some((conversion, found, keep));
            if !is_futile {
                break;
            }
        }
        let Some((conversion, found, keep)) = chosen else {
            return Ok(());
        };
        conversion.keep(part, found.into_iter().map(|node| (node, keep.why().to_owned())).collect());
        part.settle(bench)
    }

    fn fixed_nodes(&self) -> Vec<String> {
        let typed = self.typed();
        let graph = &typed.graph;
        let is_fixed = |&&node: &&NodeId| {
            let operator = &graph.nodes[node];
            let has_floats = operator
                .reads()
                .chain(operator.makes())
                .any(|value| typed.float(value).is_some());
            has_floats && !operator.is_holder() && !typed.can_narrow(node)
        };
        graph.order.iter().filter(is_fixed).map(|&node| graph.label(node)).collect()
    }

    fn leaves_nothing(&self, kept: &Kept) -> bool {
        self.converts_nothing(kept)
    }

    fn is_futile(&self, kept: &Kept) -> bool {
        (self.is_searched || self.has_weights()) && self.converts_nothing(kept)
    }
}
