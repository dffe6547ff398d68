//! `check`

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{CommandResult, Outcome, args::Check, progress::with_bar, report};
use crate::{
    engine::{
        open::Opened,
        pipeline::Target,
        task::{Cancelled, Context, Progress, Settings},
        weights::{self, verdict_word},
    },
    finding::{Checks, Claim, Finding, Unchecked, Verdict, accepted},
    graph::lineage::Lineage,
    tensor::counted,
};

const CLAIM: Claim = Claim { passed: "accepted", failed: "refused" };
const METADATA_ONLY: &str = "--metadata-only was given";

#[derive(Default, Serialize)]
struct Report {
    accepted: bool,
    headline: String,
    /// How much was looked at, a phrase for each kind of thing.
    coverage: Vec<String>,
    /// By the id of a manifest's node.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<BTreeMap<String, NodeReport>>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    findings: Vec<Finding>,
    #[serde(skip)]
    checks: Checks,
}

#[derive(Serialize)]
struct NodeReport {
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn check(arguments: &Check) -> CommandResult {
    let mut report = Report { path: arguments.path.clone(), ..Report::default() };
    if let Some(findings) = metadata_findings(arguments)? {
        report.add_structure(findings);
        report
            .checks
            .unchecked
            .push(Unchecked::new("the files that the metadata names", METADATA_ONLY));
    } else {
        let mut opened = arguments.lineage.opener(&arguments.path, arguments.variant.request()).open()?;
        report.add_structure(std::mem::take(&mut opened.findings));
        if arguments.metadata_only {
            report.skip_contents(&opened);
        } else {
            let read = with_bar("checking", |progress| report.add_contents(&opened, arguments, progress));
            report.add_findings(Vec::from_iter(read.err()));
        }
        // The process is about to end, and freeing a large manifest piece by piece takes a while.
        std::mem::forget(opened);
    }
    report.accepted = !report.checks.conclusion().is_failure();
    report.headline = report.checks.headline(CLAIM);
    let outcome = Outcome { findings_are_answer: true, ..Outcome::of(&report) };
    Ok(Outcome { findings: report.findings, ..outcome }.concluding(report.checks))
}

/// With `--metadata-only`, those of a workflow file alone.
fn metadata_findings(arguments: &Check) -> Result<Option<Vec<Finding>>, super::Usage> {
    if arguments.metadata_only
        && let Target::Pipeline(recognised) = Target::of(&arguments.path)?
    {
        return Ok(recognised.metadata()?.map(|metadata| metadata.findings));
    }
    Ok(None)
}

impl Report {
    /// What opening the path has found is one check.
    fn add_structure(&mut self, findings: Vec<Finding>) {
        self.checks.passed += usize::from(accepted(&findings));
        self.add_findings(findings);
    }

    fn add_findings(&mut self, findings: Vec<Finding>) {
        self.checks.failed += usize::from(!accepted(&findings));
        self.findings.extend(findings);
    }

    fn skip_contents(&mut self, opened: &Opened) {
        let quick = opened.contents().check_quickly();
        self.checks.unchecked.extend(quick.checks.unchecked);
        self.add_findings(quick.findings);
        self.checks.unchecked.extend(opened.contents_unchecked(METADATA_ONLY));
        self.checks.unchecked.extend(opened.unverified(METADATA_ONLY));
    }

    fn add_contents(&mut self, opened: &Opened, arguments: &Check, progress: &Progress) -> Result<(), Cancelled> {
        let contents = opened
            .contents()
            .check(&Context::silent(Settings::default(), progress.clone()))?;
        self.coverage.extend(contents.coverage());
        self.checks.merge(contents.checks);
        self.add_findings(contents.findings);
        if let Some(set) = &opened.weights
            && let Some(format) = set.format()
        {
            let check = weights::check_weights(set, false, progress)?;
            self.coverage.push(format!("{format}: read every value of {}", check.summary()));
            self.checks.merge(check.checks);
            self.add_findings(check.findings);
        }
        if let Some(record) = &opened.record {
            self.coverage
                .push(format!("a record of {}", counted(record.entries.len(), "invocation")));
        }
        match &opened.lineage {
            Some(lineage) if arguments.lineage.artifacts.is_some() => {
                self.add_artifacts(lineage, &opened.artifacts, progress)?
            }
            Some(_) => self.checks.unchecked.extend(opened.unverified("--artifacts DIR was not given")),
            None => {}
        }
        Ok(())
    }

    fn add_artifacts(&mut self, lineage: &Lineage, folder: &Path, progress: &Progress) -> Result<(), Cancelled> {
        let verification = weights::verify(lineage, folder, progress)?;
        let mut nodes = BTreeMap::new();
        for (node, verdict) in lineage.manifest().nodes.iter().zip(&verification.verdicts) {
            nodes.entry(node.node_id.to_string()).or_insert_with(|| NodeReport::of(verdict));
        }
        self.nodes = Some(nodes);
        self.coverage.push(verification.summary());
        self.checks.merge(verification.checks(lineage));
        self.add_findings(verification.findings);
        Ok(())
    }
}

impl report::Report for Report {
    fn lines(&self) -> Vec<String> {
        let errors = self.findings.iter().filter(|finding| finding.is_error()).count();
        let counts = format!("{}, {}", counted(errors, "error"), counted(self.findings.len() - errors, "warning"));
        let mut lines = self.coverage.clone();
        lines.push(format!("{}: {} ({counts})", self.path.display(), self.headline));
        if let Some(finding) = self.findings.first() {
            lines.push(format!("`lineage-tui explain {}` says more about that rule.", finding.rule.id));
        }
        lines
    }
}

impl NodeReport {
    fn of(verdict: &Verdict) -> Self {
        let reason = if let Verdict::Unchecked(reason) = verdict {
            Some(reason.clone())
        } else {
            None
        };
        Self { verdict: verdict_word(verdict), reason }
    }
}
