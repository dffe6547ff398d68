//! Giving a repair a part for each graph, with the rungs of its layers rated.

use std::sync::{Arc, OnceLock};

use super::{
    Ladder, rating,
    units::{self, Unit},
};
use crate::{
    engine::{
        probe::Call,
        repair::{
            Cure, Layer, Part, Repair, RepairError, Target,
            bench::{Bench, bytes_with_data},
            calls::Invocations,
            forms::{Stock, Weights},
            graphs,
            quantised::{Explainer, Matched, Matching, match_graphs},
            rules::REPAIR_REFERENCE,
        },
    },
    finding::{Finding, Unchecked, listed},
    graph::{operators::Operators, workflow::ComponentId},
    tensor::counted,
};

/// A search measures each model on at most so many calls. The verification sees all.
const MOST_SEARCH_CALLS: usize = 48;

/// For the bar of progress: a search takes about so many trials, and about as long as an experiment on each layer.
pub const TRIALS_EXPECTED: usize = 16;

/// One graph that is to be made smaller.
struct Subject {
    id: ComponentId,
    reference_id: ComponentId,
    weights: Weights,
    matching: Option<Matching>,
    units: Vec<Unit>,
}

impl Subject {
    fn new(id: ComponentId, reference_id: ComponentId, weights: Weights, matching: Option<Matching>) -> Self {
        let units = match &matching {
            Some(matching) => units::of_quantised(&weights, matching),
            None => units::of_float(&weights),
        };
        Self { id, reference_id, weights, matching, units }
    }
}

fn subjects(repair: &Repair) -> Result<Vec<Subject>, RepairError> {
    let program = repair.pipeline.program();
    let path = repair.question.path.clone();
    if let Cure::Reference(_) = repair.question.cure {
        let of_matched = |Matched { id, reference_id, matching }| {
            Subject::new(id, reference_id, Weights::of(&matching.reference), Some(matching))
        };
        let matched: Vec<_> = match_graphs(program, repair.reference.program())?
            .into_iter()
            .map(of_matched)
            .collect();
        return if matched.is_empty() {
            Err(RepairError::NothingQuantised { path })
        } else {
            Ok(matched)
        };
    }
    let mut subjects = Vec::new();
    for (id, graph) in graphs(program) {
        let weights = Weights::of(&graph.without_functions()?);
        if weights.all.iter().any(|weight| weight.can_shrink()) {
            subjects.push(Subject::new(id, id, weights, None));
        }
    }
    let is_quantised = |graph: &Operators| graph.order.iter().any(|&node| graph.quantises(node));
    match (subjects.is_empty(), graphs(program).any(|(_, graph)| is_quantised(graph))) {
        (_, true) => Err(RepairError::AlreadyQuantised { path }),
        (true, _) => Err(RepairError::NoWeights { path }),
        _ => Ok(subjects),
    }
}

pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), RepairError> {
    bench.progress.note("reading the weights".into());
    let mut subjects = subjects(repair)?;
    for subject in &subjects {
        let rounds = if subject.matching.is_some() { 3 } else { 2 };
        bench.progress.expect(rounds * subject.units.len() as u64);
    }
    let mut invocations = repair.run_samples(bench, |_, _| Ok(()))?;
    for subject in subjects.extract_if(.., |subject| !invocations.contains_key(&subject.reference_id)) {
        repair.note_never_invoked(subject.id);
    }
    if subjects.is_empty() {
        return Err(RepairError::NoGraphInvoked);
    }
    let first_calls: Vec<&Call> = subjects
        .iter()
        .map(|subject| &invocations[&subject.reference_id].calls[0])
        .collect();
    let targets = repair.targets_by_graph(&first_calls)?;
    for (subject, target) in subjects.into_iter().zip(targets) {
        let invocations = invocations.remove(&subject.reference_id).unwrap_or_default();
        let part = rated(repair, subject, invocations, target, bench)?;
        repair.parts.push(part);
    }

    let program = repair.pipeline.program();
    let has_several_steps = graphs(program).count() > 1 || program.plan.main_cell().is_some();
    let can_follow_whole_run = repair.pipeline.runs_like(&*repair.reference) || repair.reference.has_recorded_inputs();
    if has_several_steps && !can_follow_whole_run {
        let why = "the reference is another kind of pipeline, so each invocation is measured alone";
        repair.unchecked.push(Unchecked::new("a whole run", why));
    }
    Ok(())
}

