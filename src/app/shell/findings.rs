//! All findings in one list: those of opening the files, then those of checking them, then those of the run.

use std::collections::HashSet;

use crate::{
    engine::diagnose::{Topic, check::Check},
    finding::{Finding, Unchecked},
};

pub struct Findings {
    all: Vec<Finding>,
    /// Where in `all` the findings of the checks begin.
    checks_start: usize,
    /// Where in `all` the findings of the run begin.
    run_start: usize,
    results: Vec<(Topic, CheckResult)>,
}

#[derive(Default)]
pub struct CheckResult {
    /// How much was looked at.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl CheckResult {
    /// Of a check that could not be carried out.
    pub fn failure(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }
}

/// The checks of the files come first, whichever ends first. The others stand in the order of their answers.
fn rank(topic: &Topic) -> usize {
    let of_files = [Check::contents_topic(), Check::bytes_topic()];
    of_files.iter().position(|other| other == topic).unwrap_or(of_files.len())
}

impl Findings {
    pub(super) fn new(of_opening: &[Finding]) -> Self {
        let count = of_opening.len();
        Self {
            all: of_opening.to_vec(),
            checks_start: count,
            run_start: count,
            results: Vec::new(),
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
        let earlier = self.all.split_off(self.run_start);
        if !messages(&earlier).eq(messages(&findings)) {
            self.list_checks(&findings);
        }
        self.all.extend(findings);
    }

    pub fn add_check(&mut self, topic: Topic, result: CheckResult) {
        self.results.retain(|(earlier, _)| *earlier != topic);
        self.results.push((topic, result));
        self.results.sort_by_key(|(topic, _)| rank(topic));
        let of_run = self.all.split_off(self.run_start);
        self.list_checks(&of_run);
        self.all.extend(of_run);
    }

    /// A run says some of the same things as it starts, and they are listed once.
    fn list_checks(&mut self, of_run: &[Finding]) {
        let said: HashSet<_> = messages(of_run).collect();
        let found = self.results.iter().flat_map(|(_, result)| &result.findings);
        let unsaid = found.filter(|finding| !said.contains(&finding.message));
        self.all.truncate(self.checks_start);
        self.all.extend(unsaid.cloned());
        self.run_start = self.all.len();
    }

    pub fn has_check(&self, topic: &Topic) -> bool {
        self.results.iter().any(|(answered, _)| answered == topic)
    }

    /// The topics of the checks that have made this finding.
    pub fn checks_that_found(&self, finding: &Finding) -> impl Iterator<Item = &Topic> {
        let has_found = |result: &CheckResult| messages(&result.findings).any(|message| *message == finding.message);
        let finders = self.results.iter().filter(move |(_, result)| has_found(result));
        finders.map(|(topic, _)| topic)
    }

    pub fn checks(&self) -> impl Iterator<Item = &CheckResult> {
        self.results.iter().map(|(_, result)| result)
    }
}

fn messages(findings: &[Finding]) -> impl Iterator<Item = &String> {
    findings.iter().map(|finding| &finding.message)
}
