//! Cached decoding against fresh passes, token by token.

use super::{PLOT_LINES, Results, headline};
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
        let mut rows = vec![headline(self.check.summary(), &self.check.checks)];
        rows.extend(
            self.check
                .checks
                .unchecked
                .iter()
                .map(|unchecked| Row::prose(&unchecked.why, Tone::Warning)),
        );
        rows.push(Row::plot(self.check.errors.iter().map(|error| error * 100.0), PLOT_LINES));
        rows.push(Row::of("  error %  by token", Tone::Dim));
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.check.errors.len(), |index| {
            let error = self.check.errors[index];
            let row = Row::of(format!("{index:>4} "), Tone::Dim).then(format!("{:?}", self.tokens[index]), Tone::Plain);
            let tone = if error > self.check.tolerance {
                Tone::Bad
            } else {
                Tone::Dim
            };
            row.right(format!("{}%", brief(error * 100.0)), tone)
                .to(self.steps.get(index).cloned())
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let finding = self.check.finding().filter(|_| self.check.first_token == Some(item));
        let mut rows = Vec::from_iter(finding.map(|finding| Row::prose(&finding.message, Tone::Warning)));
        rows.push(
            Row::prose("Enter goes to this token's step in the Run tab.", Tone::Dim).to(self.steps.get(item).cloned()),
        );
        rows
    }

    fn first(&self) -> usize {
        self.check.first_token.unwrap_or(0)
    }
}
