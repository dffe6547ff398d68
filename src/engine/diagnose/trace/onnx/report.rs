//! What a trace of an export comes to: a verdict for each stored weight, findings, and one line.

use std::collections::BTreeMap;

use super::{
    inputs::OnnxInputs,
    lacking::{Lack, LackKind},
    mistake::Mistake,
    outcome::{Judged, Match, Outcome},
    recipe::Change,
    sources::{SourceId, Sources},
    uses::Use,
};
use crate::{
    engine::diagnose::trace::{
        Grade,
        rules::{TRACE_DIFFERS, TRACE_LACKING, TRACE_NO_SOURCE, TRACE_WRONG_PARENT},
    },
    finding::{Checks, Claim, Finding, Verdict, listed},
    graph::operators::{Operators, ValueId},
    tensor::counted,
};

pub const BLIND_SPOT: &str = "Only weights are checked: not the operators around them, nor the scales of activations.";

const CLAIM: Claim = Claim {
    passed: "it comes from this checkpoint",
    failed: "it does not pass",
};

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

impl Traced {
    /// One for each constant of the graph that is a weight.
    pub(super) fn all_of(index: usize, judged: &Judged, sources: &Sources) -> Vec<Self> {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (applied, found) in judged.uses.iter().zip(&judged.matches) {
            if let Some(grade) = found.outcome.grade() {
                by_value.entry(applied.route.stored).or_default().push((grade, applied, found));
            }
        }
        let traced = |(value, uses): (ValueId, Vec<(Grade, &Use, &Match)>)| {
            let &(grade, applied, worst) = uses.iter().min_by_key(|(grade, ..)| *grade)?;
            let mut all_sources = Vec::new();
            for source in [worst]
                .into_iter()
                .chain(uses.iter().map(|&(.., found)| found))
                .flat_map(Match::sources)
            {
                if !all_sources.contains(&source) {
                    all_sources.push(source);
                }
            }
            let graph = judged.graph;
            let of_constant = || graph.constant(value).map(|tensor| tensor.dtype().short_name().to_owned());
            let type_name = graph.initializer(value).map(|proto| proto.type_name()).or_else(of_constant);
            Some(Self {
                graph: index,
                value,
                name: graph.values[value].name.to_string(),
                type_name: type_name.unwrap_or_default().to_uppercase(),
                sources: all_sources,
                transform: transform(applied, worst, sources),
                grade,
                reason: worst.outcome.reason(),
                relative_error: worst.relative_error,
                doubt: uses
                    .iter()
                    .find_map(|(.., found)| found.doubt)
                    .filter(|_| worst.outcome.is_pass())
                    .map(|doubt| doubt.to_string()),
                is_foreign: matches!(worst.outcome, Outcome::NoSource | Outcome::Differs(Mistake::Values { .. })),
            })
        };
        by_value.into_iter().filter_map(traced).collect()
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
    if steps.is_empty() {
        "none".into()
    } else {
        steps.join(", ")
    }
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
        let error = |weight: &Traced| weight.relative_error.unwrap_or(f64::INFINITY);
        weights.sort_by(|a, b| a.grade.cmp(&b.grade).then(error(b).total_cmp(&error(a))));
        lacking.sort_by_key(|lack| match lack.kind {
            LackKind::Missing { .. } | LackKind::TiedOutput { .. } => 0,
            LackKind::Unchecked(_) => 1,
            LackKind::LeftOut(_) => 2,
        });
        Self { inputs, weights, lacking }
    }

    pub fn source_name(&self, source: SourceId) -> &str {
        &self.inputs.checkpoint.entry(source.index()).name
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
            let verdict = match weight.grade {
                Grade::Differs | Grade::NoSource => Verdict::Failed,
                Grade::Unchecked => Verdict::Unchecked(weight.reason.clone().unwrap_or_default()),
                Grade::Consistent | Grade::Identical => Verdict::Passed,
            };
            checks.add(&what, verdict);
            if let Some(doubt) = &weight.doubt {
                checks.add(&what, Verdict::Unchecked(doubt.clone()));
            }
        }
        for lack in &self.lacking {
            if let Some(verdict) = lack.verdict() {
                checks.add(self.source_name(lack.source), verdict);
            }
        }
        checks
    }

    pub fn findings(&self) -> Vec<Finding> {
        let wrong_parent = self.wrong_parent();
        let is_wrong_parent = wrong_parent.is_some();
        let failures = self.weights.iter().filter_map(|weight| self.failure(weight));
        let missing = self
            .missing()
            .iter()
            .map(|lack| Finding::error(&TRACE_LACKING, self.describe(lack)).about(self.source_name(lack.source)));
        wrong_parent
            .into_iter()
            .chain(failures.chain(missing).map(|finding| finding.following(is_wrong_parent)))
            .collect()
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

    fn wrong_parent(&self) -> Option<Finding> {
        let foreign = self.weights.iter().filter(|weight| weight.is_foreign).count();
        (foreign > 2 && foreign * 2 > self.weights.len()).then(|| {
            let all = counted(self.weights.len(), "weight");
            let message = format!("this checkpoint is not the export's parent: {foreign} of {all} are off throughout");
            Finding::error(&TRACE_WRONG_PARENT, message)
                .help("look for another revision or a fine-tune of the model".to_owned())
        })
    }

    pub fn headline(&self) -> String {
        let count = |grade| self.weights.iter().filter(|weight| weight.grade == grade).count();
        let counts = Grade::ALL.into_iter().filter(|&grade| count(grade) > 0);
        let counts: Vec<_> = counts.map(|grade| format!("{} {}", count(grade), grade.name())).collect();
        let missing = match self.missing().len() {
            0 => String::new(),
            count => format!("; {count} lacking"),
        };
        let separator = if counts.is_empty() { "" } else { ": " };
        format!(
            "{}{separator}{}{missing}; {}",
            counted(self.weights.len(), "weight"),
            counts.join(", "),
            self.checks().headline(CLAIM)
        )
    }
}
