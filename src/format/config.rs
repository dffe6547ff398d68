//! The text and JSON files that Python libraries save beside a model.

use std::path::Path;

use serde_json::{Map, Value};

use super::{files, yaml};

/// Vocabularies and configurations are read whole.
const MAX_BYTES: usize = 64 << 20;

pub type Config = Map<String, Value>;

/// Each completes a sentence about the file.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is {0}")]
    Impostor(&'static str),
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("is not JSON: {0}")]
    Table(#[from] serde_json::Error),
    #[error("is not JSON, at line {line}: {why}")]
    Syntax { line: usize, why: String },
    #[error("is not a JSON object")]
    NotAnObject,
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = files::read(path, MAX_BYTES)?;
    match (files::impostor(&bytes), str::from_utf8(&bytes)) {
        (Some(impostor), _) => Err(ConfigError::Impostor(impostor)),
        (None, Ok(text)) => Ok(text.trim_start_matches('\u{feff}').into()),
        (None, Err(_)) => Err(ConfigError::NotText),
    }
}

/// For large tables, which are plain JSON.
pub fn parse_table(text: &str) -> Result<Value, ConfigError> {
    Ok(serde_json::from_str(text)?)
}

/// Read as YAML, of which JSON is a part, because Python writes `NaN` and `Infinity`. Those become text.
pub fn parse(text: &str) -> Result<Config, ConfigError> {
    match yaml::parse(text.as_bytes()).map(|tree| to_json(&tree)) {
        Ok(Value::Object(config)) => Ok(config),
        Ok(_) => Err(ConfigError::NotAnObject),
        Err(yaml::SyntaxError(span, why)) => {
            let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            Err(ConfigError::Syntax { line, why })
        }
    }
}

fn to_json(node: &yaml::Node) -> Value {
    match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Bool(flag) => (*flag).into(),
        yaml::Value::Int(n) => i64::try_from(*n).map_or(Value::from(*n as f64), Value::from),
        yaml::Value::Float(x) => (*x).into(),
        yaml::Value::Text(text) => (**text).into(),
        yaml::Value::List(items) => items.iter().map(to_json).collect(),
        yaml::Value::Map(_) => node
            .entries()
            .map(|entry| (entry.key.to_string(), to_json(&entry.node)))
            .collect(),
    }
}
