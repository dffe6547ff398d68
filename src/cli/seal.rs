//! `seal`

use std::path::Path;

use super::{CommandResult, Outcome, report, target};
use crate::{finding::accepted, format::files};

/// A manifest with other faults is sealed too, and the status then says that it will still be refused.
pub fn seal(manifest: &Path, out: &Path) -> CommandResult {
    let lineage = match target::open_manifest(manifest)? {
        Ok(lineage) => lineage,
        Err(finding) => return Ok(Outcome::judged(vec![finding])),
    };
    files::allow_replacing(manifest);
    if let Err(error) = files::write(out, |file| lineage.manifest().write_sealed(lineage.seal, file)) {
        return report::write_failure(error);
    }
    let remaining: Vec<_> =
        lineage.findings.iter().filter(|finding| !finding.rule.starts_with("manifest/seal-")).cloned().collect();
    let caveat = if accepted(&remaining) { "" } else { "; it is still refused" };
    Ok(Outcome::judged(remaining)
        .line(format!("wrote {}, sealed as {}{caveat}", out.display(), lineage.seal))
        .with("manifest_sha256", lineage.seal.to_string()))
}
