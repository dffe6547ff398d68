//! Writing the float16 or quantised model that works.
//!
//! Both repairs come down to a set of nodes that are kept in full precision. A [`Remedy`] builds the model for any such
//! set, and the `Bench` measures it on real invocations.

mod bench;
mod float16;
mod quantised;
mod samples;
mod score;
mod whole_run;
mod write;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use bench::Point;
pub use quantised::Spread;
pub use score::{Score, Target, decibels};
pub use whole_run::RunOutput;
pub use write::check_writable;

use self::{
    bench::Bench,
    samples::{Calls, Samples},
};
use super::{
    Progress,
    compare::QuestionError,
    open::{self, open_pipeline},
    pipeline::{Extent, Pipeline, Request, VARIANT},
    runtime::{Announce, Settings},
};
use crate::{
    finding::{Checks, Finding, Verdict, accepted},
    format::onnx::{Model, proto::ModelProto},
    graph::{operators::NodeId, workflow::ComponentId},
    tensor::{byte_size, counted},
};

#[derive(Clone)]
pub struct Question {
    pub path: PathBuf,
    /// The float model that it was quantised from. Without one, it is converted to float16.
    pub reference: Option<PathBuf>,
    pub request: Request,
    pub prompts: Vec<String>,
    pub min_snr: Option<f64>,
}

type Kept = BTreeSet<NodeId>;

trait Remedy: Send + Sync {
    /// The model beside which the external data of a built one lie.
    fn source(&self) -> &Model;

    fn build(&self, kept: &Kept) -> Result<ModelProto, Finding>;
}

/// A node, or the few around a quantised operator, that can be kept in full precision.
#[derive(Clone)]
pub struct Layer {
    id: NodeId,
    pub name: String,
    pub op: String,
    pub why: String,
    /// The names that a converter or a quantiser must be given to leave it alone.
    pub nodes: Vec<String>,
    /// What it does to the outputs when it alone is quantised.
    pub damage: Option<Score>,
    pub spread: Option<Spread>,
}

/// The repair of one graph.
#[derive(Clone)]
pub struct Part {
    pub component: String,
    /// Of a quantised graph, the worst first.
    pub layers: Arc<Vec<Layer>>,
    /// Each choice that was measured, the smallest model first.
    pub curve: Vec<Point>,
    /// The present choice, on the samples that it was chosen with.
    pub fitted: Point,
    /// The same on the samples that were held out, if any were.
    pub held_out: Option<Point>,
    pub source_bytes: u64,
    id: ComponentId,
    kept: Kept,
    remedy: Arc<dyn Remedy>,
    calls: Arc<Calls>,
}

#[derive(Clone)]
pub struct Repair {
    pub question: Question,
    pub target: Target,
    pub parts: Vec<Part>,
    /// The outputs of a whole run with the repaired graphs, against those in full precision.
    pub run: Vec<RunOutput>,
    pub samples: Samples,
    pipeline: Arc<dyn Pipeline>,
    warnings: Vec<Finding>,
    checks: Checks,
}

fn open_runnable(path: &Path, request: &Request) -> Result<Arc<dyn Pipeline>, QuestionError> {
    let open::Target::Pipeline(recognised) = open::Target::of(path)? else {
        return Err(QuestionError::NotRunnable(path.into()));
    };
    let pipeline = open_pipeline(&recognised, Extent::Files, request)?.map_err(QuestionError::Refused)?;
    let findings = pipeline.program().findings_for_run();
    if accepted(&findings) {
        Ok(pipeline)
    } else {
        Err(QuestionError::Refused(findings))
    }
}

impl Question {
    pub fn answer(
        self,
        settings: &Settings,
        progress: &Progress,
        announce: &Announce,
    ) -> Result<Repair, QuestionError> {
        let pipeline = open_runnable(&self.path, &self.request)?;
        // `--variant` chooses the quantised graphs, and the same folder may hold their reference.
        let mut request = self.request.clone();
        let reference = match &self.reference {
            Some(path) => {
                request.remove_flag(&VARIANT);
                Some(open_runnable(path, &request)?)
            }
            None => None,
        };
        let exact = reference.as_ref().unwrap_or(&pipeline);
        if !self.prompts.is_empty() && !exact.flags().contains(&&super::pipeline::PROMPT) {
            return Err(QuestionError::StrayPrompts);
        }

        let mut repair = Repair {
            target: Target::of(self.min_snr, reference.is_some()),
            samples: Samples::of(&request, &self.prompts, &exact.program().plan)?,
            question: self,
            parts: Vec::new(),
            run: Vec::new(),
            pipeline: pipeline.clone(),
            warnings: Vec::new(),
            checks: Checks::default(),
        };
        let bench = repair.bench(settings, progress, announce);
        let expected = match &reference {
            Some(reference) => quantised::repair(&mut repair, reference, &bench)?,
            None => float16::repair(&mut repair, &bench)?,
        };
        if repair.is_reached() {
            repair.run = whole_run::compare(&repair, &expected, &bench)?;
        }
        Ok(repair)
    }
}

