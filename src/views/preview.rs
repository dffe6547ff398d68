//! The small picture of the selected value, with its facts where there is room.

use std::iter::zip;

use ratatui::layout::{
    Constraint::{Fill, Length},
    Layout, Rect,
};

use super::{Border, Canvas};
use crate::{
    app::{Mode, Row, Shown, Target, Tone, compound_rows},
    tensor::{Picture, Tensor, brief, byte_size, coordinates, dims},
};

impl Canvas<'_> {
    pub(super) fn preview(&mut self, area: Rect) {
        let shown = self.app.preview().and_then(|subject| self.app.shown(&subject));
        let inside = self.frame(area, shown.as_ref().map_or("Preview", |shown| &shown.name), Border::Plain);
        self.hit(area, Target::Preview);
        let Some(shown @ Shown { tensor, .. }) = &shown else {
            return self.text(inside, 0, Row::of("no value yet", Tone::Dim));
        };
        if !tensor.dtype().is_numeric() {
            return self.texts(inside, compound_rows(&shown.name, tensor));
        }
        let looks_like_one = |picture: &Picture| picture.width.min(picture.height) >= 4 && tensor.rank() > 2;
        let picture = shown
            .picture()
            .filter(|picture| shown.own_mode().is_some() || looks_like_one(picture));
        let is_read = matches!(shown.own_mode(), Some(Mode::Wave | Mode::Text));
        if inside.height < 24 {
            return match &picture {
                _ if is_read => self.meaning(inside, shown),
                Some(picture) => self.picture(inside, picture),
                None if tensor.len() > inside.height.into() => self.histogram(inside, tensor),
                None => self.texts(inside, tensor.scalars().map(|value| Row::plain(value.to_string()))),
            };
        }
        let facts = facts(tensor);
        let picture_height = if picture.is_some() || is_read {
            (inside.width / 2).min(inside.height - 15)
        } else {
            0
        };
        let heights = [
            Length(picture_height),
            Length(facts.len() as u16 + 1),
            Length(9),
            Fill(1),
        ];
        let [top, middle, bottom, _] = Layout::vertical(heights).areas(inside);
        if is_read {
            self.meaning(top, shown);
        } else if let Some(picture) = &picture {
            self.picture(top, picture);
        }
        self.texts(middle, facts);
        if tensor.len() > 1 {
            self.histogram(bottom, tensor);
        }
    }
}

fn facts(tensor: &Tensor) -> Vec<Row> {
    let mut rows = vec![
        Row::fact("type", tensor.to_string()),
        Row::fact("size", byte_size(tensor.byte_len() as u64)),
    ];
    rows.extend(tensor.ready_digest().map(|digest| Row::fact("digest", digest.to_string())));
    rows.extend(tensor.elements_text(8).map(|elements| Row::fact("elements", elements)));
    if tensor.len() > 1
        && let Some(stats) = tensor.ready_stats()
    {
        let numbers = [stats.min, stats.max, stats.mean, stats.deviation].map(brief);
        rows.extend(zip(["min", "max", "mean", "σ"], numbers).map(|(label, number)| Row::fact(label, number)));
        rows.push(Row::nonfinite(nonfinite(tensor)));
    }
    rows
}

/// `3 NaN, first at [0,2,1]`
pub fn nonfinite(tensor: &Tensor) -> Option<String> {
    let stats = tensor.ready_stats()?;
    let first = coordinates(stats.first_nonfinite?, tensor.shape());
    Some(format!("{}, first at {}", stats.nonfinite_text()?, dims(&first)))
}
