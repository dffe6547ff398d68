//! A tensor's histogram as bars, with its range beneath.

use ratatui::layout::Rect;

use super::{Canvas, charts::bar_part};
use crate::{
    app::{Row, Tone},
    tensor::{Tensor, brief},
};

impl Canvas<'_> {
    pub(super) fn histogram(&mut self, area: Rect, tensor: &Tensor) {
        let (Some(stats), Some(bins)) = (tensor.ready_stats(), tensor.ready_histogram()) else {
            return self.text(area, 0, Row::of("computing the histogram", Tone::Dim));
        };
        if stats.min.is_nan() {
            return self.text(area, 0, Row::of("no finite element", Tone::Bad));
        }
        if area.height < 2 || area.width == 0 {
            return;
        }
        // A power of two, so that every bar holds as many bins; and not so many bars that a small tensor is all gaps.
        let bars = 1 << usize::from(area.width).min(bins.len()).min(tensor.len().isqrt().max(8)).ilog2();
        let counts: Vec<usize> = bins.chunks(bins.len() / bars).map(|bins| bins.iter().sum()).collect();
        let tallest = counts.iter().copied().max().unwrap_or(1);
        let lines = area.height - 1;
        let bar_width = usize::from(area.width) / bars;
        let area = middle(area, bars * bar_width);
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
            self.text(middle(area, label.len()), lines, Row::of(label, Tone::Dim));
        }
    }
}

fn middle(area: Rect, width: usize) -> Rect {
    let x = area.x + (area.width - width as u16) / 2;
    Rect { x, width: width as u16, ..area }
}
