//! `diagnose`: every examination that applies, on one run, and the one finding that explains the others.

mod diagnosis;
mod printout;
mod ranking;

pub use diagnosis::Diagnose;

use super::{
    DiagnosisError, bisect,
    case::{Case, Examination, Examined},
    check, diff, fluency, inputs, invariance, kv_cache, running, trace,
};
use crate::{
    engine::context::Listing,
    finding::{Checks, Finding, Verdict},
    tensor::counted,
};

/// It is made before anything is loaded into this process, so that a graph which crashes the runtime is a finding.
const FIRST: &Examination = &check::examination::FILES;

/// The cheap ones come first.
const OF_THE_RUN: [&Examination; 17] = [
    &inputs::VOCABULARY,
    &inputs::PICTURES,
    &inputs::SOUND,
    &inputs::STATE,
    &inputs::TOKENS,
    &inputs::INPUTS,
    &running::RUN,
    &running::OVERFLOW,
    &invariance::REPEAT,
    &invariance::BATCH,
    &invariance::PADDING,
    &invariance::SIZE,
    &kv_cache::examination::KV_CACHE,
    &fluency::FLUENCY,
    &bisect::examination::OPTIMISERS,
    &trace::examination::CHECKPOINT,
    &diff::examination::REFERENCE,
];

/// What one examination has ended in.
pub struct Row {
    pub name: &'static str,
    pub verdict: Verdict,
    pub reason: String,
}

/// All that has been found so far.
pub struct Causes {
    pub rows: Vec<Row>,
    /// The cause comes first, with its consequences after it. Warnings come last.
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

impl Causes {
    fn of(all: &[(&'static str, Examined)]) -> Self {
        let mut checks = Checks::default();
        let mut rows = Vec::new();
        for (name, examined) in all {
            let (verdict, reason) = examined.verdict();
            examined.count_in(&mut checks);
            rows.push(Row { name, verdict, reason });
        }
        let findings = ranking::ranked(all.iter().map(|(_, examined)| examined));
        Self { rows, findings, checks }
    }

    pub fn cause(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.is_error())
    }

    /// A line for each examination that has passed.
    pub fn passed(&self) -> impl Iterator<Item = String> {
        let passed = self.rows.iter().filter(|row| row.verdict == Verdict::Passed);
        passed.map(|row| format!("{}: {}", row.name, row.reason))
    }

    pub fn listing(&self) -> Listing {
        Listing {
            findings: self.findings.clone(),
            passed: self.passed().collect(),
            unchecked: self.checks.unchecked.clone(),
        }
    }

    pub fn headline(&self) -> String {
        let passed = counted(self.checks.passed, "check");
        match (self.cause(), self.checks.unchecked.len()) {
            (Some(cause), _) => format!("the cause is {}", cause.rule.id),
            (None, 0) => format!("no cause was found by {passed}"),
            (None, unchecked) => {
                format!("no cause was found by {passed}, and {} unchecked", counted(unchecked, "thing"))
            }
        }
    }
}

fn find(mut case: Case) -> Result<Causes, DiagnosisError> {
    let progress = case.context.progress.clone();
    progress.expect(OF_THE_RUN.len() as u64 + 2);
    let mut all = Vec::new();
    let mut make = |examination: &Examination, case: &mut Case| {
        progress.note(examination.name.into());
        if let Some(examined) = (examination.examine)(case)? {
            all.push((examination.name, examined));
            progress.publish(Causes::of(&all).listing());
        }
        progress.advance(1)
    };
    make(FIRST, &mut case)?;
    progress.note("running it".into());
    case.observe()?;
    progress.advance(1)?;
    for examination in OF_THE_RUN {
        make(examination, &mut case)?;
    }

    let causes = Causes::of(&all);
    // Inputs that are refused are the user's slip of the moment, unless the files have a fault that explains it.
    match case.refusal {
        Some(refusal) if causes.cause().is_none() && !case.origin.is_made_up() => {
            let help = refusal.help.iter().map(|help| format!("; {help}"));
            Err(DiagnosisError::usage(format!("{refusal}{}", String::from_iter(help))))
        }
        _ => Ok(causes),
    }
}
