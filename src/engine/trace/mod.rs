//! Holding a GGUF against the checkpoint that it claims to come from.

mod causes;
mod compare;
mod families;
mod inputs;
mod manifest;
mod matching;
mod recipe;
mod report;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use causes::Cause;
use compare::{Comparison, Noise};
use families::Family;
pub use families::layer_of;
use rayon::prelude::*;
use recipe::{Recipe, values_of};
pub use report::BLIND_SPOT;

use super::{Cancelled, Progress, weights::Values};
use crate::{
    finding::Finding,
    format::weights::WeightSet,
    tensor::{Codec, DType, value_count},
};

/// Of a float tensor, this many values around the worst one are kept to be shown.
const NEIGHBOURS: usize = 16;

pub struct Trace {
    pub checkpoint: WeightSet,
    pub gguf: WeightSet,
    pub architecture: String,
    family: Option<&'static Family>,
    has_importance_matrix: bool,
    /// By stored tensor, as is the next. Outcomes fill in while [`Trace::judge`] runs.
    pub recipes: Vec<Recipe>,
    pub outcomes: Vec<OnceLock<Outcome>>,
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Differs,
    NoSource,
    Unchecked,
    Consistent,
    Identical,
}

pub struct Outcome {
    pub verdict: Verdict,
    /// Why it differs, has no source or is unchecked.
    cause: Option<Cause>,
    pub comparison: Option<Comparison>,
    /// The narrower float type that its values have been through.
    pub detour: Option<DType>,
    /// At the worst block: the index of its first value, and each value of the source beside the stored one.
    pub worst: (usize, Vec<(f32, f32)>),
}

/// Where a value's block lies.
pub struct Place<'a> {
    pub file: &'a str,
    pub row: u64,
    pub column: u64,
    pub offset: u64,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Differs, Self::NoSource, Self::Unchecked, Self::Consistent, Self::Identical];

    pub fn name(self) -> &'static str {
        ["differs", "no-source", "unchecked", "consistent", "identical"][self as usize]
    }
}

impl Outcome {
    fn uncompared(verdict: Verdict, cause: Cause) -> Self {
        Self { verdict, cause: Some(cause), comparison: None, detour: None, worst: (0, Vec::new()) }
    }

    pub fn reason(&self) -> Option<&str> {
        self.cause.as_ref().map(|cause| &*cause.text)
    }
}

impl Trace {
    /// Reads the headers and matches the tensors.
    pub fn open(checkpoint: &Path, gguf: &Path) -> Result<Self, Finding> {
        let checkpoint = inputs::open_checkpoint(checkpoint)?;
        let gguf = inputs::open_gguf(gguf)?;
        let architecture = gguf.metadata("general.architecture").unwrap_or("unknown").to_owned();
        let (has_importance_matrix, outcomes) =
            (gguf.metadata("quantize.imatrix.file").is_some(), (0..gguf.len()).map(|_| OnceLock::new()).collect());
        let unmatched = Self {
            checkpoint,
            gguf,
            family: Family::of(&architecture),
            architecture,
            has_importance_matrix,
            recipes: Vec::new(),
            outcomes,
        };
        Ok(Self { recipes: unmatched.match_sources(), ..unmatched })
    }

    pub fn judge(&self, progress: &Progress) -> Result<(), Cancelled> {
        let open: Vec<_> = (0..self.gguf.len()).filter(|&tensor| self.outcomes[tensor].get().is_none()).collect();
        progress.expect(open.iter().filter_map(|&tensor| Some(values_of(&self.gguf, tensor)?.len as u64)).sum());
        open.into_par_iter().with_max_len(1).try_for_each(|tensor| {
            let outcome = self.judge_one(tensor, progress)?;
            // A search for the cause that was called off would have named the wrong one.
            progress.advance(0).map(|()| _ = self.outcomes[tensor].set(outcome))
        })
    }

    fn noise_of(&self, tensor: usize) -> Noise {
        Noise::new(self.gguf.entry(tensor).codec, self.has_importance_matrix)
    }