fn rated(
    repair: &mut Repair,
    Subject { id, reference_id, weights, matching, units }: Subject,
    Invocations { mut calls, workload }: Invocations,
    target: Target,
    bench: &Bench,
) -> Result<Part, RepairError> {
    calls.truncate(MOST_SEARCH_CALLS);
    let few_calls = rating::calls_for_experiments(&weights, units.len(), &calls);
    let mut explainer = matching.as_ref().map(Explainer::new);
    let usages = rating::sweep(&weights, &few_calls, explainer.as_mut(), bench)?;
    let explanations = explainer.map(Explainer::finish).unwrap_or_default();

    let stock = Stock::new(weights, usages);
    let mut ladder = Ladder { stock, matching, units, speeds: OnceLock::new() };
    let layers = ladder.rate(explanations, &few_calls, (target, &repair.question.precisions), bench)?;
    let layers = ladder.worst_first(layers);

    let name = repair.name_of(id);
    repair
        .unchecked
        .extend(ladder.matching.iter().flat_map(|matching| matching.unchecked.clone()));
    repair.warnings.extend(ladder.matching.as_ref().and_then(foreign_weights));
    repair.unchecked.extend(unreached(&name, &layers));
    let ladder = Arc::new(ladder);
    let mut part = Part {
        plan: ladder.units.iter().map(|unit| ladder.top_of(unit)).collect(),
        layers: layers.into(),
        source_bytes: bytes_with_data(&mut ladder.source_model().to_proto()),
        float_bytes: bytes_with_data(&mut ladder.stock.weights.graph.model.to_proto()),
        weight_count: ladder.weight_count(),
        reference_id,
        workload,
        ..Part::new(name, id, ladder.clone(), target, calls)
    };
    let speeds = ladder.survey(&mut part, repair.question.limits.time.is_some(), bench)?;
    ladder.speeds.get_or_init(|| speeds);
    Ok(part)
}

/// A quantiser may have damaged them, and then the repair is right. Only the user knows which file to believe.
fn foreign_weights(matching: &Matching) -> Option<Finding> {
    let foreign = &matching.rescaling.foreign;
    let names = listed(foreign.iter().map(|&weight| &matching.reference.values[weight].name));
    let message = format!("the quantised weights are not roundings of the reference's {names}");
    let help = "the repaired model gives the reference's answers; make sure that it is the model that you mean";
    (!foreign.is_empty()).then(|| {
        Finding::warning(&REPAIR_REFERENCE, message)
            .about("--reference")
            .help(help.to_owned())
    })
}

fn unreached(component: &str, layers: &[Layer]) -> Option<Unchecked> {
    let names: Vec<_> = layers
        .iter()
        .filter(|layer| !layer.is_reached)
        .map(|layer| &layer.name)
        .collect();
    let what = format!("{} of `{component}`", counted(names.len(), "layer"));
    (!names.is_empty()).then(|| Unchecked::new(what, format!("no call that was tried reaches {}", listed(names))))
}

impl Ladder {
    /// Puts its units in the same order.
    fn worst_first(&mut self, layers: Vec<Layer>) -> Vec<Layer> {
        let damage = |layer: &Layer| layer.damage.as_ref().map_or(-1.0, |score| score.damage());
        let mut both: Vec<_> = layers.into_iter().zip(self.units.drain(..)).collect();
        both.sort_by(|(a, _), (b, _)| damage(b).total_cmp(&damage(a)));
        let layers;
        (layers, self.units) = both.into_iter().unzip();
        layers
    }
}
