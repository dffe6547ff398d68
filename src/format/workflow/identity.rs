//! The identity of a package: a digest of its metadata that ignores layout, comments and what is empty.

use crate::{
    format::yaml::{Entry, Node, Value},
    tensor::Digest,
};

pub fn of(tree: &Node) -> String {
    let is_kept = |profile: &&Entry| profile.node.get("requirement").and_then(Node::text) != Some("ignorable");
    let entries = tree.entries().cloned().map(|mut entry| {
        if &*entry.key == "profiles" && matches!(entry.node.value, Value::Map(_)) {
            entry.node.value = Value::Map(entry.node.entries().filter(is_kept).cloned().collect());
        }
        entry
    });
    let text = canonical(&Value::Map(entries.collect())).unwrap_or_else(|| "{}".into());
    format!("onnx-genai-metadata-identity-v1:sha256:{}", Digest::of(text))
}

/// `None` for what is, or thereby becomes, empty.
fn canonical(value: &Value) -> Option<String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let joined =
        |open, parts: Vec<String>, close| (!parts.is_empty()).then(|| format!("{open}{}{close}", parts.join(",")));
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Int(n) => canonical(&Value::Float(*n as f64)),
        Value::Float(x) if x.fract() == 0.0 && x.abs() < 1e18 => Some((*x as i64).to_string()),
        // JSON has only null for the others.
        Value::Float(x) => x.is_finite().then(|| x.to_string()),
        Value::Text(text) => Some(quoted(text)),
        Value::List(items) => joined('[', items.iter().filter_map(|item| canonical(&item.value)).collect(), ']'),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|entry| &entry.key);
            let member = |entry: &&Entry| Some(format!("{}:{}", quoted(&entry.key), canonical(&entry.node.value)?));
            joined('{', entries.iter().filter_map(member).collect(), '}')
        }
    }
}
