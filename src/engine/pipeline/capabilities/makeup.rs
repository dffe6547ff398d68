//! What a language model is made of, as far as that bears on how near to its twin it should be.

use std::{collections::BTreeMap, fmt};

use crate::tensor::compare::tolerance::llama::typical_error;

/// The names that all kinds of model share for two hyperparameters. They are a GGUF's, without the architecture.
pub const ROPE_BASE: &str = "rope.freq_base";
pub const EPSILON: &str = "attention.layer_norm_rms_epsilon";

#[derive(Default)]
pub struct Makeup {
    pub hyperparameters: BTreeMap<String, Stated>,
    /// Whether those are all that it has.
    pub states_all: bool,
    /// The number of blocks, and the width of what flows between them.
    pub size: Option<(usize, usize)>,
    /// The coarsest type in each stage. One that is not listed has `otherwise`.
    pub precisions: BTreeMap<Stage, Precision>,
    pub otherwise: Precision,
    /// That of the KV cache and of attention.
    pub attention: Precision,
}

pub struct Stated {
    /// As the model's own file calls it.
    pub key: String,
    pub value: String,
}

/// A part of the way from the tokens to the logits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Embedding,
    Block(usize),
    /// The last norm and the output matrix.
    Head,
}

/// A type of number, by its name in a GGUF.
#[derive(Clone)]
pub struct Precision {
    pub name: String,
    /// The relative error that it usually gives a product.
    pub error: f64,
}

impl Default for Precision {
    fn default() -> Self {
        Self::of("F32")
    }
}

impl Precision {
    pub fn of(name: &str) -> Self {
        Self { name: name.into(), error: typical_error(name) }
    }

    pub fn coarser(self, other: Self) -> Self {
        if other.error > self.error { other } else { self }
    }

    pub fn is_float32(&self) -> bool {
        self.name == Self::default().name
    }
}

impl Makeup {
    pub fn precision_of(&self, stage: Stage) -> Precision {
        let of_weights = self.precisions.get(&stage).unwrap_or(&self.otherwise).clone();
        match stage {
            Stage::Block(_) => of_weights.coarser(self.attention.clone()),
            Stage::Embedding | Stage::Head => of_weights,
        }
    }

    pub fn coarsest(&self) -> Precision {
        let all = self.precisions.values().chain([&self.attention]).cloned();
        all.fold(self.otherwise.clone(), Precision::coarser)
    }
}

impl Stage {
    pub fn block(self) -> Option<usize> {
        match self {
            Self::Block(block) => Some(block),
            Self::Embedding | Self::Head => None,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Embedding => f.write_str("the embedding"),
            Self::Block(block) => write!(f, "block {block}"),
            Self::Head => f.write_str("the output layer"),
        }
    }
}
