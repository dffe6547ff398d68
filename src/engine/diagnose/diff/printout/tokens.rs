//! What `diff` found between two text models.

use serde::Serialize;

use super::runs::{First, Operator, SHOWN, ranking_lines};
use crate::{
    engine::diagnose::diff::tokens::{Figures, TextComparison, TokenComparison},
    finding::Printable,
    tensor::brief,
};

#[derive(Serialize)]
pub struct Printed<'a> {
    headline: String,
    first: Option<First<'a>>,
    /// Over all prompts, one after the other.
    text: Text<'a>,
    prompts: Vec<Prompt<'a>>,
    operators: Vec<Operator<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Text<'a> {
    tokens: Vec<Token<'a>>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Prompt<'a> {
    prompt: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Token<'a> {
    a: i64,
    b: i64,
    a_text: &'a str,
    b_text: &'a str,
    kl: f64,
}

impl<'a> Printed<'a> {
    pub fn of(comparison: &'a TextComparison) -> Self {
        let token = |token: &'a TokenComparison| Token {
            a: token.a,
            b: token.b,
            a_text: &token.a_text,
            b_text: &token.b_text,
            kl: token.kl,
        };
        let prompts = comparison.prompts.iter().map(|prompt| Prompt {
            prompt: &prompt.prompt,
            figures: Figures::of(prompt.tokens.iter()),
        });
        Self {
            headline: comparison.headline(),
            first: First::of_text(comparison),
            text: Text {
                tokens: comparison.tokens().map(token).collect(),
                figures: Figures::of(comparison.tokens()),
            },
            prompts: prompts.collect(),
            operators: comparison.ranked().into_iter().map(|(_, gap)| gap.into()).collect(),
            notes: &comparison.notes,
        }
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline.clone()];
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if self.prompts.len() > 1 {
            let mut prompts: Vec<_> = self.prompts.iter().collect();
            prompts.sort_by(|a, b| b.figures.mean_kl.total_cmp(&a.figures.mean_kl));
            lines.push("the prompts, the furthest apart first:".into());
            lines.extend(
                prompts
                    .iter()
                    .take(SHOWN)
                    .map(|Prompt { prompt, figures }| format!("  {:.40}: {figures}", format!("{prompt:?}"))),
            );
        }
        let mut differing = self
            .text
            .tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| token.a != token.b)
            .peekable();
        if differing.peek().is_some() {
            lines.push("where they choose differently:".into());
        }
        for (index, Token { a_text, b_text, kl, .. }) in differing.take(SHOWN) {
            lines.push(format!("{index:>6}  A {a_text:?}, B {b_text:?}, KL {}", brief(*kl)));
        }
        lines.extend(ranking_lines(&self.operators));
        lines
    }
}
