//! The small picture of the selected value, with its facts where there is room.

use ratatui::layout::{
    Constraint::{Fill, Length},
    Layout, Rect,
};

use super::Canvas;
use crate::{
    app::{Row, Shown, Target, Tone, compound_rows},
    tensor::{Tensor, brief, byte_size, coordinates, dims},
};

impl Canvas<'_> {
    pub(super) fn preview(&mut self, area: Rect) {
        let shown = self.app.preview().and_then(|subject| self.app.shown(&subject));
        let inside = self.frame(area, shown.as_ref().map_or("Preview", |shown| &shown.name), false);
        self.hit(area, Target::Preview);
        let Some(shown @ Shown { tensor, .. }) = &shown else {
            return self.text(inside, 0, Row::of("no value yet", Tone::Dim));
        };
        if !tensor.dtype().is_numeric() {
            for (row, line) in compound_rows(&shown.name, tensor).zip(0..inside.height) {
                self.text(inside, line, row);
            }
            return;
        }
        let picture = shown
            .picture()
            .filter(|picture| shown.range.is_some() || picture.width.min(picture.height) >= 4 && tensor.rank() > 2);
        if inside.height < 24 {
            return match &picture {
                Some(picture) => _ = self.picture(inside, picture),
                None if tensor.len() <= inside.height.into() => {
                    tensor
                        .scalars()
                        .zip(0..)
                        .for_each(|(value, line)| self.text(inside, line, Row::of(value.to_string(), Tone::Plain)));
                }
                None => self.histogram(inside, tensor),
            };
        }
        let (facts, picture_height) = (
            facts(tensor),
            if picture.is_some() {
                (inside.width / 2).min(inside.height - 15)
            } else {
                0
            },
        );
        let [top, middle, bottom, _] = Layout::vertical([
            Length(picture_height),
            Length(facts.len() as u16 + 1),
            Length(9),
            Fill(1),
        ])
        .areas(inside);
        picture.inspect(|picture| _ = self.picture(top, picture));
        facts.into_iter().zip(0..).for_each(|(row, line)| self.text(middle, line, row));
        if tensor.len() > 1 {
            self.histogram(bottom, tensor);
        }
    }
}

fn facts(tensor: &Tensor) -> Vec<Row> {
    let mut rows = vec![
        Row::fact("type", tensor.to_string()),
        Row::fact("size", byte_size(tensor.bytes().len() as u64)),
    ];
    rows.extend(tensor.ready_digest().map(|digest| Row::fact("digest", digest.to_string())));
    rows.extend(tensor.elements_text(8).map(|elements| Row::fact("elements", elements)));
    if let Some(stats) = tensor.ready_stats().filter(|_| tensor.len() > 1) {
        let numbers = [
            ("min", stats.min),
            ("max", stats.max),
            ("mean", stats.mean),
            ("σ", stats.deviation),
        ];
        rows.extend(numbers.map(|(label, number)| Row::fact(label, brief(number))));
        rows.push(Row::fact("non-finite", "").then(
            nonfinite(tensor).unwrap_or("0".into()),
            if stats.nonfinite() > 0 { Tone::Bad } else { Tone::Plain },
        ));
    }
    rows
}

/// `3 NaN, first at [0,2,1]`
pub fn nonfinite(tensor: &Tensor) -> Option<String> {
    let stats = tensor.ready_stats()?;
    Some(format!(
        "{}, first at {}",
        stats.nonfinite_text()?,
        dims(&coordinates(stats.first_nonfinite?, tensor.shape()))
    ))
}
