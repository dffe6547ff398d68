//! What `diagnose` prints after its findings.

use std::path::Path;

use serde_json::{Value, json};

use super::{Causes, Row};
use crate::{
    engine::diagnose::Report,
    finding::{Finding, Printout, Verdict},
};

impl Row {
    fn fields(&self) -> Value {
        let verdict = match self.verdict {
            Verdict::Passed => "passed",
            Verdict::Failed => "failed",
            Verdict::Unchecked(_) => "unchecked",
        };
        json!({"name": self.name, "verdict": verdict, "reason": self.reason})
    }
}

pub fn of_refusal() -> Printout {
    Printout::json_of(&json!({"cause": null, "diagnoses": []}))
}

impl Report for Causes {
    fn printout(&self, path: &Path) -> Printout {
        let mut lines = vec![format!("{}: {}", path.display(), self.headline())];
        lines.extend(self.passed().map(|line| format!("passed: {line}")));
        let fields = json!({
            "headline": self.headline(),
            "cause": self.cause().map(Finding::to_json),
            "diagnoses": Value::from_iter(self.rows.iter().map(Row::fields)),
        });
        Printout { lines, ..Printout::json_of(&fields) }
    }
}
