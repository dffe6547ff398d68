//! What `trace` prints, alike for a GGUF and for an ONNX export.

use std::path::Path;

use serde::Serialize;

use super::{
    Grade,
    gguf::{self, GgufTrace},
    onnx::{self, OnnxTrace, Traced},
};
use crate::{
    engine::{
        diagnose::{DiagnosisError, Report},
        open::short_name,
        task::Context,
    },
    finding::{Printable, Printout},
};

/// The text lists this many of the worst tensors. JSON has them all.
const SHOWN: usize = 12;
const MAX_NAME_WIDTH: usize = 60;

#[derive(Default, Serialize)]
struct Printed<'a> {
    tensors: Vec<PrintedTensor<'a>>,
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
struct PrintedTensor<'a> {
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

pub fn of_refusal() -> Printout {
    Printout::json_of(&Printed { caveat: gguf::BLIND_SPOT, ..Printed::default() })
}

impl Report for GgufTrace {
    fn printout(&self, path: &Path) -> Printout {
        Printout::of(&Printed::of_gguf(self, &short_name(path)))
    }

    fn save(&self, file: &Path, context: &Context) -> Result<String, DiagnosisError> {
        self.judge(&context.progress)?;
        let manifest = self.write_manifest(file, &context.progress).map_err(DiagnosisError::refused)?;
        Ok(manifest.to_string())
    }
}

impl Report for OnnxTrace {
    fn printout(&self, path: &Path) -> Printout {
        Printout::of(&Printed::of_onnx(self, &short_name(path)))
    }
}

impl<'a> Printed<'a> {
    fn of_onnx(trace: &'a OnnxTrace, name: &str) -> Self {
        let tensor = |weight: &'a Traced| PrintedTensor {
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

    fn of_gguf(trace: &'a GgufTrace, name: &str) -> Self {
        let inexact = trace
            .ranked()
            .into_iter()
            .filter(|(_, outcome)| outcome.grade != Grade::Identical);
        Self {
            tensors: (0..trace.gguf().len())
                .map(|tensor| PrintedTensor::of_gguf(trace, tensor))
                .collect(),
            lacking: trace.lacking(),
            caveat: gguf::BLIND_SPOT,
            worst: inexact.map(|(tensor, _)| tensor).take(SHOWN).collect(),
            headline: format!("{name}: {}", trace.headline()),
            ..Self::default()
        }
    }
}

impl Printable for Printed<'_> {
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

impl<'a> PrintedTensor<'a> {
    fn of_gguf(trace: &'a GgufTrace, tensor: usize) -> Self {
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
