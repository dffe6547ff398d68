//! `trace`

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

use super::{
    CommandResult, Outcome,
    args::{Interface, Trace as Arguments},
    interface,
    progress::with_bar,
    report,
};
use crate::{
    cli::Usage,
    engine::{
        diagnose::trace::{
            Grade,
            gguf::{BLIND_SPOT, GgufTrace, check_manifest_writable},
            onnx::{self, OnnxInputs, OnnxTrace, Traced, graph_files},
        },
        jobs::Job,
        open::{Opened, Opener, short_name},
    },
    finding::{Finding, accepted},
    graph::operators::Operators,
};

/// The text lists this many of the worst tensors. JSON has them all.
const SHOWN: usize = 12;
const MAX_NAME_WIDTH: usize = 60;

#[derive(Default, Serialize)]
struct Report<'a> {
    tensors: Vec<TensorReport<'a>>,
    lacking: Vec<&'a str>,
    /// The parts of the checkpoint that an ONNX export plainly does without.
    left_out: Vec<&'a str>,
    caveat: &'static str,
    /// Indices into `tensors`.
    #[serde(skip)]
    worst: Vec<usize>,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    left_out_line: Option<String>,
}

#[derive(Serialize)]
struct TensorReport<'a> {
    name: &'a str,
    /// The graph that holds it, in an ONNX export.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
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
    let files = graph_files(&arguments.model);
    if !files.is_empty() {
        return trace_graphs(arguments, &files, json);
    }
    let opener = Opener::Trace {
        checkpoint: arguments.checkpoint.clone(),
        converted: arguments.model.clone(),
    };
    let opened = opener.open()?;
    let Some(trace) = opened.trace.clone() else {
        return Ok(refused(opened.findings));
    };
    if interface::has_terminal(json) && arguments.write.is_none() {
        interface::show(opened, opener, &Interface::plain(arguments.ascii), Vec::new(), true)?;
        // Leaving before the end is no pass, however well it began.
        let is_unfinished = (0..trace.gguf().len()).any(|tensor| trace.outcome(tensor).is_none());
        let outcome = Outcome { failed: is_unfinished, ..Outcome::default() };
        return Ok(outcome.line(trace.headline()).concluding(trace.checks()));
    }
    match arguments.write.as_deref().map(check_manifest_writable) {
        Some(Err(error)) if error.is_wrong_target() => return Err(Usage(error.to_string())),
        Some(Err(error)) => return Ok(refused(vec![error.into()])),
        _ => {}
    }
    Ok(run(&trace, opened, arguments.write.as_deref()))
}

fn trace_graphs(arguments: &Arguments, files: &[PathBuf], json: bool) -> CommandResult {
    if arguments.write.is_some() {
        return Err(Usage("--write saves the manifest of a GGUF; an ONNX model needs none".into()));
    }
    for path in [&arguments.checkpoint, &arguments.model] {
        path.metadata().map_err(|error| Usage::unopenable(path, error))?;
    }
    let graphs = match files.iter().map(|file| Operators::open(file).map(Arc::new)).collect() {
        Ok(graphs) => graphs,
        Err(findings) => return Ok(refused(findings)),
    };
    if interface::has_terminal(json) {
        let job = Job::TraceGraph { checkpoint: arguments.checkpoint.clone(), graphs };
        return interface::show_result(
            graph_opener(&arguments.model, &files[0]),
            &Interface::plain(arguments.ascii),
            job,
        );
    }
    let inputs = OnnxInputs::open(&arguments.checkpoint, graphs).map_err(Finding::from);
    let trace = match inputs.and_then(|inputs| with_bar("tracing", |progress| inputs.trace(progress))) {
        Ok(trace) => trace,
        Err(finding) => return Ok(refused(vec![finding])),
    };
    let outcome = Outcome {
        findings_are_answer: true,
        ..Outcome::of(&Report::of_graph(&trace, &short_name(&arguments.model)))
    };
    Ok(outcome.with_findings(trace.findings()).concluding(trace.checks()))
}

