//! A folder's chat template, and the variables that transformers gives it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FolderError, TOKENIZER_CONFIG, TextFolder, jinja, token_text};

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
/// What a template may add to its messages. Tokenising takes hundreds of bytes for each byte of text.
const MAX_ADDED_BYTES: usize = 256 << 10;
/// A template may repeat a message, or escape each of its characters.
const MAX_COPIES: usize = 8;
const ADDITIONAL_TOKENS: &str = "additional_special_tokens";
/// The classes of tokenizer that have no special tokens of their own.
const PLAIN_CLASSES: [&str; 3] = ["PreTrainedTokenizer", "PreTrainedTokenizerFast", "TokenizersBackend"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ChatTemplate {
    pub source: String,
    pub file: String,
    /// `bos_token` and the like.
    variables: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

/// All that a rendering needs.
#[derive(Serialize, Deserialize)]
pub struct Chat {
    pub template: ChatTemplate,
    pub messages: Vec<Message>,
}

#[derive(Serialize)]
struct Variables<'a> {
    messages: &'a [Message],
    add_generation_prompt: bool,
    #[serde(flatten)]
    others: BTreeMap<&'a str, &'a Value>,
}

/// One text, or a list of named ones.
fn default_of(templates: &Value) -> Option<String> {
    let named = || templates.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
    templates.as_str().or_else(named).map(str::to_owned)
}

fn find_source(text: &TextFolder) -> Result<(&'static str, String), FolderError> {
    if let Some(source) = text.folder.read_text("chat_template.jinja")? {
        return Ok(("chat_template.jinja", source));
    }
    if let Some(source) = text.tokenizer_config.get("chat_template").and_then(default_of) {
        return Ok((TOKENIZER_CONFIG, source));
    }
    let of_processor = text.folder.read_config("chat_template.json")?;
    if let Some(source) = of_processor.get("chat_template").and_then(default_of) {
        return Ok(("chat_template.json", source));
    }
    Err(FolderError::NoChatTemplate)
}

fn special_tokens(text: &TextFolder) -> BTreeMap<String, Value> {
    let config = &text.tokenizer_config;
    // A model's own names, such as `image_token`, may be in a table of their own.
    let named = config.get("extra_special_tokens").and_then(Value::as_object);
    let mut tokens = BTreeMap::new();
    for (key, token) in config.iter().chain(named.into_iter().flatten()) {
        if key.ends_with("_token")
            && let Some(token) = token_text(token)
        {
            tokens.insert(key.clone(), token.into());
        }
    }
    if let Some(list) = config.get(ADDITIONAL_TOKENS).and_then(Value::as_array) {
        tokens.insert(ADDITIONAL_TOKENS.into(), list.iter().filter_map(token_text).collect());
    }
    tokens
}

impl ChatTemplate {
    pub fn read(text: &TextFolder) -> Result<Self, FolderError> {
        let (file, source) = find_source(text)?;
        if source.len() > MAX_TEMPLATE_BYTES {
            return Err(FolderError::LongChatTemplate { file });
        }
        Ok(Self {
            source,
            file: file.into(),
            variables: special_tokens(text),
        })
    }

    /// For a template that lies in no folder. `file` says where it is from.
    pub fn of_source(source: String, file: &str, variables: BTreeMap<String, Value>) -> Self {
        Self { source, file: file.into(), variables }
    }

    /// A token that the template names, and that transformers may take from the tokenizer's class.
    pub fn unstated_token(&self, text: &TextFolder) -> Option<&'static str> {
        let config = &text.tokenizer_config;
        if PLAIN_CLASSES.contains(&config.get("tokenizer_class")?.as_str()?) {
            return None;
        }
        let mut keys = [
            "bos_token",
            "eos_token",
            "unk_token",
            "pad_token",
            "sep_token",
            "cls_token",
        ]
        .into_iter();
        keys.find(|&key| self.source.contains(key) && !config.contains_key(key))
    }

    /// One that is in a model's file, which says only what its first and its last token are.
    pub fn with_ends(source: &str, key: &str, bos: &str, eos: &str) -> Self {
        let ends = [("bos_token", bos), ("eos_token", eos)];
        Self {
            source: source.into(),
            file: key.into(),
            variables: ends.into_iter().map(|(name, text)| (name.into(), text.into())).collect(),
        }
    }

    pub fn with_variable(&self, name: &str, value: Value) -> Self {
        let mut changed = self.clone();
        changed.variables.insert(name.into(), value);
        changed
    }

    /// Another text, with the same special tokens.
    pub fn reworded(&self, source: &str) -> Self {
        Self { source: source.into(), ..self.clone() }
    }
}

impl Chat {
    /// A template is a program, and can overflow the stack or fill the memory. So call this in a child process.
    pub fn render(&self) -> Result<String, minijinja::Error> {
        let unset = [("tools", &Value::Null), ("documents", &Value::Null)];
        let own = self.template.variables.iter().map(|(name, value)| (&**name, value));
        let variables = Variables {
            messages: &self.messages,
            add_generation_prompt: true,
            others: unset.into_iter().chain(own).collect(),
        };
        let message_bytes: usize = self.messages.iter().map(|message| message.content.len()).sum();
        jinja::render(&self.template.source, &variables, MAX_ADDED_BYTES + MAX_COPIES * message_bytes)
    }
}
