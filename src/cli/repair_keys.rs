//! `repair` of a GGUF

use std::path::Path;

use serde::Serialize;

use super::{
    CommandResult,
    progress::with_bar,
    report::{Outcome, Usage, write_failure},
};
use crate::{
    engine::diagnose::trace::{
        check_exist,
        gguf::{GgufTrace, KeyRepair},
    },
    finding::{Finding, Printable},
    format::{
        files::{self, Content},
        weights::KeyValue,
    },
};

#[derive(Default, Serialize)]
struct Report {
    headline: String,
    changes: Vec<Change>,
}

/// A side is null where the key is absent.
#[derive(Serialize)]
struct Change {
    key: String,
    from: Option<String>,
    to: Option<String>,
}

pub fn repair(model: &Path, checkpoint: Option<&Path>, target: Option<&Path>) -> CommandResult {
    let checkpoint = checkpoint.ok_or_else(|| Usage("a GGUF is repaired from --reference CHECKPOINT".into()))?;
    let refused = |finding: Finding| Ok(Outcome::of(&Report::default()).with_findings(vec![finding]));
    check_exist(checkpoint, model).map_err(|error| Usage(error.to_string()))?;
    let trace = match GgufTrace::open(checkpoint, model) {
        Ok(trace) => trace,
        Err(error) => return refused(error.into()),
    };
    if let Some(Err(error)) = target.map(|target| files::check_writable(target, Content::Gguf)) {
        return write_failure(error);
    }
    if let Err(interrupted) = with_bar("repairing", |progress| trace.judge(progress)) {
        return refused(interrupted);
    }

    let repair = KeyRepair::of(&trace);
    let outcome = Outcome::of(&Report::of(&repair)).with_findings(repair.findings.clone());
    let mut outcome = outcome.concluding(repair.checks.clone());
    match target {
        Some(target) if !outcome.failed => match repair.write(target) {
            Ok(line) => outcome.lines.push(line),
            Err(error) => outcome = outcome.with_findings(vec![error.into()]),
        },
        _ => {}
    }
    Ok(outcome)
}

impl Report {
    fn of(repair: &KeyRepair) -> Self {
        let change = |(key, value): (&String, &Option<KeyValue>)| Change {
            key: key.clone(),
            from: repair.before.get(key).map(KeyValue::to_string),
            to: value.as_ref().map(KeyValue::to_string),
        };
        Self {
            headline: repair.headline(),
            changes: repair.changes.iter().map(change).collect(),
        }
    }
}

impl Printable for Report {
    fn lines(&self) -> Vec<String> {
        let line = |Change { key, from, to }: &Change| {
            let [from, to] = [from, to].map(|side| side.as_deref().unwrap_or("absent"));
            if from == to {
                format!("  {key}: the checkpoint's {to}")
            } else {
                format!("  {key}: from {from} to {to}")
            }
        };
        let headline = (!self.headline.is_empty()).then(|| self.headline.clone());
        self.changes.iter().map(line).chain(headline).collect()
    }
}
