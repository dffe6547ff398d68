//! A tensor's histogram as bars, with its range beneath.

use ratatui::layout::Rect;

use super::{Canvas, theme::bar_part};
use crate::{
    app::{Row, Tone},
    tensor::{Tensor, brief},
};

impl Canvas<'_> {
    pub(super) fn histogram(&mut self, area: Rect, tensor: &Tensor) {
        let (Some(stats), Some(bins)) = (tensor.ready_stats(), tensor.ready_histogram()) else {
            return self.text(area, 0, Row::of("computing the histogram", Tone::Dim));
        };
        if stats.min.is_nan() || area.height < 2 || area.width == 0 {
            return self.text(area, 0, Row::of(if stats.min.is_nan() { "no finite element" } else { "" }, Tone::Bad));
        }
        // A power of two, so that every bar holds as many bins; and not so many bars that a small tensor is all gaps.
        let bars = 1 << usize::from(area.width).min(bins.len()).min(tensor.len().isqrt().max(8)).ilog2();
        let counts: Vec<usize> = bins.chunks(bins.len() / bars).map(|bins| bins.iter().sum()).collect();
        let (tallest, lines, bar_width) =
            (counts.iter().copied().max().unwrap_or(1), area.height - 1, usize::from(area.width) / bars);
        let width = (bars * bar_width) as u16;
        let area = Rect {
            x: area.x + (area.width - width) / 2,
            width,
            ..area
        };
        for line in 0..lines {
            let symbol = |&count: &usize| {
                // Rounded up, so that a lone outlier shows.
                let eighths = (count * usize::from(lines) * 8).div_ceil(tallest);
                std::iter::repeat_n(bar_part(eighths, lines - 1 - line), bar_width)
            };
            self.text(area, line, Row::of(counts.iter().flat_map(symbol).collect::<String>(), Tone::Accent));
        }
        self.text(area, lines, Row::of(brief(stats.min), Tone::Dim).right(brief(stats.max), Tone::Dim));
        if area.width > 50 {
            let label = format!("the tallest bar holds {tallest}");
            self.text(
                Rect {
                    x: area.x + (area.width - label.len() as u16) / 2,
                    width: label.len() as u16,
                    ..area
                },
                lines,
                Row::of(label, Tone::Dim),
            );
        }
    }
}
