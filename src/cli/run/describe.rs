//! How a run ended, in lines, findings and JSON.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{
    cli::Outcome,
    engine::{
        Progress,
        debugger::{Debugger, Stop},
        outputs::OutputView,
        probe::{Call, HALF_MAX, Headroom, Probe},
        run::Invocation,
    },
    finding::{Finding, Unchecked, in_iteration},
    tensor::{counted, duration},
};

/// The text summary lists this many outputs. JSON has them all.
const SHOWN: usize = 40;

/// Adds a line and any finding, and gives `stopped`.
pub fn describe_stop(debugger: &Debugger, stop: &Stop, elapsed: Duration, outcome: &mut Outcome) -> Value {
    let (plan, run) = (&debugger.package().plan, &debugger.now.run);
    let invocations = counted(run.invocations, "invocation");
    let is_after = match stop {
        Stop::Nonfinite(_) => true,
        Stop::Condition(_) => run.position == plan.ops.len(),
        _ => false,
    };
    let last = debugger.now.last.as_ref().filter(|_| is_after);
    let (op, iteration) = last.map_or((run.position, run.iteration()), |done| (done.op, done.iteration));
    let component = plan.invoke_at(op).map(|invoke| &*invoke.name);
    let place = in_iteration(component.unwrap_or_default(), iteration);
    let mut stopped = json!({"component": component, "iteration": iteration, "node": null, "op": null});
    let (reason, line) = match (stop, last) {
        (Stop::Finished, _) => {
            outcome.lines.push(format!("finished: {invocations} in {}", duration(elapsed)));
            return Value::Null;
        }
        (Stop::Failed(finding), _) => {
            outcome.findings.push(finding.clone());
            ("error", format!("failed after {invocations}"))
        }
        (Stop::Condition(firing), _) => {
            stopped["fired"] = firing.to_string().into();
            let when = if is_after { "at the end".into() } else { format!("before {place}") };
            ("breakpoint", format!("stopped {when}, after {invocations}: {firing}"))
        }
        (Stop::Nonfinite(firing), Some(done)) => {
            stopped["fired"] = firing.to_string().into();
            let cause = blame(debugger, done, &mut stopped, &mut outcome.unchecked)
                .unwrap_or_else(|why| format!("its cause was not found: {why}"));
            let finding =
                Finding::error("run/nonfinite", format!("in {place}, {cause}")).about(component.unwrap_or_default());
            outcome.findings.push(finding);
            ("nonfinite", format!("stopped after {place}, at {invocations}: {firing}"))
        }
        _ => {
            outcome
                .findings
                .push(Finding::error("run/interrupted", "the run was stopped by a signal, and no output was written"));
            ("interrupted", format!("interrupted after {invocations}"))
        }
    };
    outcome.lines.push(line);
    stopped["reason"] = reason.into();
    stopped
}

fn blame(
    debugger: &Debugger,
    done: &Invocation,
    stopped: &mut Value,
    unchecked: &mut Vec<Unchecked>,
) -> Result<String, String> {
    let invoker = &debugger.invoker;
    let call = Call::of(debugger.package(), done)?;
    let probe = Probe::take(call, &invoker.settings, &Progress::with(invoker.interrupt.clone()), &invoker.announce)?;
    unchecked.extend(probe.unchecked.iter().cloned());
    let graph = &probe.call.graph;
    let blame = probe.blame.as_ref().ok_or_else(|| probe.doubt())?;
    if let Some(culprit) = &blame.culprit {
        stopped["node"] = graph.label(culprit.node).into();
        stopped["op"] = graph.proto(culprit.node).op_type().into();
        stopped["within"] = json!(graph.within(culprit));
    }
    stopped["value"] = (*graph.values[blame.value].name).into();
    Ok(blame.text.clone())
}

/// Writes the list too, unless nothing could be measured.
pub fn describe_headroom(headroom: &Headroom, file: &Path, outcome: &mut Outcome) -> Result<String, Finding> {
    let peaks = headroom.peaks.iter().map(|peak| {
        json!({
            "component": peak.component,
            "node": peak.node,
            "within": peak.within,
            "op": peak.op,
            "absmax": peak.made,
            "iteration": peak.iteration,
            "keep": peak.needs_float32(),
        })
    });
    outcome.fields.insert("headroom".into(), peaks.collect());
    outcome.unchecked.extend(headroom.checks.unchecked.iter().cloned());
    outcome.findings.extend(headroom.warning());
    outcome
        .lines
        .extend((!headroom.peaks.is_empty()).then(|| format!("the largest magnitudes, against float16's {HALF_MAX}:")));
    for peak in headroom.peaks.iter().take(10) {
        outcome.lines.push(format!("  {} {} `{}`: {}", peak.component, peak.op, peak.node, peak.text()));
    }
    headroom.write(file)?;
    Ok(format!("{}; the list is in {}", headroom.summary(), file.display()))
}

pub fn summary(outputs: &[OutputView]) -> Vec<String> {
    let shown = &outputs[..outputs.len().min(SHOWN)];
    let name_width = shown.iter().map(|view| view.name.chars().count()).max().unwrap_or(0).min(60);
    let type_width = shown.iter().map(|view| view.tensor.to_string().len()).max().unwrap_or(0).min(60);
    let line = |OutputView { name, tensor, .. }: &OutputView| {
        let values = tensor.elements_text(8).unwrap_or_else(|| tensor.stats().spread_text());
        let nonfinite = tensor.stats().nonfinite_text().map(|text| format!("  ! {text}")).unwrap_or_default();
        format!(
            "{name:name_width$}  {:type_width$}  {}  {values}{nonfinite}",
            tensor.to_string(),
            tensor.digest().short()
        )
    };
    shown
        .iter()
        .map(line)
        .chain((outputs.len() > SHOWN).then(|| format!("... and {} more", outputs.len() - SHOWN)))
        .collect()
}
