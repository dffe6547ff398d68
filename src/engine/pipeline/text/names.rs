//! The names of the inputs, outputs and components of a plan that generates tokens.

/// An input and an output, `[1,P]`.
pub const PROMPT_TOKENS: &str = "prompt_tokens";
/// An input, `[1,K]`: tokens that the decoder reads in its first pass, after its prompt.
pub const GIVEN_TOKENS: &str = "given_tokens";
/// An input, `[1,K]`: the first new tokens, which are taken whatever the model would choose.
pub const FORCED_TOKENS: &str = "forced_tokens";
pub const MAX_NEW_TOKENS: &str = "max_new_tokens";
pub const FEATURES: &str = "input_features";
/// An input, `[1,S]`: what the decoder of an encoder-decoder starts from.
pub const START_TOKENS: &str = "start_tokens";
pub const ENCODER_MASK: &str = "encoder_attention_mask";
/// An input: the bound of the cells that grow.
pub const MAX_LENGTH: &str = "max_length";

// Outputs with a column for each new token.
pub const TOKENS: &str = "tokens";
pub const PROBABILITIES: &str = "probabilities";
pub const ENTROPIES: &str = "entropies";

// Outputs with a row for each new token.
pub const LOGITS: &str = "logits";
pub const CANDIDATES: &str = "candidates";
pub const CANDIDATE_PROBABILITIES: &str = "candidate_probabilities";

// Of Whisper's plan for a sound of any length. The first three are inputs.
pub const FIRST_FRAME: &str = "first_frame";
pub const HAS_SOUND: &str = "has_sound";
pub const MAX_WINDOWS: &str = "max_windows";
/// A row for each segment: its start and end in seconds, and how many of [`SEGMENT_TOKENS`] are its own.
pub const SEGMENTS: &str = "segments";
pub const SEGMENT_TOKENS: &str = "segment_tokens";

/// The value that the sampler chooses.
pub const TOKEN: &str = "token";

pub const ENCODER: &str = "encoder";
pub const DECODER: &str = "decoder";

/// How many candidates are kept for each token.
pub const RANKS: usize = 8;

/// The input that a cache starts from.
pub fn empty_cache(past: &str) -> String {
    format!("empty.{past}")
}
