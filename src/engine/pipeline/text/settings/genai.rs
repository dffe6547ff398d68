//! Where onnxruntime-genai 0.18 takes each setting from, and what it does that we do not.

use serde_json::Value;

use super::{SettingsReader, warning};
use crate::format::text::{GENAI_CONFIG, TextFolder};

/// The keys of the table `search`. genai refuses a folder with any other.
const SEARCH_KEYS: &str = "min_length max_length batch_size num_beams num_return_sequences do_sample top_k top_p \
    temperature repetition_penalty length_penalty diversity_penalty no_repeat_ngram_size early_stopping random_seed \
    chunk_size past_present_share_buffer blank_penalty audio_interleaved audio_temperature audio_top_k";

fn is_search_key(key: &str) -> bool {
    SEARCH_KEYS.split_whitespace().any(|known| known == key)
}

pub fn setting(folder: &TextFolder, key: &str) -> Option<Value> {
    let of_model = |key: &str| folder.genai_table(&["model"])?.get(key);
    let value = match key {
        "eos_token_id" => of_model(key).or(of_model("pad_token_id"))?,
        "bos_token_id" | "decoder_start_token_id" | "pad_token_id" => of_model(key)?,
        _ if is_search_key(key) => folder.genai_table(&["search"])?.get(key)?,
        _ => return None,
    };
    // genai has one kind of number, so 30.0 is a count too.
    Some(match value.as_f64() {
        Some(number) if value.is_f64() && number.fract() == 0.0 => (number as i64).into(),
        _ => value.clone(),
    })
}

impl SettingsReader<'_> {
    pub(super) fn report_genai_settings(&mut self) {
        let folder = self.folder;
        for key in folder.genai_table(&["search"]).into_iter().flat_map(|search| search.keys()) {
            if !is_search_key(key) {
                let message = format!(
                    "we do not apply `search.{key}` from {GENAI_CONFIG}, and onnxruntime-genai 0.18 refuses it"
                );
                self.leave_unchecked("a setting", warning(key, message));
            }
        }
        // Unless both are off, genai itself cuts the cache or the prompt into windows.
        if let Some(window) = folder.genai_table(&["model", "decoder", "sliding_window"])
            && ["slide_key_value_cache", "slide_inputs"]
                .iter()
                .any(|key| window.get(*key) != Some(&false.into()))
        {
            self.leave_unapplied("sliding_window", GENAI_CONFIG, None);
        }
    }

    /// `last` is the last token of a prompt that the decoder reads.
    pub fn report_padding(&mut self, last: i64) {
        if setting(self.folder, "pad_token_id").is_some_and(|padding| padding == last) {
            let help = "the prompt ends with that token, and genai goes on from the one before it".to_owned();
            self.leave_unapplied("pad_token_id", GENAI_CONFIG, Some(help));
        }
    }
}
