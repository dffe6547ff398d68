//! All findings in one list: those of opening the files, then those of checking them, then those of the run.

use std::collections::BTreeMap;

use crate::finding::{Finding, Unchecked};

pub struct Findings {
    all: Vec<Finding>,
    /// Where the second and the third part of the list begin.
    checks_start: usize,
    run_start: usize,
    results: BTreeMap<CheckKind, CheckResult>,
}

/// A check's result replaces only that of the last check of its kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckKind {
    Contents,
    /// The values in a weight file, or the files that a manifest describes.
    Bytes,
    /// A trace, a diff or the folds of a census.
    Comparison,
}

pub struct CheckResult {
    /// How much was looked at.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl Findings {
    pub(super) fn new(of_opening: &[Finding]) -> Self {
        let count = of_opening.len();
        Self {
            all: of_opening.to_vec(),
            checks_start: count,
            run_start: count,
            results: BTreeMap::new(),
        }
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    pub fn of_opening(&self) -> &[Finding] {
        &self.all[..self.checks_start]
    }

    /// The index of the run's first finding.
    pub fn run_start(&self) -> usize {
        self.run_start
    }

    pub fn set_of_run(&mut self, findings: Vec<Finding>) {
        self.all.truncate(self.run_start);
        self.all.extend(findings);
    }

    pub fn add_check(&mut self, kind: CheckKind, mut result: CheckResult) {
        let of_run = self.all.split_off(self.run_start);
        // A run says some of the same things as it starts.
        result
            .findings
            .retain(|finding| !of_run.iter().any(|known| known.message == finding.message));
        self.results.insert(kind, result);
        self.all.truncate(self.checks_start);
        self.all
            .extend(self.results.values().flat_map(|result| &result.findings).cloned());
        self.run_start = self.all.len();
        self.all.extend(of_run);
    }

    pub fn has_check(&self, kind: CheckKind) -> bool {
        self.results.contains_key(&kind)
    }

    pub fn checks(&self) -> impl Iterator<Item = &CheckResult> {
        self.results.values()
    }
}
