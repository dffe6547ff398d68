//! The settings that change the tokens in transformers 4.57 or 5.27 or in onnxruntime-genai 0.18, and not here.

use serde_json::Value;

use super::{APPLIED, Objection, SettingError, SettingsReader, Start, warning};
use crate::format::text::CONFIG;

/// The runs in which a setting has an effect.
#[derive(Clone, Copy)]
enum When {
    Always,
    Greedy,
    Sampling,
    Whisper,
}

struct Unapplied {
    key: &'static str,
    /// The number at which it does nothing. A setting that is false or empty never does anything.
    neutral: Option<f64>,
    when: When,
}

const fn setting(key: &'static str, neutral: Option<f64>, when: When) -> Unapplied {
    Unapplied { key, neutral, when }
}

const UNAPPLIED: &[Unapplied] = &[
    setting("num_beams", Some(1.0), When::Always),
    setting("num_beam_groups", Some(1.0), When::Always),
    setting("num_return_sequences", Some(1.0), When::Always),
    setting("constraints", None, When::Always),
    setting("force_words_ids", None, When::Always),
    setting("dola_layers", None, When::Always),
    setting("guidance_scale", Some(1.0), When::Always),
    setting("sequence_bias", None, When::Always),
    setting("encoder_repetition_penalty", Some(1.0), When::Always),
    setting("encoder_no_repeat_ngram_size", Some(0.0), When::Always),
    setting("exponential_decay_length_penalty", None, When::Always),
    setting("remove_invalid_values", None, When::Always),
    setting("watermarking_config", None, When::Always),
    setting("token_healing", None, When::Always),
    setting("stop_strings", None, When::Always),
    setting("cache_implementation", None, When::Always),
    setting("max_time", None, When::Always),
    setting("penalty_alpha", Some(0.0), When::Greedy),
    setting("typical_p", Some(1.0), When::Sampling),
    setting("top_h", None, When::Sampling),
    setting("epsilon_cutoff", Some(0.0), When::Sampling),
    setting("eta_cutoff", Some(0.0), When::Sampling),
    setting("return_timestamps", None, When::Whisper),
    setting("no_speech_threshold", None, When::Whisper),
    setting("logprob_threshold", None, When::Whisper),
];

const SAMPLING_KEYS: [&str; 4] = ["temperature", "top_k", "top_p", "min_p"];

pub fn keys() -> impl Iterator<Item = &'static str> {
    UNAPPLIED.iter().map(|setting| setting.key)
}

impl Unapplied {
    fn does_nothing_at(&self, value: &Value) -> bool {
        match value {
            Value::Bool(is_on) => !is_on,
            Value::Array(items) => items.is_empty(),
            Value::Number(number) => number.as_f64() == self.neutral,
            // Each other kind of cache holds the same values.
            Value::String(kind) if self.key == "cache_implementation" => !kind.contains("quantized"),
            _ => false,
        }
    }
}

/// Older versions of transformers wrote every default into `config.json`, and all write the special tokens there.
fn is_usual_in_config(key: &str, value: &Value) -> bool {
    let default = match key {
        "eos_token_id" | "decoder_start_token_id" => return true,
        "max_length" => 20.0,
        "top_k" => 50.0,
        "temperature" | "top_p" | "repetition_penalty" => 1.0,
        "min_length" | "no_repeat_ngram_size" => 0.0,
        _ => {
            return UNAPPLIED
                .iter()
                .any(|setting| setting.key == key && setting.does_nothing_at(value));
        }
    };
    value.as_f64() == Some(default)
}

impl SettingsReader<'_> {
    /// One that a flag asks for is refused. One from a file is left unchecked, so that the model can still be run.
    pub(super) fn report_unapplied(&mut self, is_sampling: bool, start: &Start) -> Result<(), SettingError> {
        for setting in UNAPPLIED {
            let key = setting.key;
            let Some(given) = self.look_up(key).filter(|given| !setting.does_nothing_at(&given.value)) else {
                continue;
            };
            if given.is_flag {
                return Err(SettingError::Unapplied { key, origin: given.origin });
            }
            let has_effect = match setting.when {
                When::Always => true,
                When::Greedy => !is_sampling,
                When::Sampling => is_sampling,
                When::Whisper => start.is_whisper,
            };
            if has_effect {
                let help = format!("to run without it, give --generation-config {key}=null");
                self.leave_unapplied(key, &given.origin, Some(help));
                self.note(key, given.value, format!("{}; not applied", given.origin));
            }
        }
        if !start.is_whisper {
            self.refuse_flags(&["language", "task"], "Whisper")?;
        }
        if start.tokens.is_empty() {
            self.refuse_flags(&["decoder_start_token_id"], "a model with an encoder")?;
        }
        if !is_sampling && !self.has_flag("do_sample") {
            self.refuse_flags(&SAMPLING_KEYS, "sampling, which --sample turns on")?;
        }
        self.report_genai_settings();
        self.report_settings_of_config(is_sampling);
        Ok(())
    }

    fn refuse_flags(&self, keys: &[&'static str], purpose: &'static str) -> Result<(), SettingError> {
        for &key in keys {
            if let Some(given) = self.look_up(key).filter(|given| given.is_flag) {
                return Err(Objection::Misplaced { origin: given.origin, purpose }.to(key));
            }
        }
        Ok(())
    }

    /// If `generation_config.json` was made from `config.json`, transformers 4 follows later edits of the latter.
    /// transformers 5 does not.
    fn report_settings_of_config(&mut self, is_sampling: bool) {
        let folder = self.folder;
        if folder.generation.get("_from_model_config") != Some(&true.into()) {
            return;
        }
        for key in APPLIED.split_whitespace().chain(keys()) {
            let Some(value) = folder.config.get(key).filter(|value| !value.is_null()) else {
                continue;
            };
            let is_idle = key == "do_sample" || (!is_sampling && SAMPLING_KEYS.contains(&key));
            let differs = folder.generation.get(key) != Some(value);
            if differs && !is_idle && !is_usual_in_config(key, value) && !self.has_flag(key) {
                let help = "transformers 4 applies it, and 5 does not; move it to generation_config.json".to_owned();
                self.leave_unapplied(key, CONFIG, Some(help));
            }
        }
    }

    pub fn leave_unapplied(&mut self, key: &str, file: &str, help: Option<String>) {
        let message = format!("we do not apply `{key}` from {file}, so the model's own library may give other tokens");
        self.leave_unchecked("a setting", warning(key, message).help(help));
    }
}
