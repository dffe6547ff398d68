//! What a command prints: lines of text, or the fields of one JSON object.

use serde::Serialize;
use serde_json::{Map, Value};

/// Its fields are those of the JSON object, and the text is rendered from them too, so the two cannot drift apart.
pub trait Printable: Serialize {
    fn lines(&self) -> Vec<String>;
}

#[derive(Default)]
pub struct Printout {
    pub fields: Map<String, Value>,
    pub lines: Vec<String>,
}

impl Printout {
    pub fn of(printable: &impl Printable) -> Self {
        Self {
            lines: printable.lines(),
            ..Self::json_of(printable)
        }
    }

    /// With no text.
    pub fn json_of(fields: &impl Serialize) -> Self {
        let Ok(Value::Object(fields)) = serde_json::to_value(fields) else {
            panic!("what is printed is a plain struct")
        };
        Self { fields, lines: Vec::new() }
    }
}
