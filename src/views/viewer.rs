//! The tensor viewer, which takes the place of a tab's panes.

use std::ops::Range;

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
};

use super::{Border, Canvas, meaning, pixels, preview};
use crate::{
    app::{Mode, Plane, Row, Shown, Tone, Viewer},
    tensor::{Picture, Stats, ValueRange, brief, dims},
};

impl Canvas<'_> {
    pub(super) fn viewer(&mut self, area: Rect, viewer: &Viewer) {
        let Some(shown @ Shown { name, tensor, .. }) = &self.app.shown(&viewer.subject) else {
            let inside = self.frame(area, "Viewer", Border::Focused);
            return self.text(inside, 0, Row::of("This value is not there at this point of the run.", Tone::Dim));
        };
        let digest = tensor.ready_digest().map(|digest| digest.short()).unwrap_or_default();
        let inside = self.frame(area, &format!("{name}  {tensor}  {digest}"), Border::Focused);
        let [top, body, bottom] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(inside);
        self.text(Rect { y: area.bottom() - 1, height: 1, ..inside }, 0, modes(shown, viewer.mode));
        let spread = tensor.ready_stats().map_or("computing statistics".into(), Stats::spread_text);
        self.text(
            top,
            0,
            Row::plain(spread).right(preview::nonfinite(tensor).unwrap_or_default(), Tone::Bad),
        );
        let plane = viewer.plane(tensor);
        match (viewer.mode, tensor.ready_stats(), shown.picture()) {
            _ if tensor.is_empty() => self.text(body, 0, Row::of("The tensor has no elements.", Tone::Dim)),
            (Mode::Numbers, ..) => {
                self.numbers(body, &plane);
                self.text(bottom, 0, position(&plane));
            }
            (Mode::Histogram, ..) => self.histogram(body.union(bottom), tensor),
            (Mode::Picture, _, Some(picture)) => {
                self.picture(body, &picture);
                self.text(bottom, 0, meaning::caption(shown).unwrap_or_else(|| caption(&picture, shown.range)));
            }
            (Mode::Wave | Mode::Text, ..) if let Some(caption) = meaning::caption(shown) => {
                self.meaning(body, shown);
                self.text(bottom, 0, caption);
            }
            (_, Some(stats), _) => {
                self.heat(body, &plane, stats);
                self.text(bottom, 0, position(&plane));
            }
            (_, None, _) => {}
        }
    }

    fn heat(&mut self, area: Rect, plane: &Plane, stats: &Stats) {
        let [map, _, scale, labels] = Layout::horizontal([Fill(1), Length(1), Length(2), Length(11)]).areas(area);
        let fitted = pixels::fit(map, plane.width, plane.height);
        // A long thin plane is stretched, or it would be one line.
        let map = if fitted.width < 8 || fitted.height < 4 {
            map
        } else {
            fitted
        };
        self.heat_map(map, [plane.height, plane.width], stats, |row, column| plane.at(row, column).to_f64());
        let (row, column) = plane.position();
        let cell =
            |index: usize, extent: usize, cells: u16| ((2 * index + 1) * usize::from(cells) / (2 * extent)) as u16;
        let x = map.x + cell(column, plane.width, map.width);
        let y = map.y + cell(row, plane.height, map.height);
        self.text(Rect::new(x, y, 1, 1).intersection(map), 0, Row::of("X", Tone::Strong));
        self.heat_map(scale, [101, 1], stats, |row, _| stats.max - (stats.max - stats.min) * row as f64 / 100.0);
        let label = |value: f64| Row::of(format!(" {}", brief(value)), Tone::Dim);
        self.text(labels, 0, label(stats.max));
        self.text(labels, labels.height.saturating_sub(1), label(stats.min));
    }

    fn numbers(&mut self, area: Rect, plane: &Plane) {
        let (cursor_row, cursor_column) = plane.position();
        let gutter = plane.height.to_string().len() + 1;
        let rows = page(cursor_row, plane.height, usize::from(area.height).saturating_sub(1));
        let measured = page(cursor_column, plane.width, 64);
        let widths = |row| measured.clone().map(move |column| plane.at(row, column).brief().len());
        let widest = rows.clone().flat_map(widths).max().unwrap_or(0);
        let cell = widest.max(plane.width.to_string().len()) + 1;
        let columns = page(cursor_column, plane.width, usize::from(area.width).saturating_sub(gutter) / cell);
        let labels = match plane.across {
            Some(_) => columns.clone().map(|column| format!("{column:>cell$}")).collect(),
            None => String::new(),
        };
        self.text(area, 0, Row::of(" ".repeat(gutter) + &labels, Tone::Dim));
        for (line, row) in (1..).zip(rows) {
            let mut numbers = Row::of(format!("{row:>gutter$}"), Tone::Dim);
            for value in columns.clone().map(|column| plane.at(row, column)) {
                let tone = if value.to_f64().is_finite() {
                    Tone::Plain
                } else {
                    Tone::Bad
                };
                numbers = numbers.then(format!("{:>cell$}", value.brief()), tone);
            }
            self.text(area, line, numbers);
            if row == cursor_row && columns.contains(&cursor_column) {
                let offset = gutter + (cursor_column - columns.start) * cell + 1;
                let cursor = Rect::new(area.x + offset as u16, area.y + line, cell as u16 - 1, 1);
                self.buffer.set_style(cursor.intersection(area), Style::new().reversed());
            }
        }
    }
}

/// The indices that are shown with `at`, where there is room for so many.
fn page(at: usize, extent: usize, room: usize) -> Range<usize> {
    let start = at - at % room.max(1);
    start..extent.min(start + room)
}

fn modes(shown: &Shown, chosen: Mode) -> Row {
    shown
        .modes()
        .iter()
        .fold(Row::empty(), |row, &mode| match format!("{mode:?}").to_lowercase() {
            name if mode == chosen => row.right(format!("[{name}]"), Tone::Strong),
            name => row.right(format!(" {name} "), Tone::Dim),
        })
}

fn caption(picture: &Picture, range: Option<ValueRange>) -> Row {
    let scale = match range {
        Some(ValueRange(low, high)) => format!("{low} is black, {high} is white"),
        None => "stretched over its own range".into(),
    };
    let channels = if picture.has_colour() {
        "channels 0 to 2 as RGB"
    } else {
        "grey"
    };
    Row::of(format!("{}×{}, {channels}, {scale}", picture.width, picture.height), Tone::Dim)
}

/// `slice [0, <2>, :, :]`, and the element under the cursor in full.
fn position(plane: &Plane) -> Row {
    let mut row = Row::of("slice [", Tone::Dim);
    for (axis, index) in plane.cursor.iter().enumerate() {
        row = row.then(if axis == 0 { "" } else { "," }, Tone::Dim);
        row = match Some(axis) {
            axis if axis == plane.down || axis == plane.across => row.then(":", Tone::Plain),
            axis if axis == plane.marked => row.then(format!("<{index}>"), Tone::Accent),
            _ => row.then(index.to_string(), Tone::Plain),
        };
    }
    let value = plane.under_cursor().map(|value| value.to_string()).unwrap_or_default();
    row.then("]", Tone::Dim)
        .right(format!("{} = {value}", dims(&plane.cursor)), Tone::Strong)
}
