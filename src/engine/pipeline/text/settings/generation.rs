//! The settings that choose each token and end the text.

use std::num::NonZero;

use super::{Objection, SettingError, SettingsReader};
use crate::{
    engine::pipeline::{rules::TEXT_LENGTH, text::timestamps::Timestamps},
    finding::Finding,
};

const DEFAULT_NEW_TOKENS: usize = 64;
/// transformers' and onnxruntime-genai's.
const DEFAULT_TOP_K: usize = 50;
/// transformers 4 takes this `max_length` for its own default, which counts only new tokens.
const DEFAULT_MAX_LENGTH: usize = 20;
/// For a model that states no context.
const MAX_LENGTH: usize = 1 << 20;
const CONTEXT_KEYS: &[&str] = &[
    "context_length",
    "max_position_embeddings",
    "n_positions",
    "max_target_positions",
    "n_ctx",
];

/// What the decoder reads before its first new token.
#[derive(Default)]
pub struct Start {
    /// Of all that it reads.
    pub length: usize,
    pub is_whisper: bool,
    /// For an encoder-decoder: the tokens that come first.
    pub tokens: Vec<i64>,
    /// For Whisper: the tokens of which the likeliest comes next, and those that follow it.
    pub languages: Vec<i64>,
    pub after_language: Vec<i64>,
    /// Set if Whisper hears its sound window by window.
    pub timestamps: Option<Timestamps>,
}

pub struct Generation {
    pub start: Start,
    pub max_new_tokens: usize,
    pub min_new_tokens: usize,
    pub end_tokens: Vec<i64>,
    pub repetition_penalty: f32,
    pub no_repeat_ngram_size: usize,
    pub bad_words: Vec<Vec<i64>>,
    pub suppressed: Vec<i64>,
    pub suppressed_at_first: Vec<i64>,
    pub forced_first: Option<i64>,
    pub forced_last: Vec<i64>,
    /// `None` is greedy.
    pub sampling: Option<Sampling>,
}

pub struct Sampling {
    pub seed: u64,
    pub temperature: f32,
    pub top_k: usize,
    /// Whether a token that ties with the last of the `top_k` stays too, as in transformers. genai keeps just `top_k`.
    pub keeps_ties: bool,
    pub top_p: f32,
    pub min_p: f32,
}

impl Generation {
    /// Refuses a token that a setting forces or bans, and that the model lacks.
    pub fn check_vocabulary(&self, vocabulary: usize) -> Result<(), SettingError> {
        let forced_first = self.forced_first.iter().map(|&token| ("forced_bos_token_id", token));
        let forced_last = self.forced_last.iter().map(|&token| ("forced_eos_token_id", token));
        let banned = self.bad_words.iter().flatten().map(|&token| ("bad_words_ids", token));
        let mut tokens = forced_first.chain(forced_last).chain(banned);
        match tokens.find(|(_, token)| !(0..vocabulary as i64).contains(token)) {
            Some((key, token)) => Err(Objection::PastVocabulary { token, vocabulary }.to(key)),
            None => Ok(()),
        }
    }
}

