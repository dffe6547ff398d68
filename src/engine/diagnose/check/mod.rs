//! The checks that read past a file's structure. `check` and the Findings tab share them.

mod diagnosis;
mod graphs;
mod intent;
mod judgement;
mod load;
mod nonfinite;
mod printout;
mod record;
pub mod rules;
mod shapes;

use std::sync::Arc;

pub use diagnosis::Check;
pub use load::Loader;

use crate::{
    engine::{
        census::subjects::Subject,
        open::Opened,
        pipeline::Pipeline,
        task::{Cancelled, Context},
        weights,
    },
    finding::{Checks, Finding, Verdict},
    format::record::Record,
    graph::lineage::Lineage,
    tensor::counted,
};

/// What a path holds, once its structure has been read.
#[derive(Clone)]
pub struct Contents {
    pub pipeline: Option<Arc<dyn Pipeline>>,
    pub graphs: Vec<Subject>,
    pub lineage: Option<Arc<Lineage>>,
    pub record: Option<Arc<Record>>,
}

#[derive(Default)]
pub struct ContentCheck {
    pub findings: Vec<Finding>,
    pub checks: Checks,
    /// The graphs that ONNX Runtime loaded.
    pub graphs_loaded: Share,
    /// The floating-point weights and constants whose values were all read.
    pub weights_read: Share,
    /// The tensors of a record that were compared with their digests.
    pub tensors_hashed: Share,
}

/// How much of something was looked at.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Share {
    pub done: usize,
    pub total: usize,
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

impl Contents {
    pub fn of(opened: &Opened) -> Self {
        let lineage = opened.lineage.clone();
        match &opened.record {
            // A record is sound or not whatever has become of its models.
            Some(record) => Self {
                pipeline: None,
                graphs: Vec::new(),
                lineage,
                record: Some(record.clone()),
            },
            None => Self {
                pipeline: opened.pipeline.clone(),
                graphs: opened.subjects.clone(),
                lineage,
                record: None,
            },
        }
    }

    /// What can be found without loading a graph or reading a tensor.
    pub fn check_quickly(&self) -> ContentCheck {
        let mut check = ContentCheck::default();
        for graph in self.named_graphs() {
            shapes::check(&graph, &mut check);
        }
        let mut findings = Vec::new();
        if let Some(pipeline) = &self.pipeline
            && let Some(request) = pipeline.trial_request()
        {
            // Starting a run reads the tokenizers and the settings, and runs nothing.
            let started = pipeline.start(&request, &mut findings);
            findings.extend(started.err());
        }
        findings.extend(self.record.as_deref().and_then(record::unfinished));
        check.add_findings(findings);
        check
    }

    pub fn check(&self, context: &Context) -> Result<ContentCheck, Cancelled> {
        let progress = &context.progress;
        let mut check = self.check_quickly();
        if let Some(pipeline) = &self.pipeline {
            graphs::check(&self.named_graphs(), pipeline.program(), &mut check, progress)?;
            if let Some(lineage) = &self.lineage {
                check.add_findings(weights::unmatched_weights(pipeline.program(), lineage, progress)?);
            }
        }
        if let Some(record) = &self.record {
            record::check(record, &mut check, progress)?;
        }
        Ok(check)
    }

    fn named_graphs(&self) -> Vec<NamedGraph<'_>> {
        let named = |subject| NamedGraph {
            subject,
            name: self.pipeline.as_ref().and_then(|pipeline| pipeline.name_in_messages(subject)),
        };
        self.graphs.iter().map(named).collect()
    }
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
