//! The generation settings in force, and where each came from.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::flags::{GENERATION_CONFIG, LANGUAGE, MAX_NEW_TOKENS, SAMPLE, TEMPERATURE, TOP_K, TOP_P};
use crate::{
    engine::{
        pipeline::Request,
        run::{Setting, SettingGroup},
    },
    finding::{Finding, did_you_mean, listed},
    format::{
        config::Config,
        text::{self, TextFolder},
    },
};

const DEFAULT_NEW_TOKENS: usize = 64;
/// For a model that states no context.
const MAX_LENGTH: usize = 1 << 20;
const CONTEXT_KEYS: &[&str] = &[
    "context_length",
    "max_position_embeddings",
    "n_positions",
    "max_target_positions",
    "n_ctx",
];

/// The keys that `--generation-config` may set.
const APPLIED: &str = "max_new_tokens max_length min_new_tokens min_length eos_token_id decoder_start_token_id do_sample \
    temperature top_k top_p min_p repetition_penalty no_repeat_ngram_size bad_words_ids suppress_tokens \
    begin_suppress_tokens forced_bos_token_id forced_eos_token_id language task";
/// The keys that change transformers' tokens and not ours, each with the value at which it does nothing.
const NOT_APPLIED: [(&str, f64); 12] = [
    ("num_beams", 1.0),
    ("penalty_alpha", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("encoder_no_repeat_ngram_size", 0.0),
    ("typical_p", 1.0),
    ("epsilon_cutoff", 0.0),
    ("eta_cutoff", 0.0),
    ("guidance_scale", 1.0),
    ("sequence_bias", 0.0),
    ("exponential_decay_length_penalty", 0.0),
    ("stop_strings", 0.0),
    ("return_timestamps", 0.0),
];

/// What the decoder reads before its first new token.
#[derive(Default)]
pub struct Start {
    pub length: usize,
    /// For Whisper: the tokens of which the likeliest follows the start token, and those that follow it.
    pub languages: Vec<i64>,
    pub after_language: Vec<i64>,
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
    pub top_p: f32,
    pub min_p: f32,
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Tokens {
    One(i64),
    Several(Vec<i64>),
}

/// Looks settings up, and notes each that it finds.
pub struct Reader<'a> {
    pub request: &'a Request,
    folder: &'a TextFolder,
    /// From the flags, each with the flag that gave it.
    overrides: Vec<(String, Value, String)>,
    found: Vec<Setting>,
}

pub fn detects_language(folder: &TextFolder) -> bool {
    folder.generation.get("lang_to_id").is_some_and(Value::is_object)
        && folder.generation.get("is_multilingual") != Some(&false.into())
}

fn invalid(key: &str, message: String) -> Finding {
    Finding::error("text/setting", message).about(key)
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a TextFolder, request: &'a Request) -> Result<Self, Finding> {
        let parse = |text: &str| serde_json::from_str(&text.to_lowercase()).unwrap_or_else(|_| Value::from(text));
        let mut overrides = Vec::new();
        for flag in [&MAX_NEW_TOKENS, &TEMPERATURE, &TOP_K, &TOP_P, &LANGUAGE] {
            overrides.extend(
                request
                    .get(flag)
                    .map(|text| (flag.name.replace('-', "_"), parse(text), format!("--{}", flag.name))),
            );
        }
        let sampling_flag = [&TEMPERATURE, &TOP_K, &TOP_P]
            .into_iter()
            .find(|flag| request.get(flag).is_some());
        let sampling_flag = if request.is_on(&SAMPLE) {
            Some(&SAMPLE)
        } else {
            sampling_flag
        };
        overrides.extend(sampling_flag.map(|flag| ("do_sample".into(), true.into(), format!("--{}", flag.name))));
        for (key, text) in request.assignments(&GENERATION_CONFIG).into_iter().rev() {
            let known = || APPLIED.split_whitespace().chain(NOT_APPLIED.map(|(key, _)| key));
            if !known().any(|known| known == key) {
                return Err(invalid(&key, format!("`{key}` is not a generation setting that we know"))
                    .help(did_you_mean(&key, known())));
            }
            overrides.push((key, parse(&text), format!("--{}", GENERATION_CONFIG.name)));
        }
        Ok(Self { request, folder, overrides, found: Vec::new() })
    }

    /// transformers reads `config.json` only if there is no `generation_config.json`.
    fn files(&self) -> Vec<(&'a Config, &'static str)> {
        let folder = self.folder;
        let genai = [&["search"], &["model"]]
            .into_iter()
            .filter_map(|path| Some((folder.genai_table(path)?, text::GENAI_CONFIG)));
        let own = if folder.generation.is_empty() {
            (&folder.config, text::CONFIG)
        } else {
            (&folder.generation, text::GENERATION_CONFIG)
        };
        [own].into_iter().chain(genai).collect()
    }

    fn look_up(&self, key: &str) -> Option<(Value, String)> {
        let overriding = self
            .overrides
            .iter()
            .find(|(other, ..)| other == key)
            .map(|(_, value, flag)| (value.clone(), flag.clone()));
        let in_files = || {
            self.files()
                .into_iter()
                .find_map(|(table, file)| Some((table.get(key)?.clone(), file.to_owned())))
        };
        overriding.or_else(in_files).filter(|(value, _)| !value.is_null())
    }

    pub fn note(&mut self, key: &'static str, value: Value, origin: impl Into<String>) {
        let target = match key {
            "max_new_tokens" | "seed" => key.replace('_', "-"),
            _ => format!("{}={key}", GENERATION_CONFIG.name),
        };
        self.found.push(Setting { key, value, origin: origin.into(), target });
    }

    /// A value that equals `neutral` is not noted, since it does nothing.
    fn get<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
        wanted: &str,
        neutral: Option<f64>,
    ) -> Result<Option<T>, Finding> {
        let Some((value, origin)) = self.look_up(key) else {
            return Ok(None);
        };
        let parsed = T::deserialize(&value)
            .map_err(|_| invalid(key, format!("`{key}` from {origin} must be {wanted}, but is {value:.80}")))?;
        if neutral.is_none() || value.as_f64() != neutral {
            self.note(key, value, origin);
        }
        Ok(Some(parsed))
    }

    fn count(&mut self, key: &'static str) -> Result<Option<usize>, Finding> {
        self.get(key, "a whole number from 0 up", Some(0.0))
    }

    fn number(
        &mut self,
        key: &'static str,
        neutral: f32,
        is_valid: fn(f32) -> bool,
        wanted: &str,
    ) -> Result<f32, Finding> {
        let number = self.get(key, wanted, Some(neutral.into()))?.unwrap_or(neutral);
        if is_valid(number) {
            Ok(number)
        } else {
            Err(invalid(key, format!("`{key}` must be {wanted}, but is {number}")))
        }
    }

    pub fn tokens(&mut self, key: &'static str) -> Result<Vec<i64>, Finding> {
        Ok(match self.get(key, "a token id or a list of them", None)? {
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Several(tokens)) => tokens,
            None => Vec::new(),
        })
    }

    /// Whisper's prompt after its start token.
    pub fn whisper_start(&mut self) -> Result<Start, Finding> {
        let generation = &self.folder.generation;
        let table = |key: &str| generation.get(key).and_then(Value::as_object).into_iter().flatten();
        let forced = |position: i64| {
            generation
                .get("forced_decoder_ids")?
                .as_array()?
                .iter()
                .find(|pair| pair[0] == position)?[1]
                .as_i64()
        };
        let mut start = Start::default();
        if detects_language(self.folder) {
            let code = |token: &str| token.trim_matches(['<', '|', '>']).to_lowercase();
            let asked: Option<String> = self.get("language", "a language code", None)?;
            let fits = |token: &str| asked.as_ref().is_none_or(|asked| code(asked) == code(token));
            start.languages = match forced(1).filter(|_| asked.is_none()) {
                Some(token) => vec![token],
                None => table("lang_to_id")
                    .filter(|(token, _)| fits(token))
                    .filter_map(|(_, id)| id.as_i64())
                    .collect(),
            };
            if start.languages.is_empty() {
                let codes = listed(table("lang_to_id").map(|(token, _)| code(token)));
                return Err(invalid("language", format!("the model has no such language; its codes are {codes}")));
            }
            let task: Option<String> = self.get("task", "`transcribe` or `translate`", None)?;
            let of_task = table("task_to_id")
                .find(|(name, _)| *name == task.as_deref().unwrap_or("transcribe"))
                .and_then(|(_, id)| id.as_i64());
            let token = forced(2).filter(|_| task.is_none() && asked.is_none()).or(of_task);
            start
                .after_language
                .push(token.ok_or_else(|| invalid("task", "`task` must be `transcribe` or `translate`".into()))?);
        }
        let no_timestamps = generation.get("no_timestamps_token_id").and_then(Value::as_i64);
        start
            .after_language
            .extend(no_timestamps.filter(|token| !start.after_language.contains(token)));
        Ok(start)
    }

    pub fn generation(
        &mut self,
        start: Start,
        has_encoder: bool,
        warnings: &mut Vec<Finding>,
    ) -> Result<Generation, Finding> {
        let max_new_tokens = self.max_new_tokens(start.length, has_encoder, warnings)?;
        let min_length = self.count("min_length")?.unwrap_or(0).saturating_sub(start.length);
        let end_tokens = self.tokens("eos_token_id")?;
        let mut bad_words: Vec<Vec<i64>> = self
            .get("bad_words_ids", "a list of lists of token ids", None)?
            .unwrap_or_default();
        bad_words.retain(|phrase| !matches!(phrase[..], [token] if end_tokens.contains(&token)));
        Ok(Generation {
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
        })
    }

    /// The longest text that the model takes, with the key that says so.
    pub fn context(&self) -> Option<(&'static str, usize)> {
        // T5 has relative positions, and its `n_positions` only says what it was trained on.
        let is_unbounded = self.folder.config.contains_key("relative_attention_num_buckets");
        self.folder.size(CONTEXT_KEYS).filter(|_| !is_unbounded)
    }

    fn max_new_tokens(
        &mut self,
        length: usize,
        has_encoder: bool,
        warnings: &mut Vec<Finding>,
    ) -> Result<usize, Finding> {
        let (key, context) = self.context().unwrap_or(("our limit", MAX_LENGTH));
        if length > context {
            let message = format!("the prompt has {length} tokens, but the model takes at most {context} (`{key}`)");
            return Err(Finding::error("text/length", message).about("--prompt"));
        }
        // The last new token is never read.
        let room = (context - length + usize::from(!has_encoder)).min(MAX_LENGTH);
        let max_length = self.look_up("max_length").filter(|(_, origin)| origin != text::GENAI_CONFIG);
        let max_length =
            max_length.and_then(|(value, origin)| Some(((value.as_u64()? as usize).checked_sub(length)?, origin)));
        let (asked, origin) = match (self.look_up("max_new_tokens"), max_length) {
            (Some((value, origin)), _) => match value.as_u64().filter(|&count| count > 0) {
                Some(count) => (count as usize, origin),
                None => {
                    return Err(invalid(
                        "max_new_tokens",
                        format!("`max_new_tokens` must be a whole number from 1 up, but is {value:.80}"),
                    ));
                }
            },
            (None, Some((count @ 1.., origin))) => (count, format!("`max_length` in {origin}")),
            _ => (DEFAULT_NEW_TOKENS.min(room), "the default".into()),
        };
        if asked > room {
            let message =
                format!("only {room} of the {asked} new tokens fit the model's context of {context} (`{key}`)");
            warnings.push(Finding::warning("text/length", message).about("--max-new-tokens"));
        }
        self.note("max_new_tokens", asked.min(room).into(), origin);
        Ok(asked.min(room))
    }

    /// Only the user turns it on, so that a run is repeatable unless asked otherwise.
    fn sampling(&mut self) -> Result<Option<Sampling>, Finding> {
        match self.look_up("do_sample") {
            Some((Value::Bool(true), flag)) if flag.starts_with("--") => self.note("do_sample", true.into(), flag),
            Some((Value::Bool(true), file)) => {
                self.note(
                    "do_sample",
                    false.into(),
                    format!("the default; {file} asks for sampling, which --sample turns on"),
                );
                return Ok(None);
            }
            _ => {
                self.note("do_sample", false.into(), "the default");
                return Ok(None);
            }
        }
        let seed = self.request.seed()?;
        self.note("seed", json!(seed), if seed == 0 { "the default" } else { "--seed" });
        let top_k = self.get("top_k", "a whole number from 0 up", None)?.unwrap_or_else(|| {
            self.note("top_k", 50.into(), "transformers' default");
            50
        });
        let is_share = |x: f32| (0.0..=1.0).contains(&x);
        Ok(Some(Sampling {
            seed,
            top_k,
            temperature: self.number("temperature", 1.0, |x| x > 0.0, "a number above 0")?,
            top_p: self.number("top_p", 1.0, is_share, "a number from 0 to 1")?,
            min_p: self.number("min_p", 0.0, is_share, "a number from 0 to 1")?,
        }))
    }

    pub fn finish(mut self, warnings: &mut Vec<Finding>) -> SettingGroup {
        let mut ignored = BTreeSet::new();
        for (key, neutral) in NOT_APPLIED {
            let is_active = |(value, _): &(Value, String)| value.as_f64() != Some(neutral) && *value != false;
            if let Some((value, origin)) = self.look_up(key).filter(is_active) {
                self.note(key, value, format!("{origin}; not applied"));
                ignored.insert(key);
            }
        }
        if !ignored.is_empty() {
            let message = format!("we do not apply {}, so transformers may give other tokens", listed(ignored));
            warnings.push(Finding::warning("text/setting", message));
        }
        SettingGroup {
            name: "generation",
            title: "Generation",
            list: self.found,
        }
    }
}
