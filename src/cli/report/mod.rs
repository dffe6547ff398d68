//! What a command has to say, as compiler-style text or as one JSON object.

mod json;
pub mod text;

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use serde_json::{Map, Value};

use crate::{
    engine::{
        diagnose::{Diagnosed, DiagnosisError},
        pipeline::PathError,
    },
    finding::{Checks, Finding, Printable, Printout, Unchecked, accepted, printable},
    format::files::WriteError,
};

/// Wrong usage, or a path that cannot be opened.
pub struct Usage(pub String);

impl Usage {
    pub fn unopenable(path: &Path, why: impl Display) -> Self {
        Self(format!("cannot open {}: {why}", path.display()))
    }
}

impl From<PathError> for Usage {
    fn from(error: PathError) -> Self {
        Self(error.to_string())
    }
}

#[derive(Default)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// What the command did not look at.
    pub unchecked: Vec<Unchecked>,
    pub(super) fields: Map<String, Value>,
    pub lines: Vec<String>,
    /// A line for each file or folder. They follow the other lines.
    pub(super) written: Vec<String>,
    /// Text of our own making, whose tabs and line ends must stay as they are.
    pub verbatim: String,
    pub failed: bool,
    /// Whether the findings are the answer, and so go to standard output in text too.
    pub findings_are_answer: bool,
}

impl Outcome {
    /// Fails if one of them is an error.
    pub fn judged(findings: Vec<Finding>) -> Self {
        Self::default().with_findings(findings)
    }

    pub fn refused(why: impl Into<Finding>) -> Self {
        Self::judged(vec![why.into()])
    }

    pub fn of(printable: &impl Printable) -> Self {
        Self::default().printing(Printout::of(printable))
    }

    pub fn printing(mut self, printout: Printout) -> Self {
        self.fields.extend(printout.fields);
        self.lines.extend(printout.lines);
        self
    }

    /// Takes an answer's text, fields and findings. Its verdicts decide the exit status.
    pub fn with_answer(mut self, diagnosed: Diagnosed, path: &Path) -> Self {
        self = self.printing(diagnosed.report.printout(path)).with_findings(diagnosed.findings);
        if let Some(written) = diagnosed.written {
            self = self.with_written(written);
        }
        // The process is about to end, and freeing a large report piece by piece takes a while.
        std::mem::forget(diagnosed.report);
        match diagnosed.checks {
            Some(checks) => self.concluding(checks),
            None => self,
        }
    }

    /// What was found still stands if a file could not be written, but the command fails.
    pub fn with_written(mut self, written: Result<String, DiagnosisError>) -> Self {
        match written {
            Ok(line) => self.written.push(line),
            Err(error) => return self.with_findings(error.into_findings()),
        }
        self
    }

    /// An error among them fails the command.
    pub fn with_findings(mut self, findings: Vec<Finding>) -> Self {
        self.failed |= !accepted(&findings);
        self.findings.extend(findings);
        self
    }

    /// Takes the exit status and the list of what is unchecked from the verdicts.
    pub fn concluding(mut self, checks: Checks) -> Self {
        self.failed |= checks.conclusion().is_failure();
        self.unchecked.extend(checks.unchecked);
        self
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }
}

/// A target that would destroy something is wrong usage. One that the disk refuses is a finding.
pub fn write_failure(error: WriteError) -> Result<Outcome, Usage> {
    if error.is_wrong_target() {
        Err(Usage(error.to_string()))
    } else {
        Ok(Outcome::refused(error))
    }
}

/// Writes to standard error, which may have been closed.
pub fn tell(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Gives the exit status.
pub fn print(outcome: Result<Outcome, Usage>, as_json: bool, strict: bool) -> i32 {
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(Usage(message)) => {
            tell(&format!("error: {message}"));
            return 2;
        }
    };
    let failed = outcome.failed || (strict && !outcome.unchecked.is_empty());
    let print = if as_json { json::print } else { text::print };
    match print(&outcome) {
        // A reader that has seen enough is no failure of ours.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write the output: {error}"));
            1
        }
        _ => failed.into(),
    }
}
