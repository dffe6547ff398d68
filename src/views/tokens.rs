//! A model's text as it flows, with each token marked by its probability.

use ratatui::{layout::Rect, style::Style};
use unicode_width::UnicodeWidthStr;

use super::{Canvas, list::prefix};
use crate::{
    app::{Pane, Row, Target, Tone},
    finding::printable,
};

/// A word of the prompt, or a new token.
struct Placed {
    column: usize,
    line: usize,
    text: String,
    tone: Tone,
    token: Option<usize>,
}

/// A word that is wider than the pane, as in a script without spaces, goes on below.
fn in_parts(mut word: &str, width: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (part, rest) = word.split_at(prefix(word, width.max(2)).len());
        word = rest;
        (!part.is_empty()).then_some(part)
    })
}

fn lay_out<'a>(pieces: impl Iterator<Item = (&'a str, Tone, Option<usize>)>, width: usize) -> Vec<Placed> {
    let mut placed = Vec::new();
    let mut column = 0;
    let mut line = 0;
    for (piece, tone, token) in pieces {
        let text = printable(piece).into_owned();
        if column > 0 && column + text.width() > width {
            column = 0;
            line += 1;
        }
        let next = column + text.width();
        placed.push(Placed { column, line, text, tone, token });
        column = if piece.ends_with('\n') { width } else { next };
    }
    placed
}

impl Canvas<'_> {
    pub(super) fn tokens(&mut self, area: Rect, is_focused: bool) {
        let Some(text) = self.app.tabs.run.as_ref().map(|run| &run.text) else {
            return;
        };
        // Special tokens such as `<|en|>` follow each other with no space.
        let words = text.prompt.split_inclusive([' ', '\n', '>']);
        let prompt = words
            .flat_map(|word| in_parts(word, area.width.into()))
            .map(|part| (part, Tone::Accent, None));
        let tokens = text
            .pieces
            .iter()
            .enumerate()
            .map(|(index, piece)| (&**piece, text.tone(index), Some(index)));
        let placed = lay_out(prompt.chain(tokens), area.width.into());
        let selected = self.app.shell.selected(Pane::Tokens);
        let line = placed
            .iter()
            .find(|piece| piece.token == Some(selected))
            .or(placed.last())
            .map_or(0, |piece| piece.line);
        let height = usize::from(area.height);
        let top = self
            .app
            .shell
            .cursor(Pane::Tokens)
            .top
            .min(line)
            .max((line + 1).saturating_sub(height));
        for piece in placed.iter().filter(|piece| (top..top + height).contains(&piece.line)) {
            let width = piece.text.width().min(area.width.into()) as u16;
            let place = Rect::new(area.x + piece.column as u16, area.y + (piece.line - top) as u16, width, 1)
                .intersection(area);
            self.text(place, 0, Row::of(&piece.text, piece.tone));
            if let Some(token) = piece.token {
                self.hit(place, Target::Row(Pane::Tokens, token));
            }
            if piece.token == Some(selected) {
                self.buffer.set_style(
                    place,
                    if is_focused {
                        Style::reset().reversed()
                    } else {
                        Style::new().reversed().dim()
                    },
                );
            }
        }
        self.drawn.scrolls.push((Pane::Tokens, top, height));
    }
}
