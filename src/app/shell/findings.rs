//! All findings in one list: a cause that was diagnosed, those of opening the files, those of checking them, and those
//! of the run.

use std::collections::HashSet;

use crate::{
    engine::{
        context::Listing,
        diagnose::{Topic, cause::Diagnose, check::Check},
    },
    finding::{Finding, Unchecked},
};

pub struct Findings {
    all: Vec<Finding>,
    /// Where in `all` the findings of opening begin.
    opening_start: usize,
    /// Where in `all` the findings of the checks begin.
    checks_start: usize,
    /// Where in `all` the findings of the run begin.
    run_start: usize,
    results: Vec<(Topic, CheckResult)>,
}

#[derive(Default)]
pub struct CheckResult {
    /// How much was looked at. It is empty until the check has ended.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub passed: Vec<String>,
    pub unchecked: Vec<Unchecked>,
}

impl CheckResult {
    /// Of a check that could not be carried out.
    pub fn failure(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }
}

/// The diagnosis and the checks of the files come first, whichever ends first. The others stand in the order of their
/// answers.
fn rank(topic: &Topic) -> usize {
    let first = [
        Diagnose::topic_of_cause(),
        Check::contents_topic(),
        Check::bytes_topic(),
    ];
    first.iter().position(|other| other == topic).unwrap_or(first.len())
}

impl Findings {
    pub(super) fn new(of_opening: &[Finding]) -> Self {
        let count = of_opening.len();
        Self {
            all: of_opening.to_vec(),
            opening_start: 0,
            checks_start: count,
            run_start: count,
            results: Vec::new(),
        }
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    pub fn of_opening(&self) -> &[Finding] {
        &self.all[self.opening_start..self.checks_start]
    }

    /// The index of the first finding of opening.
    pub fn opening_start(&self) -> usize {
        self.opening_start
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

    /// Its cause goes before all else, with its consequences, unless opening the files has found that already.
    pub fn add_diagnosis(&mut self, topic: Topic, summary: String, listing: Listing) {
        let Listing { mut findings, passed, unchecked } = listing;
        let known: HashSet<_> = messages(self.of_opening()).cloned().collect();
        let cause = findings.chunk_by(|_, next| next.follows).next().unwrap_or_default();
        let is_new = cause
            .first()
            .is_some_and(|first| first.is_error() && !known.contains(&first.message));
        let lead = if is_new { cause.to_vec() } else { Vec::new() };

        let earlier = std::mem::replace(&mut self.opening_start, lead.len());
        self.all.splice(..earlier, lead);
        self.checks_start = self.checks_start - earlier + self.opening_start;
        self.run_start = self.run_start - earlier + self.opening_start;
        findings.retain(|finding| !known.contains(&finding.message));
        self.add_check(topic, CheckResult { summary, findings, passed, unchecked });
    }

    /// A run says some of the same things as it starts, and a diagnosis repeats other checks. They are listed once.
    fn list_checks(&mut self, of_run: &[Finding]) {
        self.all.truncate(self.checks_start);
        let mut said: HashSet<_> = messages(of_run)
            .chain(messages(&self.all[..self.opening_start]))
            .cloned()
            .collect();
        for (topic, result) in &self.results {
            let unsaid = result.findings.iter().filter(|finding| !said.contains(&finding.message));
            self.all.extend(unsaid.cloned());
            if *topic == Diagnose::topic_of_cause() {
                said.extend(messages(&result.findings).cloned());
            }
        }
        self.run_start = self.all.len();
    }

    pub fn has_check(&self, topic: &Topic) -> bool {
        self.results.iter().any(|(answered, _)| answered == topic)
    }

    /// Whether a diagnosis has come to its end.
    pub fn is_diagnosed(&self) -> bool {
        let mut results = self.results.iter();
        results.any(|(topic, result)| *topic == Diagnose::topic_of_cause() && !result.summary.is_empty())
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
