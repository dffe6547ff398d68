//! `trace`

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    CommandResult, Outcome, Usage,
    args::{Interface, Trace as Arguments},
    interface,
    progress::with_bar,
    target::{short_name, unopenable},
};
use crate::{
    app::Opened,
    engine::trace::{BLIND_SPOT, Trace, Verdict},
    finding::accepted,
};

/// The text lists this many of the worst tensors. JSON has them all.
const SHOWN: usize = 12;

fn open(arguments: &Arguments) -> Result<Opened, Usage> {
    [&arguments.checkpoint, &arguments.gguf]
        .into_iter()
        .try_for_each(|path| path.metadata().map(drop).map_err(|error| unopenable(path, error)))?;
    let (trace, name) = (Trace::open(&arguments.checkpoint, &arguments.gguf), short_name(&arguments.gguf));
    let findings = trace.as_ref().map_or_else(|finding| vec![finding.clone()], Trace::file_findings);
    Ok(Opened { name, findings, trace: trace.ok().map(Arc::new), ..Opened::default() })
}

pub fn trace(arguments: &Arguments, json: bool) -> CommandResult {
    let opened = open(arguments)?;
    let Some(trace) = opened.trace.clone() else {
        return Ok(Outcome::judged(opened.findings).with("tensors", json!([])));
    };
    if interface::has_terminal(json) && arguments.write.is_none() {
        let (again, options) = (arguments.clone(), Interface::plain(arguments.ascii));
        interface::show(opened, Arc::new(move || open(&again)), &options, Vec::new(), true)?;
        let is_whole = trace.outcomes.iter().all(|outcome| outcome.get().is_some());
        let failed = !is_whole || !accepted(&[trace.file_findings(), trace.findings()].concat());
        return Ok(Outcome { failed, ..Outcome::default() }.line(trace.summary()));
    }
    let worked = with_bar("tracing", |progress| {
        trace.judge(progress).map(|()| arguments.write.as_ref().map(|path| trace.write_manifest(path, progress)))
    });
    let (mut findings, mut lines) = (opened.findings, table(&trace));
    match worked {
        Ok(written) => {
            findings.extend(trace.findings());
            let verdict =
                if accepted(&findings) { "it is whole, and comes from this checkpoint" } else { "it does not pass" };
            lines.extend([format!("{}: {}; {verdict}", opened.name, trace.summary()), BLIND_SPOT.into()]);
            written
                .into_iter()
                .for_each(|result| result.map_or_else(|finding| findings.push(finding), |line| lines.push(line)));
        }
        Err(finding) => findings.push(finding),
    }
    let outcome = Outcome { lines, findings_are_answer: true, ..Outcome::judged(findings) };
    Ok(outcome
        .with("tensors", (0..trace.gguf.len()).map(|tensor| described(&trace, tensor)).collect::<Value>())
        .with("lacking", trace.lacking())
        .with("caveat", BLIND_SPOT))
}

fn table(trace: &Trace) -> Vec<String> {
    let worst: Vec<_> =
        trace.ranked().into_iter().filter(|(_, outcome)| outcome.verdict != Verdict::Identical).take(SHOWN).collect();
    let width = worst.iter().map(|&(tensor, _)| trace.gguf.entry(tensor).name.len()).max().unwrap_or(0).min(60);
    let rows = worst.iter().map(|&(tensor, outcome)| {
        let (entry, decibels) = (
            trace.gguf.entry(tensor),
            outcome.comparison.map(|comparison| format!("{:5.1} dB", comparison.signal_to_noise())),
        );
        format!(
            "  {:width$}  {:7}  {:10}  {}",
            entry.name,
            entry.type_name,
            outcome.verdict.name(),
            decibels.as_deref().or(outcome.reason()).unwrap_or_default()
        )
    });
    (!worst.is_empty())
        .then(|| "the worst tensors, with their signal to noise:".into())
        .into_iter()
        .chain(rows)
        .collect()
}

fn described(trace: &Trace, tensor: usize) -> Value {
    let (entry, outcome) = (trace.gguf.entry(tensor), trace.outcomes[tensor].get());
    json!({
        "name": entry.name,
        "type": entry.type_name,
        "source": trace.source_names(tensor),
        "transform": trace.recipes[tensor].to_string(),
        "verdict": outcome.map_or(Verdict::Unchecked, |outcome| outcome.verdict).name(),
        "reason": outcome.and_then(|outcome| outcome.reason()),
        "relative_error": outcome.and_then(|outcome| outcome.comparison).map(|comparison| comparison.relative_error()),
        "damage": trace.damage(tensor).map(|at| json!({"row": at.row, "offset": at.offset, "file": at.file})),
    })
}
