//! Two text models: KL divergence by token, and the layers by the error that each adds.

use super::{PLOT_LINES, Results, headline, node_link, notes, unchecked_rows};
use crate::{
    app::{Row, Rows, Tone, shell::Shell},
    engine::diagnose::diff::{ComparedToken, OperatorGap, StageGap, TokenDiff},
    tensor::{brief, percent},
};

pub struct TextResults {
    comparison: TokenDiff,
    items: Vec<Item>,
}

enum Item {
    Heading(String),
    Token { prompt: usize, index: usize },
    Layer { component: String, gap: Box<OperatorGap> },
    Stage(StageGap),
}

impl TextResults {
    pub fn new(comparison: TokenDiff) -> Self {
        let mut items = Vec::new();
        for (prompt, compared) in comparison.prompts.iter().enumerate() {
            items.push(Item::Heading(compared.summary()));
            items.extend((0..compared.tokens.len()).map(|index| Item::Token { prompt, index }));
        }
        let ranked = comparison.ranked();
        items.extend((!ranked.is_empty()).then(|| Item::Heading("Layers, by the error that each adds".into())));
        for (component, gap) in ranked {
            let gap = Box::new(gap.clone());
            items.push(Item::Layer { component: component.into(), gap });
        }
        let stages = comparison.stages();
        items.extend((!stages.is_empty()).then(|| Item::Heading("Blocks, with the error that each adds".into())));
        items.extend(stages.iter().cloned().map(Item::Stage));
        Self { comparison, items }
    }

    fn token(&self, item: &Item) -> Option<&ComparedToken> {
        let Item::Token { prompt, index } = *item else {
            return None;
        };
        Some(&self.comparison.prompts[prompt].tokens[index])
    }
}

pub(super) fn token_row(index: usize, text: &str) -> Row {
    Row::of(format!("{index:>4} "), Tone::Dim).then(format!("{text:?}"), Tone::Plain)
}

fn token_details(token: &ComparedToken) -> Vec<Row> {
    let mut rows = vec![Row::heading(format!("{:<19}B", "A"))];
    let cell =
        |(text, probability): &(String, f32)| format!("{:>3.0}% {:<14.13}", probability * 100.0, format!("{text:?}"));
    let [a, b] = &token.candidates;
    rows.extend(a.iter().zip(b).map(|(a, b)| Row::plain(cell(a) + &cell(b))));
    rows.push(Row::note(format!("logits: {}", token.logits)));
    rows
}

fn stage_details(gap: &StageGap) -> Vec<Row> {
    let mut rows = vec![
        Row::prose(gap.stage.to_string(), Tone::Strong),
        Row::fact("error", percent(gap.error)),
    ];
    rows.extend(gap.first_token_error.map(|error| Row::fact("first token", percent(error))));
    rows.push(Row::fact("limit", format!("{}, for {}", percent(gap.limit()), gap.precision.name)));
    rows.push(Row::note("Both sides get the same input, so no earlier error is counted."));
    rows
}

impl Results for TextResults {
    fn titles(&self) -> [&'static str; 2] {
        ["A's tokens with their KL, then layers", "Details"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let comparison = &self.comparison;
        let mut rows = vec![
            headline(comparison.headline(), &comparison.checks),
            Row::plot(comparison.tokens().map(|token| token.kl), PLOT_LINES),
        ];
        rows.push(Row::of(format!("{:10}KL in nats, by token", ""), Tone::Dim));
        if let Some((_, gap)) = comparison.ranked().first() {
            rows.push(Row::prose(format!("{} adds the most error", gap.site.title), Tone::Plain));
        }
        let first_error = comparison.findings.iter().find(|finding| finding.is_error());
        rows.extend(
            first_error
                .filter(|_| comparison.rankings.is_empty())
                .map(|error| Row::warning(&error.message)),
        );
        rows.extend(comparison.survey.lines().into_iter().map(|line| Row::prose(line, Tone::Plain)));
        rows.extend(notes(&comparison.notes));
        rows.extend(unchecked_rows(&comparison.checks));
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.items.len(), |row| match &self.items[row] {
            Item::Heading(text) => Row::heading(text),
            &Item::Token { prompt, index } => {
                let token = &self.comparison.prompts[prompt].tokens[index];
                let mut row = token_row(index, &token.a_text);
                if token.a != token.b {
                    row = row.then(format!(" ≠ {:?}", token.b_text), Tone::Warning);
                }
                row.right(brief(token.kl), Tone::Dim)
            }
            Item::Stage(gap) => {
                let row = Row::plain(gap.stage.to_string());
                if gap.error > gap.limit() {
                    row.right(format!("! {}", percent(gap.error)), Tone::Bad)
                } else {
                    row.right(percent(gap.error), Tone::Dim)
                }
            }
            Item::Layer { component, gap } => Row::named(&gap.site.node, Tone::Plain)
                .right(brief(gap.added), Tone::Dim)
                .to(node_link(component, &gap.site.node)),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        if let Item::Stage(gap) = &self.items[item] {
            return stage_details(gap);
        }
        let Item::Layer { component, gap } = &self.items[item] else {
            return self.token(&self.items[item]).map(token_details).unwrap_or_default();
        };
        let mut rows = vec![Row::prose(&gap.site.title, Tone::Strong).to(node_link(component, &gap.site.node))];
        rows.extend(gap.reference_node.iter().map(|node| Row::fact("in B", node)));
        rows.push(Row::prose(format!("On A's inputs, {}", gap.measure), Tone::Plain));
        rows
    }

    fn first(&self) -> usize {
        let differs = |item: &Item| self.token(item).is_some_and(|token| token.a != token.b);
        let blamed = self.comparison.first_stage().map(|gap| gap.stage);
        let is_blamed = |item: &Item| matches!(item, Item::Stage(gap) if Some(gap.stage) == blamed);
        let place = |is_it: &dyn Fn(&Item) -> bool| self.items.iter().position(is_it);
        place(&is_blamed).or_else(|| place(&differs)).unwrap_or(1)
    }
}
