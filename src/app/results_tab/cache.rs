//! Cached decoding against fresh passes, token by token.

use super::{PLOT_LINES, Results, headline, text::token_row};
use crate::{
    app::{Link, Row, Rows, Tone, shell::Shell},
    engine::diagnose::kv_cache::CacheCheck,
    tensor::brief,
};

pub struct CacheResults {
    pub check: CacheCheck,
    pub tokens: Vec<String>,
    /// By token: the way to its invocation of the decoder.
    pub steps: Vec<Link>,
}

impl Results for CacheResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Error of each token's logits", "Token"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let checks = &self.check.checks;
        let mut rows = vec![headline(self.check.summary(), checks)];
        rows.extend(checks.unchecked.iter().map(|unchecked| Row::warning(&unchecked.why)));
        rows.push(Row::plot(self.check.errors.iter().map(|error| error * 100.0), PLOT_LINES));
        rows.push(Row::of("  error %  by token", Tone::Dim));
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.check.errors.len(), |index| {
            let error = self.check.errors[index];
            let is_wrong = error > self.check.tolerance;
            token_row(index, &self.tokens[index])
                .right(format!("{}%", brief(error * 100.0)), if is_wrong { Tone::Bad } else { Tone::Dim })
                .to(self.steps.get(index).cloned())
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let mut rows = Vec::new();
        if self.check.first_token == Some(item) {
            rows.extend(self.check.finding().map(|finding| Row::warning(&finding.message)));
        }
        rows.push(Row::note("Enter goes to this token's step in the Run tab.").to(self.steps.get(item).cloned()));
        rows
    }

    fn first(&self) -> usize {
        self.check.first_token.unwrap_or(0)
    }
}
