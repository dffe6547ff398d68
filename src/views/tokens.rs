//! A model's text as it flows, with each token marked by its probability.

use std::ops::Range;

use ratatui::{layout::Rect, style::Style};
use unicode_width::UnicodeWidthStr;

use super::{Canvas, text::prefix};
use crate::{
    app::{Pane, Row, Target, Tone},
    finding::printable,
};

/// A word of the prompt, or a new token.
struct Word<'a> {
    text: &'a str,
    tone: Tone,
    token: Option<usize>,
}

struct Placed<'a> {
    word: Word<'a>,
    line: usize,
    columns: Range<usize>,
}

/// A word that is wider than the pane, as in a script without spaces, goes on below.
fn in_parts(mut word: &str, width: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (part, rest) = word.split_at(prefix(word, width.max(2)).len());
        word = rest;
        (!part.is_empty()).then_some(part)
    })
}

fn lay_out<'a>(words: impl Iterator<Item = Word<'a>>, width: usize) -> Vec<Placed<'a>> {
    let mut placed = Vec::new();
    let mut column = 0;
    let mut line = 0;
    for word in words {
        let needed = printable(word.text).width();
        if column > 0 && column + needed > width {
            column = 0;
            line += 1;
        }
        let columns = column..column + needed.min(width);
        column = if word.text.ends_with('\n') {
            width
        } else {
            column + needed
        };
        placed.push(Placed { word, line, columns });
    }
    placed
}

impl Canvas<'_> {
    pub(super) fn tokens(&mut self, area: Rect) {
        let Some(run) = &self.app.tabs.run else { return };
        // Special tokens such as `<|en|>` follow each other with no space.
        let words = run.text.prompt.split_inclusive([' ', '\n', '>']);
        let parts = words.flat_map(|word| in_parts(word, area.width.into()));
        let prompt = parts.map(|text| Word { text, tone: Tone::Accent, token: None });
        let pieces = run.text.pieces.iter().enumerate();
        let tokens = pieces.map(|(at, text)| Word { text, tone: run.text.tone(at), token: Some(at) });
        let placed = lay_out(prompt.chain(tokens), area.width.into());

        let cursor = self.app.shell.cursor(Pane::Tokens);
        let selected = placed.iter().find(|placed| placed.word.token == Some(cursor.selected));
        let line_in_view = selected.or(placed.last()).map_or(0, |placed| placed.line);
        let height = usize::from(area.height);
        let top = cursor.top.min(line_in_view).max((line_in_view + 1).saturating_sub(height));
        let lines = top..top + height;
        let highlight = if self.has_focus(Pane::Tokens) {
            Style::reset()
        } else {
            Style::new().dim()
        };
        for Placed { word, line, columns } in placed.iter().filter(|placed| lines.contains(&placed.line)) {
            let place = Rect::new(area.x + columns.start as u16, area.y + (line - top) as u16, columns.len() as u16, 1);
            let place = place.intersection(area);
            self.text(place, 0, Row::of(word.text, word.tone));
            let Some(token) = word.token else { continue };
            self.hit(place, Target::Row(Pane::Tokens, token));
            if token == cursor.selected {
                self.buffer.set_style(place, highlight.reversed());
            }
        }
        self.drawn.scrolls.push((Pane::Tokens, lines));
    }
}
