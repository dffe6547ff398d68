//! `digest`, which succeeds for any file that parses, even a refused one.

use std::path::Path;

use super::{
    CommandResult, Outcome,
    target::{self, Target},
};

pub fn digest(path: &Path) -> CommandResult {
    match Target::of(path)? {
        Target::Workflow(file) => {
            let package = target::open_metadata(&file)?;
            let (identity, findings) = (package.document.identity(), package.findings());
            let outcome = Outcome {
                findings,
                failed: identity.is_none(),
                lines: Vec::from_iter(identity.clone()),
                ..Outcome::default()
            };
            Ok(outcome.with("identity", identity))
        }
    }
}
