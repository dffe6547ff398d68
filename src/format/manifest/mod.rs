//! hf2q's tensor execution manifest.

mod canonical;
mod model;
mod order;
pub mod rules;

use std::sync::Arc;

pub use canonical::digest_of;
pub use model::*;
pub use order::{Keyed, in_order};
use serde::de::IgnoredAny;

use super::{files, json::Locator};
use crate::finding::{Finding, Origin, Source, Span};
use rules::{
    MANIFEST_DUPLICATE_FIELD, MANIFEST_FIELD_TYPE, MANIFEST_JSON_SYNTAX, MANIFEST_MISSING_FIELD,
    MANIFEST_UNKNOWN_FIELD, MANIFEST_UNKNOWN_VARIANT,
};

/// The name under which a package holds its manifest.
pub const FILE_NAME: &str = super::files::MANIFEST_NAME;

self_cell::self_cell!(
    /// A manifest together with the text that it borrows from.
    pub struct Document {
        owner: Arc<Source>,
        #[covariant]
        dependent: Manifest,
    }
);

impl Document {
    pub fn parse(source: Arc<Source>) -> Result<Self, Finding> {
        Self::try_new(source, |source| {
            let syntax = |span: Span, message: String| {
                Finding::error(&MANIFEST_JSON_SYNTAX, message).at(&origin(source, "", span))
            };
            if source.bytes.starts_with("\u{feff}".as_bytes()) {
                let help = "save it as UTF-8 without a byte order mark (in some editors, \"UTF-8\" and not \"UTF-8 with BOM\")";
                return Err(syntax(0..0, "the file starts with a byte order mark, which hf2q refuses".into())
                    .help(help.to_owned()));
            } else if let Some(impostor) = files::impostor(&source.bytes) {
                return Err(syntax(0..0, format!("this is not a manifest but {impostor}")));
            }
            let text = std::str::from_utf8(&source.bytes).map_err(|error| {
                syntax(
                    error.valid_up_to()..error.valid_up_to(),
                    "the text is not UTF-8; save the file as UTF-8".into(),
                )
            })?;
            serde_json::from_str(text).map_err(|error| explain(source, text, &error))
        })
    }

    pub fn manifest(&self) -> &Manifest<'_> {
        self.borrow_dependent()
    }

    pub fn source(&self) -> &Arc<Source> {
        self.borrow_owner()
    }

    /// Gives a line and column to each finding that has a path.
    pub fn locate(&self, findings: &mut [Finding]) {
        if findings.is_empty() {
            return;
        }
        let mut locator = Locator::new(std::str::from_utf8(&self.source().bytes).expect("it has parsed"));
        for finding in findings {
            finding.place = finding.path.as_ref().map(|path| self.source().place(locator.find(path)));
        }
    }
}

fn origin(source: &Arc<Source>, path: &str, span: Span) -> Origin {
    Origin { path: path.into(), place: Some(source.place(span)) }
}

/// serde tells its faults apart only in words.
fn explain(source: &Arc<Source>, text: &str, error: &serde_json::Error) -> Finding {
    let words = |error: &serde_json::Error| {
        error
            .to_string()
            .rsplit_once(" at line ")
            .map_or(error.to_string(), |(words, _)| format!("{words:.400}"))
    };
    let offset = |error: &serde_json::Error| {
        let line_start: usize = text
            .split_inclusive('\n')
            .take(error.line().saturating_sub(1))
            .map(str::len)
            .sum();
        text.floor_char_boundary((line_start + error.column()).saturating_sub(1))
    };
    // Skipping over values does not look inside their escapes, so those faults are known by name.
    let is_escape = error.is_syntax()
        && ["surrogate", "escape", "unicode"]
            .iter()
            .any(|word| words(error).contains(word));
    let malformed = serde_json::from_str::<IgnoredAny>(text).err();
    if let Some(error) = malformed.as_ref().or(is_escape.then_some(error)) {
        let message = if error.is_eof() {
            format!("the file is cut short: {}", words(error))
        } else {
            format!("this is not JSON: {}", words(error))
        };
        return Finding::error(&MANIFEST_JSON_SYNTAX, message).at(&origin(source, "", offset(error)..offset(error)));
    }
    let (said, (path, span)) = (words(error), Locator::new(text).path_at(offset(error)));
    let kinds = [
        ("missing field", &MANIFEST_MISSING_FIELD),
        ("unknown field", &MANIFEST_UNKNOWN_FIELD),
        ("duplicate field", &MANIFEST_DUPLICATE_FIELD),
        ("unknown variant", &MANIFEST_UNKNOWN_VARIANT),
    ];
    let rule = kinds
        .iter()
        .find(|(start, _)| said.starts_with(start))
        .map_or(&MANIFEST_FIELD_TYPE, |(_, rule)| rule);
    // For a key, serde stands at its closing quote.
    let key = text[..offset(error)]
        .rfind('"')
        .filter(|_| said.starts_with("unknown field") || said.starts_with("duplicate"));
    let span = key
        .filter(|_| text[offset(error)..].starts_with('"'))
        .map_or(span, |start| start..offset(error) + 1);
    let said = if error.is_syntax() {
        "the value has the wrong type, or is out of range".into()
    } else {
        said
    };
    let stranger = (path.is_empty() && !text.contains("\"nodes\""))
        .then(|| "JSON files are read as tensor execution manifests, and this does not look like one".to_owned());
    Finding::error(
        rule,
        if path.is_empty() {
            said
        } else {
            format!("in `{path}`: {said}")
        },
    )
    .at(&origin(source, &path, span))
    .help(stranger)
}
