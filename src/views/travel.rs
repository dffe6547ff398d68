//! The timeline, and two forks side by side.

use ratatui::layout::{
    Constraint::{Fill, Length},
    Layout, Rect,
};
use unicode_width::UnicodeWidthStr;

use super::{Canvas, theme::bar_part};
use crate::{
    app::{Action, Row, Target, Tone},
    engine::debugger::{ForkComparison, Goal},
    tensor::{Picture, brief, compare::Measure},
};

impl Canvas<'_> {
    pub(super) fn timeline(&mut self, area: Rect) {
        let Some((done, extent, label)) = self.app.tabs.run.as_ref().map(|run| run.timeline()) else {
            return;
        };
        let [line, words] =
            Layout::horizontal([Fill(1), Length((label.text().width() as u16 + 6).max(26))]).areas(area);
        let last = usize::from(line.width).saturating_sub(1);
        let at = done * last / extent.max(1);
        self.text(
            line,
            0,
            Row::of(format!("{}●", "━".repeat(at)), Tone::Accent).then("─".repeat(last - at), Tone::Dim),
        );
        self.text(words, 0, label);
        for column in 0..line.width {
            let target = (usize::from(column) * extent).div_ceil(last.max(1));
            self.hit(
                Rect { x: line.x + column, width: 1, ..line },
                Target::Action(Action::Go(Goal::Seek(target))),
            );
        }
    }

    fn compared_outputs(&mut self, area: Rect, ForkComparison { sides, outputs, .. }: &ForkComparison) {
        let inside =
            self.frame(area, &format!("The outputs of {} against {}; Esc closes", sides[1].0, sides[0].0), true);
        let row = |(name, measure): &(String, Measure)| {
            Row::prose(format!("{name}  "), Tone::Strong)
                .then(measure.to_string(), if measure.differs() { Tone::Warning } else { Tone::Good })
        };
        let lines = outputs
            .iter()
            .take(inside.height.into())
            .flat_map(|output| super::list::lines(&row(output), inside.width.into()));
        lines.zip(inside.rows()).for_each(|(line, area)| self.line(area, &line));
    }

    pub(super) fn comparison(&mut self, area: Rect, comparison: &ForkComparison) {
        if comparison.sides.iter().all(|(_, picture)| picture.is_none())
            && self
                .app
                .opened
                .pipeline
                .as_ref()
                .is_some_and(|pipeline| comparison.cell.is_empty() || !pipeline.has_measurable_state())
        {
            return self.compared_outputs(area, comparison);
        }
        let [pictures, plot] = Layout::vertical([Fill(2), Fill(1)]).areas(area);
        for (half, (name, output)) in Layout::horizontal([Fill(1); 2])
            .areas::<2>(pictures)
            .into_iter()
            .zip(&comparison.sides)
        {
            let inside = self.frame(half, name, false);
            let range = |output: usize| {
                self.app.opened.pipeline.as_ref()?.program().plan.outputs[output]
                    .output
                    .value_range
            };
            match output
                .as_ref()
                .and_then(|(output, tensor)| Picture::new(tensor, range(*output)?))
            {
                Some(picture) => _ = self.picture(inside, &picture),
                None => self.text(inside, 0, Row::of("no picture", Tone::Dim)),
            }
        }
        // A graphics protocol draws one picture, and the two should look alike.
        self.drawn.picture = None;
        let points: Vec<_> = comparison.distances.iter().map(|(_, distance)| distance.rms()).collect();
        let highest = points.iter().copied().filter(|point| point.is_finite()).fold(0.0, f64::max);
        let inside = self.frame(
            plot,
            &format!("RMS distance in {}, up to {}; Esc closes", comparison.cell, brief(highest)),
            true,
        );
        let (Some((last, _)), Some(lines)) = (comparison.distances.last(), inside.height.checked_sub(1)) else {
            return;
        };
        // A column shows the highest of its points, so that a divergence in one iteration is not skipped.
        let highest_in = |column: u16| {
            let [start, end] =
                [column, column + 1].map(|edge| usize::from(edge) * points.len() / usize::from(inside.width));
            points[start..end.max(start + 1)].iter().copied().fold(0.0, f64::max)
        };
        for line in 0..lines {
            let symbol = |column: u16| match highest_in(column) {
                point if point.is_finite() => {
                    let eighths = (point / highest * f64::from(lines) * 8.0).ceil() as usize;
                    bar_part(eighths, lines - 1 - line)
                }
                _ => '!',
            };
            self.text(inside, line, Row::of((0..inside.width).map(symbol).collect::<String>(), Tone::Accent));
        }
        self.text(inside, lines, Row::of("iteration 0", Tone::Dim).right(last.to_string(), Tone::Dim));
    }
}