/// The interface shows the whole folder if that is a model which it can open, and else the first graph.
fn graph_opener(model: &Path, first_graph: &Path) -> Opener {
    let opener = |path: &Path| Opener::Path {
        path: path.to_owned(),
        request: Default::default(),
        manifest: None,
        artifacts: None,
    };
    let has_graphs = |opened: Opened| accepted(&opened.findings) && !opened.subjects.is_empty();
    opener(if model.is_dir() && opener(model).open().is_ok_and(has_graphs) {
        model
    } else {
        first_graph
    })
}

fn refused(findings: Vec<Finding>) -> Outcome {
    let report = Report { caveat: BLIND_SPOT, ..Report::default() };
    Outcome {
        findings,
        failed: true,
        lines: Vec::new(),
        ..Outcome::of(&report)
    }
}

fn run(trace: &GgufTrace, opened: Opened, manifest: Option<&Path>) -> Outcome {
    let written = with_bar("tracing", |progress| {
        trace.judge(progress)?;
        Ok(manifest.map(|path| trace.write_manifest(path, progress).map_err(Finding::from)))
    });
    let mut outcome = Outcome {
        findings_are_answer: true,
        ..Outcome::of(&Report::of(trace, &opened.name))
    };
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
    fn of_graph(trace: &'a OnnxTrace, name: &str) -> Self {
        let tensor = |weight: &'a Traced| TensorReport {
            name: &weight.name,
            file: Some(trace.inputs.file_name(weight.graph)),
            type_name: &weight.type_name,
            source: weight.sources.iter().map(|&source| trace.source_name(source)).collect(),
            transform: weight.transform.clone(),
            verdict: weight.grade.name(),
            reason: weight.reason.clone(),
            relative_error: weight.relative_error,
            damage: None,
            signal_to_noise: weight.signal_to_noise(),
        };
        Self {
            tensors: trace.weights.iter().map(tensor).collect(),
            lacking: trace
                .lacking
                .iter()
                .filter(|lack| lack.verdict().is_some())
                .map(|lack| trace.source_name(lack.source))
                .collect(),
            left_out: trace.left_out(),
            left_out_line: trace.left_out_line(),
            caveat: onnx::BLIND_SPOT,
            worst: (0..trace.weights.len())
                .filter(|&index| trace.weights[index].grade != Grade::Identical)
                .take(SHOWN)
                .collect(),
            headline: format!("{name}: {}", trace.headline()),
        }
    }

    fn of(trace: &'a GgufTrace, name: &str) -> Self {
        let inexact = trace
            .ranked()
            .into_iter()
            .filter(|(_, outcome)| outcome.grade != Grade::Identical);
        Self {
            tensors: (0..trace.gguf().len()).map(|tensor| TensorReport::of(trace, tensor)).collect(),
            lacking: trace.lacking(),
            caveat: BLIND_SPOT,
            worst: inexact.map(|(tensor, _)| tensor).take(SHOWN).collect(),
            headline: format!("{name}: {}", trace.headline()),
            ..Self::default()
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
        lines.extend(self.left_out_line.clone());
        lines.push(self.headline.clone());
        lines.push(self.caveat.into());
        lines
    }
}

impl<'a> TensorReport<'a> {
    fn of(trace: &'a GgufTrace, tensor: usize) -> Self {
        let entry = trace.gguf().entry(tensor);
        let outcome = trace.outcome(tensor);
        Self {
            name: &entry.name,
            file: None,
            type_name: &entry.type_name,
            source: trace.source_names(tensor),
            transform: trace.recipes[tensor].to_string(),
            verdict: trace.grade(tensor).name(),
            reason: outcome.and_then(|outcome| outcome.reason.as_ref()).map(ToString::to_string),
            relative_error: outcome.and_then(|outcome| outcome.relative_error()),
            damage: trace
                .damage(tensor)
                .map(|at| Damage { row: at.row, offset: at.offset, file: at.file }),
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
