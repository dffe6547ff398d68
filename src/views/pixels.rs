//! Pictures and heat maps in character cells, two pixels to a cell.

use ratatui::{
    layout::Rect,
    style::{Color, Style},
};

use super::Canvas;
use crate::tensor::{Picture, Stats};

const RAMP: &[u8] = b" .:-=+*#%@";
const NONFINITE: [u8; 3] = [255, 0, 255];
const BLUE_TO_RED: [[u8; 3]; 3] = [[40, 90, 220], [235, 235, 235], [210, 40, 30]];
const DARK_TO_BRIGHT: [[u8; 3]; 3] = [[25, 20, 70], [30, 150, 140], [250, 230, 40]];

/// The largest part of the area, in its middle, that has these proportions.
pub fn fit(area: Rect, width: usize, height: usize) -> Rect {
    let scale = (f64::from(area.width) / width as f64).min(f64::from(area.height) * 2.0 / height as f64);
    // A whole factor keeps the pixels of a small picture all one size.
    let scale = if scale >= 2.0 { scale.floor() } else { scale };
    let cells = |pixels: f64, most: u16| (pixels.round() as u16).max(1).min(most);
    let columns = cells(width as f64 * scale, area.width);
    let lines = cells(height as f64 * scale / 2.0, area.height);
    Rect::new(area.x + (area.width - columns) / 2, area.y + (area.height - lines) / 2, columns, lines)
}

/// Blue below zero and red above where the values have both signs, else dark to bright.
fn heat(value: f64, stats: &Stats) -> [u8; 3] {
    if !value.is_finite() {
        return NONFINITE;
    }
    let ([low, middle, high], fraction) = if stats.min < 0.0 && stats.max > 0.0 {
        (BLUE_TO_RED, 0.5 + 0.5 * value / stats.max.max(-stats.min))
    } else {
        (DARK_TO_BRIGHT, (value - stats.min) / (stats.max - stats.min).max(f64::MIN_POSITIVE))
    };
    if fraction < 0.5 {
        blend(low, middle, fraction * 2.0)
    } else {
        blend(middle, high, fraction * 2.0 - 1.0)
    }
}

fn blend(from: [u8; 3], to: [u8; 3], part: f64) -> [u8; 3] {
    [0, 1, 2].map(|channel| (f64::from(from[channel]) * (1.0 - part) + f64::from(to[channel]) * part) as u8)
}

impl Canvas<'_> {
    pub(super) fn picture(&mut self, area: Rect, picture: &Picture) {
        let area = fit(area, picture.width, picture.height);
        let Picture { width, height, .. } = *picture;
        let pixel_width = 1.0 / f64::from(area.width);
        let pixel_height = 0.5 / f64::from(area.height);
        let is_enlarged = width <= area.width.into() && height <= 2 * usize::from(area.height);
        // A picture with fewer pixels than will be sampled is decoded once.
        let whole = (width * height <= 8 * area.area() as usize).then(|| picture.to_image());
        let pixel = |x: f64, y: f64| {
            let at = |(dx, dy): (f64, f64)| {
                let column = index(x + dx * pixel_width, width);
                let row = index(y + dy * pixel_height, height);
                match &whole {
                    Some(whole) => whole.get_pixel(column as u32, row as u32).0,
                    None => picture.pixel(column, row),
                }
            };
            if is_enlarged {
                return at((0.0, 0.0));
            }
            // The mean of four of the picture's pixels smooths a large one at a bounded cost.
            let samples = [(-0.25, -0.25), (0.25, -0.25), (-0.25, 0.25), (0.25, 0.25)].map(at);
            [0, 1, 2].map(|channel| (samples.iter().map(|rgb| u16::from(rgb[channel])).sum::<u16>() / 4) as u8)
        };
        let darkness = |x, y| ramp(1.0 - pixel(x, y).iter().map(|&value| f64::from(value)).sum::<f64>() / 765.0);
        self.paint(area, pixel, darkness);
        self.drawn.picture = Some((area, picture.clone()));
    }

    /// `at` takes a row and a column, within the extents.
    pub(super) fn heat_map(
        &mut self,
        area: Rect,
        extents: [usize; 2],
        stats: &Stats,
        at: impl Fn(usize, usize) -> f64,
    ) {
        let [height, width] = extents;
        let value = |x, y| at(index(y, height), index(x, width));
        let symbol = |x, y| match value(x, y) {
            value if value.is_finite() => ramp((value - stats.min) / (stats.max - stats.min)),
            _ => '!',
        };
        self.paint(area, |x, y| heat(value(x, y), stats), symbol);
    }

    /// Both functions take a point from 0 to 1 each way. `symbol` serves terminals without colour.
    fn paint(&mut self, area: Rect, colour: impl Fn(f64, f64) -> [u8; 3], symbol: impl Fn(f64, f64) -> char) {
        for position in area.positions() {
            let x = (f64::from(position.x - area.x) + 0.5) / f64::from(area.width);
            let y = |within: f64| (f64::from(position.y - area.y) + within) / f64::from(area.height);
            let rgb = |within| Color::from(colour(x, y(within)));
            let cell = &mut self.buffer[position];
            match (self.look.has_pixels(), self.look.ascii) {
                (true, false) => cell.set_char('▀').set_style(Style::reset().fg(rgb(0.25)).bg(rgb(0.75))),
                (true, true) => cell.set_char(' ').set_style(Style::reset().bg(rgb(0.5))),
                (false, _) => cell.set_char(symbol(x, y(0.5))),
            };
        }
    }
}

fn index(fraction: f64, extent: usize) -> usize {
    ((fraction * extent as f64) as usize).min(extent - 1)
}

fn ramp(fraction: f64) -> char {
    RAMP[index(fraction, RAMP.len())].into()
}
