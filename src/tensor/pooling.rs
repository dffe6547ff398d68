//! Making one embedding of the states of a text's tokens, in each way that sentence-transformers has.

use std::fmt;

use super::{Tensor, compare::tolerance::relation, rows::unit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    First,
    Largest,
    Mean,
    /// The sum over the root of the number of tokens.
    RootMean,
    /// Each token weighs as its position, counted from 1.
    WeightedMean,
    Last,
    /// What a program gets that forgets the mask.
    MeanWithPadding,
}

pub struct TokenRows {
    /// `[texts,tokens,width]`
    states: Tensor,
    /// `[texts,tokens]`, with 0 for padding.
    mask: Tensor,
}

impl TokenRows {
    /// `None` unless the states are floats with three axes. A mask that does not fit them hides nothing.
    pub fn new(states: &Tensor, mask: Option<&Tensor>) -> Option<Self> {
        let &[texts, tokens, _] = states.shape() else {
            return None;
        };
        let mask = match mask {
            Some(mask) if mask.shape() == [texts, tokens] => mask.clone(),
            _ => Tensor::from_i64(vec![texts, tokens], vec![1; texts * tokens]),
        };
        (states.dtype().is_float() && !states.is_empty()).then(|| Self { states: states.clone(), mask })
    }

    pub fn mask(&self) -> &Tensor {
        &self.mask
    }
}

impl Pooling {
    /// As `float32[texts,width]`.
    pub fn of(self, rows: &TokenRows) -> Tensor {
        let &[texts, tokens, width] = rows.states.shape() else {
            unreachable!("the states have three axes")
        };
        let states = rows.states.float_rows();
        let masks = rows.mask.float_rows();
        let pooled = states
            .chunks_exact(tokens)
            .zip(&masks)
            .flat_map(|(states, mask)| self.of_text(states, mask));
        Tensor::from_f32(vec![texts, width], pooled)
    }

    fn of_text(self, states: &[Vec<f32>], mask: &[f32]) -> Vec<f32> {
        let is_kept = |&token: &usize| mask[token] != 0.0 || self == Self::MeanWithPadding;
        let kept: Vec<_> = (0..states.len()).filter(is_kept).collect();
        let weight = |token: usize| {
            if self == Self::WeightedMean {
                token as f64 + 1.0
            } else {
                1.0
            }
        };
        let total = kept.iter().map(|&token| weight(token)).sum::<f64>().max(1.0);
        let divisor = if self == Self::RootMean { total.sqrt() } else { total };
        let element = |column: usize| match self {
            Self::First => states[0][column],
            Self::Last => kept.last().map_or(0.0, |&token| states[token][column]),
            Self::Largest => kept
                .iter()
                .map(|&token| states[token][column])
                .fold(f32::NEG_INFINITY, f32::max),
            _ => {
                (kept
                    .iter()
                    .map(|&token| weight(token) * f64::from(states[token][column]))
                    .sum::<f64>()
                    / divisor) as f32
            }
        };
        (0..states[0].len()).map(element).collect()
    }

    /// The way that gives this embedding, but for the length of its rows.
    pub fn that_gives(rows: &TokenRows, embedding: &Tensor) -> Option<Self> {
        let &[texts, _, width] = rows.states.shape() else {
            return None;
        };
        if embedding.len() != texts * width || embedding.shape().last() != Some(&width) {
            return None;
        }
        let found = embedding.map_rows(unit).to_f32();
        let ways = [
            Self::Mean,
            Self::First,
            Self::Last,
            Self::Largest,
            Self::WeightedMean,
            Self::MeanWithPadding,
        ];
        ways.into_iter().find(|way| {
            let expected = way.of(rows).map_rows(unit).to_f32();
            expected
                .iter()
                .zip(&found)
                .all(|(expected, found)| (expected - found).abs() <= relation::ACTIVATED)
        })
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::First => "its first token (CLS)",
            Self::Largest => "the maximum",
            Self::Mean => "the mean",
            Self::RootMean => "the sum over the root of the length",
            Self::WeightedMean => "the mean weighted by position",
            Self::Last => "its last token",
            Self::MeanWithPadding => "the mean with the padding in it",
        })
    }
}
