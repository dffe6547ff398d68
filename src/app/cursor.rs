//! The cursor in a pane.

use super::{Motion, Rows};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub selected: usize,
    /// The first row on screen at the last drawing.
    pub top: usize,
    /// How many rows were on screen at the last drawing.
    pub page: usize,
}

impl Cursor {
    /// The selected row, kept inside the list and off its headings.
    pub fn within(&self, rows: &Rows) -> usize {
        settle(rows, self.selected, Seek::Downwards)
    }

    /// The first row to show of a text. Drawing stops it where the last row is in view.
    pub fn scrolled(&self, motion: Motion, len: usize) -> usize {
        let page = self.page.saturating_sub(1).max(1);
        match motion {
            Motion::Up => self.selected.saturating_sub(1),
            Motion::Down => self.selected + 1,
            Motion::PageUp => self.selected.saturating_sub(page),
            Motion::PageDown => self.selected + page,
            Motion::First => 0,
            Motion::Last => len,
            Motion::Left | Motion::Right => self.selected,
        }
    }

    pub fn moved(&self, motion: Motion, rows: &Rows) -> usize {
        let from = self.within(rows);
        let page = self.page.max(1);
        match motion {
            Motion::Up => settle(rows, from.saturating_sub(1), Seek::Upwards),
            Motion::Down => settle(rows, from + 1, Seek::Downwards),
            Motion::PageUp => settle(rows, from.saturating_sub(page), Seek::Upwards),
            Motion::PageDown => settle(rows, from + page, Seek::Downwards),
            Motion::First => settle(rows, 0, Seek::Downwards),
            Motion::Last => settle(rows, usize::MAX, Seek::Upwards),
            Motion::Left | Motion::Right => from,
        }
    }
}

enum Seek {
    Upwards,
    Downwards,
}

/// The nearest row that takes the cursor: in the direction sought if there is one there, else in the other.
fn settle(rows: &Rows, index: usize, seek: Seek) -> usize {
    let index = index.min(rows.len.saturating_sub(1));
    let takes_cursor = |&index: &usize| rows.get(index).is_some_and(|row| !row.is_heading);
    let below = || (index..rows.len).find(takes_cursor);
    let above = || (0..=index).rfind(takes_cursor);
    match seek {
        Seek::Downwards => below().or_else(above).unwrap_or(0),
        Seek::Upwards => above().or_else(below).unwrap_or(0),
    }
}
