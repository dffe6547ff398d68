//! Whether the difference between two language models is what their types of number usually cost.
//!
//! The KL cannot say so alone: a wrong rope base costs less than a sound Q4_K. So the hyperparameters must agree too,
//! and no block may add more than its own type explains.

use super::{
    blocks::{self, BlocksError, StageGap},
    rules::{DIFF_HYPERPARAMETER, DIFF_PARTS},
};
use crate::{
    engine::pipeline::{Makeup, Precision, ROPE_BASE, Stated},
    finding::{Finding, Unchecked},
    tensor::{brief, compare::tolerance::llama, percent},
};

pub struct Cost {
    /// Empty if the blocks could not be compared.
    pub stages: Vec<StageGap>,
    /// The coarsest on either side.
    pub precision: Precision,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    mean_kl: f64,
}

impl Cost {
    /// `makeups` are A's and B's.
    pub fn weigh([a, b]: [&Makeup; 2], stages: Result<Vec<StageGap>, BlocksError>, mean_kl: f64) -> Self {
        let mut cost = Self {
            stages: Vec::new(),
            precision: a.coarsest().coarser(b.coarsest()),
            findings: Vec::new(),
            unchecked: Vec::new(),
            mean_kl,
        };
        cost.compare_hyperparameters(a, b);
        match stages {
            Ok(stages) => cost.stages = stages,
            Err(why) => cost.unchecked.push(Unchecked::new("the blocks", why.to_string())),
        }
        if let Some(coarse) = cost.stages.iter().find(|gap| gap.is_too_coarse()) {
            let why = format!("a sound block of {} may be as far off as a damaged one", coarse.precision.name);
            cost.unchecked.push(Unchecked::new("the blocks", why));
        }
        cost.findings.extend(cost.culprit().map(finding));
        cost
    }

    fn compare_hyperparameters(&mut self, a: &Makeup, b: &Makeup) {
        for (name, of_a) in &a.hyperparameters {
            if let Some(of_b) = b.hyperparameters.get(name).filter(|of_b| !is_same(of_a, of_b)) {
                let message = format!(
                    "the models were given different numbers: A has {} for `{}`, and B has {} for `{}`",
                    of_a.value, of_a.key, of_b.value, of_b.key
                );
                let subject = if b.states_all { &of_b.key } else { &of_a.key };
                let help = "`trace CHECKPOINT MODEL` says which is right".to_owned();
                self.findings
                    .push(Finding::error(&DIFF_HYPERPARAMETER, message).about(subject).help(help));
            }
        }
        // In floats, the blocks show whatever a key does.
        if self.precision.error < llama::HIDES_POSITIONS {
            return;
        }
        for (own, other, other_side) in [(a, b, "B"), (b, a, "A")] {
            let lacking = own
                .hyperparameters
                .iter()
                .filter(|(name, _)| !other.hyperparameters.contains_key(*name));
            for (_, stated) in lacking.filter(|(name, _)| other.states_all || *name == ROPE_BASE) {
                let why = format!("{other_side} does not state it, and {} may hide its effect", self.precision.name);
                self.unchecked.push(Unchecked::new(format!("`{}`", stated.key), why));
            }
        }
    }

    pub fn culprit(&self) -> Option<&StageGap> {
        blocks::culprit(&self.stages)
    }

    fn kl_limit(&self) -> f64 {
        llama::kl_limit(self.precision.error)
    }

    pub fn is_usual(&self) -> bool {
        self.findings.is_empty() && self.mean_kl <= self.kl_limit()
    }

    /// The evidence for or against rounding, unless a finding has it.
    pub fn note(&self) -> Option<String> {
        let name = &self.precision.name;
        let limit = brief(self.kl_limit());
        if !self.findings.is_empty() {
            return None;
        }
        if !self.is_usual() {
            let hint = if self.stages.is_empty() {
                ""
            } else {
                ", though in one pass over the text no block stands out; try --check-cache on each side"
            };
            return Some(format!("the mean KL is past the {limit} nats that {name} explains{hint}"));
        }
        let worst = self
            .stages
            .iter()
            .filter(|gap| !gap.is_too_coarse())
            .max_by(|a, b| (a.error / a.limit()).total_cmp(&(b.error / b.limit())));
        Some(match worst {
            Some(worst) => format!(
                "no block adds more error than its type usually does: the nearest is {}, with {} where {} explains {}",
                worst.stage,
                percent(worst.error),
                worst.precision.name,
                percent(worst.limit())
            ),
            None => format!("the mean KL is within the {limit} nats that {name} explains, which a fault may be too"),
        })
    }
}

/// A GGUF holds float32, and a configuration more digits.
fn is_same(a: &Stated, b: &Stated) -> bool {
    match (a.value.parse::<f64>(), b.value.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= llama::SAME_HYPERPARAMETER * a.abs().max(b.abs()),
        _ => a.value == b.value,
    }
}

fn finding(gap: &StageGap) -> Finding {
    let how_far = if gap.error.is_finite() {
        format!(
            "is {} off, where {} explains {}",
            percent(gap.error),
            gap.precision.name,
            percent(gap.limit())
        )
    } else {
        "is not finite on one side or both".into()
    };
    let message = format!("{} is the first to differ: on the same input, what it computes {how_far}", gap.stage);
    let help = "`trace CHECKPOINT MODEL` holds its weights and the keys against their source";
    Finding::error(&DIFF_PARTS, message).help(help.to_owned())
}
