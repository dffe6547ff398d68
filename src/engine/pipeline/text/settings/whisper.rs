//! Whisper's prompt: the start token, the language, the task and `<|notimestamps|>`, as transformers builds it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Objection, SettingError, SettingsReader, Start, languages};
use crate::{
    engine::pipeline::text::timestamps::Timestamps,
    format::{text::TextFolder, tokenizer::Tokenizer},
};

/// Of the English-only models. Their tokenizers have the languages' tokens too, but the models never saw them.
const ENGLISH_VOCABULARY: usize = 51_864;
const TASKS: [&str; 2] = ["transcribe", "translate"];
const TASK_CHOICES: &str = "`transcribe` or `translate`";
const DEFAULT_TASK: &str = TASKS[0];

/// By their text. It is empty for a model that takes no language.
type TokenIds = BTreeMap<String, i64>;

/// In transformers' folders the configuration lists the tokens. genai leaves them to the tokenizer.
pub fn language_tokens(folder: &TextFolder, tokenizer: &Tokenizer) -> TokenIds {
    if !folder.is_genai {
        let listed = folder.generation.get("lang_to_id");
        return listed.and_then(|ids| TokenIds::deserialize(ids).ok()).unwrap_or_default();
    }
    if folder.size(&["vocab_size"]).is_some_and(|(_, size)| size == ENGLISH_VOCABULARY) {
        return TokenIds::new();
    }
    let with_id = |token: String| Some((token.clone(), tokenizer.id_of(&token)?.into()));
    languages::codes().map(languages::token).filter_map(with_id).collect()
}

/// One, or a list of one, since transformers takes one for each sound of a batch.
#[derive(Deserialize)]
#[serde(untagged)]
enum Language {
    One(String),
    Listed([String; 1]),
}

impl SettingsReader<'_> {
    pub fn whisper_start(
        &mut self,
        tokenizer: &Tokenizer,
        timestamps: Option<Timestamps>,
    ) -> Result<Start, SettingError> {
        self.parse::<TokenIds>("lang_to_id", "a table of token ids")?;
        let known = language_tokens(self.folder, tokenizer);
        let mut prompt = self.language_and_task(&known, tokenizer)?;
        let no_timestamps = self.special_id("no_timestamps_token_id", "<|notimestamps|>", tokenizer)?;
        if prompt.is_empty() && !known.is_empty() {
            prompt.push(None);
        }
        if timestamps.is_some() {
            prompt.pop_if(|last| *last == no_timestamps);
        } else if prompt.last() != Some(&no_timestamps) {
            prompt.push(no_timestamps);
        }

        // genai's builder takes `bos_token_id` from a configuration in which it is the end of a text.
        let tokens = match self.special_id("decoder_start_token_id", "<|startoftranscript|>", tokenizer)? {
            Some(token) if self.folder.is_genai => vec![token],
            _ => self.start_tokens()?,
        };
        let mut start = Start {
            is_whisper: true,
            tokens,
            timestamps,
            ..Start::default()
        };
        if known.is_empty() {
            start.tokens.extend(prompt.into_iter().flatten());
        } else {
            start.languages = prompt[0].map_or_else(|| known.into_values().collect(), |language| vec![language]);
            start.after_language.extend(prompt[1..].iter().flatten());
        }
        Ok(start)
    }

    /// What follows the start token. A language that is `None` is detected.
    fn language_and_task(&mut self, known: &TokenIds, tokenizer: &Tokenizer) -> Result<Vec<Option<i64>>, SettingError> {
        let is_multilingual = !known.is_empty() && self.folder.generation.get("is_multilingual") != Some(&false.into());
        let language = self.get("language", "the name or the code of one language", None)?;
        let task: Option<String> = self.get("task", TASK_CHOICES, None)?;
        let is_asked = language.is_some() || task.is_some();
        if is_asked && !is_multilingual {
            let key = if language.is_some() { "language" } else { "task" };
            return Err(Objection::NotMultilingual.to(key));
        }
        let has_default_task = self.folder.is_genai && is_multilingual;
        if !is_asked && !has_default_task {
            return self.forced_decoder_ids();
        }
        let language = language.map(|language| language_id(language, known)).transpose()?;
        let task = self.task_id(task.as_deref().unwrap_or(DEFAULT_TASK), tokenizer)?;
        Ok(vec![language, Some(task)])
    }

    /// By the configuration's key, or in a genai folder by the token's text.
    fn special_id(&self, key: &'static str, token: &str, tokenizer: &Tokenizer) -> Result<Option<i64>, SettingError> {
        Ok(match self.parse(key, "a token id")? {
            Some((id, _)) => Some(id),
            None if self.folder.is_genai => tokenizer.id_of(token).map(i64::from),
            None => None,
        })
    }

    fn task_id(&self, task: &str, tokenizer: &Tokenizer) -> Result<i64, SettingError> {
        if !TASKS.contains(&task) {
            let value = format!("`{task:.80}`");
            return Err(Objection::OutOfRange { wanted: TASK_CHOICES, value }.to("task"));
        }
        let id = if self.folder.is_genai {
            tokenizer.id_of(&format!("<|{task}|>")).map(i64::from)
        } else {
            self.folder.generation.get("task_to_id").and_then(|ids| ids[task].as_i64())
        };
        id.ok_or_else(|| SettingError::NoTaskToken { task: task.into() })
    }

    /// The older way to give the prompt: pairs of a position, from 1 up, and a token or `null`.
    fn forced_decoder_ids(&mut self) -> Result<Vec<Option<i64>>, SettingError> {
        const KEY: &str = "forced_decoder_ids";
        const WANTED: &str = "pairs of a position and a token id, for each position from 1 up";
        let refusal = || Objection::Malformed { wanted: WANTED }.to(KEY);
        let pairs: Vec<(usize, Option<i64>)> = match self.get(KEY, WANTED, None)? {
            Some(pairs) => pairs,
            None => {
                let of_model = self.folder.config.get(KEY).unwrap_or(&Value::Null);
                Option::deserialize(of_model).map_err(|_| refusal())?.unwrap_or_default()
            }
        };
        // transformers passes over a list that does not start at 1.
        if pairs.first().is_none_or(|&(position, _)| position != 1) {
            return Ok(Vec::new());
        }
        let in_turn = pairs
            .into_iter()
            .zip(1..)
            .map(|((position, id), turn)| (position == turn).then_some(id));
        in_turn.collect::<Option<_>>().ok_or_else(refusal)
    }
}

fn language_id(language: Language, known: &TokenIds) -> Result<i64, SettingError> {
    let (Language::One(language) | Language::Listed([language])) = language;
    known.get(&languages::token(&language)).copied().ok_or_else(|| {
        let codes = known.keys().map(|token| languages::code_of(token).to_owned()).collect();
        SettingError::UnknownLanguage { language, codes }
    })
}
