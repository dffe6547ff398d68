//! The checks that read past a file's structure. `check` and the Findings tab share them.

mod diagnosis;
pub mod examination;
mod gguf;
mod graphs;
mod intent;
mod judgement;
mod load;
mod nonfinite;
mod printout;
mod record;
pub mod rules;
mod shapes;

pub use diagnosis::Check;
pub use load::Loader;

use crate::{
    engine::{
        census::subjects::Subject,
        context::{Cancelled, Progress},
        diagnose::case::Loading,
        open::Opened,
        weights,
    },
    finding::{Checks, Finding, Verdict},
    tensor::counted,
};

#[derive(Default)]
pub struct ContentCheck {
    pub findings: Vec<Finding>,
    pub checks: Checks,
    /// The graphs that ONNX Runtime loaded.
    graphs_loaded: Share,
    /// The floating-point weights and constants whose values were all read.
    weights_read: Share,
    /// The tensors of a record that were compared with their digests.
    tensors_hashed: Share,
    /// What a record holds.
    holds: Vec<String>,
    /// That of the graph which fares worst.
    loading: Loading,
}

/// How much of something was looked at.
#[derive(Clone, Copy, Default)]
struct Share {
    done: usize,
    total: usize,
}

/// A graph, with the component to name in messages. A lone model needs no name.
struct NamedGraph<'a> {
    subject: &'a Subject,
    name: Option<&'a str>,
}

impl Share {
    fn count(&mut self, is_done: bool) {
        if is_done {
            self.done += 1;
        }
        self.total += 1;
    }

    /// `None` if there is nothing of the kind.
    fn phrase(self, verb: &str, noun: &str) -> Option<String> {
        (self.total > 0).then(|| format!("{verb} {} of {}", self.done, counted(self.total, noun)))
    }
}

/// What can be found without loading a graph or reading a tensor.
fn check_quickly(opened: &Opened) -> ContentCheck {
    let mut check = ContentCheck::default();
    // A record is sound or not whatever has become of its models.
    if let Some(record) = &opened.record {
        check.add_findings(Vec::from_iter(record::unfinished(record)));
        return check;
    }
    if let Some(set) = &opened.weights {
        gguf::check(set, &mut check);
    }
    for graph in named_graphs(opened) {
        shapes::check(&graph, &mut check);
    }
    if let Some(pipeline) = &opened.pipeline
        && let Some(request) = pipeline.trial_request()
    {
        // Starting a run reads the tokenizers and the settings, and runs nothing.
        let mut findings = Vec::new();
        let started = pipeline.start(&request, &mut findings);
        findings.extend(started.err());
        check.add_findings(findings);
    }
    check
        .checks
        .unchecked
        .extend(opened.pipeline.iter().flat_map(|pipeline| pipeline.left_unchecked()));
    check
}

fn check_contents(opened: &Opened, progress: &Progress) -> Result<ContentCheck, Cancelled> {
    let mut check = check_quickly(opened);
    if let Some(record) = &opened.record {
        record::check(record, &mut check, progress)?;
    } else if let Some(pipeline) = &opened.pipeline {
        graphs::check(&named_graphs(opened), pipeline.program(), &mut check, progress)?;
        if let Some(lineage) = &opened.lineage {
            check.add_findings(weights::unmatched_weights(pipeline.program(), lineage, progress)?);
        }
    }
    Ok(check)
}

fn named_graphs(opened: &Opened) -> Vec<NamedGraph<'_>> {
    let named = |subject| NamedGraph {
        subject,
        name: opened.pipeline.as_ref().and_then(|pipeline| pipeline.name_in_messages(subject)),
    };
    opened.subjects.iter().map(named).collect()
}

impl NamedGraph<'_> {
    fn named_in(&self, mut finding: Finding) -> Finding {
        if let Some(name) = self.name {
            finding.message = format!("in `{name}`, {}", finding.message);
        }
        finding
    }
}

impl ContentCheck {
    /// Each error is a failed check.
    fn add_findings(&mut self, findings: Vec<Finding>) {
        self.checks.failed += findings.iter().filter(|finding| finding.is_error()).count();
        self.findings.extend(findings);
    }

    fn leave_unchecked(&mut self, what: impl std::fmt::Display, why: impl Into<String>) {
        self.checks.add(what, Verdict::Unchecked(why.into()));
    }

    /// How much was looked at, a phrase for each kind of thing.
    pub fn coverage(&self) -> Vec<String> {
        let phrases = [
            self.graphs_loaded.phrase("ONNX Runtime loaded", "graph"),
            self.weights_read.phrase("read every value of", "floating-point tensor"),
            self.tensors_hashed.phrase("compared the digests of", "recorded tensor"),
        ];
        phrases.into_iter().flatten().collect()
    }
}