impl SettingsReader<'_> {
    pub fn generation(&mut self, start: Start) -> Result<Generation, SettingError> {
        let max_new_tokens = self.max_new_tokens(&start)?;
        let min_length = self.count("min_length")?.unwrap_or(0).saturating_sub(start.length);
        let end_tokens = self.tokens("eos_token_id")?;
        let bad_words = self.get("bad_words_ids", "a list of lists of token ids", None)?;
        let mut bad_words: Vec<Vec<i64>> = bad_words.unwrap_or_default();
        bad_words.retain(|phrase| !matches!(phrase[..], [token] if end_tokens.contains(&token)));
        let generation = Generation {
            max_new_tokens,
            min_new_tokens: self.count("min_new_tokens")?.unwrap_or(min_length),
            end_tokens,
            sampling: self.sampling()?,
            repetition_penalty: self.number("repetition_penalty", 1.0, |x| x > 0.0, "a number above 0")?,
            no_repeat_ngram_size: self.count("no_repeat_ngram_size")?.unwrap_or(0),
            bad_words,
            suppressed: self.tokens("suppress_tokens")?,
            suppressed_at_first: self.tokens("begin_suppress_tokens")?,
            forced_first: self.tokens("forced_bos_token_id")?.first().copied(),
            forced_last: self.tokens("forced_eos_token_id")?,
            start,
        };
        self.report_unapplied(generation.sampling.is_some(), &generation.start)?;
        Ok(generation)
    }

    /// The longest text that the model takes, with the key that says so.
    fn context(&self) -> Option<(&'static str, usize)> {
        // T5 has relative positions, and its `n_positions` only says what it was trained on.
        let is_unbounded = self.folder.config.contains_key("relative_attention_num_buckets");
        if is_unbounded {
            None
        } else {
            self.folder.size(CONTEXT_KEYS)
        }
    }

    /// `input` is the one that holds the prompt's tokens.
    pub fn check_prompt_length(&self, input: &'static str, length: usize) -> Result<(), SettingError> {
        match self.context() {
            _ if length == 0 => Err(SettingError::EmptyPrompt { subject: input }),
            Some((key, context)) if length > context => {
                Err(SettingError::PastContext { subject: input, length, context, key })
            }
            _ => Ok(()),
        }
    }

    fn max_new_tokens(&mut self, start: &Start) -> Result<usize, SettingError> {
        let length = start.length;
        let (key, context) = self.context().unwrap_or(("our limit", MAX_LENGTH));
        if length > context {
            return Err(SettingError::PastContext { subject: "--prompt", length, context, key });
        }
        // The last new token is never read. Still genai counts it, as transformers does for an encoder-decoder.
        let counts_last = self.folder.is_genai || !start.tokens.is_empty();
        let unread = if counts_last { 0 } else { 1 };
        let room = (context - length + unread).min(MAX_LENGTH);
        if room == 0 {
            return Err(SettingError::FullContext { length, key });
        }
        let (asked, origin) = match self.parse::<NonZero<usize>>("max_new_tokens", "a whole number from 1 up")? {
            Some((count, given)) => (count.get(), given.origin),
            None => {
                let left = self.left_by_max_length(start, context)?;
                left.unwrap_or_else(|| (DEFAULT_NEW_TOKENS.min(room), "the default".into()))
            }
        };
        if asked > room {
            let message =
                format!("only {room} of the {asked} new tokens fit the model's context of {context} (`{key}`)");
            self.warnings
                .push(Finding::warning(&TEXT_LENGTH, message).about("--max-new-tokens"));
        }
        self.note("max_new_tokens", asked.min(room).into(), origin);
        Ok(asked.min(room))
    }

    /// The number of new tokens that `max_length` allows, and its origin.
    fn left_by_max_length(&self, start: &Start, context: usize) -> Result<Option<(usize, String)>, SettingError> {
        let Some((mut most, given)) = self.parse::<usize>("max_length", "a whole number from 0 up")? else {
            return Ok(None);
        };
        let is_from_genai = self.folder.is_genai && !given.is_flag;
        // genai's builder writes the context here, and genai reads 0 as the context. Only a transcript ends by itself.
        if is_from_genai && (most == 0 || most >= context) {
            if !start.is_whisper {
                return Ok(None);
            }
            most = context;
        } else if most == DEFAULT_MAX_LENGTH && !is_from_genai && !given.is_flag {
            most += start.length;
        }
        if most <= start.length {
            return Err(SettingError::MaxLengthReached { origin: given.origin, most, length: start.length });
        }
        Ok(Some((most - start.length, format!("`max_length` in {}", given.origin))))
    }

    /// Only the user turns it on, so that a run is repeatable unless asked otherwise.
    fn sampling(&mut self) -> Result<Option<Sampling>, SettingError> {
        match self.parse("do_sample", "true or false")? {
            Some((true, given)) if given.is_flag => self.note("do_sample", true.into(), given.origin),
            Some((true, given)) => {
                let origin = format!("the default; {} asks for sampling, which --sample turns on", given.origin);
                self.note("do_sample", false.into(), origin);
                return Ok(None);
            }
            _ => {
                self.note("do_sample", false.into(), "the default");
                return Ok(None);
            }
        }
        let seed = self.request.seed()?;
        self.note("seed", seed.into(), if seed == 0 { "the default" } else { "--seed" });
        let top_k = self.get("top_k", "a whole number from 0 up", None)?.unwrap_or_else(|| {
            self.note("top_k", DEFAULT_TOP_K.into(), "transformers' default");
            DEFAULT_TOP_K
        });
        let is_share = |x: f32| (0.0..=1.0).contains(&x);
        Ok(Some(Sampling {
            seed,
            top_k,
            keeps_ties: !self.folder.is_genai,
            temperature: self.number("temperature", 1.0, |x| x > 0.0, "a number above 0")?,
            top_p: self.number("top_p", 1.0, is_share, "a number from 0 to 1")?,
            min_p: self.number("min_p", 0.0, is_share, "a number from 0 to 1")?,
        }))
    }
}
