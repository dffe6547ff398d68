//! A trace: its two inputs, each stored tensor's recipe, and the outcomes so far.

use std::{ops::Range, path::Path, sync::OnceLock};

use rayon::prelude::*;

use super::{
    inputs::GgufInputs,
    judge::Judge,
    lacking::{Lack, find_lacking},
    matching::match_sources,
    outcome::Outcome,
    recipe::Recipe,
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        diagnose::trace::{
            error::TraceError,
            grade::worst_first,
            keys::{JudgedKey, Reference},
        },
    },
    format::weights::{Entry, Place, WeightSet},
    graph::gguf::is_language_model,
    tensor::{Tensor, value_count},
};

pub struct GgufTrace {
    pub(super) inputs: GgufInputs,
    /// By stored tensor.
    pub recipes: Vec<Recipe>,
    /// By stored tensor. They fill in while [`GgufTrace::judge`] runs.
    outcomes: Vec<OnceLock<Outcome>>,
    pub(super) lacking: Vec<Lack>,
    /// In the order of cause and effect. They too are set while it runs.
    keys: OnceLock<Vec<JudgedKey>>,
}

impl GgufTrace {
    /// Reads the headers and matches the tensors.
    pub fn open(checkpoint: &Path, gguf: &Path) -> Result<Self, TraceError> {
        let inputs = GgufInputs::open(checkpoint, gguf)?;
        let recipes = match_sources(&inputs);
        let lacking = find_lacking(&inputs, &recipes);
        let outcomes = recipes.iter().map(|_| OnceLock::new()).collect();
        Ok(Self {
            inputs,
            recipes,
            outcomes,
            lacking,
            keys: OnceLock::new(),
        })
    }

    pub fn gguf(&self) -> &WeightSet {
        &self.inputs.gguf
    }

    pub(super) fn tensors(&self) -> Range<usize> {
        0..self.outcomes.len()
    }

    /// `None` until the tensor has been judged.
    pub fn outcome(&self, tensor: usize) -> Option<&Outcome> {
        self.outcomes[tensor].get()
    }

    /// The tensors that have been judged, in the GGUF's order.
    pub(super) fn judged(&self) -> impl Iterator<Item = (usize, &Outcome)> {
        self.tensors().filter_map(|tensor| Some((tensor, self.outcome(tensor)?)))
    }

    /// Empty until they have been judged.
    pub fn keys(&self) -> &[JudgedKey] {
        self.keys.get().map_or(&[], Vec::as_slice)
    }

    /// Judges the keys, and the tensors that have no outcome yet.
    pub fn judge(&self, progress: &Progress) -> Result<(), Cancelled> {
        let judge_keys = || {
            let keys = self.gguf().keys();
            // A projector or an adapter has neither the model's hyperparameters nor its tokenizer.
            if !is_language_model(self.gguf(), &keys) {
                return Vec::new();
            }
            Reference::read(&self.inputs.checkpoint.folder).judge(self.gguf(), &keys)
        };
        rayon::join(|| self.judge_tensors(progress), || self.keys.get_or_init(judge_keys)).0
    }

    fn judge_tensors(&self, progress: &Progress) -> Result<(), Cancelled> {
        let pending: Vec<_> = self.tensors().filter(|&tensor| self.outcome(tensor).is_none()).collect();
        let stored = pending.iter().filter_map(|&tensor| self.inputs.stored(tensor));
        progress.expect(stored.map(|values| values.len as u64).sum());
        let judge = Judge {
            inputs: &self.inputs,
            recipes: &self.recipes,
            progress,
            expected: OnceLock::new(),
        };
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
        self.gguf().file_of(tensor).place(self.gguf().entry(tensor), index)
    }

    /// The first bad block.
    pub fn damage(&self, tensor: usize) -> Option<Place<'_>> {
        let block = self.outcome(tensor)?.comparison?.first_bad?;
        Some(self.place(tensor, block * self.inputs.noise_of(tensor).block))
    }

    pub(super) fn sources(&self, tensor: usize) -> impl Iterator<Item = &Entry> {
        self.recipes[tensor]
            .sources()
            .map(|source| self.inputs.checkpoint.entry(source))
    }

    pub fn source_names(&self, tensor: usize) -> Vec<&str> {
        self.sources(tensor).map(|source| &*source.name).collect()
    }

    /// The names of what the GGUF does not have.
    pub fn lacking(&self) -> Vec<&str> {
        self.lacking.iter().map(|lack| &*lack.name).collect()
    }

    /// The tensors that have been judged, the worst first.
    pub fn ranked(&self) -> Vec<(usize, &Outcome)> {
        let standing = |outcome: &Outcome| (outcome.grade, outcome.relative_error());
        let mut judged: Vec<_> = self.judged().collect();
        judged.sort_by(|(_, a), (_, b)| worst_first(standing(a), standing(b)));
        judged
    }

    /// The stored values, or what the checkpoint gives for them.
    pub fn tensor(&self, tensor: usize, is_source: bool) -> Option<Tensor> {
        let shape = &self.gguf().entry(tensor).shape;
        let values = if is_source {
            self.recipes[tensor].values(&self.inputs.checkpoint)?
        } else {
            self.inputs.stored(tensor)?
        };
        (Some(values.len as u64) == value_count(shape)).then(|| values.to_tensor(shape))
    }
}