    fn judge_one(&self, tensor: usize, progress: &Progress) -> Result<Outcome, Cancelled> {
        let (entry, recipe) = (self.gguf.entry(tensor), &self.recipes[tensor]);
        let said = |verdict, text: &str| {
            Ok(Outcome::uncompared(verdict, Cause { text: text.into(), is_foreign: verdict == Verdict::NoSource }))
        };
        let is_packed = recipe.sources().any(|source| families::is_packed(&self.checkpoint.entry(source).name));
        let (source, stored) = match (recipe.values(&self.checkpoint), values_of(&self.gguf, tensor)) {
            _ if recipe.parts.is_empty() && families::is_computed(&entry.name) => {
                return said(Verdict::Unchecked, "the converter computes this table");
            }
            _ if recipe.parts.is_empty() => {
                return said(Verdict::NoSource, "the checkpoint has no tensor that it could come from");
            }
            _ if is_packed => {
                return said(Verdict::Unchecked, "the checkpoint is itself quantised, and we do not decode that");
            }
            _ if !recipe.fits(&self.checkpoint, &entry.shape) => {
                return Ok(Outcome::uncompared(Verdict::Differs, self.shape_cause(tensor, progress)));
            }
            _ if entry.codec.is_none() => {
                return said(Verdict::Unchecked, &format!("we cannot decode its type, {}", entry.type_name));
            }
            (_, None) => return said(Verdict::Unchecked, "the file ends before it does"),
            (None, _) => {
                return said(
                    Verdict::Unchecked,
                    "its source is cut short, or is not of a float type of 16 bits or more",
                );
            }
            (Some(source), Some(stored)) => (source, stored),
        };
        let ((comparison, detour), noise) = (self.compare(tensor, &source, &stored, progress)?, self.noise_of(tensor));
        let verdict = match noise.explains(&comparison) {
            true if noise.typical.is_none() && detour.is_none() => Verdict::Identical,
            true => Verdict::Consistent,
            false => Verdict::Differs,
        };
        let (shown, mut sides) = (noise.block.max(NEIGHBOURS), [Vec::new(), Vec::new()]);
        let start = comparison.worst.block * noise.block / shown * shown;
        [&source, &stored]
            .into_iter()
            .zip(&mut sides)
            .for_each(|(values, side)| values.read(start..stored.len.min(start + shown), side));
        [source, stored].iter().for_each(|values| values.release());
        let cause = (verdict == Verdict::Differs).then(|| self.cause(tensor, &comparison, progress));
        let [source, stored] = sides;
        Ok(Outcome {
            verdict,
            cause,
            comparison: Some(comparison),
            detour,
            worst: (start, source.into_iter().zip(stored).collect()),
        })
    }

    /// A float tensor is held against its source as rounded, directly or else by way of a narrower type.
    fn compare(
        &self,
        tensor: usize,
        source: &Arc<Values>,
        stored: &Values,
        progress: &Progress,
    ) -> Result<(Comparison, Option<DType>), Cancelled> {
        let noise = self.noise_of(tensor);
        let Some(Codec::Dense(dtype)) = self.gguf.entry(tensor).codec else {
            return Ok((noise.compare(source, stored, progress)?, None));
        };
        let mut best = (noise.compare(&source.rounded(dtype), stored, progress)?, None);
        for detour in [DType::F16, DType::BF16].into_iter().filter(|&detour| detour != dtype) {
            if best.0.bad > 0 {
                let other = noise.compare(
                    &source.rounded(detour).rounded(dtype),
                    stored,
                    &Progress::with(progress.interrupt.clone()),
                )?;
                best = if other.bad < best.0.bad { (other, Some(detour)) } else { best };
            }
        }
        Ok(best)
    }

    /// Of the value with this index.
    pub fn place(&self, tensor: usize, index: usize) -> Place<'_> {
        let (entry, index) = (self.gguf.entry(tensor), index as u64);
        let (width, codec) = (entry.shape.last().copied().unwrap_or(1).max(1), entry.codec.unwrap_or(Codec::F32));
        let offset = entry.offset + index / codec.block_values() * codec.block_bytes();
        Place { file: &self.gguf.file_of(tensor).0, row: index / width, column: index % width, offset }
    }

    /// The first bad block.
    pub fn damage(&self, tensor: usize) -> Option<Place<'_>> {
        let (first, _) = self.outcomes[tensor].get()?.comparison?.span?;
        Some(self.place(tensor, first * self.noise_of(tensor).block))
    }

    pub fn source_names(&self, tensor: usize) -> Vec<&str> {
        self.recipes[tensor].sources().map(|source| &*self.checkpoint.entry(source).name).collect()
    }

    /// The tensors that are judged, the worst first.
    pub fn ranked(&self) -> Vec<(usize, &Outcome)> {
        let mut judged: Vec<_> =
            self.outcomes.iter().enumerate().filter_map(|(tensor, outcome)| Some((tensor, outcome.get()?))).collect();
        let error =
            |outcome: &Outcome| outcome.comparison.map_or(f64::INFINITY, |comparison| comparison.relative_error());
        judged.sort_by(|(_, a), (_, b)| a.verdict.cmp(&b.verdict).then(error(b).total_cmp(&error(a))));
        judged
    }

    /// The stored values, or what the checkpoint gives for them.
    pub fn tensor(&self, tensor: usize, is_source: bool) -> Option<crate::tensor::Tensor> {
        let (shape, recipe) = (&self.gguf.entry(tensor).shape, &self.recipes[tensor]);
        let values = if is_source { recipe.values(&self.checkpoint) } else { values_of(&self.gguf, tensor) };
        Some(values.filter(|values| Some(values.len as u64) == value_count(shape))?.to_tensor(shape))
    }
}
