//! What `check` prints.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;

use super::ContentCheck;
use crate::{
    engine::{diagnose::Report, weights::verdict_word},
    finding::{Printout, Rule, Verdict},
    tensor::counted,
};

/// What is printed beside the findings. It only counts them, since a manifest may have hundreds of thousands.
#[derive(Serialize)]
pub struct Summary {
    pub accepted: bool,
    pub headline: String,
    pub coverage: Vec<String>,
    /// What a record holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<BTreeMap<String, Node>>,
    /// What `diagnose` would look at besides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_judged: Option<&'static str>,
    #[serde(skip)]
    pub errors: usize,
    #[serde(skip)]
    pub warnings: usize,
    #[serde(skip)]
    pub first_rule: Option<&'static Rule>,
}

#[derive(Serialize)]
pub struct Node {
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Node {
    pub fn of(verdict: &Verdict) -> Self {
        let reason = match verdict {
            Verdict::Unchecked(reason) => Some(reason.clone()),
            Verdict::Passed | Verdict::Failed => None,
        };
        Self { verdict: verdict_word(verdict), reason }
    }
}

impl Report for Summary {
    fn printout(&self, path: &Path) -> Printout {
        let counts = format!("{}, {}", counted(self.errors, "error"), counted(self.warnings, "warning"));
        let mut lines = Vec::new();
        if !self.holds.is_empty() {
            lines.push(format!("{} holds:", path.display()));
            lines.extend(self.holds.iter().map(|phrase| format!("  {phrase}")));
        }
        lines.extend_from_slice(&self.coverage);
        lines.push(format!("{}: {} ({counts})", path.display(), self.headline));
        if let Some(rule) = self.first_rule {
            lines.push(format!("`lineage-tui explain {}` says more about that rule.", rule.id));
        }
        if self.accepted
            && let Some(rest) = self.not_judged
        {
            lines.push(format!("That is of the files alone. `lineage-tui diagnose` judges {rest} too."));
        }
        Printout { lines, ..Printout::json_of(self) }
    }
}

impl Report for ContentCheck {
    fn printout(&self, _: &Path) -> Printout {
        Printout { lines: self.coverage(), ..Printout::default() }
    }
}
