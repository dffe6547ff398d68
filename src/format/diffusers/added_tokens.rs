//! Tokens that were added to a tokenizer's vocabulary, as textual inversion does.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ExportError;
use crate::format::{config::Config, workflow::Folder};

/// As `tokenizer.json` describes one.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    /// Whether it is looked for in the text in lower case.
    normalized: bool,
    special: bool,
}

/// By their text.
#[derive(Default)]
pub struct AddedTokens(BTreeMap<String, AddedToken>);

impl AddedTokens {
    /// From the three places where versions of `transformers` keep them. `listed` is the list in `tokenizer.json`.
    pub fn read(folder: &Folder, name: &str, config: &Config, listed: &Value) -> Result<Self, ExportError> {
        let unusable = |token: &str| ExportError::BadAddedToken { tokenizer: name.into(), token: token.into() };
        let mut tokens = Self::default();
        for (content, id) in folder.read_config(&format!("{name}/added_tokens.json"))? {
            let id = u32::deserialize(&id).map_err(|_| unusable(&content))?;
            tokens.insert(AddedToken {
                id,
                content,
                normalized: true,
                ..AddedToken::default()
            });
        }
        for token in listed.as_array().into_iter().flatten() {
            tokens.insert(AddedToken::deserialize(token).map_err(|_| unusable(&token.to_string()))?);
        }
        let by_id = config.get("added_tokens_decoder").and_then(Value::as_object);
        for (key, token) in by_id.into_iter().flatten() {
            let (Ok(id), Ok(token)) = (key.parse(), AddedToken::deserialize(token)) else {
                return Err(unusable(key));
            };
            tokens.insert(AddedToken { id, ..token });
        }
        Ok(tokens)
    }

    fn insert(&mut self, token: AddedToken) {
        self.0.insert(token.content.clone(), token);
    }

    pub fn insert_special(&mut self, content: &str, id: u32) {
        self.insert(AddedToken {
            id,
            content: content.into(),
            special: true,
            ..AddedToken::default()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &AddedToken> {
        self.0.values()
    }

    /// An embedding of several vectors is saved as `<toy>`, `<toy>_1` and so on, and diffusers lets the first stand for all.
    pub fn continuations(&self) -> HashMap<u32, Vec<u32>> {
        let following = |token: &AddedToken| {
            (1..)
                .map_while(|number| Some(self.0.get(&format!("{}_{number}", token.content))?.id))
                .collect()
        };
        self.iter().map(|token| (token.id, following(token))).collect()
    }
}
