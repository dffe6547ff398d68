//! A trace: its two inputs, each stored tensor's recipe, and the outcomes so far.

use std::{path::Path, sync::OnceLock};

use rayon::prelude::*;

use super::{
    absent::{Absent, find_absent},
    inputs::GgufInputs,
    judge::Judge,
    matching::match_sources,
    outcome::Outcome,
    recipe::{Recipe, values_of},
};
use crate::{
    engine::task::{Cancelled, Progress},
    finding::Finding,
    format::weights::WeightSet,
    tensor::{Codec, Tensor, value_count},
};

pub struct GgufTrace {
    pub(super) inputs: GgufInputs,
    /// By stored tensor, as is the next.
    pub recipes: Vec<Recipe>,
    /// They fill in while [`GgufTrace::judge`] runs.
    outcomes: Vec<OnceLock<Outcome>>,
    pub(super) absent: Vec<Absent>,
}

/// Where a value's block lies.
pub struct Place<'a> {
    pub file: &'a str,
    pub row: u64,
    pub column: u64,
    pub offset: u64,
}

impl GgufTrace {
    /// Reads the headers and matches the tensors.
    pub fn open(checkpoint: &Path, gguf: &Path) -> Result<Self, Finding> {
        let inputs = GgufInputs::open(checkpoint, gguf)?;
        let recipes = match_sources(&inputs);
        let absent = find_absent(&inputs, &recipes);
        let outcomes = recipes.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { inputs, recipes, outcomes, absent })
    }

    pub fn gguf(&self) -> &WeightSet {
        &self.inputs.gguf
    }

    /// `None` until the tensor has been judged.
    pub fn outcome(&self, tensor: usize) -> Option<&Outcome> {
        self.outcomes[tensor].get()
    }

    /// The tensors that have been judged, in the GGUF's order.
    pub(super) fn judged(&self) -> impl Iterator<Item = (usize, &Outcome)> {
        (0..self.outcomes.len()).filter_map(|tensor| Some((tensor, self.outcome(tensor)?)))
    }

    /// Judges the tensors that have no outcome yet.
    pub fn judge(&self, progress: &Progress) -> Result<(), Cancelled> {
        let pending: Vec<_> = (0..self.outcomes.len())
            .filter(|&tensor| self.outcome(tensor).is_none())
            .collect();
        let stored = pending.iter().filter_map(|&tensor| values_of(self.gguf(), tensor));
        progress.expect(stored.map(|values| values.len as u64).sum());
        let judge = Judge::new(&self.inputs, &self.recipes, progress);
        pending.into_par_iter().with_max_len(1).try_for_each(|tensor| {
            let outcome = judge.outcome(tensor)?;
            // A search for the cause that was cancelled would have named the wrong one.
            progress.check_cancelled()?;
            _ = self.outcomes[tensor].set(outcome);
            Ok(())
        })
    }

    /// Of the value with this index.
    pub fn place(&self, tensor: usize, index: usize) -> Place<'_> {
        let entry = self.gguf().entry(tensor);
        let index = index as u64;
        let width = entry.shape.last().copied().unwrap_or(1).max(1);
        let codec = entry.codec.unwrap_or(Codec::F32);
        let offset = entry.offset + index / codec.block_values() * codec.block_bytes();
        Place {
            file: &self.gguf().file_of(tensor).name,
            row: index / width,
            column: index % width,
            offset,
        }
    }

    /// The first bad block.
    pub fn damage(&self, tensor: usize) -> Option<Place<'_>> {
        let span = self.outcome(tensor)?.comparison?.span?;
        Some(self.place(tensor, span.first * self.inputs.noise_of(tensor).block))
    }

    pub fn source_names(&self, tensor: usize) -> Vec<&str> {
        self.recipes[tensor]
            .sources()
            .map(|source| &*self.inputs.checkpoint.entry(source).name)
            .collect()
    }

    /// The names of what the GGUF does not have.
    pub fn lacking(&self) -> Vec<&str> {
        self.absent.iter().map(|absent| &*absent.name).collect()
    }

    /// The tensors that have been judged, the worst first.
    pub fn ranked(&self) -> Vec<(usize, &Outcome)> {
        let error = |outcome: &Outcome| outcome.relative_error().unwrap_or(f64::INFINITY);
        let mut judged: Vec<_> = self.judged().collect();
        judged.sort_by(|(_, a), (_, b)| a.grade.cmp(&b.grade).then(error(b).total_cmp(&error(a))));
        judged
    }

    /// The stored values, or what the checkpoint gives for them.
    pub fn tensor(&self, tensor: usize, is_source: bool) -> Option<Tensor> {
        let shape = &self.gguf().entry(tensor).shape;
        let values = match is_source {
            true => self.recipes[tensor].values(&self.inputs.checkpoint)?,
            false => values_of(self.gguf(), tensor)?,
        };
        (Some(values.len as u64) == value_count(shape)).then(|| values.to_tensor(shape))
    }
}
