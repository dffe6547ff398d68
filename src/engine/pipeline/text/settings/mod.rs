//! The generation settings in force, and where each came from.

mod error;
mod genai;
mod generation;
mod languages;
mod unapplied;
mod whisper;

use error::Objection;
pub use error::SettingError;
pub use generation::{Generation, Sampling, Start};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use whisper::language_tokens;

use super::flags::{GENERATION_CONFIG, LANGUAGE, MAX_NEW_TOKENS, SAMPLE, TEMPERATURE, TOP_K, TOP_P};
use crate::{
    engine::{
        pipeline::{Request, rules::TEXT_SETTING, values::setting_value},
        run::{Setting, SettingGroup},
    },
    finding::{Finding, Unchecked, did_you_mean},
    format::text::{self, TextFolder},
};

/// The keys that we apply, which `--generation-config` may set.
const APPLIED: &str = "max_new_tokens max_length min_new_tokens min_length eos_token_id decoder_start_token_id \
    do_sample temperature top_k top_p min_p repetition_penalty no_repeat_ngram_size bad_words_ids suppress_tokens \
    begin_suppress_tokens forced_bos_token_id forced_eos_token_id language task";

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Tokens {
    One(i64),
    Several(Vec<i64>),
}

/// A setting's value, with the flag or the file that gave it.
#[derive(Clone, Debug)]
pub struct Given {
    value: Value,
    origin: String,
    is_flag: bool,
}

/// Looks settings up, and notes each that it finds.
pub struct SettingsReader<'a> {
    pub request: &'a Request,
    folder: &'a TextFolder,
    /// What the folder's `config` is called as an origin.
    config_name: &'static str,
    /// From the flags. Of several for one key, the first counts.
    overrides: Vec<(String, Given)>,
    pub found: SettingGroup,
    warnings: &'a mut Vec<Finding>,
}

fn warning(key: &str, message: String) -> Finding {
    Finding::warning(&TEXT_SETTING, message).about(key)
}

fn given_by(flag_name: &str, text: &str) -> Given {
    let origin = format!("--{flag_name}");
    Given { value: setting_value(text), origin, is_flag: true }
}

fn overrides(request: &Request) -> Result<Vec<(String, Given)>, SettingError> {
    let mut overrides = Vec::new();
    for flag in [&MAX_NEW_TOKENS, &TEMPERATURE, &TOP_K, &TOP_P, &LANGUAGE] {
        if let Some(text) = request.get(flag) {
            overrides.push((flag.name.replace('-', "_"), given_by(flag.name, text)));
        }
    }
    let sampling_flag = if request.is_on(&SAMPLE) {
        Some(&SAMPLE)
    } else {
        [&TEMPERATURE, &TOP_K, &TOP_P]
            .into_iter()
            .find(|flag| request.get(flag).is_some())
    };
    if let Some(flag) = sampling_flag {
        overrides.push(("do_sample".into(), given_by(flag.name, "true")));
    }
    for (key, text) in request.assignments(&GENERATION_CONFIG).into_iter().rev() {
        let known = || APPLIED.split_whitespace().chain(unapplied::keys());
        if !known().any(|known| known == key) {
            let suggestion = did_you_mean(&key, known());
            return Err(SettingError::Unknown { key, suggestion });
        }
        overrides.push((key, given_by(GENERATION_CONFIG.name, &text)));
    }
    Ok(overrides)
}

impl<'a> SettingsReader<'a> {
    pub fn new(
        folder: &'a TextFolder,
        request: &'a Request,
        warnings: &'a mut Vec<Finding>,
    ) -> Result<Self, SettingError> {
        Ok(Self {
            request,
            folder,
            config_name: text::CONFIG,
            overrides: overrides(request)?,
            found: SettingGroup::new("generation", "Generation"),
            warnings,
        })
    }

    pub fn calling_config(self, config_name: &'static str) -> Self {
        Self { config_name, ..self }
    }

