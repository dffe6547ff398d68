//! What a trace can say of one weight.

use std::cmp::Ordering;

use serde::Serialize;

use crate::finding::{Checks, Verdict};

/// How a stored tensor stands to its source, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Differs,
    NoSource,
    Unchecked,
    Consistent,
    Identical,
}

impl Grade {
    pub const ALL: [Self; 5] = [
        Self::Differs,
        Self::NoSource,
        Self::Unchecked,
        Self::Consistent,
        Self::Identical,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Differs => "differs",
            Self::NoSource => "no-source",
            Self::Unchecked => "unchecked",
            Self::Consistent => "consistent",
            Self::Identical => "identical",
        }
    }

    pub(super) fn is_pass(self) -> bool {
        matches!(self, Self::Consistent | Self::Identical)
    }

    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Differs | Self::NoSource)
    }

    /// A doubt is what stays unchecked about a weight even if its values are right.
    pub(super) fn add_to(self, checks: &mut Checks, weight: &str, reason: &str, doubt: Option<&str>) {
        let verdict = match self {
            Self::Differs | Self::NoSource => Verdict::Failed,
            Self::Unchecked => Verdict::Unchecked(reason.into()),
            Self::Consistent | Self::Identical => Verdict::Passed,
        };
        checks.add(weight, verdict);
        if let Some(doubt) = doubt
            && self.is_pass()
        {
            checks.add(weight, Verdict::Unchecked(doubt.into()));
        }
    }
}

/// Orders weights by their grade, then by their relative error. One that has no error counts as the furthest off.
pub fn worst_first(first: (Grade, Option<f64>), second: (Grade, Option<f64>)) -> Ordering {
    let [first_error, second_error] = [first, second].map(|(_, error)| error.unwrap_or(f64::INFINITY));
    first.0.cmp(&second.0).then(second_error.total_cmp(&first_error))
}
