//! The settings that change the tokens in transformers 4.57 or 5.27 or in onnxruntime-genai 0.18, and not here.

use serde_json::Value;

use super::{Reader, invalid};
use crate::{finding::Finding, format::text::GENAI_CONFIG};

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
    /// The number at which it does nothing. Nor does any setting that is false or empty.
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

pub fn keys() -> impl Iterator<Item = &'static str> {
    UNAPPLIED.iter().map(|setting| setting.key)
}

impl Unapplied {
    fn does_nothing_at(&self, value: &Value) -> bool {
        match value {
            Value::Bool(is_on) => !is_on,
            Value::Array(items) => items.is_empty(),
            Value::Number(number) => number.as_f64() == self.neutral,
            _ => false,
        }
    }
}

impl Reader<'_> {
    /// One that a flag asks for is refused. One from a file is left unchecked, so that the model can still be run.
    pub(super) fn report_unapplied(&mut self, is_sampling: bool, is_whisper: bool) -> Result<(), Finding> {
        for setting in UNAPPLIED {
            let key = setting.key;
            let Some(given) = self.look_up(key).filter(|given| !setting.does_nothing_at(&given.value)) else {
                continue;
            };
            if given.is_flag {
                return Err(invalid(key, format!("we do not apply `{key}`, so {} can only turn it off", given.origin)));
            }
            let has_effect = match setting.when {
                When::Always => true,
                When::Greedy => !is_sampling,
                When::Sampling => is_sampling,
                When::Whisper => is_whisper,
            };
            if has_effect {
                let help = format!("to run without it, give --generation-config {key}=null");
                self.leave_unapplied(key, &given.origin, Some(help));
                self.note(key, given.value, format!("{}; not applied", given.origin));
            }
        }
        if !is_whisper {
            for key in ["language", "task"] {
                if let Some(given) = self.look_up(key).filter(|given| given.is_flag) {
                    return Err(invalid(key, format!("`{key}` from {} is only for Whisper", given.origin)));
                }
            }
        }
        // Unless both are off, genai itself cuts the cache or the prompt into windows.
        if let Some(window) = self.folder.genai_table(&["model", "decoder", "sliding_window"])
            && ["slide_key_value_cache", "slide_inputs"]
                .iter()
                .any(|key| window.get(*key) != Some(&false.into()))
        {
            self.leave_unapplied("sliding_window", GENAI_CONFIG, None);
        }
        Ok(())
    }

    pub fn leave_unapplied(&mut self, key: &str, file: &str, help: Option<String>) {
        let message = format!("we do not apply `{key}` from {file}, so the model's own library may give other tokens");
        self.leave_unchecked("a setting", invalid(key, message).help(help).lowered());
    }
}
