//! hf2q's tensor execution manifest.

mod canonical;
mod error;
mod model;
mod order;
pub mod rules;

use std::sync::Arc;

pub use canonical::digest_of;
use error::Flaw;
pub use error::ManifestError;
pub use model::*;
pub use order::{Keyed, in_order};

use super::{files, json::Locator};
use crate::finding::{Finding, Source};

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
    pub fn parse(source: Arc<Source>) -> Result<Self, ManifestError> {
        Self::try_new(source, |source| {
            if source.bytes.starts_with("\u{feff}".as_bytes()) {
                return Err(ManifestError::at(source, 0, Flaw::ByteOrderMark));
            }
            if let Some(impostor) = files::impostor(&source.bytes) {
                return Err(ManifestError::at(source, 0, Flaw::Impostor(impostor)));
            }
            let text = str::from_utf8(&source.bytes)
                .map_err(|error| ManifestError::at(source, error.valid_up_to(), Flaw::NotText))?;
            serde_json::from_str(text).map_err(|error| ManifestError::of_serde(source, text, &error))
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
