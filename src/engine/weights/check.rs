//! Reading every tensor of a weight file, or of all its shards or splits.

use super::scan::{Measured, measure_file, nonfinite_findings};
use crate::{
    engine::task::{Cancelled, Progress},
    finding::{Checks, Finding, Verdict},
    format::weights::WeightSet,
    tensor::counted,
};

pub struct WeightCheck {
    /// By tensor; `None` for one that was not read.
    pub measured: Vec<Option<Measured>>,
    /// Those about values. The set has those about its headers.
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

impl WeightCheck {
    pub fn summary(&self) -> String {
        format!("{} of {}", self.measured.iter().flatten().count(), counted(self.measured.len(), "tensor"))
    }
}

pub fn check_weights(set: &WeightSet, with_digests: bool, progress: &Progress) -> Result<WeightCheck, Cancelled> {
    let mut measured = Vec::new();
    let mut findings = Vec::new();
    for file in &set.files {
        let of_file = measure_file(file, with_digests, progress)?;
        findings.extend(
            nonfinite_findings(file, &of_file)
                .into_iter()
                .map(|finding| set.within(file, finding)),
        );
        measured.extend(of_file);
    }
    let mut checks = Checks::default();
    for (tensor, measured) in measured.iter().enumerate() {
        let verdict = match measured {
            Some(measured) if measured.stats.nonfinite() > 0 => Verdict::Failed,
            Some(_) => Verdict::Passed,
            None => Verdict::Unchecked(set.why_unreadable(tensor).unwrap_or("it overlaps other tensors".into())),
        };
        checks.add(&set.entry(tensor).name, verdict);
    }
    for name in &set.unread {
        checks.add(
            name,
            Verdict::Unchecked("it is no part of this checkpoint; check it by its own name".into()),
        );
    }
    checks.failed += set.findings().iter().filter(|finding| finding.is_error()).count();
    Ok(WeightCheck { measured, findings, checks })
}
