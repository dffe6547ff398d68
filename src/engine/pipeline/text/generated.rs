//! The tokens that a run has generated so far.

use crate::{
    engine::{
        pipeline::{Language, names},
        run::Run,
    },
    graph::workflow::Plan,
    tensor::Tensor,
};

#[derive(Clone, Default)]
pub struct Generated {
    pub prompt: Vec<i64>,
    pub tokens: Vec<i64>,
    pub entropies: Vec<f32>,
    /// Of what the sampler chose, which a fork may have replaced.
    probabilities: Vec<f32>,
    /// By token and rank, as is the next.
    candidates: Vec<i64>,
    candidate_probabilities: Vec<f32>,
    logits: Option<Tensor>,
}

impl Generated {
    pub fn of(plan: &Plan, run: &Run) -> Self {
        let ids = |name| {
            run.output(plan, name)
                .and_then(|tensor| tensor.contiguous().integers())
                .unwrap_or_default()
        };
        let floats = |name| run.output(plan, name).map(|tensor| tensor.to_f32()).unwrap_or_default();
        Self {
            prompt: ids(names::PROMPT_TOKENS),
            tokens: ids(names::TOKENS),
            entropies: floats(names::ENTROPIES),
            probabilities: floats(names::PROBABILITIES),
            candidates: ids(names::CANDIDATES),
            candidate_probabilities: floats(names::CANDIDATE_PROBABILITIES),
            logits: run.output(plan, names::LOGITS),
        }
    }

    /// How many tokens all the outputs have. During the emits of one token they differ.
    pub fn len(&self) -> usize {
        let ranks = self.logits.as_ref().map_or(1, |logits| logits.shape()[1].min(names::RANKS));
        self.candidate_probabilities.len() / ranks
    }

    /// The likeliest first.
    pub fn candidates(&self, token: usize) -> impl Iterator<Item = (i64, f32)> {
        let ranks = self.candidate_probabilities.len() / self.len().max(1);
        let all = self
            .candidates
            .iter()
            .copied()
            .zip(self.candidate_probabilities.iter().copied());
        all.skip(token * ranks).take(ranks)
    }

    pub fn probability(&self, token: usize) -> f32 {
        let listed = self.candidates(token).find(|&(id, _)| id == self.tokens[token]);
        listed.map_or(self.probabilities[token], |(_, probability)| probability)
    }

    pub fn logits(&self, token: usize) -> Tensor {
        self.logits
            .as_ref()
            .map_or_else(Tensor::absent, |logits| logits.rows(0, token..token + 1))
    }
}

/// Gives a run's text piece by piece.
#[derive(Default)]
pub struct Stream {
    ids: Vec<i64>,
    /// Decoding starts at the first, since a token's text may depend on the one before. Up to the second, all is out.
    context: usize,
    done: usize,
}

impl Stream {
    /// What the run has added since the last call. A character is held back until all its bytes have come.
    pub fn advance(&mut self, plan: &Plan, run: &Run, language: &Language) -> String {
        let Some(tokens) = run.output(plan, names::TOKENS) else {
            return String::new();
        };
        let is_last = run.is_finished(plan);
        if tokens.len() <= self.ids.len() && !is_last {
            return String::new();
        }
        self.ids
            .extend(tokens.rows(1, self.ids.len()..tokens.len()).integers().unwrap_or_default());
        let before = language.text(&self.ids[self.context..self.done]);
        let after = language.text(&self.ids[self.context..]);
        if !is_last && (after.len() <= before.len() || after.ends_with(char::REPLACEMENT_CHARACTER)) {
            return String::new();
        }
        self.context = self.done;
        self.done = self.ids.len();
        after[after.floor_char_boundary(before.len())..].to_owned()
    }
}
