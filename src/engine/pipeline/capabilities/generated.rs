//! The tokens that a run has generated so far.

use super::TokenGenerator;
use crate::{engine::run::Run, tensor::Tensor};

#[derive(Clone, Default)]
pub struct Generated {
    pub prompt: Vec<i64>,
    pub tokens: Vec<i64>,
    pub entropies: Vec<f32>,
    /// A row for each token. `None` before the first.
    pub all_logits: Option<Tensor>,
    /// Of what the sampler chose, which a fork may have replaced.
    pub(in crate::engine::pipeline) probabilities: Vec<f32>,
    /// Each id with its probability: `ranks` of them for each token.
    pub(in crate::engine::pipeline) candidates: Vec<(i64, f32)>,
    pub(in crate::engine::pipeline) ranks: usize,
}

impl Generated {
    /// How many tokens all the outputs have. During the emits of one token they differ.
    pub fn len(&self) -> usize {
        self.candidates.len().checked_div(self.ranks).unwrap_or(0)
    }

    /// The likeliest first.
    pub fn candidates(&self, token: usize) -> impl Iterator<Item = (i64, f32)> {
        self.candidates.iter().copied().skip(token * self.ranks).take(self.ranks)
    }

    pub fn probability(&self, token: usize) -> f32 {
        let listed = self.candidates(token).find(|&(id, _)| id == self.tokens[token]);
        listed.map_or(self.probabilities[token], |(_, probability)| probability)
    }

    pub fn logits(&self, token: usize) -> Tensor {
        match &self.all_logits {
            Some(logits) => logits.rows(0, token..token + 1),
            None => Tensor::absent(),
        }
    }
}

/// Gives a run's text piece by piece.
#[derive(Default)]
pub struct Stream {
    ids: Vec<i64>,
    /// Where decoding starts, since a token's text may depend on the one before.
    context: usize,
    /// How many tokens have had their text given out.
    done: usize,
}

impl Stream {
    /// What the run has added since the last call. A character is held back until all its bytes have come.
    pub fn advance(&mut self, run: &Run, generator: &dyn TokenGenerator) -> String {
        let plan = &generator.program().plan;
        let Some(tokens) = run.output(plan, generator.labels().tokens_output) else {
            return String::new();
        };
        let is_last = run.is_finished(plan);
        if tokens.len() <= self.ids.len() && !is_last {
            return String::new();
        }
        let new_tokens = tokens.rows(1, self.ids.len()..tokens.len());
        self.ids.extend(new_tokens.integers().unwrap_or_default());
        let before = generator.text(&self.ids[self.context..self.done]);
        let after = generator.text(&self.ids[self.context..]);
        let is_incomplete = after.len() <= before.len() || after.ends_with(char::REPLACEMENT_CHARACTER);
        if is_incomplete && !is_last {
            return String::new();
        }
        self.context = self.done;
        self.done = self.ids.len();
        after[after.floor_char_boundary(before.len())..].to_owned()
    }
}
