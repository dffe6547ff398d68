//! The calls of a record that failed or were not finite, and whether a few of the others can be reproduced here.

use std::collections::HashSet;

use super::{failure, nonfinite};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Case, Contrast, Examined, Focus, Form, Lab, LabError, Observed, is_only_masked},
        pipeline::rules::{RECORD_DIFFERS, RECORD_RAISED},
    },
    finding::{Finding, Scene},
    format::record::Record,
    tensor::{compare::tolerance::cause::OTHER_PROVIDER, counted},
};

/// Of each graph. `run RECORD` replays them all.
const CALLS_REPLAYED: usize = 3;

pub fn examine(record: &Record, calls: &[Observed], lab: &mut Lab, examined: &mut Examined) -> Result<(), Cancelled> {
    failed_loads(record, examined);
    let fault = calls.iter().find_map(|call| fault_of(record, call, lab));
    lab.check_cancelled()?;
    match fault {
        Some(fault) => examined.findings.push(fault),
        None if calls.is_empty() => examined.leave("the program's calls", "the record has none"),
        None if calls.iter().any(Observed::has_failed) => {}
        None => examined.pass(format!("no failure or NaN in {}", counted(calls.len(), "recorded call"))),
    }
    if !examined.has_failed()
        && let Some(caught) = calls.iter().find(|call| call.has_failed())
    {
        let mut others = calls.iter().filter(|call| !call.has_failed());
        // A program may try a call in one way and then in another. One that never gets an answer has a fault.
        let is_retried = others.any(|call| call.component == caught.component && call.index > caught.index);
        let finding = raised(caught, lab);
        examined.findings.push(if is_retried { finding.lowered() } else { finding });
    }
    if !examined.has_failed() {
        replay(record, calls, lab, examined)?;
    }
    Ok(())
}

fn failed_loads(record: &Record, examined: &mut Examined) {
    let mut seen = HashSet::new();
    for session in &record.header.sessions {
        let Some(failure) = session.failure.as_ref().filter(|failure| seen.insert(&failure.error)) else {
            continue;
        };
        let message = format!("`{}` failed to load: {}", session.component, failure.error);
        let scene = Scene {
            component: Some(session.component.clone()),
            site: Some(session.site.clone()),
            ..Scene::default()
        };
        let finding = Finding::error(&RECORD_RAISED, message)
            .about(&session.component)
            .in_scene(scene);
        examined
            .findings
            .push(if failure.was_caught { finding.lowered() } else { finding });
    }
}

fn raised(call: &Observed, lab: &mut Lab) -> Finding {
    let error = call.entry().and_then(|entry| entry.error()).unwrap_or_default();
    let finding = Finding::error(&RECORD_RAISED, format!("the call failed: {error}")).about(&call.name);
    failure(finding, Some(call), lab)
}

/// `None` unless an output is not finite.
fn fault_of(record: &Record, call: &Observed, lab: &mut Lab) -> Option<Finding> {
    let ports = &record.entries[call.index].outputs;
    let (port, text) = ports.iter().find_map(|port| Some((port, port.stats().nonfinite_text()?)))?;
    if port.nans == 0 && is_only_masked(&Vec::from_iter(call.outputs().into_iter().map(|(_, tensor)| tensor))) {
        return None;
    }
    Some(nonfinite(&format!("in the program, `{}` has {text}", port.name), call, lab))
}

fn replay(record: &Record, calls: &[Observed], lab: &mut Lab, examined: &mut Examined) -> Result<(), Cancelled> {
    let chosen = Case::first_calls(calls, CALLS_REPLAYED);
    for call in &chosen {
        let inputs = call.inputs().ok_or(LabError::NotKept);
        let outputs = match inputs.and_then(|inputs| lab.run(Form::AsItIs, call, &inputs)) {
            Ok(outputs) => outputs,
            Err(error) => {
                examined.leave("whether the calls give the same here", error.to_string());
                return lab.check_cancelled();
            }
        };
        let draws = lab
            .graph(call)
            .is_none_or(|graph| graph.nodes.keys().any(|node| graph.draws(node)));
        let contrast = Contrast::of(lab, call, Some(&call.outputs()), &outputs, &Focus::Whole);
        let Some(contrast) = contrast.filter(|contrast| contrast.error > OTHER_PROVIDER && !draws) else {
            continue;
        };
        let session = call
            .entry()
            .and_then(|entry| record.header.sessions.get(entry.call.as_ref()?.session));
        let provider = session.and_then(|session| session.providers.first());
        let there = provider.map_or("in the program".into(), |provider| format!("on {provider}"));
        let message = format!("`{}` gave other values {there} than it gives here, on the same inputs", call.name);
        let help = "`bisect RECORD --against PROVIDER` finds the node, on a machine that has that provider";
        let finding = Finding::error(&RECORD_DIFFERS, message).about(&call.name).help(help.to_owned());
        let finding = finding.proved(format!("here, {}", contrast.text)).in_scene(call.scene());
        // Quantised activations round otherwise on another processor.
        examined.findings.push(if lab.rounds(call) && contrast.error < 1.0 {
            finding.lowered()
        } else {
            finding
        });
        return Ok(());
    }
    if !chosen.is_empty() {
        examined.pass(format!("{} replayed", counted(chosen.len(), "call")));
    }
    Ok(())
}
