//! Ranking the layers of a quantised graph by their damage to its outputs, and restoring the fewest that reach a target.

mod cause;
mod damage;
mod matching;
mod splice;

use std::sync::Arc;

pub use cause::Spread;

use self::matching::Matching;
use super::{
    Kept, Part, Repair, Target,
    bench::{Bench, size_of},
    rules::{REPAIR_INPUTS, REPAIR_REFERENCE},
};
use crate::{
    engine::minimise::least,
    finding::{Finding, Unchecked},
    graph::{
        operators::Operators,
        workflow::{ComponentId, Program},
    },
    tensor::counted,
};

/// Each of so many restored layers is also tried without, in case later ones have made it needless.
const MOST_PRUNED: usize = 16;

fn graphs(program: &Program) -> Vec<(ComponentId, &Arc<Operators>)> {
    program
        .plan
        .components
        .keys()
        .filter_map(|id| Some((id, program.operators(id)?.ok()?)))
        .collect()
}

/// Gives the repair a part for each quantised graph, with its layers ranked.
pub fn prepare(repair: &mut Repair, bench: &Bench) -> Result<(), Finding> {
    let reference = repair.reference.pipeline.clone();
    let (ours, theirs) = (repair.pipeline.program().clone(), reference.program());
    let originals = graphs(theirs);
    let mut matched = Vec::new();
    for (id, graph) in graphs(&ours) {
        let name = ours.plan.components[id].0.to_string();
        if !graph.order.iter().any(|&node| graph.quantises(node)) {
            continue;
        }
        let named = originals.iter().find(|(other, _)| *theirs.plan.components[*other].0 == *name);
        let alike = || {
            originals
                .iter()
                .find(|(_, original)| matching::check_ports(original, graph).is_ok())
        };
        let Some(&(other, original)) = named.or_else(alike).or(originals.first()) else {
            return Err(matching::another_model("it has no ONNX graph"));
        };
        matched.push((id, name, other, Matching::of(original, graph)?));
    }
    if matched.is_empty() {
        let help = "name the quantised model first, and the float one with --reference".to_owned();
        return Err(Finding::error(
            &REPAIR_REFERENCE,
            format!("nothing in {} is quantised", repair.question.path.display()),
        )
        .help(help));
    }

    let mut evidence = repair
        .samples
        .run(&mut repair.reference.debugger(bench), bench, |_, _| Ok(()))?;
    repair.warnings.append(&mut evidence.warnings);
    for (id, component, other, matching) in matched {
        let Some(calls) = evidence.calls.remove(&other) else {
            repair.checks.unchecked.push(Unchecked::new(
                format!("`{component}`"),
                "the run never invokes it, so it is left as it is",
            ));
            continue;
        };
        repair.checks.unchecked.extend(matching.unchecked.iter().cloned());
        let layers = damage::rank(&matching, &calls, bench)?;
        repair.parts.push(Part {
            layers: layers.into(),
            source_bytes: size_of(&mut matching.quantised.model.to_proto()),
            reference_id: other,
            ..Part::new(component, id, Arc::new(matching), calls)
        });
    }
    if repair.parts.is_empty() {
        return Err(Finding::error(&REPAIR_INPUTS, "the run invokes no quantised graph"));
    }
    let has_steps = |program: &Program| graphs(program).len() > 1 || program.plan.main_cell().is_some();
    if !repair.reference.runs_alike && reference.as_replay().is_none() && has_steps(&ours) {
        let why = "the reference is another kind of pipeline, so each invocation is measured alone";
        repair.checks.unchecked.push(Unchecked::new("a whole run", why));
    }
    Ok(())
}

/// Keeps the shortest start of the ranking that reaches the target, less what it can spare.
fn choose(part: &mut Part, aim: Target, bench: &Bench) -> Result<(), Finding> {
    let ranked: Vec<_> = part.layers.iter().map(|layer| layer.id).collect();
    let worst = |count: usize| ranked[..count].iter().copied().collect::<Kept>();
    let mut curve = Vec::new();
    let mut measure = |kept: &Kept, is_plotted: bool| {
        let point = bench.load(&*part.remedy, kept)?.measure(&part.calls)?;
        let subject = format!("{} restored", counted(kept.len(), "layer"));
        bench.progress.note_result(subject, point.score.text(aim));
        let suffices = aim.is_met(&point.score);
        curve.extend(is_plotted.then_some(point));
        Ok::<_, Finding>(suffices)
    };

    let (mut too_few, mut count) = (0, 0);
    let mut is_reached = measure(&worst(0), true)?;
    while !is_reached && count < ranked.len() {
        too_few = count + 1;
        count = (count * 2).clamp(1, ranked.len());
        is_reached = measure(&worst(count), true)?;
    }
    if is_reached {
        count = least(too_few..count, |count| measure(&worst(count), true))?;
    }
    let mut kept = worst(count);
    if is_reached && count <= MOST_PRUNED {
        // The last one is known to be needed.
        for node in ranked[..count].iter().rev().skip(1) {
            kept.remove(node);
            if !measure(&kept, false)? {
                kept.insert(*node);
            }
        }
    }
    part.kept = kept;
    part.curve = curve;
    part.settle(bench)
}
