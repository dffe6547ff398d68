//! One part of `diagnose`, and what it gives.

use super::Case;
use crate::{
    engine::context::Cancelled,
    finding::{Checks, Finding, Unchecked, Verdict, why_refused},
};

/// `None` if the examination has no bearing on the case.
pub type Outcome = Result<Option<Examined>, Cancelled>;

pub struct Examination {
    /// In the report. It is a promise.
    pub name: &'static str,
    pub examine: fn(&mut Case) -> Outcome,
}

/// How near to the root an examination's errors lie. The first is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Files,
    Checkpoint,
    Optimisers,
    /// A wrong input or a fixed size, without which the call neither fails nor gives NaN.
    Fatal,
    Run,
    Input,
    /// One that leaves the outputs finite.
    Overflow,
    Chance,
    Cache,
    /// A fault of the graph that this run may not have met.
    Invariance,
    /// That the answers are bad, with no word on why.
    Answers,
}

impl Rank {
    /// Whether a fault of this rank is what a fault of the other makes a run look like.
    pub fn follows_from(self, cause: Self) -> bool {
        match self {
            Self::Run | Self::Answers => cause < self,
            Self::Overflow => matches!(cause, Self::Checkpoint | Self::Fatal | Self::Input),
            Self::Cache => {
                matches!(cause, Self::Optimisers | Self::Fatal | Self::Input | Self::Overflow | Self::Chance)
            }
            _ => false,
        }
    }
}

pub struct Examined {
    pub rank: Rank,
    pub findings: Vec<Finding>,
    /// A phrase for each thing that was found sound.
    passed: Vec<String>,
    pub unchecked: Vec<Unchecked>,
}

impl Examined {
    pub fn new(rank: Rank) -> Self {
        Self {
            rank,
            findings: Vec::new(),
            passed: Vec::new(),
            unchecked: Vec::new(),
        }
    }

    /// For an examination that could not begin.
    pub fn impossible(rank: Rank, what: &str, why: impl Into<String>) -> Self {
        let mut examined = Self::new(rank);
        examined.leave(what, why);
        examined
    }

    /// From the answer of a diagnosis that has a command of its own.
    pub fn of_answer(rank: Rank, summary: String, checks: Checks, findings: Vec<Finding>) -> Self {
        Self {
            rank,
            findings,
            passed: Vec::from_iter((checks.passed > 0).then_some(summary)),
            unchecked: checks.unchecked,
        }
    }

    /// A phrase counts once, however many calls it holds for.
    pub fn pass(&mut self, phrase: impl Into<String>) {
        let phrase = phrase.into();
        if !self.passed.contains(&phrase) {
            self.passed.push(phrase);
        }
    }

    /// A thing counts once, with the first reason.
    pub fn leave(&mut self, what: impl Into<String>, why: impl Into<String>) {
        let unchecked = Unchecked::new(what, why);
        if self.unchecked.iter().all(|known| known.what != unchecked.what) {
            self.unchecked.push(unchecked);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// `None` if it has met nothing to look at.
    pub fn unless_idle(self) -> Option<Self> {
        let is_idle = self.findings.is_empty() && self.passed.is_empty() && self.unchecked.is_empty();
        (!is_idle).then_some(self)
    }

    /// It counts as one check.
    pub fn count_in(&self, checks: &mut Checks) {
        let (verdict, _) = self.verdict();
        checks.passed += usize::from(verdict == Verdict::Passed);
        checks.failed += usize::from(verdict == Verdict::Failed);
        checks.unchecked.extend_from_slice(&self.unchecked);
    }

    /// With the reason for it.
    pub fn verdict(&self) -> (Verdict, String) {
        if self.has_failed() {
            return (Verdict::Failed, why_refused(&self.findings).into());
        }
        if !self.passed.is_empty() {
            return (Verdict::Passed, self.passed.join("; "));
        }
        let of_warning = || self.findings.first().map(|warning| warning.message.clone());
        let why = self.unchecked.first().map(|first| first.why.clone());
        let why = why.or_else(of_warning).unwrap_or_default();
        (Verdict::Unchecked(why.clone()), why)
    }
}
