//! Why a text is not a manifest, and where.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::rules::{
    MANIFEST_DUPLICATE_FIELD, MANIFEST_FIELD_TYPE, MANIFEST_JSON_SYNTAX, MANIFEST_MISSING_FIELD,
    MANIFEST_UNKNOWN_FIELD, MANIFEST_UNKNOWN_VARIANT,
};
use crate::{
    finding::{Finding, Origin, Rule, Source, did_you_mean},
    format::json::Locator,
};

#[derive(Debug, thiserror::Error)]
#[error("{}{flaw}", in_path(&origin.path))]
pub struct ManifestError {
    origin: Origin,
    flaw: Flaw,
}

/// Each `words` is what serde said.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file starts with a byte order mark, which hf2q refuses")]
    ByteOrderMark,
    #[error("this is not a manifest but {0}")]
    Impostor(&'static str),
    #[error("the text is not UTF-8; save the file as UTF-8")]
    NotText,
    #[error("the file is cut short: {words}")]
    CutShort { words: String },
    #[error("this is not JSON: {words}")]
    NotJson { words: String },
    #[error("{words}")]
    Field {
        rule: &'static Rule,
        words: String,
        is_other_json: bool,
        suggestion: Option<String>,
    },
}

/// serde tells its faults apart only by how their words start.
type Opening = (&'static str, &'static Rule);

/// The faults that lie in a key.
static KEY_OPENINGS: [Opening; 2] = [
    ("unknown field", &MANIFEST_UNKNOWN_FIELD),
    ("duplicate field", &MANIFEST_DUPLICATE_FIELD),
];
/// The faults that lie in a value, other than a wrong type.
static VALUE_OPENINGS: [Opening; 2] = [
    ("missing field", &MANIFEST_MISSING_FIELD),
    ("unknown variant", &MANIFEST_UNKNOWN_VARIANT),
];

fn rule_for(words: &str, openings: &[Opening]) -> Option<&'static Rule> {
    let (_, rule) = openings.iter().find(|(opening, _)| words.starts_with(opening))?;
    Some(rule)
}

fn in_path(path: &str) -> String {
    if path.is_empty() {
        String::new()
    } else {
        format!("in `{path}`: ")
    }
}

impl ManifestError {
    pub(super) fn at(source: &Arc<Source>, offset: usize, flaw: Flaw) -> Self {
        Self { origin: source.origin("", offset..offset), flaw }
    }

    /// A text that is not JSON is reported as that, even if a wrong field comes first.
    pub(super) fn of_serde(source: &Arc<Source>, text: &str, error: &serde_json::Error) -> Self {
        // Skipping over values does not look inside their escapes, so those faults are known by name.
        let is_escape = error.is_syntax()
            && ["surrogate", "escape", "unicode"]
                .iter()
                .any(|word| words_of(error).contains(word));
        let malformed = serde_json::from_str::<IgnoredAny>(text).err();
        let Some(error) = malformed.as_ref().or(is_escape.then_some(error)) else {
            return Self::of_field(source, text, error);
        };
        let words = words_of(error);
        let flaw = if error.is_eof() {
            Flaw::CutShort { words }
        } else {
            Flaw::NotJson { words }
        };
        Self::at(source, offset_of(error, text), flaw)
    }

    fn of_field(source: &Arc<Source>, text: &str, error: &serde_json::Error) -> Self {
        let mut words = words_of(error);
        let key_rule = rule_for(&words, &KEY_OPENINGS);
        let rule = key_rule.or(rule_for(&words, &VALUE_OPENINGS)).unwrap_or(&MANIFEST_FIELD_TYPE);
        if error.is_syntax() {
            words = "the value has the wrong type, or is out of range".into();
        }
        let offset = offset_of(error, text);
        let (path, mut span) = Locator::new(text).path_at(offset);
        // For a key, serde stands at its closing quote.
        if key_rule.is_some()
            && text[offset..].starts_with('"')
            && let Some(start) = text[..offset].rfind('"')
        {
            span = start..offset + 1;
        }
        let is_other_json = path.is_empty() && !text.contains("\"nodes\"");
        let flaw = Flaw::Field {
            rule,
            words,
            is_other_json,
            suggestion: suggestion_of(error),
        };
        Self { origin: source.origin(path, span), flaw }
    }
}

/// For an unknown field or variant, serde quotes that name and then each that it knows.
fn suggestion_of(error: &serde_json::Error) -> Option<String> {
    let whole = error.to_string();
    let mut quoted = whole.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    did_you_mean(quoted.next()?, quoted)
}

/// Without the line and column.
fn words_of(error: &serde_json::Error) -> String {
    let whole = error.to_string();
    match whole.rsplit_once(" at line ") {
        Some((words, _)) => format!("{words:.400}"),
        None => whole,
    }
}

fn offset_of(error: &serde_json::Error, text: &str) -> usize {
    let earlier_lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let line_start: usize = earlier_lines.map(str::len).sum();
    text.floor_char_boundary((line_start + error.column()).saturating_sub(1))
}

impl From<ManifestError> for Finding {
    fn from(error: ManifestError) -> Self {
        let rule = match error.flaw {
            Flaw::Field { rule, .. } => rule,
            _ => &MANIFEST_JSON_SYNTAX,
        };
        let help = match &error.flaw {
            Flaw::ByteOrderMark => Some(
                "save it as UTF-8 without a byte order mark (in some editors, \"UTF-8\" and not \"UTF-8 with BOM\")",
            ),
            Flaw::Field { is_other_json: true, .. } => {
                Some("JSON files are read as tensor execution manifests, and this does not look like one")
            }
            Flaw::Field { suggestion, .. } => suggestion.as_deref(),
            _ => None,
        };
        Self::error(rule, error.to_string())
            .at(&error.origin)
            .help(help.map(str::to_owned))
    }
}
