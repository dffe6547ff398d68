//! transformers' `tojson`, which is Python's `json.dumps`. Unlike Jinja's own filter, it escapes no HTML.

use minijinja::{
    Error,
    value::{Value, ValueKind},
};

use super::{Given, arguments, failure, is_on};

struct Style {
    is_ascii: bool,
    /// `None` puts everything on one line.
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sorts_keys: bool,
}

pub fn tojson(value: &Value, given: Given) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        arguments(&given.into_values(), ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = match indent {
        None => None,
        Some(text) if text.kind() == ValueKind::String => Some(text.to_string()),
        Some(spaces) => Some(" ".repeat(i64::try_from(spaces)?.max(0) as usize)),
    };
    let (item_separator, key_separator) = match separators {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let style = Style {
        is_ascii: is_on(ensure_ascii),
        indent,
        item_separator,
        key_separator,
        sorts_keys: is_on(sort_keys),
    };
    style.dump(value, 0)
}

impl Style {
    fn dump(&self, value: &Value, depth: usize) -> Result<String, Error> {
        match value.kind() {
            ValueKind::String => Ok(self.quoted(&value.to_string())),
            // A generator has no length, and is no list.
            ValueKind::Seq | ValueKind::Iterable if value.len().is_some() => {
                let items = value.try_iter()?.map(|item| self.dump(&item, depth + 1));
                Ok(format!("[{}]", self.joined(items.collect::<Result<_, _>>()?, depth)))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sorts_keys {
                    keys.sort();
                }
                let members = keys.iter().map(|key| self.member(key, &value.get_item(key)?, depth + 1));
                Ok(format!("{{{}}}", self.joined(members.collect::<Result<_, _>>()?, depth)))
            }
            _ => scalar(value),
        }
    }

    fn member(&self, key: &Value, value: &Value, depth: usize) -> Result<String, Error> {
        let key = match key.as_str() {
            Some(text) => self.quoted(text),
            None => self.quoted(&scalar(key)?),
        };
        Ok(key + &self.key_separator + &self.dump(value, depth)?)
    }

    fn joined(&self, items: Vec<String>, depth: usize) -> String {
        match &self.indent {
            Some(indent) if !items.is_empty() => {
                let outer = format!("\n{}", indent.repeat(depth));
                let inner = format!("{outer}{indent}");
                format!("{inner}{}{outer}", items.join(&format!("{}{inner}", self.item_separator)))
            }
            _ => items.join(&self.item_separator),
        }
    }

    fn quoted(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.is_ascii {
            return quoted;
        }
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(escaped).collect()
    }
}

/// Python gives a float an exponent where Rust's `Debug` does, but with a sign and two digits.
fn number(value: &Value) -> String {
    let float = match f64::try_from(value.clone()) {
        Ok(float) if !value.is_integer() => float,
        _ => return value.to_string(),
    };
    let text = format!("{float:?}").replace("inf", "Infinity");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => Ok(number(value)),
        other => Err(failure(format!("a value that is {other} cannot be written as JSON"))),
    }
}
