//! The text and JSON files that Python libraries save beside a model.

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    files,
    workflow::{Folder, PathFault},
};

/// Vocabularies and configurations are read whole.
const MAX_BYTES: usize = 64 << 20;
/// What Python's `json` writes for the numbers that JSON lacks.
const NON_FINITE_NUMBERS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub type Config = Map<String, Value>;

/// Each completes a sentence about the file.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Path(#[from] PathFault),
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is {0}")]
    Impostor(&'static str),
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("is not a JSON object")]
    NotAnObject,
    #[error("is missing")]
    Missing,
    #[error("has {value} for `{key}`, which cannot be used")]
    BadValue { key: &'static str, value: String },
}

/// A file of a model's folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("`{file}` {cause}")]
pub struct FileError {
    /// Relative to the folder.
    pub file: String,
    pub cause: ConfigError,
}

impl FileError {
    pub fn new(file: &str, cause: impl Into<ConfigError>) -> Self {
        Self { file: file.into(), cause: cause.into() }
    }
}

impl Folder {
    /// `None` if the file is not there.
    pub fn read_text(&self, name: &str) -> Result<Option<String>, FileError> {
        if !self.has(name) {
            return Ok(None);
        }
        let path = self.resolve(Path::new(name)).map_err(|cause| FileError::new(name, cause))?;
        read_text(&path).map(Some).map_err(|cause| FileError::new(name, cause))
    }

    /// A file that is not there is an empty table.
    pub fn read_config(&self, name: &str) -> Result<Config, FileError> {
        let Some(text) = self.read_text(name)? else {
            return Ok(Config::new());
        };
        parse(&text).map_err(|cause| FileError::new(name, cause))
    }
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = files::read(path, MAX_BYTES)?;
    match (files::impostor(&bytes), str::from_utf8(&bytes)) {
        (Some(impostor), _) => Err(ConfigError::Impostor(impostor)),
        (None, Ok(text)) => Ok(text.trim_start_matches('\u{feff}').into()),
        (None, Err(_)) => Err(ConfigError::NotText),
    }
}

/// For a vocabulary or an index, which holds no settings.
pub fn parse_table(text: &str) -> Result<Value, ConfigError> {
    Ok(serde_json::from_str(text)?)
}

/// Reads what Python's `json` reads. `NaN` and `Infinity` become text.
pub fn parse(text: &str) -> Result<Config, ConfigError> {
    match serde_json::from_str(&quote_non_finite_numbers(text))? {
        Value::Object(config) => Ok(config),
        _ => Err(ConfigError::NotAnObject),
    }
}

fn quote_non_finite_numbers(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut copied = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (at, character) in text.char_indices() {
        if is_escaped {
            is_escaped = false;
        } else if character == '"' {
            is_in_string = !is_in_string;
        } else if is_in_string {
            is_escaped = character == '\\';
        } else if at >= copied
            && let Some(number) = NON_FINITE_NUMBERS.iter().find(|number| text[at..].starts_with(**number))
        {
            quoted.extend([&text[copied..at], "\"", number, "\""]);
            copied = at + number.len();
        }
    }
    quoted + &text[copied..]
}
