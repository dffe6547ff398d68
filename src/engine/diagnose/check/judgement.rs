//! All that `check` has looked at, gathered into one verdict.

use std::{collections::BTreeMap, path::Path};

use super::{
    check_contents, check_quickly,
    printout::{Node, Summary},
};
use crate::{
    engine::{
        context::{Cancelled, Context},
        diagnose::{Diagnosed, case::Loading},
        open::Opened,
        weights,
    },
    finding::{Checks, Claim, Finding, accepted},
    graph::lineage::Lineage,
    tensor::counted,
};

pub const METADATA_ONLY_REASON: &str = "--metadata-only was given";
const NOT_JUDGED: &str = "the inputs and the answers";
const CLAIM: Claim = Claim { passed: "accepted", failed: "refused" };

#[derive(Default)]
pub struct Judgement {
    pub checks: Checks,
    pub findings: Vec<Finding>,
    /// How much was looked at, a phrase for each kind of thing.
    pub coverage: Vec<String>,
    /// What a record holds.
    holds: Vec<String>,
    pub loading: Loading,
    /// Whether it is something that runs, so that there is more to it than its files.
    pub runs: bool,
    /// If a manifest's files were verified: the verdict on each node, by its id.
    pub nodes: Option<BTreeMap<String, Node>>,
}

impl Judgement {
    /// What opening the path has found is one check.
    pub fn add_structure(&mut self, findings: Vec<Finding>) {
        if accepted(&findings) {
            self.checks.passed += 1;
        }
        self.add_findings(findings);
    }

    pub fn add_findings(&mut self, findings: Vec<Finding>) {
        if !accepted(&findings) {
            self.checks.failed += 1;
        }
        self.findings.extend(findings);
    }

    pub fn skip_contents(&mut self, opened: &Opened) {
        let quick = check_quickly(opened);
        self.checks.unchecked.extend(quick.checks.unchecked);
        self.add_findings(quick.findings);
        self.checks.unchecked.extend(opened.contents_unchecked(METADATA_ONLY_REASON));
        self.checks.unchecked.extend(opened.unverified(METADATA_ONLY_REASON));
    }

    pub fn add_contents(&mut self, opened: &Opened, has_artifacts: bool, context: &Context) -> Result<(), Cancelled> {
        let contents = check_contents(opened, &context.progress)?;
        self.coverage.extend(contents.coverage());
        self.holds.clone_from(&contents.holds);
        self.loading = contents.loading;
        self.runs = opened.runs();
        self.checks.merge(contents.checks);
        self.add_findings(contents.findings);
        if let Some(set) = &opened.weights
            && let Some(format) = set.format()
        {
            let check = weights::check_weights(set, false, &context.progress)?;
            self.coverage.push(format!("{format}: read every value of {}", check.summary()));
            self.checks.merge(check.checks);
            self.add_findings(check.findings);
        }
        if let Some(record) = &opened.record {
            self.coverage
                .push(format!("a record of {}", counted(record.entries.len(), "invocation")));
        }
        match &opened.lineage {
            Some(lineage) if has_artifacts => self.add_artifacts(lineage, &opened.artifacts, context)?,
            Some(_) => self.checks.unchecked.extend(opened.unverified("--artifacts DIR was not given")),
            None => {}
        }
        Ok(())
    }

    fn add_artifacts(&mut self, lineage: &Lineage, folder: &Path, context: &Context) -> Result<(), Cancelled> {
        let verification = weights::verify(lineage, folder, &context.progress)?;
        let mut nodes = BTreeMap::new();
        for (node, verdict) in lineage.manifest().nodes.iter().zip(&verification.verdicts) {
            nodes.entry(node.node_id.to_string()).or_insert_with(|| Node::of(verdict));
        }
        self.nodes = Some(nodes);
        self.coverage.push(verification.summary());
        self.checks.merge(verification.checks(lineage));
        self.add_findings(verification.findings);
        Ok(())
    }

    pub fn conclude(self) -> Diagnosed {
        let headline = self.checks.headline(CLAIM);
        let errors = self.findings.iter().filter(|finding| finding.is_error()).count();
        let summary = Summary {
            accepted: !self.checks.conclusion().is_failure(),
            headline: headline.clone(),
            coverage: self.coverage,
            holds: self.holds,
            nodes: self.nodes,
            not_judged: self.runs.then_some(NOT_JUDGED),
            errors,
            warnings: self.findings.len() - errors,
            first_rule: self.findings.first().map(|finding| finding.rule),
        };
        Diagnosed::judged(headline, self.checks, self.findings, summary)
    }
}
