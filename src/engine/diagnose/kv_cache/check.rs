//! The verdicts on the tokens, and the words for them.

use super::{cause::Cause, fresh::Fresh, rules::TEXT_CACHE};
use crate::{
    engine::pipeline::Generated,
    finding::{Checks, Finding, Verdict},
    tensor::{counted, percent},
};

#[derive(Default)]
pub struct CacheCheck {
    /// By new token: the relative error of its logits. In a long text they end with the first that is too large.
    pub errors: Vec<f64>,
    pub tolerance: f64,
    pub first_token: Option<usize>,
    /// If `errors` are those of the model without its rounding: the largest error with it.
    pub with_rounding: Option<f64>,
    pub checks: Checks,
    /// The step that a finding is about.
    pub(super) decoder: &'static str,
    pub(super) tokens: usize,
    /// How many tokens had no pass of their own.
    pub(super) by_longer_passes: usize,
    pub(super) cause: Option<Cause>,
}

impl CacheCheck {
    pub(super) fn unchecked(why: &str) -> Self {
        let mut check = Self::default();
        check.checks.add("the KV cache", Verdict::Unchecked(why.into()));
        check
    }

    pub(super) fn judge(fresh: &[Fresh], cached: &Generated, tolerance: f64) -> Self {
        let errors: Vec<_> = fresh.iter().map(|fresh| fresh.error).collect();
        let mut checks = Checks::default();
        for (token, &error) in errors.iter().enumerate() {
            let verdict = if error.is_nan() {
                Verdict::Unchecked("its logits are not finite, with the cache or without; try --break nonfinite".into())
            } else if error > tolerance {
                Verdict::Failed
            } else if token == 0 {
                // Its cache is empty, so it shows nothing.
                continue;
            } else {
                Verdict::Passed
            };
            checks.add(format!("the KV cache at token {token}"), verdict);
        }
        Self {
            first_token: errors.iter().position(|&error| error > tolerance),
            errors,
            tolerance,
            checks,
            tokens: cached.len(),
            by_longer_passes: fresh.iter().filter(|fresh| fresh.is_of_longer_text).count(),
            ..Self::default()
        }
    }

    pub(super) fn worst(&self) -> f64 {
        self.errors.iter().copied().fold(0.0, f64::max)
    }

    /// The first whose keys or values differ.
    pub fn first_layer(&self) -> Option<usize> {
        self.cause.as_ref()?.layer()
    }

    pub fn finding(&self) -> Option<Finding> {
        let token = self.first_token?;
        let error = self.errors[token];
        let how_far = if error.is_finite() {
            percent(error)
        } else {
            "infinitely far".into()
        };
        let mut message = format!(
            "with the KV cache, the logits of new token {token} are {how_far} off those of a fresh pass over the text"
        );
        if let Some(cause) = &self.cause {
            message += &format!("; {cause}");
        }
        Some(Finding::error(&TEXT_CACHE, message).about(self.decoder))
    }

    pub fn summary(&self) -> String {
        if let Some(token) = self.first_token {
            return format!("the KV cache diverges at token {token} of {}", self.tokens);
        }
        if self.checks.passed == 0 {
            return "the KV cache could not be checked".into();
        }
        let mut tokens = match self.checks.unchecked.len() {
            0 => counted(self.tokens, "token"),
            unchecked => format!("{} of {} tokens", self.tokens - unchecked, self.tokens),
        };
        if self.by_longer_passes > 0 {
            tokens += &format!(", {} of them by a pass over a longer text", self.by_longer_passes);
        }
        let mut summary = format!(
            "the KV cache agrees with fresh passes at {tokens}: the logits are within {}, and {} is allowed",
            percent(self.worst()),
            percent(self.tolerance)
        );
        if let Some(error) = self.with_rounding {
            summary += &format!("; that is in float32, and the model's own rounding makes it {}", percent(error));
        }
        summary
    }
}
