//! Drawing rows. Only those on screen are made.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Modifier, Style},
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{
    Canvas,
    theme::{LEVELS, style},
};
use crate::{
    app::{Line, Pane, Piece, Row, Target, Tone},
    finding::printable,
};

const BAR_WIDTH: usize = 8;
/// A name is not shortened below this.
const SHORTEST_NAME: usize = 10;
const SPARK_WIDTH: usize = 24;
/// No line on a screen is longer, so the rest of a text is never measured.
const MAX_CHARS: usize = 8192;

type Span = (String, Tone);

impl Canvas<'_> {
    pub(super) fn list(&mut self, area: Rect, pane: Pane, is_focused: bool) {
        let (rows, cursor) = (self.app.rows(pane), self.app.shell.cursor(pane));
        let (selected, room) = (
            if pane.is_text() {
                cursor.selected
            } else {
                cursor.within(&rows)
            },
            usize::from(area.height),
        );
        let height = |index| rows.get(index).map_or(0, |row| lines(&row, area.width.into()).len());
        // The first row from which the rows down to `last` fit.
        let fitting = |last: usize| (last + 1 - how_many_fit((0..=last).rev().map(height), room)).min(last);
        let is_text = pane.is_text();
        let heading = selected
            .checked_sub(1)
            .filter(|&above| rows.get(above).is_some_and(|row| row.is_heading));
        let top = if is_text {
            selected
        } else {
            cursor.top.min(heading.unwrap_or(selected)).max(fitting(selected))
        };
        let top = top.min(fitting(rows.len.saturating_sub(1)));
        let (mut y, mut index, mut is_cut) = (area.y, top, false);
        while let Some(row) = rows.get(index).filter(|_| y < area.bottom()) {
            let lines = lines(&row, area.width.into());
            let place = Rect {
                y,
                height: lines.len().min((area.bottom() - y).into()) as u16,
                ..area
            };
            is_cut = lines.len() > place.height.into();
            place.rows().zip(&lines).for_each(|(area, line)| self.line(area, line));
            if index == selected && !row.is_heading && !is_text && (is_focused || pane.keeps_its_mark()) {
                let mark = if is_focused {
                    Style::reset().reversed()
                } else {
                    Style::new().add_modifier(Modifier::UNDERLINED)
                };
                self.buffer.set_style(Rect { height: 1, ..place }, mark);
            }
            if !row.is_heading {
                self.hit(place, Target::Row(pane, index));
            }
            (y, index) = (place.bottom(), index + 1);
        }
        self.drawn.scrolls.push((pane, top, index - top));
        let more = format!("{}{}", if top > 0 { "↑" } else { "" }, if index < rows.len || is_cut { "↓" } else { "" });
        if !more.is_empty() && !area.is_empty() {
            let position = if is_text {
                String::new()
            } else {
                format!("{}/{} ", selected + 1, rows.len)
            };
            self.text(
                Rect { y: area.bottom(), height: 1, ..area },
                0,
                Row::of("", Tone::Dim).right(format!(" {position}{more} "), Tone::Dim),
            );
        }
    }
}

/// The row's lines, wrapped if it wraps. Later lines hang under the text that follows a label.
pub fn lines(row: &Row, width: usize) -> Vec<Line> {
    let Some(line) = row.lines.first().filter(|_| row.wraps) else {
        return row.lines.clone();
    };
    let spans = spans(&line.left, 0);
    let indent = Some(spans[0].0.width())
        .filter(|&indent| spans.len() > 1 && indent < width / 2)
        .unwrap_or(0);
    let (mut wrapped, mut used) = (Row::default().below(), 0);
    for (text, tone) in &spans {
        for mut word in text.split_inclusive(' ') {
            while !word.is_empty() {
                let needed = word.trim_end().width();
                if used > indent && used + needed > width && (indent + needed <= width || used >= width) {
                    (wrapped, used) = (wrapped.below().then(" ".repeat(indent), Tone::Plain), indent);
                }
                let part = if used + needed > width {
                    prefix(word, width.saturating_sub(used).max(2))
                } else {
                    word
                };
                used = if part.len() < word.len() {
                    width.max(indent + 1)
                } else {
                    used + part.width()
                };
                (wrapped, word) = (wrapped.then(part, *tone), &word[part.len()..]);
            }
        }
    }
    wrapped.lines
}

fn how_many_fit(sizes: impl Iterator<Item = usize>, room: usize) -> usize {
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
    let count = how_many_fit(name.chars().rev().map(|c| c.width().unwrap_or(0)), room - 1);
    [
        "…",
        &name.chars().skip(name.chars().count() - count).collect::<String>(),
    ]
    .concat()
}

