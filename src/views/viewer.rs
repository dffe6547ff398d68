//! The tensor viewer, which takes the place of a tab's panes.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
};

use super::{Canvas, pixels, preview};
use crate::{
    app::{Mode, Plane, Row, Shown, Tone, Viewer},
    tensor::{Stats, ValueRange, brief},
};

impl Canvas<'_> {
    pub(super) fn viewer(&mut self, area: Rect, viewer: &Viewer) {
        let Some(shown @ Shown { name, tensor, .. }) = &self.app.shown(&viewer.subject) else {
            let inside = self.frame(area, "Viewer", true);
            return self.text(inside, 0, Row::of("This value is not there at this point of the run.", Tone::Dim));
        };
        let digest = tensor.ready_digest().map(|digest| digest.short()).unwrap_or_default();
        let inside = self.frame(area, &format!("{name}  {tensor}  {digest}"), true);
        let [top, body, bottom] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(inside);
        let modes = shown
            .modes()
            .iter()
            .map(|&mode| (format!("{mode:?}").to_lowercase(), mode == viewer.mode));
        let modes = modes.fold(Row::default().below(), |row, (name, is_chosen)| match is_chosen {
            true => row.right(format!("[{name}]"), Tone::Strong),
            false => row.right(format!(" {name} "), Tone::Dim),
        });
        self.text(Rect { y: area.bottom() - 1, height: 1, ..inside }, 0, modes);
        let spread = tensor.ready_stats().map_or("computing statistics".into(), Stats::spread_text);
        self.text(
            top,
            0,
            Row::of(spread, Tone::Plain).right(preview::nonfinite(tensor).unwrap_or_default(), Tone::Bad),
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
                let scale = shown
                    .range
                    .map_or("stretched over its own range".into(), |ValueRange(low, high)| {
                        format!("{low} is black, {high} is white")
                    });
                let channels = if picture.has_colour() {
                    "channels 0 to 2 as RGB"
                } else {
                    "grey"
                };
                self.text(
                    bottom,
                    0,
                    Row::of(format!("{}×{}, {channels}, {scale}", picture.width, picture.height), Tone::Dim),
                );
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
        self.heat_map(map, (plane.height, plane.width), stats, |row, column| plane.at(row, column).to_f64());
        let (row, column) = plane.position();
        let place =
            |index: usize, extent: usize, cells: u16| ((2 * index + 1) * usize::from(cells) / (2 * extent)) as u16;
        let cursor = Rect::new(
            map.x + place(column, plane.width, map.width),
            map.y + place(row, plane.height, map.height),
            1,
            1,
        );
        self.text(cursor.intersection(map), 0, Row::of("X", Tone::Strong));
        self.heat_map(scale, (101, 1), stats, |row, _| stats.max - (stats.max - stats.min) * row as f64 / 100.0);
        self.text(labels, 0, Row::of(format!(" {}", brief(stats.max)), Tone::Dim));
        self.text(
            labels,
            labels.height.saturating_sub(1),
            Row::of(format!(" {}", brief(stats.min)), Tone::Dim),
        );
    }

    fn numbers(&mut self, area: Rect, plane: &Plane) {
        let ((row, column), gutter) = (plane.position(), plane.height.to_string().len() + 1);
        let window = |at: usize, extent: usize, room: usize| (at / room.max(1) * room.max(1)..extent).take(room);
        let rows = window(row, plane.height, usize::from(area.height).saturating_sub(1));
        let widest = rows
            .clone()
            .flat_map(|row| window(column, plane.width, 64).map(move |column| plane.at(row, column).brief().len()))
            .max();
        let cell = widest.unwrap_or(0).max(plane.width.to_string().len()) + 1;
        let columns = window(column, plane.width, usize::from(area.width).saturating_sub(gutter) / cell);
        let labels = columns
            .clone()
            .map(|column| format!("{column:>cell$}"))
            .filter(|_| plane.across.is_some());
        self.text(area, 0, Row::of(" ".repeat(gutter) + &labels.collect::<String>(), Tone::Dim));
        for (line, shown_row) in (1..).zip(rows) {
            let label = Row::of(format!("{shown_row:>gutter$}"), Tone::Dim);
            let numbers = columns
                .clone()
                .map(|column| plane.at(shown_row, column))
                .fold(label, |text, value| {
                    text.then(
                        format!("{:>cell$}", value.brief()),
                        if value.to_f64().is_finite() {
                            Tone::Plain
                        } else {
                            Tone::Bad
                        },
                    )
                });
            self.text(area, line, numbers);
            if let Some(at) = columns.clone().position(|shown| (shown_row, shown) == (row, column)) {
                let cursor = Rect::new(area.x + (gutter + at * cell + 1) as u16, area.y + line, cell as u16 - 1, 1);
                self.buffer.set_style(cursor.intersection(area), Style::new().reversed());
            }
        }
    }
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
        .right(format!("{} = {value}", crate::tensor::dims(&plane.cursor)), Tone::Strong)
}
