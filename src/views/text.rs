//! Fitting a row's text to a width, by wrapping or cutting it.

use ratatui::{buffer::Buffer, layout::Rect};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{charts, theme::style};
use crate::{
    app::{Line, Piece, Row, Tone},
    finding::printable,
};

/// A name is not shortened below this.
const SHORTEST_NAME: usize = 10;
const SPARK_WIDTH: usize = 24;
/// No line on a screen is longer, so the rest of a text is never measured.
const MAX_CHARS: usize = 8192;

type Span = (String, Tone);

/// The row's lines, wrapped if it wraps. Later lines hang under the text that follows a label.
pub fn wrap(row: &Row, width: u16) -> Vec<Line> {
    if !row.wraps || row.lines.is_empty() {
        return row.lines.clone();
    }
    let width = usize::from(width);
    let spans = spans(&row.lines[0].left, 0);
    let indent = match &spans[..] {
        [(label, _), _, ..] if label.width() < width / 2 => label.width(),
        _ => 0,
    };
    let mut wrapped = Row::empty();
    let mut used = 0;
    for (text, tone) in &spans {
        for mut word in text.split_inclusive(' ') {
            while !word.is_empty() {
                let needed = word.trim_end().width();
                // A word that fits on no line starts on this one, unless this one is full.
                let gains_by_moving = indent + needed <= width || used >= width;
                if used > indent && used + needed > width && gains_by_moving {
                    wrapped = wrapped.below().then(" ".repeat(indent), Tone::Plain);
                    used = indent;
                }
                let part = if used + needed > width {
                    prefix(word, width.saturating_sub(used).max(2))
                } else {
                    word
                };
                wrapped = wrapped.then(part, *tone);
                word = &word[part.len()..];
                used = if word.is_empty() {
                    used + part.width()
                } else {
                    width.max(indent + 1)
                };
            }
        }
    }
    wrapped.lines
}

pub fn how_many_fit(sizes: impl Iterator<Item = usize>, room: usize) -> usize {
    let left_after = |left: &mut usize, size| left.checked_sub(size).inspect(|&rest| *left = rest);
    sizes.scan(room, left_after).count()
}

pub fn prefix(text: &str, width: usize) -> &str {
    let count = how_many_fit(text.chars().map(|c| c.width().unwrap_or(0)), width);
    text.char_indices().nth(count).map_or(text, |(index, _)| &text[..index])
}

pub fn without_start(name: &str, room: usize) -> String {
    let room = room.max(SHORTEST_NAME);
    if name.width() <= room {
        return name.into();
    }
    let kept = how_many_fit(name.chars().rev().map(|c| c.width().unwrap_or(0)), room - 1);
    "…".chars().chain(name.chars().skip(name.chars().count() - kept)).collect()
}

pub fn draw_lines(buffer: &mut Buffer, area: Rect, lines: &[Line]) {
    for (place, line) in area.rows().zip(lines) {
        draw_line(buffer, place, line);
    }
}

/// The right part keeps its room, up to two thirds of the line; the left is cut to what remains.
pub fn draw_line(buffer: &mut Buffer, area: Rect, line: &Line) {
    let area = area.intersection(buffer.area);
    let width = usize::from(area.width);
    let mut left = spans(&line.left, 0);
    let spare = width.saturating_sub(total_width(&left) + 1);
    let right = spans(&line.right, spare);
    let right_width = total_width(&right).min(spare.max(width * 2 / 3));
    let left_width = if right_width == 0 {
        width
    } else {
        width.saturating_sub(right_width + 1)
    };
    if let Some(index) = line.left.iter().position(|piece| matches!(piece, Piece::Name(..))) {
        let excess = total_width(&left).saturating_sub(left_width);
        let (name, _) = &mut left[index];
        *name = without_start(name, name.width().saturating_sub(excess));
    }
    draw_spans(buffer, Rect { width: left_width as u16, ..area }, &left);
    let right_start = area.right() - right_width as u16;
    draw_spans(buffer, Rect { x: right_start, width: right_width as u16, ..area }, &right);
}

/// Ends with `…` where more than blanks is cut off.
fn draw_spans(buffer: &mut Buffer, area: Rect, spans: &[Span]) {
    if area.is_empty() {
        return;
    }
    let blanks = spans.last().map_or(0, |(text, _)| text.len() - text.trim_end().len());
    let is_cut = total_width(spans) > usize::from(area.width) + blanks;
    let end = if is_cut { area.right() - 1 } else { area.right() };
    let mut x = area.x;
    for (text, tone) in spans {
        (x, _) = buffer.set_stringn(x, area.y, text, (end - x).into(), style(*tone));
    }
    if is_cut {
        buffer.set_string(x, area.y, "…", style(Tone::Dim));
    }
}

fn total_width(spans: &[Span]) -> usize {
    spans.iter().map(|(text, _)| text.width()).sum()
}

/// `spare` is the room that a chart may take.
fn spans(pieces: &[Piece], spare: usize) -> Vec<Span> {
    let span = |piece: &Piece| match piece {
        Piece::Text(text, tone) | Piece::Name(text, tone) => {
            (printable(&text[..text.floor_char_boundary(MAX_CHARS)]).into_owned(), *tone)
        }
        Piece::Spark(points) => (charts::sparkline(points, spare.clamp(6, SPARK_WIDTH)), Tone::Accent),
        Piece::Stretch(from, to) => (charts::stretch_line(*from, *to, spare), Tone::Warning),
        Piece::Marks(marks) => (charts::marks_line(marks, spare), Tone::Plain),
        Piece::Plot { points, below, lines } => (charts::plot_line(points, spare, *below, *lines), Tone::Accent),
        Piece::Bar(fraction) => (charts::bar(*fraction), Tone::Accent),
    };
    pieces.iter().map(span).collect()
}
