//! The answer of a diagnosis that has no view of its own: its findings, and the lines that it prints.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Results, headline};
use crate::{
    app::{
        Row, Rows, Tone,
        findings_tab::{finding_row, rule_rows},
        shell::Shell,
    },
    engine::{background::jobs::Job, diagnose::Report},
    finding::{Checks, Finding},
};

pub struct PrintedResults {
    headline: String,
    checks: Option<Checks>,
    findings: Vec<Finding>,
    lines: Vec<String>,
    report: Arc<dyn Report>,
}

impl PrintedResults {
    pub fn new(
        headline: String,
        checks: Option<Checks>,
        findings: Vec<Finding>,
        report: Box<dyn Report>,
        path: &Path,
    ) -> Self {
        let mut lines = report.printout(path).lines;
        lines.retain(|line| *line != headline);
        Self {
            headline,
            checks,
            findings,
            lines,
            report: report.into(),
        }
    }

    /// The lines follow the findings.
    fn line(&self, item: usize) -> &str {
        &self.lines[item - self.findings.len()]
    }
}

impl Results for PrintedResults {
    fn titles(&self) -> [&'static str; 2] {
        ["What was found", "In full"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let Some(checks) = &self.checks else {
            return vec![Row::prose(&self.headline, Tone::Plain)];
        };
        let mut rows = vec![headline(self.headline.clone(), checks)];
        rows.extend(super::unchecked_rows(checks));
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.findings.len() + self.lines.len(), |item| match self.findings.get(item) {
            Some(finding) => finding_row(finding),
            None => Row::of(self.line(item), Tone::Plain),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let Some(finding) = self.findings.get(item) else {
            return vec![Row::prose(self.line(item), Tone::Plain)];
        };
        let mut rows = vec![Row::prose(&finding.message, Tone::Strong), Row::blank()];
        rows.extend(rule_rows(finding.rule));
        rows
    }

    fn write(&self, target: PathBuf) -> Option<Job> {
        Some(Job::SaveReport { report: self.report.clone(), target })
    }
}
