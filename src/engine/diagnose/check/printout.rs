//! What `check` prints.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;

use super::{ContentCheck, judgement::Judgement};
use crate::{
    engine::{diagnose::Report, weights::verdict_word},
    finding::{Finding, Printable, Printout, Verdict},
    tensor::counted,
};

#[derive(Serialize)]
struct Printed<'a> {
    accepted: bool,
    headline: String,
    coverage: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<BTreeMap<&'a str, Node<'a>>>,
    #[serde(skip)]
    path: &'a Path,
    #[serde(skip)]
    findings: &'a [Finding],
}

#[derive(Serialize)]
struct Node<'a> {
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

fn nodes(verdicts: &BTreeMap<String, Verdict>) -> BTreeMap<&str, Node<'_>> {
    let mut nodes = BTreeMap::new();
    for (id, verdict) in verdicts {
        let reason = match verdict {
            Verdict::Unchecked(reason) => Some(&**reason),
            Verdict::Passed | Verdict::Failed => None,
        };
        nodes.insert(&**id, Node { verdict: verdict_word(verdict), reason });
    }
    nodes
}

impl Report for Judgement {
    fn printout(&self, path: &Path) -> Printout {
        Printout::of(&Printed {
            accepted: !self.checks.conclusion().is_failure(),
            headline: self.headline(),
            coverage: &self.coverage,
            nodes: self.nodes.as_ref().map(nodes),
            path,
            findings: &self.findings,
        })
    }
}

impl Report for ContentCheck {
    fn printout(&self, _: &Path) -> Printout {
        Printout { lines: self.coverage(), ..Printout::default() }
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        let errors = self.findings.iter().filter(|finding| finding.is_error()).count();
        let counts = format!("{}, {}", counted(errors, "error"), counted(self.findings.len() - errors, "warning"));
        let mut lines = self.coverage.to_vec();
        lines.push(format!("{}: {} ({counts})", self.path.display(), self.headline));
        if let Some(finding) = self.findings.first() {
            lines.push(format!("`lineage-tui explain {}` says more about that rule.", finding.rule.id));
        }
        lines
    }
}
