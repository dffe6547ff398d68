//! `trace` of an ONNX model. Exporters rename, transpose, pack and quantise weights, so they are matched by content.

mod judge;
mod sources;
mod stored;

use std::{collections::HashSet, path::Path, sync::Arc};

use rayon::prelude::*;
use sources::Sources;

use super::{
    Cancelled, Progress,
    trace::{Grade, open_checkpoint},
};
use crate::{
    finding::{Checks, Claim, Finding, Verdict},
    format::weights::WeightSet,
    graph::operators::{Operators, ValueId},
    tensor::counted,
};

const CLAIM: Claim = Claim {
    passed: "it comes from this checkpoint",
    failed: "it does not pass",
};

#[derive(Clone)]
pub struct TraceInputs {
    pub checkpoint: Arc<WeightSet>,
    pub graph: Arc<Operators>,
}

/// What was found out about one initializer.
pub struct Traced {
    pub value: ValueId,
    pub name: String,
    pub type_name: String,
    /// The checkpoint's tensors, in the order in which they are packed.
    pub sources: Vec<usize>,
    pub transform: String,
    pub grade: Grade,
    pub reason: Option<String>,
    pub relative_error: Option<f64>,
    /// Whether the name of the weight or of its node says that it is from these sources.
    is_named: bool,
}

pub struct GraphTrace {
    pub inputs: TraceInputs,
    /// The worst first.
    pub weights: Vec<Traced>,
    /// The checkpoint's tensors that the graph does not have.
    pub lacking: Vec<usize>,
}

impl Traced {
    /// In decibels.
    pub fn signal_to_noise(&self) -> Option<f64> {
        self.relative_error
            .filter(|&error| error > 0.0)
            .map(|error| -20.0 * error.log10())
    }
}

impl TraceInputs {
    pub fn open(checkpoint: &Path, graph: Arc<Operators>) -> Result<Self, Finding> {
        Ok(Self {
            checkpoint: open_checkpoint(checkpoint)?.into(),
            graph,
        })
    }

    pub fn trace(&self, progress: &Progress) -> Result<GraphTrace, Cancelled> {
        let sources = Sources::new(&self.checkpoint);
        let values = stored::weights(&self.graph);
        progress.expect(values.len() as u64);
        let judge = |value: ValueId| {
            progress.advance(1)?;
            Ok(judge::judge(&self.graph, value, &sources))
        };
        let mut weights = values.into_par_iter().map(judge).collect::<Result<Vec<_>, Cancelled>>()?;
        let error = |weight: &Traced| weight.relative_error.unwrap_or(f64::INFINITY);
        weights.sort_by(|a, b| a.grade.cmp(&b.grade).then(error(b).total_cmp(&error(a))));
        let mut found: HashSet<_> = weights.iter().flat_map(|weight| weight.sources.iter().copied()).collect();
        // An exporter stores equal tensors once.
        for weight in weights
            .iter_mut()
            .filter(|weight| weight.grade >= Grade::Consistent && weight.sources.len() == 1)
        {
            let twins: Vec<_> = sources.twins_of(weight.sources[0]).filter(|&twin| found.insert(twin)).collect();
            weight.sources.extend(twins);
        }
        let lacking = sources.all().filter(|source| !found.contains(source)).collect();
        Ok(GraphTrace { inputs: self.clone(), weights, lacking })
    }
}

impl GraphTrace {
    pub fn source_name(&self, source: usize) -> &str {
        &self.inputs.checkpoint.entry(source).name
    }

    pub fn checks(&self) -> Checks {
        let mut checks = Checks::default();
        for weight in &self.weights {
            let verdict = match weight.grade {
                Grade::Differs | Grade::NoSource => Verdict::Failed,
                Grade::Unchecked => Verdict::Unchecked(weight.reason.clone().unwrap_or_default()),
                Grade::Consistent | Grade::Identical => Verdict::Passed,
            };
            if verdict == Verdict::Passed && !weight.is_named {
                let why = "its source was found by content alone, so a swap with another such tensor would not be seen";
                checks.add(&weight.name, Verdict::Unchecked(why.into()));
            }
            checks.add(&weight.name, verdict);
        }
        for &source in &self.lacking {
            let why =
                "the graph does not have it; another graph of the export may, or it was folded into other weights";
            checks.add(self.source_name(source), Verdict::Unchecked(why.into()));
        }
        checks
    }

    pub fn findings(&self) -> Vec<Finding> {
        let finding = |weight: &Traced| {
            let rule = match weight.grade {
                Grade::Differs => "trace/differs",
                Grade::NoSource => "trace/no-source",
                _ => return None,
            };
            let source = weight
                .sources
                .first()
                .map(|&source| format!(", from `{}`", self.source_name(source)))
                .unwrap_or_default();
            Some(
                Finding::error(rule, format!("`{}`{source}: {}", weight.name, weight.reason.as_ref()?))
                    .about(&weight.name),
            )
        };
        self.weights.iter().filter_map(finding).collect()
    }

    pub fn headline(&self) -> String {
        let counts =
            Grade::ALL.map(|grade| (self.weights.iter().filter(|weight| weight.grade == grade).count(), grade.name()));
        let counts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, name)| format!("{count} {name}"))
            .collect();
        format!(
            "{}: {}; {}",
            counted(self.weights.len(), "weight"),
            counts.join(", "),
            self.checks().headline(CLAIM)
        )
    }
}
