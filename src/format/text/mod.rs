//! The folder of a text model, as Optimum, transformers.js and onnxruntime-genai write it.

mod chat;
mod error;
mod graphs;
mod jinja;
pub mod rules;
pub mod vocabulary;

use std::path::Path;

pub use chat::{Chat, ChatTemplate, Message};
pub use error::FolderError;
pub use graphs::{GraphFiles, is_text_folder, onnx_files};
use serde_json::Value;

use super::{
    config::{Config, FileError},
    tokenizer::Tokenizer,
    workflow::Folder,
};

pub const CONFIG: &str = "config.json";
pub const GENAI_CONFIG: &str = "genai_config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const GENAI_AUDIO_CONFIG: &str = "audio_processor_config.json";
const TOKENIZER: &str = "tokenizer.json";
const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";

/// A file that is not there is an empty table.
pub struct TextFolder {
    pub folder: Folder,
    pub is_genai: bool,
    pub config: Config,
    pub genai: Config,
    pub generation: Config,
    pub tokenizer_config: Config,
    /// How sound is prepared.
    pub preprocessor: Config,
    pub preprocessor_file: &'static str,
}

/// As in transformers, the older `special_tokens_map.json` counts only if the newer file lists no added tokens.
fn read_tokenizer_config(folder: &Folder) -> Result<Config, FileError> {
    let mut config = folder.read_config(TOKENIZER_CONFIG)?;
    let older = folder.read_config("special_tokens_map.json")?;
    if !config.contains_key("added_tokens_decoder") {
        config.extend(older);
    }
    Ok(config)
}

/// The text of a token, which a tokenizer's configuration gives by itself or in a table.
pub fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

impl TextFolder {
    pub fn read(path: &Path) -> Result<Self, FolderError> {
        let folder = Folder::new(path);
        // onnxruntime-genai reads none of transformers' files about the model, though they often lie beside its own.
        let is_genai = folder.has(GENAI_CONFIG);
        let read_unless_genai = |name| {
            if is_genai {
                Ok(Config::new())
            } else {
                folder.read_config(name)
            }
        };
        let preprocessor_file = if is_genai && folder.has(GENAI_AUDIO_CONFIG) {
            GENAI_AUDIO_CONFIG
        } else {
            PREPROCESSOR_CONFIG
        };
        Ok(Self {
            is_genai,
            config: read_unless_genai(CONFIG)?,
            generation: read_unless_genai(GENERATION_CONFIG)?,
            genai: folder.read_config(GENAI_CONFIG)?,
            preprocessor: folder.read_config(preprocessor_file)?,
            preprocessor_file,
            tokenizer_config: read_tokenizer_config(&folder)?,
            folder,
        })
    }

    /// For a model that holds its configuration itself. No file of the folder is read.
    pub fn of_config(path: &Path, config: Config) -> Self {
        Self {
            folder: Folder::new(path),
            is_genai: false,
            config,
            genai: Config::new(),
            generation: Config::new(),
            tokenizer_config: Config::new(),
            preprocessor: Config::new(),
            preprocessor_file: PREPROCESSOR_CONFIG,
        }
    }

    /// A table of `genai_config.json`, by its path.
    pub fn genai_table(&self, path: &[&str]) -> Option<&Config> {
        path.iter().try_fold(&self.genai, |table, key| table.get(*key)?.as_object())
    }

    /// The first of these sizes that the model's configuration has, with its key.
    pub fn size(&self, keys: &[&'static str]) -> Option<(&'static str, usize)> {
        let inner = self.config.get("text_config").and_then(Value::as_object);
        let tables = [
            self.genai_table(&["model", "decoder"]),
            self.genai_table(&["model"]),
            inner,
            Some(&self.config),
        ];
        keys.iter().find_map(|&key| {
            let size = tables.iter().flatten().find_map(|table| table.get(key)?.as_u64())?;
            Some((key, usize::try_from(size).ok().filter(|&size| size > 0)?))
        })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer, FolderError> {
        let path = self.folder.resolve(Path::new(TOKENIZER)).map_err(FolderError::NoTokenizer)?;
        let mut tokenizer = Tokenizer::open(&path)?;
        if self.tokenizer_config.get("split_special_tokens") == Some(&Value::Bool(true)) {
            tokenizer.split_special_tokens();
        }
        Ok(tokenizer)
    }

    /// Whether decoding drops the space before punctuation.
    pub fn cleans_up_spaces(&self) -> bool {
        self.tokenizer_config.get("clean_up_tokenization_spaces") == Some(&Value::Bool(true))
    }
}
