//! `seal`

use std::path::Path;

use serde::Serialize;

use super::{CommandResult, Outcome, report};
use crate::{
    engine::open::open_manifest,
    finding::{Printable, accepted},
    format::files,
};

#[derive(Serialize)]
struct Report<'a> {
    manifest_sha256: String,
    #[serde(skip)]
    path: &'a Path,
    #[serde(skip)]
    is_refused: bool,
}

/// A manifest with other faults is sealed too, and the status then says that it will still be refused.
pub fn seal(manifest: &Path, out: &Path) -> CommandResult {
    let lineage = match open_manifest(manifest)? {
        Ok(lineage) => lineage,
        Err(finding) => return Ok(Outcome::refused(finding)),
    };
    files::allow_replacing(manifest);
    let written =
        files::write_as(out, files::Content::Manifest, |file| lineage.manifest().write_sealed(lineage.seal, file));
    if let Err(error) = written {
        return report::write_failure(error);
    }
    let findings = lineage.findings_once_sealed();
    let report = Report {
        manifest_sha256: lineage.seal.to_string(),
        path: out,
        is_refused: !accepted(&findings),
    };
    Ok(Outcome::of(&report).with_findings(findings))
}

impl Printable for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let caveat = if self.is_refused { "; it is still refused" } else { "" };
        let line = format!("wrote {}, sealed as {}{caveat}", self.path.display(), self.manifest_sha256);
        vec![line]
    }
}
