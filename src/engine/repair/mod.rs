//! Writing the float16 or quantised model that works.
//!
//! Both repairs come down to a set of nodes that are kept in full precision. A [`Remedy`] builds the model for any such
//! set, and the `Bench` measures it on a few real invocations. The choice is then verified on all of them.

mod bench;
mod feedback;
mod fitting;
mod float16;
mod quantised;
mod question_error;
pub mod rules;
mod samples;
mod score;
mod verify;
mod whole_run;
mod write;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

pub use bench::Point;
pub use float16::KEEP_FROM;
pub use quantised::Spread;
pub use question_error::QuestionError;
use rules::{REPAIR_CHANNEL, REPAIR_TARGET, RUN_UNNAMED};
pub use score::{Score, Target, decibels};
pub use whole_run::RunOutput;
pub use write::check_writable;

use self::{bench::Bench, samples::Samples, verify::Reference};
use super::{
    pipeline::{PROMPT, Pipeline, Request, open_runnable},
    probe::Call,
    task::Context,
};
use crate::{
    finding::{Checks, Conclusion, Finding, Verdict},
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

    /// Makes the part keep what it needs to reach the aim on its calls, if anything does, and measures that.
    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), Finding>;

    /// The names of the nodes that stay in full precision whatever is chosen.
    fn fixed_nodes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the choice leaves all of the graph in full precision.
    fn leaves_nothing(&self, kept: &Kept) -> bool;

    /// Whether that is a failure, since there was something to gain.
    fn is_futile(&self, _kept: &Kept) -> bool {
        false
    }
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
    held_out: Option<Score>,
    pub source_bytes: u64,
    id: ComponentId,
    /// The component that it has in the reference's pipeline.
    reference_id: ComponentId,
    kept: Kept,
    remedy: Arc<dyn Remedy>,
    /// What a search measures with.
    calls: Arc<Vec<Call>>,
    /// The node whose random numbers keep the graph from the target.
    noise: Option<String>,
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
    reference: Reference,
    warnings: Vec<Finding>,
    checks: Checks,
}

impl Question {
    pub fn answer(self, context: &Context) -> Result<Repair, QuestionError> {
        let pipeline = open_runnable(&self.path, &self.request)?;
        // `--variant` chooses the quantised graphs, and the same folder may hold their reference.
        let mut request = self.request.clone();
        let reference = match &self.reference {
            Some(path) => {
                request = request.without_variant();
                Some(open_runnable(path, &request)?)
            }
            None => None,
        };
        let exact = reference.as_ref().unwrap_or(&pipeline);
        if !self.prompts.is_empty() && !exact.flags().contains(&&PROMPT) {
            return Err(QuestionError::StrayPrompts);
        }

        let exact = exact.clone();
        Ok(self.answer_with(pipeline, exact, &request, context)?)
    }

    /// Converts a pipeline that is open already to float16, by the inputs of one run.
    pub fn float16_of(pipeline: &Arc<dyn Pipeline>, request: &Request, context: &Context) -> Result<Repair, Finding> {
        let question = Self {
            path: pipeline.program().folder.path.clone(),
            reference: None,
            request: request.clone(),
            prompts: Vec::new(),
            min_snr: None,
        };
        question.answer_with(pipeline.clone(), pipeline.clone(), request, context)
    }

    /// `request` is for `exact`, which gives the outputs in full precision.
    fn answer_with(
        self,
        pipeline: Arc<dyn Pipeline>,
        exact: Arc<dyn Pipeline>,
        request: &Request,
        context: &Context,
    ) -> Result<Repair, Finding> {
        let mut repair = Repair {
            target: Target::of(self.min_snr, self.reference.is_some()),
            samples: Samples::of(request, &self.prompts, &exact.program().plan)?,
            question: self,
            parts: Vec::new(),
            run: Vec::new(),
            reference: Reference {
                runs_alike: pipeline.runs_like(&*exact),
                pipeline: exact,
                widened: Vec::new(),
            },
            pipeline,
            warnings: Vec::new(),
            checks: Checks::default(),
        };
        let bench = repair.bench(context);
        if repair.is_quantised() {
            quantised::prepare(&mut repair, &bench)?;
        } else {
            float16::prepare(&mut repair, &bench)?;
        }
        repair.fit(&bench)?;
        Ok(repair)
    }
}

impl Part {
    fn new(component: String, id: ComponentId, remedy: Arc<dyn Remedy>, calls: Vec<Call>) -> Self {
        Self {
            component,
            layers: Arc::default(),
            curve: Vec::new(),
            fitted: Point::default(),
            held_out: None,
            source_bytes: 0,
            id,
            reference_id: id,
            kept: Kept::new(),
            remedy,
            calls: calls.into(),
            noise: None,
        }
    }

    pub fn is_kept(&self, layer: &Layer) -> bool {
        self.kept.contains(&layer.id)
    }

