//! `check`

use super::{
    CommandResult, Outcome,
    args::Check,
    target::{self, Target},
};
use crate::tensor::counted;

pub fn check(arguments: &Check) -> CommandResult {
    let findings = match Target::of(&arguments.path)? {
        Target::Workflow(file) if arguments.metadata_only => target::open_metadata(&file)?.findings(),
        Target::Workflow(file) => target::open_metadata(&file)?.with_files().findings(),
    };
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let verdict = match (errors, arguments.metadata_only) {
        (0, true) => "the metadata is accepted, and no other file was read",
        (0, false) => "accepted",
        _ => "refused",
    };
    let counts = format!("{}, {}", counted(errors, "error"), counted(findings.len() - errors, "warning"));
    let advice =
        findings.first().map(|finding| format!("`lineage-tui explain {}` says more about that rule.", finding.rule));
    let mut outcome = Outcome::judged(findings)
        .with("accepted", errors == 0)
        .line(format!("{}: {verdict} ({counts})", arguments.path.display()));
    outcome.lines.extend(advice);
    Ok(Outcome { findings_are_answer: true, ..outcome })
}
