//! The two sides of a trace: a checkpoint, and a GGUF with all its splits.

use std::{path::Path, sync::Arc};

use super::{
    families::Family,
    noise::Noise,
    recipe::{Change, Recipe},
};
use crate::{
    engine::{
        diagnose::trace::{
            checkpoint::{Checkpoint, Side, checked},
            error::TraceError,
        },
        weights::{Sketch, Values},
    },
    format::{
        files::{has_extension, paths_in},
        weights::{Entry, WeightSet},
    },
};

pub struct GgufInputs {
    pub checkpoint: Checkpoint,
    pub gguf: WeightSet,
    pub architecture: String,
    /// `None` if the architecture has no row in our table.
    pub family: Option<&'static Family>,
    has_importance_matrix: bool,
}

impl GgufInputs {
    pub fn open(checkpoint: &Path, gguf: &Path) -> Result<Self, TraceError> {
        let checkpoint = Checkpoint::open(checkpoint)?;
        let gguf = open_gguf(gguf)?;
        let architecture = gguf.metadata("general.architecture").unwrap_or("unknown").to_owned();
        Ok(Self {
            checkpoint,
            has_importance_matrix: gguf.metadata("quantize.imatrix.file").is_some(),
            gguf,
            family: Family::of(&architecture),
            architecture,
        })
    }

    pub fn find_stored(&self, name: &str) -> Option<usize> {
        self.gguf.entries().position(|stored| stored.name == name)
    }

    /// `None` if the GGUF's tensor cannot be decoded.
    pub fn stored(&self, tensor: usize) -> Option<Arc<Values>> {
        Values::in_set(&self.gguf, tensor)
    }

    pub fn stored_sketch(&self, tensor: usize) -> Option<Sketch> {
        self.stored(tensor).map(|values| Sketch::of_runs(&values))
    }

    /// `None` if the recipe does not give the stored tensor's shape, or its sources cannot be read.
    pub fn expected_sketch(&self, tensor: usize, recipe: &Recipe) -> Option<Sketch> {
        if !recipe.fits(&self.checkpoint, &self.gguf.entry(tensor).shape) {
            return None;
        }
        recipe.values(&self.checkpoint).map(|values| Sketch::of_runs(&values))
    }

    /// How far the tensor's sketch is from what the recipe gives for it, if it gives anything.
    pub fn error_of(&self, tensor: usize, recipe: &Recipe, stored: &Sketch) -> Option<f64> {
        Some(Sketch::error(&self.expected_sketch(tensor, recipe)?, stored))
    }

    pub fn noise_of(&self, tensor: usize) -> Noise {
        Noise::new(self.gguf.entry(tensor).codec, self.has_importance_matrix)
    }

    fn head_count(&self, setting: &str, stored_key: &str) -> Option<usize> {
        let configured = self.checkpoint.count(setting).map(|count| count as usize);
        let stored = || self.gguf.number(&format!("{}.attention.{stored_key}", self.architecture));
        configured.or_else(stored).filter(|&count| count > 0)
    }

    pub fn query_heads(&self) -> Option<usize> {
        self.head_count("num_attention_heads", "head_count")
    }

    pub fn key_value_heads(&self) -> Option<usize> {
        self.head_count("num_key_value_heads", "head_count_kv")
            .or_else(|| self.query_heads())
    }

    /// What a family that permutes would do to the source of `attn_q` or `attn_k`.
    pub fn permutation(&self, stored_local: &str, source: &Entry) -> Option<Change> {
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

fn open_gguf(path: &Path) -> Result<WeightSet, TraceError> {
    let set = if path.is_dir() {
        gguf_in(path)?
    } else {
        WeightSet::gguf(path)
    };
    checked(set, path, Side::Gguf)
}

/// The one model in the folder, with all its splits.
fn gguf_in(folder: &Path) -> Result<WeightSet, TraceError> {
    let mut files = paths_in(folder);
    files.retain(|file| has_extension(file, "gguf"));
    let first = files.first().ok_or_else(|| TraceError::NoModel { folder: folder.into() })?;
    let set = WeightSet::gguf(first);
    if set.files.len() < files.len() {
        let names = files.iter().filter_map(|file| Some(file.file_name()?.display().to_string()));
        return Err(TraceError::SeveralModels { folder: folder.into(), names: names.collect() });
    }
    Ok(set)
}
