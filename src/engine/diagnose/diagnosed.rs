//! What a diagnosis answers: verdicts, findings, and a report of its own type.

use std::{any::Any, path::Path, sync::Arc};

use super::{DiagnosisError, Topic};
use crate::{
    engine::context::Context,
    finding::{Checks, Finding, Printout},
};

pub struct Diagnosed {
    pub headline: String,
    /// `None` if it only measures, and so neither passes nor fails.
    pub checks: Option<Checks>,
    pub findings: Vec<Finding>,
    /// If a file was asked for: a line about it, or why it was not written.
    pub written: Option<Result<String, DiagnosisError>>,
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
            written: None,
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

    pub fn save(&mut self, target: &Path, context: &Context) {
        self.written = Some(self.report.save(target, context));
    }
}
