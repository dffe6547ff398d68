//! A tensor as the sound or the text that it stands for.

use ratatui::layout::Rect;

use super::{Canvas, text::wrap};
use crate::{
    app::{Row, Shown, Tone},
    engine::pipeline::Meaning,
    tensor::{Stats, Tensor, ValueRange, brief},
};

/// Of the samples in a column, so many are looked at.
const SAMPLES_PER_COLUMN: usize = 512;
/// A picture may be this share of its range outside it, as resampling leaves it.
const OVERSHOOT: f64 = 0.05;

impl Canvas<'_> {
    /// Draws nothing for a picture.
    pub(super) fn meaning(&mut self, area: Rect, shown: &Shown) {
        match &shown.meaning {
            Some(Meaning::Sound(_)) => self.wave(area, &shown.tensor),
            Some(Meaning::Text(texts)) => {
                let wrapped = texts.iter().flat_map(|text| wrap(&Row::prose(text, Tone::Plain), area.width));
                self.lines(area, &Vec::from_iter(wrapped.take(area.height.into())));
            }
            _ => {}
        }
    }

    /// Each column runs from its lowest sample to its highest. It is not stretched, so a quiet sound looks quiet.
    fn wave(&mut self, area: Rect, sound: &Tensor) {
        let (width, height) = (usize::from(area.width), f64::from(area.height));
        let top = wave_top(sound);
        let line_of = |sample: f64| (((top - sample) / (2.0 * top) * height) as u16).min(area.height.saturating_sub(1));
        let reach = |column: usize| {
            let start = column * sound.len() / width;
            let end = ((column + 1) * sound.len() / width).max(start + 1);
            let samples = (start..end).step_by((end - start).div_ceil(SAMPLES_PER_COLUMN));
            let lines: Vec<_> = samples.map(|index| line_of(sound.scalar(index).to_f64())).collect();
            lines.iter().min().copied().unwrap_or(0)..=lines.iter().max().copied().unwrap_or(0)
        };
        let reaches: Vec<_> = (0..width).map(reach).collect();
        for line in 0..area.height {
            let symbols: String = reaches
                .iter()
                .map(|reach| if reach.contains(&line) { '█' } else { ' ' })
                .collect();
            self.text(area, line, Row::of(symbols, Tone::Accent));
        }
    }
}

fn wave_top(sound: &Tensor) -> f64 {
    sound.ready_stats().map_or(1.0, Stats::absmax).max(1.0)
}

/// `None` unless it is known what the tensor is.
pub fn caption(shown: &Shown) -> Option<Row> {
    let tensor = &shown.tensor;
    Some(match shown.meaning.as_ref()? {
        Meaning::Latent(_) => Row::of("a latent; its first three channels are red, green and blue", Tone::Dim),
        Meaning::Picture(ranges) => {
            let low = ranges.iter().map(|&ValueRange(black, _)| black).fold(f64::INFINITY, f64::min);
            let high = ranges
                .iter()
                .map(|&ValueRange(_, white)| white)
                .fold(f64::NEG_INFINITY, f64::max);
            let margin = (high - low) * OVERSHOOT;
            let is_outside = tensor
                .ready_stats()
                .is_some_and(|stats| stats.min < low - margin || stats.max > high + margin);
            let range = format!("to the model, {} is black and {} is white", brief(low), brief(high));
            Row::of(range, Tone::Dim).then(if is_outside { "  ! values lie outside" } else { "" }, Tone::Bad)
        }
        Meaning::Sound(rate) => {
            let length = match rate {
                Some(rate) => format!("{:.2} s at {rate} Hz", tensor.len() as f64 / *rate as f64),
                None => format!("{} samples", tensor.len()),
            };
            Row::of(format!("{length}, drawn from -{0} to {0}", brief(wave_top(tensor))), Tone::Dim)
        }
        Meaning::Text(_) => Row::of("as the files beside the model read it", Tone::Dim),
    })
}