    pub fn kept(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| self.is_kept(layer))
    }

    /// What a converter or a quantiser must leave alone, each name once.
    pub fn nodes_to_exclude(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let names = self
            .kept()
            .flat_map(|layer| layer.nodes.clone())
            .chain(self.remedy.fixed_nodes());
        names.filter(|name| seen.insert(name.clone())).collect()
    }

    /// The figures to report: the worst on any sample.
    pub fn score(&self) -> Score {
        let mut score = self.fitted.score.clone();
        if let Some(held_out) = &self.held_out {
            score.lower_to(held_out);
        }
        score
    }

    /// Measures the nodes that are kept now, on the calls of the search.
    fn settle(&mut self, bench: &Bench) -> Result<(), Finding> {
        self.fitted = bench.load(&*self.remedy, &self.kept)?.measure(&self.calls)?;
        self.curve.push(self.fitted.clone());
        self.curve.sort_by_key(|point| (point.bytes, point.kept));
        self.curve.dedup_by_key(|point| (point.bytes, point.kept));
        Ok(())
    }

    fn miss(&self, target: Target) -> Option<Finding> {
        let score = &self.score();
        if target.is_met(score) {
            return None;
        }
        let is_only_held_out = target.is_met(&self.fitted.score);
        let mut message = format!("`{}` misses the target of {target}", self.component);
        if is_only_held_out {
            message += " on the samples that were held out";
        }
        message += &format!(": {}", score.text(target));
        message.extend(score.place.as_ref().map(|place| format!(", in {place}")));
        let help = match &self.noise {
            Some(node) => Some(format!(
                "{node} draws random numbers, so two runs of the original differ as much; if an input scales the noise, set it to 0"
            )),
            None => {
                is_only_held_out.then(|| "the search saw no input like it; add more samples of that kind".to_owned())
            }
        };
        Some(Finding::error(&REPAIR_TARGET, message).about(&self.component).help(help))
    }

    fn unnamed(&self) -> Option<Finding> {
        let count = self.kept().filter(|layer| layer.nodes.is_empty()).count();
        let message =
            format!("nodes_to_exclude lacks {} of `{}` with no name", counted(count, "layer"), self.component);
        (count > 0).then(|| Finding::warning(&RUN_UNNAMED, message).about(&self.component))
    }

    /// A target for each output as a whole may be met while a small channel is lost.
    fn lost_channel(&self, target: Target) -> Option<Finding> {
        let score = self.score();
        let message = format!("{} of `{}` has only {}", score.worst_channel, self.component, decibels(score.worst_snr));
        let is_lost = target.is_met(&score) && score.worst_snr < target.decibels() / 2.0;
        is_lost.then(|| Finding::warning(&REPAIR_CHANNEL, message).about(&self.component))
    }

    pub fn summary(&self, target: Target) -> String {
        let (score, bytes) = (self.score(), self.fitted.bytes);
        let share = bytes as f64 / self.source_bytes as f64;
        format!("{}; {}, {share:.2}× the size", score.text(target), byte_size(bytes))
    }
}

impl Repair {
    pub fn is_quantised(&self) -> bool {
        self.question.reference.is_some()
    }

    fn bench(&self, context: &Context) -> Bench {
        Bench::new(!self.is_quantised(), context)
    }

    /// With one layer of one part kept if it was not, and released if it was.
    pub fn toggled(&self, part: usize, layer: usize, context: &Context) -> Result<Self, Finding> {
        let bench = self.bench(context);
        let mut changed = self.clone();
        let part = &mut changed.parts[part];
        let node = part.layers[layer].id;
        if !part.kept.remove(&node) {
            part.kept.insert(node);
        }
        part.settle(&bench)?;
        changed.verify(&bench)?;
        Ok(changed)
    }

    fn kept_count(&self) -> usize {
        self.parts.iter().map(|part| part.kept.len()).sum()
    }

    pub fn is_reached(&self) -> bool {
        self.misses().is_empty()
    }

    pub fn checks(&self) -> Checks {
        let mut checks = self.checks.clone();
        if matches!(self.target, Target::EachChannel(_)) {
            checks
                .unchecked
                .extend(self.parts.iter().filter_map(|part| part.fitted.score.thin_channels()));
        }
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
        let unnamed = self.parts.iter().filter_map(Part::unnamed);
        let small = self.parts.iter().filter_map(|part| part.lost_channel(self.target));
        self.warnings
            .iter()
            .cloned()
            .chain(unnamed)
            .chain(small)
            .chain(self.misses())
            .collect()
    }

    /// Each reason why the repair may not be written.
    fn misses(&self) -> Vec<Finding> {
        let target = self.target;
        let mut misses: Vec<_> = self.parts.iter().filter_map(|part| part.miss(target)).collect();
        for output in self.run.iter().filter(|output| output.figure() < target.decibels()) {
            let message = format!("a whole run misses the target of {target}: {output}, {}", output.place);
            misses.push(Finding::error(&REPAIR_TARGET, message).about(&output.name));
        }
        if self.parts.iter().all(|part| part.remedy.is_futile(&part.kept)) {
            let message = format!("the target of {target} is reached only with nothing left in float16");
            misses.push(Finding::error(&REPAIR_TARGET, message));
        }
        misses
    }

    pub fn headline(&self) -> String {
        let count = self.kept_count();
        let mut headline = match (self.is_quantised(), self.is_reached()) {
            (_, false) => format!("the target of {} is not reached", self.target),
            (true, true) if count == 0 => format!("the model reaches {} as it is", self.target),
            (true, true) => format!("restoring {} reaches {}", counted(count, "layer"), self.target),
            (false, true) => format!(
                "float16 reaches {} under emulation, with {} kept in float32",
                self.target,
                counted(count, "node")
            ),
        };
        if self.is_reached() && count > 0 && self.parts.iter().all(|part| part.remedy.leaves_nothing(&part.kept)) {
            headline += ", which leaves all of it in full precision";
        }
        let checks = self.checks();
        if checks.conclusion() == Conclusion::PassedInPart {
            headline += &format!(", but {} could not be made", counted(checks.unchecked.len(), "check"));
        }
        format!("{headline}; {}", self.samples)
    }
}
