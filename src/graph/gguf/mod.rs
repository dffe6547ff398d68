//! What llama.cpp makes of a GGUF's keys: the values that it runs with, and what it refuses.
//!
//! The facts are those of `llama-model.cpp`, `llama-vocab.cpp` and `src/models/` in build 9222.

mod architecture;
mod pre_tokenizer;
mod refusal;
mod refusals;
pub mod rules;
mod shapes;
mod tensors;
pub mod vocabulary;

pub use architecture::{ARCHITECTURE, Architecture, Hyperparameters, key};
pub use pre_tokenizer::{PRE_TOKENIZERS, PreTokenizer};
pub use refusal::Refusal;
pub use refusals::{Refusals, is_language_model};
pub use vocabulary::Vocabulary;
