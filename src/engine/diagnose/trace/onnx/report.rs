//! What a trace of an export comes to: a verdict for each stored weight, findings, and one line.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    inputs::OnnxInputs,
    lacking::{Lack, LackKind},
    mistake::Mistake,
    outcome::{Judged, Match, Outcome},
    recipe::Change,
};
use crate::{
    engine::diagnose::trace::keys::JudgedKey,
    engine::{
        diagnose::trace::{
            Grade, SourceId,
            rules::{TRACE_DIFFERS, TRACE_LACKING, TRACE_NO_SOURCE},
            traced::Traced,
            wording::{Foreign, Wording, left_out_line, listed_steps},
        },
        open::short_name,
    },
    finding::{Checks, Finding, Verdict},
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
pub struct Weight {
    pub traced: Traced,
    /// Its place among the graphs.
    pub graph: usize,
    pub value: ValueId,
    /// The checkpoint's tensors: those that it is packed from, in order, then those that are folded into it.
    pub sources: Vec<SourceId>,
    /// What stays unchecked though its values are right.
    pub doubt: Option<String>,
    /// Whether it speaks against the checkpoint being the parent at all.
    is_foreign: bool,
}

pub struct OnnxTrace {
    pub inputs: OnnxInputs,
    /// The worst first.
    pub weights: Vec<Weight>,
    /// The checkpoint's tensors that the export does not have, the worst first.
    pub lacking: Vec<Lack>,
    /// The files beside the graphs, if their folder was named.
    pub keys: Vec<JudgedKey>,
}

impl Judged<'_> {
    /// One for each constant of the graph that is a weight. `place` is the graph's among the others.
    pub(super) fn weights(&self, place: usize) -> Vec<Weight> {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (index, applied) in self.uses.iter().enumerate() {
            if self.matches[index].outcome.grade().is_some() {
                by_value.entry(applied.route.stored).or_default().push(index);
            }
        }
        by_value.values().filter_map(|uses| self.weight(place, uses)).collect()
    }

    fn weight(&self, place: usize, uses: &[usize]) -> Option<Weight> {
        let graph = self.graph;
        let &worst = uses.iter().min_by_key(|&&index| self.matches[index].outcome.grade())?;
        let Match { outcome, relative_error, .. } = &self.matches[worst];
        let value = self.uses[worst].route.stored;
        let mut sources = Vec::new();
        for source in [worst].iter().chain(uses).flat_map(|&index| self.matches[index].sources()) {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        let of_constant = || graph.constant(value).map(|tensor| tensor.dtype().short_name().to_owned());
        let type_name = graph.initializer(value).map(|proto| proto.type_name()).or_else(of_constant);
        let first_doubt = || uses.iter().find_map(|&index| self.matches[index].doubt);
        let traced = Traced {
            name: self.uses[worst].stored_name(graph).into(),
            file: Some(short_name(&graph.model.path)),
            type_name: type_name.unwrap_or_default().to_uppercase(),
            source: sources.iter().map(|&source| self.sources[source].full_name.into()).collect(),
            transform: self.transform(worst).unwrap_or_default(),
            grade: outcome.grade()?,
            reason: outcome.reason(),
            relative_error: *relative_error,
            damage: None,
            signal_to_noise: relative_error.filter(|&error| error > 0.0).map(|error| -20.0 * error.log10()),
        };
        Some(Weight {
            traced,
            graph: place,
            value,
            sources,
            doubt: outcome.is_pass().then(first_doubt).flatten().map(|doubt| doubt.to_string()),
            is_foreign: matches!(outcome, Outcome::NoSource | Outcome::Differs(Mistake::Values { .. })),
        })
    }

    /// `None` if the use has no recipe.
    fn transform(&self, index: usize) -> Option<String> {
        let recipe = self.matches[index].recipe.as_ref()?;
        let mut steps = recipe.steps(self.sources);
        if recipe.changes.contains(&Change::Transposed) != self.uses[index].is_turned() {
            steps.push("transposed".into());
        }
        steps.extend(self.matches[index].bits.map(|bits| format!("quantised to {bits} bits")));
        Some(listed_steps(&steps))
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
    pub(super) fn new(inputs: OnnxInputs, mut weights: Vec<Weight>, mut lacking: Vec<Lack>) -> Self {
        weights.sort_by(|a, b| a.traced.worst_first(&b.traced));
        lacking.sort_by_key(|lack| match lack.kind {
            LackKind::Missing { .. } | LackKind::TiedOutput { .. } => 0,
            LackKind::Unchecked(_) => 1,
            LackKind::LeftOut(_) => 2,
        });
        Self { inputs, weights, lacking, keys: Vec::new() }
    }

    pub fn checkpoint(&self) -> &Arc<WeightSet> {
        &self.inputs.checkpoint.set
    }

    pub fn source_name(&self, source: SourceId) -> &str {
        self.inputs.checkpoint.name(source)
    }

    /// The place among the weights of a constant of this graph.
    pub fn weight_at(&self, graph: &Operators, value: ValueId) -> Option<usize> {
        let is_in_graph = |weight: &Weight| self.inputs.graphs[weight.graph].model.path == graph.model.path;
        self.weights
            .iter()
            .position(|weight| weight.value == value && is_in_graph(weight))
    }

    /// ` in decoder.onnx`, if there are several graphs.
    fn place(&self, graph: usize) -> String {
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
        left_out_line(&self.left_out())
    }

    pub fn checks(&self) -> Checks {
        let mut checks = Checks::default();
        self.keys.iter().for_each(|key| key.add_to(&mut checks));
        for Weight { traced, graph, doubt, .. } in &self.weights {
            let what = format!("{}{}", traced.name, self.place(*graph));
            let reason = traced.reason.as_deref().unwrap_or_default();
            traced.grade.add_to(&mut checks, &what, reason, doubt.as_deref());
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
        let missing = |lack| Finding::error(&TRACE_LACKING, self.describe(lack)).about(self.source_name(lack.source));
        let of_keys = self.keys.iter().filter_map(JudgedKey::finding);
        WORDING.findings(self.wrong_parent(), failures.chain(self.missing().iter().map(missing)).chain(of_keys))
    }

    pub fn describe(&self, lack: &Lack) -> String {
        let name = self.source_name(lack.source);
        let not_whole = |graph, how| format!("{} is not whole: it {how}", self.inputs.file_name(graph));
        match &lack.kind {
            LackKind::Missing { graph: None } => {
                format!("the export is not whole: no output depends on the checkpoint's `{name}`")
            }
            LackKind::Missing { graph: Some(graph) } => not_whole(
                *graph,
                format!("runs without the checkpoint's `{name}`, which another graph or branch applies"),
            ),
            LackKind::TiedOutput { graph } => {
                not_whole(*graph, format!("gives logits without the output layer that is tied to `{name}`"))
            }
            LackKind::Unchecked(why) => why.clone(),
            LackKind::LeftOut(part) => format!("the export leaves out `{part}`, which is no fault"),
        }
    }

    fn failure(&self, Weight { traced, graph, .. }: &Weight) -> Option<Finding> {
        let rule = match traced.grade {
            Grade::Differs => &TRACE_DIFFERS,
            Grade::NoSource => &TRACE_NO_SOURCE,
            _ => return None,
        };
        let source = traced.source.first().map_or(String::new(), |name| format!(", from `{name}`"));
        let message = format!("`{}`{}{source}: {}", traced.name, self.place(*graph), traced.reason.as_ref()?);
        Some(Finding::error(rule, message).about(&traced.name))
    }

    fn wrong_parent(&self) -> Option<Foreign> {
        let foreign = Foreign::among(self.weights.iter().map(|weight| weight.is_foreign));
        (foreign.count >= FEWEST_FOREIGN && foreign.is_most()).then_some(foreign)
    }

    pub fn headline(&self) -> String {
        let grades: Vec<_> = self.weights.iter().map(|weight| weight.traced.grade).collect();
        WORDING.headline(&grades, self.missing().len(), &self.checks())
    }
}
