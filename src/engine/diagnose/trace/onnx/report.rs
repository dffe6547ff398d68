//! What a trace of an export comes to: a verdict for each stored weight, findings, and one line.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    inputs::OnnxInputs,
    lacking::{Lack, LackKind},
    mistake::Mistake,
    outcome::{Judged, Match, Outcome},
    recipe::Change,
    sources::Sources,
    uses::Use,
};
use crate::{
    engine::diagnose::trace::{
        Grade, SourceId,
        grade::worst_first,
        rules::{TRACE_DIFFERS, TRACE_LACKING, TRACE_NO_SOURCE},
        wording::{Foreign, Wording, listed_steps},
    },
    finding::{Checks, Finding, Verdict, listed},
    format::weights::WeightSet,
    graph::operators::{Operators, ValueId},
};

pub const BLIND_SPOT: &str = "Only weights are checked: not the operators around them, nor the scales of activations.";

const WORDING: Wording = Wording {
    model: "export",
    unit: "weight",
    passed: "it comes from this checkpoint",
};
/// Fewer weights than this that are off throughout are faults of their own, even in a tiny model.
const FEWEST_FOREIGN: usize = 3;

/// What was found out about one stored weight: the worst of its uses.
pub struct Traced {
    /// Its place among the graphs.
    pub graph: usize,
    pub value: ValueId,
    pub name: String,
    pub type_name: String,
    /// The checkpoint's tensors: those that it is packed from, in order, then those that are folded into it.
    pub sources: Vec<SourceId>,
    pub transform: String,
    pub grade: Grade,
    pub reason: Option<String>,
    pub relative_error: Option<f64>,
    /// What stays unchecked though its values are right.
    pub doubt: Option<String>,
    /// Whether it speaks against the checkpoint being the parent at all.
    is_foreign: bool,
}

pub struct OnnxTrace {
    pub inputs: OnnxInputs,
    /// The worst first.
    pub weights: Vec<Traced>,
    /// The checkpoint's tensors that the export does not have, the worst first.
    pub lacking: Vec<Lack>,
}

/// A use that counts as one of a weight.
struct Graded<'a> {
    grade: Grade,
    applied: &'a Use,
    found: &'a Match,
}

impl Traced {
    /// One for each constant of the graph that is a weight.
    pub(super) fn all_of(index: usize, judged: &Judged, sources: &Sources) -> Vec<Self> {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (applied, found) in judged.uses.iter().zip(&judged.matches) {
            if let Some(grade) = found.outcome.grade() {
                by_value
                    .entry(applied.route.stored)
                    .or_default()
                    .push(Graded { grade, applied, found });
            }
        }
        by_value
            .values()
            .filter_map(|uses| Self::of_uses(index, judged.graph, uses, sources))
            .collect()
    }

    fn of_uses(index: usize, graph: &Operators, uses: &[Graded], sources: &Sources) -> Option<Self> {
        let worst = uses.iter().min_by_key(|graded| graded.grade)?;
        let outcome = &worst.found.outcome;
        let value = worst.applied.route.stored;
        let mut all_sources = Vec::new();
        for source in [worst].into_iter().chain(uses).flat_map(|graded| graded.found.sources()) {
            if !all_sources.contains(&source) {
                all_sources.push(source);
            }
        }
        let of_constant = || graph.constant(value).map(|tensor| tensor.dtype().short_name().to_owned());
        let type_name = graph.initializer(value).map(|proto| proto.type_name()).or_else(of_constant);
        let doubt = if outcome.is_pass() {
            uses.iter().find_map(|graded| graded.found.doubt)
        } else {
            None
        };
        Some(Self {
            graph: index,
            value,
            name: worst.applied.stored_name(graph).into(),
            type_name: type_name.unwrap_or_default().to_uppercase(),
            sources: all_sources,
            transform: transform(worst.applied, worst.found, sources),
            grade: worst.grade,
            reason: outcome.reason(),
            relative_error: worst.found.relative_error,
            doubt: doubt.map(|doubt| doubt.to_string()),
            is_foreign: matches!(outcome, Outcome::NoSource | Outcome::Differs(Mistake::Values { .. })),
        })
    }

    /// In decibels.
    pub fn signal_to_noise(&self) -> Option<f64> {
        self.relative_error
            .filter(|&error| error > 0.0)
            .map(|error| -20.0 * error.log10())
    }
}

fn transform(applied: &Use, found: &Match, sources: &Sources) -> String {
    let Some(recipe) = &found.recipe else {
        return String::new();
    };
    let mut steps = recipe.steps(sources);
    if recipe.changes.contains(&Change::Transposed) != applied.is_turned() {
        steps.push("transposed".into());
    }
    steps.extend(found.bits.map(|bits| format!("quantised to {bits} bits")));
    listed_steps(&steps)
}

impl Lack {
    /// `None` for a part that is left out, which is neither checked nor meant to be.
    pub fn verdict(&self) -> Option<Verdict> {
        match &self.kind {
            LackKind::Missing { .. } | LackKind::TiedOutput { .. } => Some(Verdict::Failed),
            LackKind::Unchecked(why) => Some(Verdict::Unchecked(why.clone())),
            LackKind::LeftOut(_) => None,
        }
    }
}

