//! Opening the two sides of a trace. A missing part stops it, so that it is not taken for missing weights.

use crate::engine::diagnose::trace::conventions::Conventions;
use crate::engine::weights::Sample;
use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    compare::Noise,
    families::Family,
    recipe::{Change, Recipe},
};
use crate::{
    engine::diagnose::trace::rules::TRACE_INPUT,
    finding::{Finding, listed},
    format::{
        files::has_extension,
        weights::{Entry, WeightSet},
    },
};

const USAGE: &str = "trace CHECKPOINT MODEL";

pub struct GgufInputs {
    pub checkpoint: WeightSet,
    /// The checkpoint's.
    pub(super) folder: PathBuf,
    pub(super) conventions: Conventions,
    pub gguf: WeightSet,
    pub architecture: String,
    /// `None` if the architecture has no row in our table.
    pub(super) family: Option<&'static Family>,
    has_importance_matrix: bool,
}

impl GgufInputs {
    pub(super) fn open(checkpoint: &Path, gguf: &Path) -> Result<Self, Finding> {
        let folder = if checkpoint.is_dir() {
            checkpoint.to_owned()
        } else {
            checkpoint.with_file_name("")
        };
        let checkpoint = open_checkpoint(checkpoint)?;
        let gguf = open_gguf(gguf)?;
        let architecture = gguf.metadata("general.architecture").unwrap_or("unknown").to_owned();
        let has_importance_matrix = gguf.metadata("quantize.imatrix.file").is_some();
        Ok(Self {
            conventions: Conventions::of(&checkpoint),
            checkpoint,
            folder,
            gguf,
            family: Family::of(&architecture),
            architecture,
            has_importance_matrix,
        })
    }

    pub(super) fn noise_of(&self, tensor: usize) -> Noise {
        Noise::new(self.gguf.entry(tensor).codec, self.has_importance_matrix)
    }

    /// `None` if the recipe does not give the stored tensor's shape, or its sources cannot be read.
    pub(super) fn sample_for(&self, tensor: usize, recipe: &Recipe) -> Option<Sample> {
        if !recipe.fits(&self.checkpoint, &self.gguf.entry(tensor).shape) {
            return None;
        }
        recipe.values(&self.checkpoint).map(|values| Sample::of(&values))
    }

    fn head_count(&self, setting: &str, stored_key: &str) -> Option<usize> {
        let configured = self
            .checkpoint
            .setting(setting)
            .and_then(Value::as_u64)
            .map(|count| count as usize);
        let stored = || self.gguf.number(&format!("{}.attention.{stored_key}", self.architecture));
        configured.or_else(stored).filter(|&count| count > 0)
    }

    pub(super) fn query_heads(&self) -> Option<usize> {
        self.head_count("num_attention_heads", "head_count")
    }

    pub(super) fn key_value_heads(&self) -> Option<usize> {
        self.head_count("num_key_value_heads", "head_count_kv")
            .or_else(|| self.query_heads())
    }

    /// What a family that permutes would do to the source of `attn_q` or `attn_k`.
    pub(super) fn permutation(&self, stored_local: &str, source: &Entry) -> Option<Change> {
        let heads = match stored_local {
            "attn_q" => self.query_heads()?,
            "attn_k" => self.key_value_heads()?,
            _ => return None,
        };
        let rows = *source.shape.first()? as usize;
        rows.is_multiple_of(heads.checked_mul(2)?)
            .then(|| Change::Permute { head_rows: rows / heads, times: 1 })
    }
}

pub fn open_checkpoint(path: &Path) -> Result<WeightSet, Finding> {
    let set = WeightSet::checkpoint(path).map_err(as_input_fault)?;
    match set.format() {
        Some(format) if format.starts_with("GGUF") => Err(wrong_order(path, &format)),
        _ => complete(set),
    }
}

fn open_gguf(path: &Path) -> Result<WeightSet, Finding> {
    let set = if path.is_dir() {
        gguf_in(path)?
    } else {
        WeightSet::gguf(path)
    };
    match set.format() {
        Some(format) if !format.starts_with("GGUF") => Err(wrong_order(path, &format)),
        _ => complete(set),
    }
}

/// The one model in the folder, with all its splits.
fn gguf_in(folder: &Path) -> Result<WeightSet, Finding> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = files.filter(|file| has_extension(file, "gguf")).collect();
    files.sort();
    let Some(first) = files.first() else {
        return Err(input_fault(
            folder,
            format!("is a folder with no ONNX or GGUF model, and the model comes second: {USAGE}"),
        ));
    };
    let set = WeightSet::gguf(first);
    if set.files.len() < files.len() {
        let names = listed(files.iter().filter_map(|file| Some(file.file_name()?.display())));
        return Err(input_fault(folder, format!("holds several GGUF models, so name one: {names}")));
    }
    Ok(set)
}

fn complete(set: WeightSet) -> Result<WeightSet, Finding> {
    let of_set = set.faults.iter().find(|finding| finding.is_error());
    match of_set.or_else(|| set.files.iter().find_map(|file| file.fatal_finding())) {
        Some(finding) => Err(as_input_fault(finding.clone())),
        None => Ok(set),
    }
}

fn as_input_fault(mut finding: Finding) -> Finding {
    if finding.rule.id == "weights/parts" {
        finding.rule = &TRACE_INPUT;
    }
    finding
}

fn wrong_order(path: &Path, format: &str) -> Finding {
    input_fault(path, format!("is {format}, so the arguments are in the wrong order: {USAGE}"))
}

fn input_fault(path: &Path, what: String) -> Finding {
    Finding::error(&TRACE_INPUT, format!("{} {what}", path.display())).about(path.display().to_string())
}
