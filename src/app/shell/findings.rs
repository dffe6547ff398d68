//! All findings in one list: those of opening the files, then those of checking them, then those of the run.

use std::{
    collections::HashSet,
    path::{self, PathBuf},
};

use crate::{
    engine::{jobs::Job, pipeline::Request, repair},
    finding::{Finding, Unchecked},
};

pub struct Findings {
    all: Vec<Finding>,
    /// Where the second and the third part of the list begin.
    checks_start: usize,
    run_start: usize,
    results: Vec<(Check, CheckResult)>,
}

/// What was asked. A result replaces only an earlier answer to the same question.
#[derive(Clone, PartialEq)]
pub enum Check {
    Contents,
    /// The values in a weight file, or the files that a manifest describes.
    Bytes,
    /// The GGUF that is open, against its checkpoint.
    Trace,
    GraphTrace {
        checkpoint: PathBuf,
        graphs: Vec<PathBuf>,
    },
    Folds {
        graph: PathBuf,
    },
    Diff {
        other: PathBuf,
        request: Request,
    },
    /// A fork or a new prompt gives the same call other inputs, so what was found tells two questions apart.
    Bisect {
        compared: Vec<String>,
        headline: String,
    },
    Repair {
        reference: Option<PathBuf>,
        request: Request,
        min_snr: Option<f64>,
    },
    Cache {
        tokens: Vec<String>,
    },
    Headroom {
        request: Request,
    },
    Panic {
        message: String,
    },
    /// Work that gives no verdict, or whose answer says what was asked.
    Unnamed,
}

pub struct CheckResult {
    /// How much was looked at.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl CheckResult {
    /// Of a check that could not be carried out.
    pub fn failure(findings: Vec<Finding>) -> Self {
        Self {
            summary: String::new(),
            findings,
            unchecked: Vec::new(),
        }
    }
}

impl Check {
    pub fn of(job: &Job) -> Self {
        match job {
            Job::CheckContents(_) => Self::Contents,
            Job::CheckFile(_) | Job::VerifyManifest { .. } => Self::Bytes,
            Job::Trace(_) => Self::Trace,
            Job::TraceGraph { checkpoint, graphs } => Self::GraphTrace {
                checkpoint: path::absolute(checkpoint).unwrap_or_default(),
                graphs: graphs.iter().map(|graph| graph.model.path.clone()).collect(),
            },
            Job::VerifyFolds(reading) => Self::Folds { graph: reading.census.graph.model.path.clone() },
            Job::Compare { question, .. } => Self::Diff {
                other: path::absolute(&question.b).unwrap_or_default(),
                request: question.request.clone(),
            },
            Job::Repair(question) => Self::of_repair(question),
            Job::Toggle { repair, .. } => Self::of_repair(&repair.question),
            _ => Self::Unnamed,
        }
    }

    fn of_repair(question: &repair::Question) -> Self {
        Self::Repair {
            reference: question.reference.clone(),
            request: question.request.clone(),
            min_snr: question.min_snr,
        }
    }

    /// The question, for one that can be asked of more than one thing.
    pub fn title(&self) -> Option<String> {
        let on = |request: &Request| match request.to_string() {
            flags if flags.is_empty() => flags,
            flags => format!(", on {flags}"),
        };
        Some(match self {
            Self::GraphTrace { checkpoint, .. } => format!("the trace from {}", checkpoint.display()),
            Self::Folds { graph } => format!("verifying the folds of {}, as it was pinned then", graph.display()),
            Self::Diff { other, request } => format!("the diff with {}{}", other.display(), on(request)),
            Self::Bisect { .. } => "bisecting, on the inputs that the call had then".into(),
            Self::Repair { request, .. } => format!("the repair{}", on(request)),
            Self::Headroom { request } => format!("measuring the headroom{}", on(request)),
            Self::Cache { tokens } => {
                format!("checking the cache, on the text {:.200}", format!("{:?}", tokens.concat()))
            }
            Self::Contents | Self::Bytes | Self::Trace | Self::Panic { .. } | Self::Unnamed => return None,
        })
    }

    /// The checks of the files come first, whichever ends first. The others stand in the order of their answers.
    fn rank(&self) -> u8 {
        match self {
            Self::Contents => 0,
            Self::Bytes => 1,
            _ => 2,
        }
    }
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

    pub fn add_check(&mut self, check: Check, result: CheckResult) {
        self.results.retain(|(earlier, _)| *earlier != check);
        self.results.push((check, result));
        self.results.sort_by_key(|(check, _)| check.rank());
        let of_run = self.all.split_off(self.run_start);
        self.list_checks(&of_run);
        self.all.extend(of_run);
    }

    /// A run says some of the same things as it starts, and they are listed once.
    fn list_checks(&mut self, of_run: &[Finding]) {
        let said: HashSet<_> = messages(of_run).collect();
        let found = self.results.iter().flat_map(|(_, result)| &result.findings);
        self.all.truncate(self.checks_start);
        self.all
            .extend(found.filter(|finding| !said.contains(&finding.message)).cloned());
        self.run_start = self.all.len();
    }

    pub fn has_check(&self, check: &Check) -> bool {
        self.results.iter().any(|(answered, _)| answered == check)
    }

    /// Those that have made this finding.
    pub fn checks_that_found(&self, finding: &Finding) -> impl Iterator<Item = &Check> {
        let has_found = |result: &CheckResult| messages(&result.findings).any(|message| *message == finding.message);
        self.results
            .iter()
            .filter(move |(_, result)| has_found(result))
            .map(|(check, _)| check)
    }

    pub fn checks(&self) -> impl Iterator<Item = &CheckResult> {
        self.results.iter().map(|(_, result)| result)
    }
}

fn messages(findings: &[Finding]) -> impl Iterator<Item = &String> {
    findings.iter().map(|finding| &finding.message)
}
