//! `diff`

use std::sync::Arc;

use serde_json::{Value, json};

use super::{CommandResult, Outcome, args::Diff, progress::with_bar, report::tell, target::unopenable};
use crate::{
    engine::{
        diff::{Difference, Measure, OperatorGap, compare_operators},
        runtime::Announce,
    },
    format::record::Record,
    tensor::{Distance, brief},
};

/// Of iterations and of operators, in text. JSON has them all.
const SHOWN: usize = 12;

pub fn diff(arguments: &Diff) -> CommandResult {
    let record = Record::open(&arguments.a).map_err(|error| unopenable(&arguments.a, error))?;
    let (tolerance, settings, announce): (_, _, Announce) =
        (arguments.tolerance.tolerance(), arguments.runtime.settings(), Arc::new(tell));
    let compared = with_bar("comparing", |progress| {
        Ok(Difference::between(&record, &arguments.b, tolerance, progress).map(|difference| {
            let compare = || compare_operators(&record, &difference, tolerance, (&settings, progress, &announce));
            let operators = if arguments.no_operators { Ok(Vec::new()) } else { compare() };
            (difference, operators)
        }))
    });
    let (difference, operators) = match compared {
        Ok(opened) => opened.map_err(|error| unopenable(&arguments.b, error))?,
        Err(finding) => return Ok(Outcome::judged(vec![finding]).with("first", Value::Null)),
    };
    let mut outcome = Outcome { findings_are_answer: true, ..Outcome::judged(difference.findings.clone()) };
    let notes = difference
        .notes
        .iter()
        .cloned()
        .chain(operators.as_ref().err().map(|why| format!("the operators were not compared: {why}")));
    let (notes, mut operators): (Vec<_>, _) = (notes.collect(), operators.unwrap_or_default());
    outcome.lines.push(format!(
        "{}{}",
        if difference.is_equal() { "the runs agree; " } else { "" },
        difference.summary()
    ));
    outcome.lines.extend(notes.iter().map(|note| format!("note: {note}")));

    let growth = difference.growth(&record);
    outcome.lines.extend((!growth.is_empty()).then(|| "how the error grows, in each iteration's worst port:".into()));
    for (iteration, gap, distance) in growth.iter().rev().step_by(growth.len().div_ceil(SHOWN).max(1)).rev() {
        outcome.lines.push(format!("{iteration:>6}  {}.{}: {distance}", record.entries[gap.entry].component, gap.port));
    }
    let growth = growth.iter().map(|(iteration, gap, distance)| {
        with_errors(
            json!({"iteration": iteration, "component": record.entries[gap.entry].component, "port": gap.port}),
            distance,
        )
    });
    let culprit = operators.iter().find(|gap| gap.measure.parts());
    outcome.lines.extend(culprit.map(|gap| {
        format!("on the same inputs, the first operator to differ is {} `{}`: {}", gap.op, gap.node, gap.measure)
    }));
    let first = first_json(&record, &difference, culprit);
    operators.sort_by(|a, b| b.added.total_cmp(&a.added));
    operators.retain(|gap| gap.added > 0.0);
    outcome.lines.extend(
        (!operators.is_empty()).then(|| "where the error comes in, by the relative RMS error that each adds:".into()),
    );
    outcome
        .lines
        .extend(operators.iter().take(SHOWN).map(|gap| format!("{:>10}  {} `{}`", brief(gap.added), gap.op, gap.node)));
    let operators = operators.iter().map(|gap| {
        measured(json!({"node": gap.node, "op": gap.op, "value": gap.value, "added": gap.added}), &gap.measure)
    });
    Ok((outcome
        .with("first", first)
        .with("growth", growth.collect::<Value>())
        .with("operators", operators.collect::<Value>()))
    .with("notes", notes)
    .with("unreferenced", difference.unreferenced.clone())
    .with("unused", difference.unused.clone()))
}

fn first_json(record: &Record, difference: &Difference, culprit: Option<&OperatorGap>) -> Value {
    let gap = difference.first();
    let Some(index) = gap.map(|gap| gap.entry).or(difference.detour.as_ref().map(|(index, _)| *index)) else {
        return Value::Null;
    };
    let entry = record.entries.get(index).or_else(|| difference.other.as_ref()?.entries.get(index));
    let first = json!({
        "component": entry.map(|entry| &entry.component),
        "iteration": entry.and_then(|entry| entry.iteration),
        "port": gap.map(|gap| &gap.port),
        "invocation": entry.map(|_| index),
        "node": culprit.map(|gap| &gap.node),
        "op": culprit.map(|gap| &gap.op),
    });
    gap.map_or(first.clone(), |gap| measured(first, &gap.measure))
}

fn measured(mut object: Value, measure: &Measure) -> Value {
    let Measure::Measured(errors) = measure else { return object };
    let (index, a, b) = &errors.worst;
    (object["max_relative"], object["parting"]) = (errors.max_relative.into(), errors.parting.into());
    object["worst"] = json!({"index": index, "a": a, "b": b});
    with_errors(object, &errors.distance)
}

fn with_errors(mut object: Value, distance: &Distance) -> Value {
    for (key, number) in [
        ("max_absolute", distance.max_absolute),
        ("rms", distance.rms()),
        ("signal_to_noise", distance.signal_to_noise()),
    ] {
        object[key] = number.into();
    }
    object
}
