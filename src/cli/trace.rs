//! `trace`

use std::path::Path;

use serde::Serialize;

use super::{
    CommandResult, Outcome,
    args::{Interface, Trace as Arguments},
    interface,
    progress::with_bar,
    report,
};
use crate::{
    engine::{
        open::{Opened, Opener},
        trace::{BLIND_SPOT, Grade, Trace},
    },
    finding::Finding,
    format::files,
};

/// The text lists this many of the worst tensors. JSON has them all.
const SHOWN: usize = 12;
const MAX_NAME_WIDTH: usize = 60;

#[derive(Default, Serialize)]
struct Report<'a> {
    tensors: Vec<TensorReport<'a>>,
    lacking: Vec<&'a str>,
    caveat: &'static str,
    /// Indices into `tensors`.
    #[serde(skip)]
    worst: Vec<usize>,
    #[serde(skip)]
    headline: String,
}

#[derive(Serialize)]
struct TensorReport<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    type_name: &'a str,
    source: Vec<&'a str>,
    transform: String,
    verdict: &'static str,
    reason: Option<String>,
    relative_error: Option<f64>,
    damage: Option<Damage<'a>>,
    #[serde(skip)]
    signal_to_noise: Option<f64>,
}

#[derive(Serialize)]
struct Damage<'a> {
    row: u64,
    offset: u64,
    file: &'a str,
}

pub fn trace(arguments: &Arguments, json: bool) -> CommandResult {
    let opener = Opener::Trace { checkpoint: arguments.checkpoint.clone(), converted: arguments.gguf.clone() };
    let opened = opener.open()?;
    let Some(trace) = opened.trace.clone() else { return Ok(refused(opened.findings)) };
    if interface::has_terminal(json) && arguments.write.is_none() {
        interface::show(opened, opener, &Interface::plain(arguments.ascii), Vec::new(), true)?;
        // Leaving before the end is no pass, however well it began.
        let is_unfinished = (0..trace.gguf().len()).any(|tensor| trace.outcome(tensor).is_none());
        let outcome = Outcome { failed: is_unfinished, ..Outcome::default() };
        return Ok(outcome.line(trace.headline()).concluding(trace.checks()));
    }
    if let Some(Err(error)) = arguments.write.as_ref().map(|path| files::check_writable(path, files::Content::Other)) {
        return Ok(refused(vec![error.into()]));
    }
    Ok(run(&trace, opened, arguments.write.as_deref()))
}

fn refused(findings: Vec<Finding>) -> Outcome {
    let report = Report { caveat: BLIND_SPOT, ..Report::default() };
    Outcome { findings, failed: true, lines: Vec::new(), ..Outcome::of(&report) }
}

fn run(trace: &Trace, opened: Opened, manifest: Option<&Path>) -> Outcome {
    let written = with_bar("tracing", |progress| {
        trace.judge(progress)?;
        Ok(manifest.map(|path| trace.write_manifest(path, progress)))
    });
    let mut outcome = Outcome { findings_are_answer: true, ..Outcome::of(&Report::of(trace, &opened.name)) };
    let mut findings = opened.findings;
    findings.extend(trace.findings());
    match written {
        Ok(Some(Ok(manifest))) => outcome.lines.push(manifest.to_string()),
        Ok(Some(Err(finding))) | Err(finding) => findings.push(finding),
        Ok(None) => {}
    }
    outcome.with_findings(findings).concluding(trace.checks())
}

impl<'a> Report<'a> {
    fn of(trace: &'a Trace, name: &str) -> Self {
        let inexact = trace.ranked().into_iter().filter(|(_, outcome)| outcome.grade != Grade::Identical);
        Self {
            tensors: (0..trace.gguf().len()).map(|tensor| TensorReport::of(trace, tensor)).collect(),
            lacking: trace.lacking(),
            caveat: BLIND_SPOT,
            worst: inexact.map(|(tensor, _)| tensor).take(SHOWN).collect(),
            headline: format!("{name}: {}", trace.headline()),
        }
    }
}

impl report::Report for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let worst = || self.worst.iter().map(|&tensor| &self.tensors[tensor]);
        let mut lines = Vec::new();
        if let Some(width) = worst().map(|tensor| tensor.name.len()).max() {
            lines.push("the worst tensors, with their signal to noise:".into());
            lines.extend(worst().map(|tensor| tensor.line(width.min(MAX_NAME_WIDTH))));
        }
        lines.push(self.headline.clone());
        lines.push(self.caveat.into());
        lines
    }
}

impl<'a> TensorReport<'a> {
    fn of(trace: &'a Trace, tensor: usize) -> Self {
        let entry = trace.gguf().entry(tensor);
        let outcome = trace.outcome(tensor);
        Self {
            name: &entry.name,
            type_name: &entry.type_name,
            source: trace.source_names(tensor),
            transform: trace.recipes[tensor].to_string(),
            verdict: trace.grade(tensor).name(),
            reason: outcome.and_then(|outcome| outcome.reason.as_ref()).map(ToString::to_string),
            relative_error: outcome.and_then(|outcome| outcome.relative_error()),
            damage: trace.damage(tensor).map(|at| Damage { row: at.row, offset: at.offset, file: at.file }),
            signal_to_noise: outcome.and_then(|outcome| outcome.signal_to_noise()),
        }
    }

    fn line(&self, width: usize) -> String {
        let note = match self.signal_to_noise {
            Some(decibels) => format!("{decibels:5.1} dB"),
            None => self.reason.clone().unwrap_or_default(),
        };
        format!("  {:width$}  {:7}  {:10}  {note}", self.name, self.type_name, self.verdict)
    }
}
