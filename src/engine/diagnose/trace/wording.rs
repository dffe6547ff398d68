//! What a trace says in the same words for either kind of model.

use super::{Grade, rules::TRACE_WRONG_PARENT};
use crate::{
    finding::{Checks, Claim, Finding, listed},
    tensor::counted,
};

pub const NO_SOURCE: &str = "the checkpoint has no tensor that it could come from";
pub const QUANTISED_CHECKPOINT: &str = "the checkpoint is itself quantised, and we do not decode that";
pub const ONE_MISSING: &str = "the +1 that this family's norms get is missing";
pub const FOUND_BY_CONTENT: &str =
    "its source was found by content alone, so a swap with another such tensor would not be seen";

/// How a trace speaks of one kind of converted model.
pub struct Wording {
    pub model: &'static str,
    /// What the model is made of.
    pub unit: &'static str,
    /// What holds if nothing fails.
    pub passed: &'static str,
}

/// How many of some weights speak against the checkpoint being the parent at all.
#[derive(Clone, Copy)]
pub struct Foreign {
    pub count: usize,
    all: usize,
}

impl Foreign {
    pub fn among(is_foreign: impl Iterator<Item = bool> + Clone) -> Self {
        let all = is_foreign.clone().count();
        Self {
            count: is_foreign.filter(|&flag| flag).count(),
            all,
        }
    }

    pub fn is_most(self) -> bool {
        self.count * 2 > self.all
    }
}

impl Wording {
    /// `272 tensors: 211 consistent, 61 identical; it is whole, and comes from this checkpoint`
    pub fn headline(&self, grades: &[Grade], lacking: usize, checks: &Checks) -> String {
        let count_of = |grade: Grade| {
            let count = grades.iter().filter(|&&other| other == grade).count();
            (count > 0).then(|| format!("{count} {}", grade.name()))
        };
        let counts: Vec<_> = Grade::ALL.into_iter().filter_map(count_of).collect();
        let mut headline = counted(grades.len(), self.unit);
        if !counts.is_empty() {
            headline += &format!(": {}", counts.join(", "));
        }
        if lacking > 0 {
            headline += &format!("; {lacking} lacking");
        }
        let conclusion = checks.headline(Claim { passed: self.passed, failed: "it does not pass" });
        format!("{headline}; {conclusion}")
    }

    /// If the checkpoint is the wrong parent, that comes first, and the faults follow from it.
    pub fn findings(&self, wrong_parent: Option<Foreign>, faults: impl Iterator<Item = Finding>) -> Vec<Finding> {
        let cause = wrong_parent.map(|Foreign { count, all }| {
            let all = counted(all, self.unit);
            let message =
                format!("this checkpoint is not the {}'s parent: {count} of {all} are off throughout", self.model);
            let help = "look for another revision or a fine-tune of the model".to_owned();
            Finding::error(&TRACE_WRONG_PARENT, message).help(help)
        });
        let faults = faults.map(|fault| fault.following(wrong_parent.is_some()));
        cause.into_iter().chain(faults).collect()
    }
}

/// `None` if no part of the checkpoint is left out.
pub fn left_out_line(parts: &[&str]) -> Option<String> {
    (!parts.is_empty()).then(|| format!("left out of the export: {}", listed(parts)))
}

/// What was done to a weight's sources.
pub fn listed_steps(steps: &[String]) -> String {
    if steps.is_empty() {
        "none".into()
    } else {
        steps.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::diagnose::trace::rules::TRACE_DIFFERS;

    const WORDING: Wording = Wording {
        model: "export",
        unit: "weight",
        passed: "it is sound",
    };

    #[test]
    fn the_headline_counts_the_worst_grades_first() {
        let grades = [Grade::Identical, Grade::Differs, Grade::Identical];
        let mut checks = Checks::default();
        grades.iter().for_each(|grade| grade.add_to(&mut checks, "w", "", None));
        assert_eq!(
            WORDING.headline(&grades, 1, &checks),
            "3 weights: 1 differs, 2 identical; 1 lacking; it does not pass"
        );
        assert_eq!(WORDING.headline(&[], 0, &Checks::default()), "0 weights; nothing could be checked");
    }

    #[test]
    fn faults_follow_from_a_wrong_parent() {
        let foreign = Foreign::among([true, false, true].into_iter());
        assert!(foreign.is_most() && !Foreign::among([true, false].into_iter()).is_most());
        let fault = Finding::error(&TRACE_DIFFERS, "it differs");
        let findings = WORDING.findings(Some(foreign), [fault].into_iter());
        assert_eq!(
            findings[0].message,
            "this checkpoint is not the export's parent: 2 of 3 weights are off throughout"
        );
        assert_eq!([findings[0].follows, findings[1].follows], [false, true]);
    }
}