/// The right part keeps its room, up to two thirds of the line; the left is cut to what remains.
pub fn draw_line(buffer: &mut Buffer, area: Rect, line: &Line) {
    let (area, total) = (area.intersection(buffer.area), |spans: &[Span]| {
        spans.iter().map(|(text, _)| text.width()).sum::<usize>()
    });
    let width = usize::from(area.width);
    let mut left = spans(&line.left, 0);
    let right = spans(&line.right, width.saturating_sub(total(&left) + 1));
    let right_width = total(&right).min(width.saturating_sub(total(&left) + 1).max(width * 2 / 3));
    let left_width = (width - right_width).saturating_sub((right_width > 0).into());
    if let Some(name) = line.left.iter().position(|piece| matches!(piece, Piece::Name(..))) {
        let excess = total(&left).saturating_sub(left_width);
        let text = &mut left[name].0;
        *text = without_start(text, text.width().saturating_sub(excess));
    }
    for (spans, start, room) in [(&left, 0, left_width), (&right, width - right_width, right_width)] {
        let is_cut = total(spans) > room + spans.last().map_or(0, |(text, _)| text.len() - text.trim_end().len());
        let (mut x, end) = (area.x + start as u16, area.x + (start + room.saturating_sub(is_cut.into())) as u16);
        for (text, tone) in spans.iter().filter(|_| !area.is_empty()) {
            x = buffer.set_stringn(x, area.y, text, (end - x).into(), style(*tone)).0;
        }
        if is_cut && room > 0 && !area.is_empty() {
            buffer.set_string(x, area.y, "…", style(Tone::Dim));
        }
    }
}

/// `spare` is the room that a sparkline or bar may take.
fn spans(pieces: &[Piece], spare: usize) -> Vec<Span> {
    let span = |piece: &Piece| match piece {
        Piece::Text(text, tone) | Piece::Name(text, tone) => {
            (printable(&text[..text.floor_char_boundary(MAX_CHARS)]).into_owned(), *tone)
        }
        Piece::Spark(points) => (sparkline(points, spare.clamp(6, SPARK_WIDTH)), Tone::Accent),
        Piece::Stretch(from, to) => (stretch_line(*from, *to, spare), Tone::Warning),
        Piece::Plot { points, below, lines } => (plot_line(points, spare, *below, *lines), Tone::Accent),
        Piece::Bar(fraction) => {
            let full = ((fraction * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
            ("█".repeat(full) + &"░".repeat(BAR_WIDTH - full), Tone::Accent)
        }
    };
    pieces.iter().map(span).collect()
}

/// A column shows the highest of its points, so that none is skipped; `!` stands where one was not finite.
fn plot_line(points: &[f64], width: usize, below: u16, lines: u16) -> String {
    let highest = points.iter().copied().filter(|point| point.is_finite()).fold(0.0, f64::max);
    let symbol = |column: usize| {
        let start = column * points.len() / width;
        let group = &points[start..((column + 1) * points.len() / width).max(start + 1)];
        if group.iter().any(|point| !point.is_finite()) {
            return '!';
        }
        if group.iter().all(|&point| point < 0.0) {
            return ' ';
        }
        let point = group.iter().copied().fold(0.0, f64::max);
        super::theme::bar_part(((point / highest * f64::from(lines) * 8.0).ceil() as usize).max(1), below)
    };
    if points.is_empty() {
        String::new()
    } else {
        (0..width).map(symbol).collect()
    }
}

/// Spans all the points, however many; `!` stands where one was not finite.
pub fn sparkline(points: &[f64], width: usize) -> String {
    let finite = || points.iter().copied().filter(|point| point.is_finite());
    let (low, high) = (finite().fold(f64::INFINITY, f64::min), finite().fold(f64::NEG_INFINITY, f64::max));
    let cells = width.min(points.len());
    let symbol = |cell: usize| match &points[cell * points.len() / cells..(cell + 1) * points.len() / cells] {
        group if group.iter().any(|point| !point.is_finite()) => '!',
        group => LEVELS[(((group[group.len() - 1] - low) / (high - low) * 7.0).round() as usize).min(7)],
    };
    (0..cells).map(symbol).collect()
}

fn stretch_line(from: f64, to: f64, width: usize) -> String {
    let [first, last] = [from, to].map(|share| ((share * width as f64) as usize).min(width.saturating_sub(1)));
    let symbol = |column: usize| match column {
        _ if column == first => '[',
        _ if column == last => ']',
        _ if (first..last).contains(&column) => '─',
        _ => ' ',
    };
    (0..width).map(symbol).collect()
}