impl Part {
    pub fn is_kept(&self, layer: &Layer) -> bool {
        self.kept.contains(&layer.id)
    }

    pub fn kept(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| self.is_kept(layer))
    }

    /// The figures to report.
    pub fn result(&self) -> &Point {
        self.held_out.as_ref().unwrap_or(&self.fitted)
    }

    /// Measures the nodes that are kept now.
    fn settle(&mut self, bench: &Bench) -> Result<(), Finding> {
        let mut trial = bench.load(&*self.remedy, &self.kept)?;
        self.fitted = trial.measure(&self.calls.fitting)?;
        self.held_out = if self.calls.held_out.is_empty() {
            None
        } else {
            Some(trial.measure(&self.calls.held_out)?)
        };
        self.curve.push(self.fitted.clone());
        self.curve.sort_by_key(|point| (point.bytes, point.kept));
        self.curve.dedup_by_key(|point| (point.bytes, point.kept));
        Ok(())
    }

    pub fn summary(&self, target: Target) -> String {
        let Point { bytes, score, .. } = self.result();
        let share = *bytes as f64 / self.source_bytes as f64;
        format!("{}; {}, {share:.2}× the size", score.text(target), byte_size(*bytes))
    }
}

impl Repair {
    pub fn is_quantised(&self) -> bool {
        self.question.reference.is_some()
    }

    fn bench<'a>(&self, settings: &Settings, progress: &'a Progress, announce: &'a Announce) -> Bench<'a> {
        Bench::new(settings, !self.is_quantised(), progress, announce)
    }

    /// With one layer of one part kept if it was not, and released if it was.
    pub fn toggled(
        &self,
        part: usize,
        layer: usize,
        settings: &Settings,
        progress: &Progress,
        announce: &Announce,
    ) -> Result<Self, Finding> {
        let mut changed = Self { run: Vec::new(), ..self.clone() };
        let part = &mut changed.parts[part];
        let node = part.layers[layer].id;
        if !part.kept.remove(&node) {
            part.kept.insert(node);
        }
        part.settle(&self.bench(settings, progress, announce))?;
        Ok(changed)
    }

    fn is_reached(&self) -> bool {
        self.parts
            .iter()
            .all(|part| self.target.is_met(&part.fitted.score) && part.result().score.is_finite())
            && self.run.iter().all(RunOutput::is_finite)
    }

    pub fn checks(&self) -> Checks {
        let mut checks = self.checks.clone();
        checks.add(
            "the repair",
            if self.is_reached() {
                Verdict::Passed
            } else {
                Verdict::Failed
            },
        );
        checks
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.warnings.clone();
        for part in &self.parts {
            let missed = |point: &Point, on: &str| {
                format!(
                    "`{}` misses the target of {}{on}: {}",
                    part.component,
                    self.target,
                    point.score.text(self.target)
                )
            };
            if !self.target.is_met(&part.fitted.score) {
                let finding = Finding::error("repair/target", missed(&part.fitted, "")).about(&part.component);
                findings.push(finding.help(self.randomness_in(part)));
            } else if let Some(point) = part.held_out.as_ref().filter(|point| !self.target.is_met(&point.score)) {
                let finding = Finding::error("repair/target", missed(point, " on the samples that were held out"))
                    .about(&part.component);
                findings.push(if point.score.is_finite() {
                    finding.lowered()
                } else {
                    finding
                });
            }
        }
        let broken = self.run.iter().filter(|output| !output.is_finite());
        findings.extend(broken.map(|output| Finding::error("repair/target", format!("in a whole run, {output}"))));
        findings
    }

    fn randomness_in(&self, part: &Part) -> Option<String> {
        let graph = self.pipeline.program().operators(part.id)?.ok()?;
        let &node = graph.order.iter().find(|&&node| graph.nodes[node].is_random)?;
        Some(format!(
            "{} draws random numbers, which count as error; if an input scales the noise, set it to 0",
            graph.title(node)
        ))
    }

    pub fn headline(&self) -> String {
        let count = self.parts.iter().map(|part| part.kept.len()).sum();
        let done = match (self.is_quantised(), self.is_reached()) {
            (_, false) => format!("the target of {} is not reached", self.target),
            (true, true) if count == 0 => format!("the model reaches {} as it is", self.target),
            (true, true) => format!("restoring {} reaches {}", counted(count, "layer"), self.target),
            (false, true) => format!(
                "float16 reaches {} under emulation, with {} kept in float32",
                self.target,
                counted(count, "node")
            ),
        };
        let claim = crate::finding::Claim { passed: &done, failed: &done };
        format!("{}; {}", self.checks().headline(claim), self.samples)
    }
}
