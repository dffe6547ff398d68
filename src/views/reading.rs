//! The frame that stands in for the tabs while their path is being read.

use std::time::Duration;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Margin, Rect},
    widgets::{Block, Widget},
};

use super::{
    Look,
    text::{draw_lines, without_start, wrap},
    theme,
};
use crate::{
    app::{Row, Tone},
    finding::printable,
};

pub struct Reading<'a> {
    pub name: &'a str,
    pub elapsed: Duration,
}

impl Reading<'_> {
    pub fn draw(&self, look: Look, buffer: &mut Buffer) {
        let heights = [1, buffer.area.height.saturating_sub(3), 1, 1];
        let [header, body, _, footer] = Layout::vertical(heights.map(Constraint::Length)).areas(buffer.area);
        let name = without_start(&printable(self.name), usize::from(header.width) / 2);
        let title = Row::of(format!(" {name}"), Tone::Strong)
            .right("opening", Tone::Accent)
            .right(format!("  {} s ", self.elapsed.as_secs()), Tone::Plain);
        write(buffer, header, &title);
        Block::bordered().border_style(theme::style(Tone::Dim)).render(body, buffer);
        let note = Row::prose("Reading its structure. Keys that you press meanwhile are kept.", Tone::Dim);
        write(buffer, body.inner(Margin::new(2, 1)), &note);
        write(buffer, footer, &Row::of(" q ", Tone::Strong).then("quit", Tone::Dim));
        look.lower(buffer);
    }
}

fn write(buffer: &mut Buffer, area: Rect, row: &Row) {
    if !area.is_empty() {
        draw_lines(buffer, area, &wrap(row, area.width));
    }
}
