//! The one verdict type, and the one rule that turns many verdicts into a headline and an exit status.

use std::fmt;

use serde::Serialize;

use crate::tensor::{compare::Measure, counted};

/// What became of one thing that we set out to check.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    /// With the reason that it could not be looked at.
    Unchecked(String),
}

/// Something that was not looked at.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unchecked {
    pub what: String,
    pub why: String,
}

/// The verdicts of one command, counted.
#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub passed: usize,
    pub failed: usize,
    pub unchecked: Vec<Unchecked>,
}

/// What the verdicts of a command add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    Passed,
    /// Nothing failed, but something was not looked at.
    PassedInPart,
    NothingChecked,
    Failed,
}

/// A command's own words for its two plain answers, such as "the runs agree" and "the runs differ".
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub passed: &'a str,
    pub failed: &'a str,
}

impl From<&Measure> for Verdict {
    fn from(measure: &Measure) -> Self {
        match measure {
            Measure::Unchecked(why) => Self::Unchecked(why.clone()),
            _ if measure.differs() => Self::Failed,
            _ => Self::Passed,
        }
    }
}

impl Unchecked {
    pub fn new(what: impl Into<String>, why: impl Into<String>) -> Self {
        Self { what: what.into(), why: why.into() }
    }
}

impl fmt::Display for Unchecked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.why)
    }
}

impl Checks {
    pub fn add(&mut self, what: impl fmt::Display, verdict: Verdict) {
        match verdict {
            Verdict::Passed => self.passed += 1,
            Verdict::Failed => self.failed += 1,
            Verdict::Unchecked(why) => self.unchecked.push(Unchecked::new(what.to_string(), why)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.unchecked.extend(other.unchecked);
    }

    pub fn conclusion(&self) -> Conclusion {
        if self.failed > 0 {
            Conclusion::Failed
        } else if self.passed == 0 {
            Conclusion::NothingChecked
        } else if self.unchecked.is_empty() {
            Conclusion::Passed
        } else {
            Conclusion::PassedInPart
        }
    }

    /// The claim, with no more certainty than the verdicts allow.
    pub fn headline(&self, claim: Claim) -> String {
        let unchecked = self.unchecked.len();
        match self.conclusion() {
            Conclusion::Passed => claim.passed.to_owned(),
            Conclusion::PassedInPart => {
                let passed = counted(self.passed, "check");
                format!("no fault in {passed}, but {unchecked} could not be made")
            }
            Conclusion::NothingChecked => "nothing could be checked".to_owned(),
            Conclusion::Failed => claim.failed.to_owned(),
        }
    }
}

impl Conclusion {
    /// Whether the exit status is 1 even without `--strict`.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::NothingChecked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_claim_is_made_only_when_something_was_checked_and_nothing_was_left_out() {
        let claim = Claim { passed: "fine", failed: "broken" };
        let unchecked = || Verdict::Unchecked("no file".into());
        let cases = [
            (vec![], "nothing could be checked", true),
            (vec![unchecked()], "nothing could be checked", true),
            (vec![Verdict::Passed], "fine", false),
            (vec![Verdict::Passed, unchecked()], "no fault in 1 check, but 1 could not be made", false),
            (vec![Verdict::Passed, unchecked(), Verdict::Failed], "broken", true),
        ];
        for (verdicts, headline, is_failure) in cases {
            let mut checks = Checks::default();
            verdicts.into_iter().for_each(|verdict| checks.add("x", verdict));
            assert_eq!(checks.headline(claim), headline);
            assert_eq!(checks.conclusion().is_failure(), is_failure);
        }
    }
}
