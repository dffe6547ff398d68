//! A pane's rows. Only those on screen are made.

use ratatui::{layout::Rect, style::Style};

use super::{
    Canvas,
    text::{how_many_fit, wrap},
};
use crate::app::{Pane, Row, Rows, Target, Tone};

/// The first row from which those down to `last` fit in the area.
fn first_that_shows(last: usize, rows: &Rows, area: Rect) -> usize {
    let height = |index| rows.get(index).map_or(0, |row| wrap(&row, area.width).len());
    last + 1 - how_many_fit((0..=last).rev().map(height), area.height.into()).max(1)
}

impl Canvas<'_> {
    /// How many lines the pane would take with its frame, as far as they could fit in the area.
    pub(super) fn wanted_height(&self, pane: Pane, area: Rect) -> u16 {
        let rows = self.app.rows(pane);
        let heights = rows.iter().map(|row| wrap(&row, area.width - 2).len());
        let lines: usize = heights.take(area.height.into()).sum();
        (lines + 2).min(area.height.into()) as u16
    }

    pub(super) fn list(&mut self, area: Rect, pane: Pane) {
        let rows = self.app.rows(pane);
        let cursor = self.app.shell.cursor(pane);
        let selected = (!pane.is_text()).then(|| cursor.within(&rows));
        let top = match selected {
            None => cursor.selected,
            Some(selected) => {
                // The heading right above the selected row stays in view with it.
                let is_under_heading = selected > 0 && rows.get(selected - 1).is_some_and(|row| row.is_heading);
                let must_show = if is_under_heading { selected - 1 } else { selected };
                cursor.top.min(must_show).max(first_that_shows(selected, &rows, area))
            }
        };
        let top = top.min(first_that_shows(rows.len.saturating_sub(1), &rows, area));

        let mut index = top;
        let mut y = area.y;
        let mut is_cut = false;
        while y < area.bottom()
            && let Some(row) = rows.get(index)
        {
            let lines = wrap(&row, area.width);
            let height = lines.len().min((area.bottom() - y).into()) as u16;
            let place = Rect { y, height, ..area };
            self.lines(place, &lines);
            if !row.is_heading {
                self.hit(place, Target::Row(pane, index));
                if Some(index) == selected {
                    self.highlight(Rect { height: 1, ..place }, pane);
                }
            }
            is_cut = lines.len() > height.into();
            y = place.bottom();
            index += 1;
        }
        self.drawn.scrolls.push((pane, top..index));

        let arrows = match (top > 0, index < rows.len || is_cut) {
            (false, false) => return,
            (true, false) => "↑",
            (false, true) => "↓",
            (true, true) => "↑↓",
        };
        let position = selected.map_or(String::new(), |selected| format!("{}/{} ", selected + 1, rows.len));
        let border = Rect {
            y: area.bottom(),
            height: area.height.min(1),
            ..area
        };
        self.text(border, 0, Row::empty().right(format!(" {position}{arrows} "), Tone::Dim));
    }

    fn highlight(&mut self, area: Rect, pane: Pane) {
        if self.has_focus(pane) {
            self.buffer.set_style(area, Style::reset().reversed());
        } else if pane.keeps_its_mark() {
            self.buffer.set_style(area, Style::new().underlined());
        }
    }
}
