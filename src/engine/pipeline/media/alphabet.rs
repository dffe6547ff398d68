//! The letters of a CTC model, and reading its frames as text.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{folder::Port, settings::Settings};
use crate::{
    format::{
        config::FileError,
        text::{TextFolder, token_text},
    },
    tensor::{Tensor, rows},
};

/// A tokenizer adds its special tokens where the file lacks them, and the model may or may not have those.
const ADDED_TOKENS: usize = 4;

pub struct Alphabet {
    letters: BTreeMap<i64, String>,
    blank: Option<i64>,
    between_words: String,
    lowers_case: bool,
}

impl Alphabet {
    /// `None` if the folder has no `vocab.json` of letters.
    pub fn read(folder: &TextFolder) -> Result<Option<Self>, FileError> {
        let config = &folder.tokenizer_config;
        let named = |key: &str, usual| config.get(key).and_then(token_text).unwrap_or(usual);
        let whole = folder.folder.read_config("vocab.json")?;
        // A model of many languages has a table for each.
        let vocabulary = whole.get(named("target_lang", "")).and_then(Value::as_object).unwrap_or(&whole);
        let with_ids = vocabulary
            .iter()
            .filter_map(|(letter, id)| Some((id.as_i64()?, letter.clone())));
        let letters: BTreeMap<_, _> = with_ids.collect();
        Ok((!letters.is_empty()).then(|| Self {
            letters,
            blank: vocabulary.get(named("pad_token", "<pad>")).and_then(Value::as_i64),
            between_words: named("word_delimiter_token", "|").into(),
            lowers_case: config.get("do_lower_case") == Some(&true.into()),
        }))
    }

    pub fn check_count(&self, logits: Option<Port>, settings: &mut Settings) {
        let count = self.letters.len();
        if let Some(width) = logits
            .and_then(|port| port.extent(2))
            .filter(|&width| width > count + ADDED_TOKENS || width + ADDED_TOKENS < count)
        {
            settings.doubt(
                "the letters",
                "vocab.json",
                format!("vocab.json has {count} tokens, and the graph gives {width} logits"),
            );
        }
    }

    /// The likeliest letter of each frame, once for each run of it, and without the blanks.
    pub fn tokens(&self, logits: &Tensor) -> Vec<i64> {
        let mut tokens: Vec<_> = logits.float_rows().iter().map(|frame| rows::highest(frame) as i64).collect();
        tokens.dedup();
        tokens.retain(|&token| Some(token) != self.blank);
        tokens
    }

    pub fn text(&self, tokens: &[i64]) -> String {
        let letter = |token| match self.letters.get(token) {
            Some(letter) if *letter == self.between_words => " ",
            Some(letter) => letter,
            None => "<unk>",
        };
        let text: String = tokens.iter().map(letter).collect();
        if self.lowers_case {
            text.trim().to_lowercase()
        } else {
            text.trim().into()
        }
    }
}
