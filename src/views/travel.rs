//! The timeline, and two forks side by side.

use ratatui::layout::{
    Constraint::{Fill, Length},
    Layout, Rect,
};
use unicode_width::UnicodeWidthStr;

use super::{Border, Canvas, charts, text::wrap};
use crate::{
    app::{Action, Row, Target, Tone, highest},
    engine::debugger::{ForkComparison, Goal},
    tensor::{Picture, brief},
};

impl Canvas<'_> {
    pub(super) fn timeline(&mut self, area: Rect) {
        let Some(run) = &self.app.tabs.run else { return };
        let (done, extent) = run.progress();
        let label = run.timeline_label();
        let label_width = (label.text().width() as u16 + 6).max(26);
        let [line, words] = Layout::horizontal([Fill(1), Length(label_width)]).areas(area);
        let last = usize::from(line.width).saturating_sub(1);
        let at = done * last / extent.max(1);
        self.text(
            line,
            0,
            Row::of("━".repeat(at) + "●", Tone::Accent).then("─".repeat(last - at), Tone::Dim),
        );
        self.text(words, 0, label);
        for (column, cell) in line.columns().enumerate() {
            let invocation = (column * extent).div_ceil(last.max(1));
            self.hit(cell, Target::Action(Action::Go(Goal::Seek(invocation))));
        }
    }

    pub(super) fn comparison(&mut self, area: Rect, comparison: &ForkComparison) {
        let Some(pipeline) = &self.app.opened.pipeline else {
            return;
        };
        let has_picture = comparison.sides.iter().any(|(_, picture)| picture.is_some());
        let has_state = !comparison.cell.is_empty() && pipeline.has_measurable_state();
        if !has_picture && !has_state {
            return self.compared_outputs(area, comparison);
        }
        let [pictures, plot] = Layout::vertical([Fill(2), Fill(1)]).areas(area);
        let halves: [Rect; 2] = Layout::horizontal([Fill(1); 2]).areas(pictures);
        let slots = &pipeline.program().plan.outputs;
        for (half, (name, output)) in halves.into_iter().zip(&comparison.sides) {
            let inside = self.frame(half, name, Border::Plain);
            match output
                .as_ref()
                .and_then(|(at, tensor)| Picture::new(tensor, slots[*at].output.value_range?))
            {
                Some(picture) => self.picture(inside, &picture),
                None => self.text(inside, 0, Row::of("no picture", Tone::Dim)),
            }
        }
        // A graphics protocol draws one picture, and the two should look alike.
        self.drawn.picture = None;
        self.distances(plot, comparison);
    }

    fn compared_outputs(&mut self, area: Rect, comparison: &ForkComparison) {
        let [(reference, _), (other, _)] = &comparison.sides;
        let inside =
            self.frame(area, &format!("The outputs of {other} against {reference}; Esc closes"), Border::Focused);
        let mut lines = Vec::new();
        for (name, measure) in comparison.outputs.iter().take(inside.height.into()) {
            let tone = if measure.differs() { Tone::Warning } else { Tone::Good };
            let row = Row::prose(format!("{name}  "), Tone::Strong).then(measure.to_string(), tone);
            lines.extend(wrap(&row, inside.width));
        }
        self.lines(inside, &lines);
    }

    fn distances(&mut self, area: Rect, comparison: &ForkComparison) {
        let points: Vec<_> = comparison.distances.iter().map(|(_, distance)| distance.rms()).collect();
        let top = highest(&points);
        let title = format!("RMS distance in {}, up to {}; Esc closes", comparison.cell, brief(top));
        let inside = self.frame(area, &title, Border::Focused);
        let Some((last, _)) = comparison.distances.last() else {
            return;
        };
        let lines = inside.height.saturating_sub(1);
        for line in 0..lines {
            // A column shows the highest of its points, so that a divergence in one iteration is not skipped.
            let symbol = |column: &[f64]| match column.iter().copied().fold(0.0, f64::max) {
                point if point.is_finite() => charts::bar_part(charts::eighths(point / top, lines), lines - 1 - line),
                _ => '!',
            };
            let bars: String = charts::columns(&points, inside.width.into()).map(symbol).collect();
            self.text(inside, line, Row::of(bars, Tone::Accent));
        }
        self.text(inside, lines, Row::of("iteration 0", Tone::Dim).right(last.to_string(), Tone::Dim));
    }
}
