//! Whether the model runs to its end and stays finite. Of a record, the calls themselves say.

mod overflow;
mod recorded;

pub use overflow::OVERFLOW;

use super::{
    case::{Case, Examination, Examined, Form, Lab, Observed, Origin, Outcome, Rank},
    inside::Inside,
};
use crate::{
    engine::{
        debugger::{Stop, rules::RUN_NONFINITE},
        probe::Probe,
    },
    finding::{Finding, Scene, in_iteration},
    tensor::counted,
};

pub const RUN: Examination = Examination { name: "run", examine };

const WHAT: &str = "the run";

fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = &mut case.lab else { return Ok(None) };
    let mut examined = Examined::new(Rank::Run);
    if let Some(record) = &case.opened.record {
        recorded::examine(record, &case.calls, lab, &mut examined)?;
        examined.unchecked.extend(case.warm_up.clone());
        return Ok(Some(examined));
    }
    let (Some(stop), None) = (&case.stop, &lab.obstacle) else {
        return Ok(Some(Examined::impossible(Rank::Run, WHAT, lab.obstacle.clone().unwrap_or_default())));
    };
    let debugger = &lab.debugger;
    examined.unchecked.extend(debugger.now.run.setup.unchecked());
    examined.unchecked.extend_from_slice(&debugger.invoker.unchecked);
    if case.origin != Origin::Noise {
        examined.findings.extend_from_slice(&debugger.invoker.warnings);
    }
    let fault = match stop {
        Stop::Failed(error) => {
            let call = case.calls.last().filter(|call| call.has_failed() && error.is_of_operator());
            Some(failure(Finding::from(error.clone()), call, lab))
        }
        Stop::Nonfinite(firing) => Some(first_nonfinite(&firing.evidence(), &case.calls, lab)),
        _ => None,
    };
    lab.check_cancelled()?;
    match fault {
        Some(fault) if case.origin == Origin::Noise => {
            examined.leave(WHAT, "it goes wrong on random inputs, which may be no fault; give real ones with --input");
            examined.findings.push(fault.lowered());
        }
        Some(fault) => examined.findings.push(fault),
        None => examined.pass(format!(
            "no failure or NaN in {}",
            counted(lab.debugger.now.run.invocations, "invocation")
        )),
    }
    Ok(Some(examined))
}

fn probe(call: &Observed, lab: &mut Lab) -> Option<Probe> {
    let mut probed = lab.call_on(Form::AsItIs, call, &call.inputs()?).ok()?;
    let outputs = call.outputs().into_iter();
    probed.outputs = outputs
        .filter_map(|(name, tensor)| Some((probed.graph.find(&name)?, tensor)))
        .collect();
    (lab.obstacle.is_none() && !call.never_returned()).then(|| Probe::take(probed, lab.context()).ok())?
}

/// Adds the node that fails, with the shapes that reached it.
fn failure(mut finding: Finding, call: Option<&Observed>, lab: &mut Lab) -> Finding {
    let Some(call) = call else { return finding };
    let mut node = None;
    if let Some(probe) = probe(call, lab) {
        node = probe.failure.as_ref().map(|failure| probe.call.graph.label(failure.path.node));
        finding.help = probe.failure_text().or(finding.help.take());
    }
    finding.in_scene(call.scene_at_node(node))
}

/// Names the operator that made the first bad value. `symptom` says which output has one.
fn nonfinite(symptom: &str, call: &Observed, lab: &mut Lab) -> Finding {
    let probe = probe(call, lab);
    let blame = probe
        .as_ref()
        .and_then(|probe| Some((probe.blame.as_ref()?, &probe.call.graph)));
    let Some((blame, graph)) = blame else {
        let finding = Finding::error(&RUN_NONFINITE, symptom).about(&call.name);
        return finding.help(probe.map(|probe| probe.doubt())).in_scene(call.scene());
    };
    let node = blame.culprit.as_ref().map(|culprit| graph.label(culprit.node));
    let is_input = call
        .input_outlines()
        .iter()
        .any(|port| *port.name == *graph.values[blame.value].name);
    let port = is_input.then(|| graph.values[blame.value].name.to_string());
    let scene = Scene { port, ..call.scene_at_node(node) };
    Finding::error(&RUN_NONFINITE, &blame.text)
        .about(&call.name)
        .proved(symptom.to_owned())
        .in_scene(scene)
}

fn first_nonfinite(symptom: &str, calls: &[Observed], lab: &mut Lab) -> Finding {
    let Some(done) = lab.debugger.now.last.clone() else {
        return Finding::error(&RUN_NONFINITE, symptom);
    };
    if let Some(call) = calls.last().filter(|call| call.index == done.index) {
        return nonfinite(symptom, call, lab);
    }
    // A built-in step has no nodes, and llama.cpp has its own.
    let step = lab.program().plan.invoke_at(done.op).map(|invoke| invoke.name.to_string());
    let inside = lab
        .debugger
        .pass_of(&done)
        .and_then(|pass| Inside::of(pass.ok()?, lab.context()).ok());
    let node = inside
        .as_ref()
        .and_then(|inside| Some(inside.tensors[inside.first_fault()?].name.clone()));
    let place = in_iteration(step.as_deref().unwrap_or_default(), done.iteration);
    let message = inside
        .and_then(|inside| inside.cause())
        .unwrap_or_else(|| format!("in {place}, {symptom}"));
    let scene = Scene {
        component: step,
        iteration: done.iteration,
        invocation: Some(done.index),
        node,
        ..Scene::default()
    };
    Finding::error(&RUN_NONFINITE, message).in_scene(scene)
}