impl OnnxTrace {
    pub(super) fn new(inputs: OnnxInputs, mut weights: Vec<Traced>, mut lacking: Vec<Lack>) -> Self {
        weights.sort_by(|a, b| worst_first((a.grade, a.relative_error), (b.grade, b.relative_error)));
        lacking.sort_by_key(|lack| match lack.kind {
            LackKind::Missing { .. } | LackKind::TiedOutput { .. } => 0,
            LackKind::Unchecked(_) => 1,
            LackKind::LeftOut(_) => 2,
        });
        Self { inputs, weights, lacking }
    }

    pub fn checkpoint(&self) -> &Arc<WeightSet> {
        &self.inputs.checkpoint.set
    }

    pub fn source_name(&self, source: SourceId) -> &str {
        self.inputs.checkpoint.name(source)
    }

    /// The place among the weights of a constant of this graph.
    pub fn weight_at(&self, graph: &Operators, value: ValueId) -> Option<usize> {
        let is_in_graph = |weight: &Traced| self.inputs.graphs[weight.graph].model.path == graph.model.path;
        self.weights
            .iter()
            .position(|weight| weight.value == value && is_in_graph(weight))
    }

    /// ` in decoder.onnx`, if there are several graphs.
    pub fn place(&self, graph: usize) -> String {
        if self.inputs.graphs.len() > 1 {
            format!(" in {}", self.inputs.file_name(graph))
        } else {
            String::new()
        }
    }

    /// What the export lacks and should have.
    pub fn missing(&self) -> &[Lack] {
        &self.lacking[..self.lacking.partition_point(|lack| lack.verdict() == Some(Verdict::Failed))]
    }

    /// The parts of the checkpoint that the export plainly does without.
    pub fn left_out(&self) -> Vec<&str> {
        let parts = self.lacking.iter().filter_map(|lack| match &lack.kind {
            LackKind::LeftOut(part) => Some(&**part),
            _ => None,
        });
        let mut parts: Vec<_> = parts.collect();
        parts.sort_unstable();
        parts.dedup();
        parts
    }

    /// `None` if nothing is left out.
    pub fn left_out_line(&self) -> Option<String> {
        let parts = self.left_out();
        (!parts.is_empty()).then(|| format!("left out of the export: {}", listed(parts)))
    }

    pub fn checks(&self) -> Checks {
        let mut checks = Checks::default();
        for weight in &self.weights {
            let what = format!("{}{}", weight.name, self.place(weight.graph));
            let reason = weight.reason.as_deref().unwrap_or_default();
            weight.grade.add_to(&mut checks, &what, reason, weight.doubt.as_deref());
        }
        for lack in &self.lacking {
            if let Some(verdict) = lack.verdict() {
                checks.add(self.source_name(lack.source), verdict);
            }
        }
        checks
    }

    pub fn findings(&self) -> Vec<Finding> {
        let failures = self.weights.iter().filter_map(|weight| self.failure(weight));
        let missing = self
            .missing()
            .iter()
            .map(|lack| Finding::error(&TRACE_LACKING, self.describe(lack)).about(self.source_name(lack.source)));
        WORDING.findings(self.wrong_parent(), failures.chain(missing))
    }

    pub fn describe(&self, lack: &Lack) -> String {
        let name = self.source_name(lack.source);
        match &lack.kind {
            LackKind::Missing { graph: None } => {
                format!("the export is not whole: no output depends on the checkpoint's `{name}`")
            }
            LackKind::Missing { graph: Some(graph) } => format!(
                "{} is not whole: it runs without the checkpoint's `{name}`, which another graph or branch applies",
                self.inputs.file_name(*graph)
            ),
            LackKind::TiedOutput { graph } => format!(
                "{} is not whole: it gives logits without the output layer that is tied to `{name}`",
                self.inputs.file_name(*graph)
            ),
            LackKind::Unchecked(why) => why.clone(),
            LackKind::LeftOut(part) => format!("the export leaves out `{part}`, which is no fault"),
        }
    }

    fn failure(&self, weight: &Traced) -> Option<Finding> {
        let rule = match weight.grade {
            Grade::Differs => &TRACE_DIFFERS,
            Grade::NoSource => &TRACE_NO_SOURCE,
            _ => return None,
        };
        let source = weight
            .sources
            .first()
            .map(|&source| format!(", from `{}`", self.source_name(source)))
            .unwrap_or_default();
        let message = format!("`{}`{}{source}: {}", weight.name, self.place(weight.graph), weight.reason.as_ref()?);
        Some(Finding::error(rule, message).about(&weight.name))
    }

    fn wrong_parent(&self) -> Option<Foreign> {
        let foreign = Foreign::among(self.weights.iter().map(|weight| weight.is_foreign));
        (foreign.count >= FEWEST_FOREIGN && foreign.is_most()).then_some(foreign)
    }

    pub fn headline(&self) -> String {
        let grades: Vec<_> = self.weights.iter().map(|weight| weight.grade).collect();
        WORDING.headline(&grades, self.missing().len(), &self.checks())
    }
}
