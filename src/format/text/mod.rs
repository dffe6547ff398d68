//! The folder of a text model, as Optimum, transformers.js and onnxruntime-genai write it.

mod chat;
mod graphs;

use std::{fmt::Display, path::Path};

pub use chat::{ChatTemplate, Message};
pub use graphs::{GraphFiles, is_text_folder};
use serde_json::Value;

use super::{
    config::{self, Config},
    tokenizer::Tokenizer,
    workflow::Folder,
};
use crate::finding::Finding;

pub const CONFIG: &str = "config.json";
pub const GENAI_CONFIG: &str = "genai_config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";

/// A file that is not there is an empty table.
pub struct TextFolder {
    pub folder: Folder,
    pub config: Config,
    pub genai: Config,
    pub generation: Config,
    pub tokenizer_config: Config,
    pub preprocessor: Config,
}

pub fn fault(file: &str, why: impl Display) -> Finding {
    Finding::error("text/file", format!("`{file}` {why}")).about(file)
}

/// `None` if the file is not there.
fn read_text(folder: &Folder, name: &str) -> Result<Option<String>, Finding> {
    if folder.path.join(name).symlink_metadata().is_err() {
        return Ok(None);
    }
    let path = folder.resolve(Path::new(name)).map_err(|why| fault(name, why))?;
    config::read_text(&path).map(Some).map_err(|why| fault(name, why))
}

fn read_config(folder: &Folder, name: &str) -> Result<Config, Finding> {
    let Some(text) = read_text(folder, name)? else {
        return Ok(Config::new());
    };
    // A tokenizer's configuration may list thousands of tokens, which is past the limits of the lenient reader.
    match config::parse_table(&text) {
        Ok(Value::Object(table)) => Ok(table),
        _ => config::parse(&text).map_err(|why| fault(name, why)),
    }
}

impl TextFolder {
    pub fn read(path: &Path) -> Result<Self, Finding> {
        let folder = Folder::new(path);
        let mut tokenizer_config = read_config(&folder, "special_tokens_map.json")?;
        tokenizer_config.extend(read_config(&folder, "tokenizer_config.json")?);
        Ok(Self {
            config: read_config(&folder, CONFIG)?,
            genai: read_config(&folder, GENAI_CONFIG)?,
            generation: read_config(&folder, GENERATION_CONFIG)?,
            preprocessor: read_config(&folder, "preprocessor_config.json")?,
            tokenizer_config,
            folder,
        })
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

    pub fn tokenizer(&self) -> Result<Tokenizer, Finding> {
        const NAME: &str = "tokenizer.json";
        let help = "save one with `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`".to_owned();
        let path = self
            .folder
            .resolve(Path::new(NAME))
            .map_err(|why| fault(NAME, why).help(help))?;
        Tokenizer::open(&path).map_err(|why| fault(NAME, format!("cannot be read: {why}")))
    }

    /// Whether decoding drops the space before punctuation.
    pub fn cleans_up_spaces(&self) -> bool {
        self.tokenizer_config.get("clean_up_tokenization_spaces") == Some(&Value::Bool(true))
    }
}