    /// From the one file that the model's own library takes its settings from.
    fn look_up_in_file(&self, key: &str) -> Option<(&'static str, Value)> {
        let folder = self.folder;
        if folder.is_genai {
            return Some((text::GENAI_CONFIG, genai::setting(folder, key)?));
        }
        if !folder.generation.is_empty() {
            return Some((text::GENERATION_CONFIG, folder.generation.get(key)?.clone()));
        }
        let outer = folder.config.get(key).filter(|value| !value.is_null());
        let value = outer.or_else(|| folder.config.get("text_config")?.get(key))?;
        Some((self.config_name, value.clone()))
    }

    /// A flag that gives `null` takes the file's value away.
    fn look_up(&self, key: &str) -> Option<Given> {
        if let Some((_, given)) = self.overrides.iter().find(|(other, _)| other == key) {
            return (!given.value.is_null()).then(|| given.clone());
        }
        let (file, value) = self.look_up_in_file(key).filter(|(_, value)| !value.is_null())?;
        Some(Given { value, origin: file.into(), is_flag: false })
    }

    fn has_flag(&self, key: &str) -> bool {
        self.overrides.iter().any(|(other, _)| other == key)
    }

    fn note(&mut self, key: &'static str, value: Value, origin: impl Into<String>) {
        let target = match key {
            "max_new_tokens" | "seed" => key.replace('_', "-"),
            _ => format!("{}={key}", GENERATION_CONFIG.name),
        };
        self.found.list.push(Setting::new(key, value, origin, target));
    }

    /// The setting as the type that it must have. `wanted` names that type.
    fn parse<T: DeserializeOwned>(
        &self,
        key: &'static str,
        wanted: &'static str,
    ) -> Result<Option<(T, Given)>, SettingError> {
        let Some(given) = self.look_up(key) else {
            return Ok(None);
        };
        match T::deserialize(&given.value) {
            Ok(parsed) => Ok(Some((parsed, given))),
            Err(_) => Err(Objection::WrongType { given, wanted }.to(key)),
        }
    }

    /// A value that equals `neutral` is not noted, since it does nothing.
    fn get<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
        wanted: &'static str,
        neutral: Option<f64>,
    ) -> Result<Option<T>, SettingError> {
        let Some((parsed, given)) = self.parse(key, wanted)? else {
            return Ok(None);
        };
        if neutral.is_none() || given.value.as_f64() != neutral {
            self.note(key, given.value, given.origin);
        }
        Ok(Some(parsed))
    }

    fn count(&mut self, key: &'static str) -> Result<Option<usize>, SettingError> {
        self.get(key, "a whole number from 0 up", Some(0.0))
    }

    fn number(
        &mut self,
        key: &'static str,
        neutral: f32,
        is_valid: fn(f32) -> bool,
        wanted: &'static str,
    ) -> Result<f32, SettingError> {
        let number = self.get(key, wanted, Some(neutral.into()))?.unwrap_or(neutral);
        if is_valid(number) {
            Ok(number)
        } else {
            Err(Objection::OutOfRange { wanted, value: number.to_string() }.to(key))
        }
    }

    fn tokens(&mut self, key: &'static str) -> Result<Vec<i64>, SettingError> {
        Ok(match self.get(key, "a token id or a list of them", None)? {
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Several(tokens)) => tokens,
            None => Vec::new(),
        })
    }

    /// What the decoder of an encoder-decoder starts from.
    pub fn start_tokens(&mut self) -> Result<Vec<i64>, SettingError> {
        for key in ["decoder_start_token_id", "bos_token_id"] {
            let tokens = self.tokens(key)?;
            if !tokens.is_empty() {
                return Ok(tokens);
            }
        }
        Err(SettingError::NoStartToken)
    }

    /// For something that the model's own library would do otherwise. It is a warning too, which every command shows.
    pub fn leave_unchecked(&mut self, what: &str, warning: Finding) {
        self.found.unchecked.push(Unchecked::new(what, &warning.message));
        self.warnings.push(warning);
    }
}
