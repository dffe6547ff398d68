//! A value of a float16 graph that is past the type's range, where the run here shows no NaN.
//!
//! `x / sqrt(inf)` is 0, so the outputs may be finite and wrong. And the CPU provider computes most of float16 in
//! float32, so what overflowed on the program's GPU does not overflow here.

use crate::{
    engine::{
        debugger::rules::RUN_NONFINITE,
        diagnose::case::{
            Case, Contrast, Examination, Examined, Focus, Form, Lab, LabError, Observed, Origin, Outcome, Rank,
            is_only_masked, percent,
        },
        probe::OverflowSearch,
    },
    finding::Finding,
    graph::operators::Operators,
    tensor::{
        DType, NamedTensors,
        compare::tolerance::cause::{MAY_BE_ROUNDING, OTHER_PROVIDER},
    },
};

pub const OVERFLOW: Examination = Examination { name: "overflow", examine };

const HELP: &str = "keep it in float32; `repair MODEL --to float16` writes a model that stays in range";

fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = case.lab.as_mut().filter(|lab| lab.obstacle.is_none()) else {
        return Ok(None);
    };
    // Our own run has looked into each of its calls then.
    if lab.context().settings.emulation.is_some() && case.opened.record.is_none() {
        return Ok(None);
    }
    let mut calls = Case::first_calls(&case.calls, 1);
    let first_nan = case.calls.iter().find(|call| call.has_nan_output());
    calls.extend(first_nan.filter(|bad| calls.iter().all(|call| call.index != bad.index)));
    calls.retain(|call| lab.graph(call).is_some_and(|graph| has_halves(&graph)));

    let mut examined = Examined::new(Rank::Overflow);
    for call in calls {
        if let Err(error) = judge(call, lab, &mut examined) {
            examined.leave(format!("overflows inside {}", call.title()), error.to_string());
        }
        lab.check_cancelled()?;
        if examined.has_failed() {
            break;
        }
    }
    // Random numbers may lie far outside what the model was made for.
    if case.origin == Origin::Noise {
        examined.findings = examined.findings.into_iter().map(Finding::lowered).collect();
    }
    Ok(examined.unless_idle())
}

fn has_halves(graph: &Operators) -> bool {
    graph.types().iter().any(|&dtype| dtype == Some(DType::F16))
}

fn has_nonfinite_answer(outputs: &NamedTensors) -> bool {
    let tensors = Vec::from_iter(outputs.iter().map(|(_, tensor)| tensor.clone()));
    let is_nonfinite = tensors
        .iter()
        .any(|tensor| tensor.has_floats() && tensor.stats().nonfinite() > 0);
    is_nonfinite && !is_only_masked(&tensors)
}

fn judge(call: &Observed, lab: &mut Lab, examined: &mut Examined) -> Result<(), LabError> {
    let inputs = call.inputs().ok_or(LabError::NotKept)?;
    let here = lab.run(Form::AsItIs, call, &inputs)?;
    // The examination of the run names the node of what shows here.
    if has_nonfinite_answer(&here) {
        return Ok(());
    }
    let probed = lab.call_on(Form::InHalfPrecision, call, &inputs)?;
    let mut search = OverflowSearch::default();
    let Ok(found) = search.find(&probed, &lab.context_in(Form::InHalfPrecision)) else {
        return Ok(());
    };
    let Some(blame) = found else {
        if search.unchecked.is_empty() {
            examined.pass(format!("no value inside {} is past float16's range", call.title()));
        }
        examined.unchecked.extend(search.unchecked);
        return Ok(());
    };

    let graph = &probed.graph;
    let node = blame.culprit.as_ref().map(|culprit| graph.label(culprit.node));
    let finding = Finding::error(&RUN_NONFINITE, blame.text)
        .about(&call.name)
        .help(HELP.to_owned())
        .in_scene(call.scene_at_node(node));
    if graph.nodes.keys().any(|node| graph.draws(node)) {
        // Its noise would pass for what the overflow does.
        examined.findings.push(finding.lowered());
        return Ok(());
    }
    let quantises = graph.nodes.keys().any(|node| graph.quantises(node));
    let rounding = if quantises { MAY_BE_ROUNDING } else { OTHER_PROVIDER };
    let exact = lab.run(Form::Unrounded, call, &inputs)?;
    let in_half = lab.run(Form::InHalfPrecision, call, &inputs)?;
    let got = call.outputs();
    let mut change = |before: &NamedTensors, after: &NamedTensors| {
        Contrast::of(lab, call, Some(before), after, &Focus::Whole).filter(|contrast| contrast.error > rounding)
    };

    match (change(&in_half, &exact), change(&got, &exact)) {
        (None, _) => examined.pass(format!(
            "a value inside {} is past float16's range, which changes the outputs by under {}",
            call.title(),
            percent(rounding)
        )),
        (Some(_), Some(cure)) => {
            // Then it is why the program got NaN, or other values than a replay gives.
            if change(&got, &here).is_some() {
                examined.rank = Rank::Fatal;
            }
            examined.findings.push(finding.proved(format!("in float32, {}", cure.text)));
        }
        (Some(cure), None) => {
            let proof = format!("this run computed it in float32, and a GPU would not; in float32, {}", cure.text);
            examined.findings.push(finding.proved(proof).lowered());
        }
    }
    Ok(())
}
