//! What `trace` prints, alike for a GGUF and for an ONNX export.

use std::path::Path;

use serde::Serialize;

use super::{
    gguf::{self, GgufTrace},
    keys::{JudgedKey, Standing},
    onnx::{self, OnnxTrace},
    traced::Traced,
    wording::left_out_line,
};
use crate::{
    engine::{
        context::Context,
        diagnose::{DiagnosisError, Report},
        open::short_name,
    },
    finding::{Printable, Printout},
    tensor::counted,
};

/// The text lists this many of the worst tensors. JSON has them all.
const SHOWN: usize = 12;
const MAX_NAME_WIDTH: usize = 60;

#[derive(Default, Serialize)]
struct Printed<'a> {
    tensors: Vec<&'a Traced>,
    /// The hyperparameters, the tokenizer and the template.
    keys: &'a [JudgedKey],
    lacking: Vec<&'a str>,
    /// The parts of the checkpoint that an ONNX export plainly does without.
    left_out: Vec<&'a str>,
    caveat: &'static str,
    #[serde(skip)]
    headline: String,
}

pub fn of_refusal() -> Printout {
    Printout::json_of(&Printed { caveat: gguf::BLIND_SPOT, ..Printed::default() })
}

impl Report for GgufTrace {
    fn printout(&self, path: &Path) -> Printout {
        Printout::of(&Printed {
            tensors: self.all_traced().iter().collect(),
            keys: self.keys(),
            lacking: self.lacking(),
            left_out: Vec::new(),
            caveat: gguf::BLIND_SPOT,
            headline: format!("{}: {}", short_name(path), self.headline()),
        })
    }

    fn save(&self, file: &Path, context: &Context) -> Result<String, DiagnosisError> {
        self.judge(&context.progress)?;
        self.write_manifest(file, &context.progress).map_err(DiagnosisError::refused)
    }
}

impl Report for OnnxTrace {
    fn printout(&self, path: &Path) -> Printout {
        let lacking = self.lacking.iter().filter(|lack| lack.verdict().is_some());
        Printout::of(&Printed {
            tensors: self.weights.iter().map(|weight| &weight.traced).collect(),
            keys: &self.keys,
            lacking: lacking.map(|lack| self.source_name(lack.source)).collect(),
            left_out: self.left_out(),
            caveat: onnx::BLIND_SPOT,
            headline: format!("{}: {}", short_name(path), self.headline()),
        })
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        let mut worst: Vec<_> = self.tensors.iter().filter(|tensor| tensor.is_notable()).collect();
        worst.sort_by(|a, b| a.worst_first(b));
        worst.truncate(SHOWN);
        let mut lines = Vec::new();
        if let Some(width) = worst.iter().map(|tensor| tensor.name.len()).max() {
            lines.push("the worst tensors, with their signal to noise:".into());
            lines.extend(worst.iter().map(|tensor| tensor.line(width.min(MAX_NAME_WIDTH))));
        }
        lines.extend(keys_line(self.keys));
        lines.extend(left_out_line(&self.left_out));
        lines.push(self.headline.clone());
        lines.push(self.caveat.into());
        lines
    }
}

/// `None` if none was compared.
fn keys_line(keys: &[JudgedKey]) -> Option<String> {
    let compared = keys.iter().filter(|key| key.standing != Standing::Unchecked).count();
    let agreeing = keys.iter().filter(|key| key.standing == Standing::Agrees).count();
    (compared > 0).then(|| format!("{agreeing} of {} agree with the checkpoint's", counted(compared, "key")))
}
