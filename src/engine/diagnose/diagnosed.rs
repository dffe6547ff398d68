//! What a diagnosis answers: verdicts, findings, and a report of its own type.

use std::{any::Any, path::Path, sync::Arc};

use super::{DiagnosisError, Topic};
use crate::{
    engine::task::Context,
    finding::{Checks, Finding, Printout},
};

pub struct Diagnosed {
    pub headline: String,
    /// `None` if it only measures, and so neither passes nor fails.
    pub checks: Option<Checks>,
    pub findings: Vec<Finding>,
    /// A line for each file that was written.
    pub written: Vec<String>,
    /// Set if the answer tells two questions apart that were asked alike.
    pub topic: Option<Topic>,
    pub report: Box<dyn Report>,
}

pub trait Report: Any + Send + Sync {
    /// `path` is what the question was about, as the user wrote it.
    fn printout(&self, path: &Path) -> Printout;

    /// Saves what there is to save, such as a bug report, and gives a line about it.
    fn save(&self, _target: &Path, _context: &Context) -> Result<String, DiagnosisError> {
        Err(DiagnosisError::usage("these results have nothing to write"))
    }
}

impl<R: Report> Report for Arc<R> {
    fn printout(&self, path: &Path) -> Printout {
        R::printout(self, path)
    }

    fn save(&self, target: &Path, context: &Context) -> Result<String, DiagnosisError> {
        R::save(self, target, context)
    }
}

impl Diagnosed {
    pub fn measured(headline: String, report: impl Report) -> Self {
        Self {
            headline,
            checks: None,
            findings: Vec::new(),
            written: Vec::new(),
            topic: None,
            report: Box::new(report),
        }
    }

    pub fn judged(headline: String, checks: Checks, findings: Vec<Finding>, report: impl Report) -> Self {
        Self {
            checks: Some(checks),
            findings,
            ..Self::measured(headline, report)
        }
    }

    /// Saves the report. If that fails, the answer still stands, with a finding.
    pub fn save(&mut self, target: &Path, context: &Context) {
        match self.report.save(target, context) {
            Ok(line) => self.written.push(line),
            Err(error) => self.findings.extend(error.into_findings()),
        }
    }
}
