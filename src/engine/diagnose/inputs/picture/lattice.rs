//! The values that a picture holds. 8-bit pixels have 256 levels, and any scaling leaves them evenly spaced.

use super::planes::{Planes, Ranges, level_of};
use crate::tensor::{DType, ValueRange};

/// Of each channel, so many values are looked at.
const SAMPLE: usize = 8192;
/// How far from a whole level a value may lie by float32 arithmetic, and by constants that are rounded.
const SLACK: f64 = 0.03;
/// With more slack than this, any values would fit.
const MOST_SLACK: f64 = 0.2;
/// With fewer distinct values, a picture may fit a lattice by chance.
const TELLING: usize = 8;
/// It takes so many to measure a spacing that is not known beforehand.
const MEASURABLE: usize = 32;

pub struct Lattice {
    /// By channel, rising.
    distinct: [Vec<f64>; 3],
    pub extremes: Ranges,
    /// The relative error of a value in its type.
    precision: f64,
}

impl Lattice {
    pub fn of(planes: &Planes, dtype: DType) -> Self {
        let distinct = planes.channels.each_ref().map(|plane| {
            let sample = plane.iter().step_by(plane.len().div_ceil(SAMPLE) | 1);
            let mut values: Vec<_> = sample.copied().map(f64::from).collect();
            values.sort_unstable_by(f64::total_cmp);
            values.dedup();
            values
        });
        let precision = match dtype {
            DType::F16 => 2f64.powi(-10),
            DType::BF16 => 2f64.powi(-7),
            _ => 2f64.powi(-22),
        };
        Self { distinct, extremes: planes.extremes(), precision }
    }

    pub fn is_blank(&self) -> bool {
        self.extremes
            .iter()
            .all(|&ValueRange(lowest, highest)| lowest == 0.0 && highest == 0.0)
    }

    pub fn is_telling(&self) -> bool {
        self.distinct.iter().any(|values| values.len() >= TELLING)
    }

    /// Whether its values are whole levels apart under this scaling, be they within 0 to 255 or not.
    pub fn is_spaced_as(&self, ranges: &Ranges) -> bool {
        self.distinct
            .iter()
            .zip(ranges)
            .all(|(values, &range @ ValueRange(black, white))| {
                let rounding = self.precision * black.abs().max(white.abs()) / (white - black).abs() * 255.0;
                let is_off = |&&value: &&f64| {
                    let level = level_of(value, range);
                    // A batch is padded with zeros after it is normalised.
                    value != 0.0 && (level - level.round()).abs() > SLACK + rounding
                };
                // Under a scaling that is far too coarse, all values lie near one level.
                let is_crowded =
                    |pair: &&[f64]| !pair.contains(&0.0) && level_of(pair[1], range) - level_of(pair[0], range) < 0.5;
                let misfits = values.iter().filter(is_off).count() + values.windows(2).filter(is_crowded).count();
                SLACK + rounding < MOST_SLACK && misfits * 50 <= values.len()
            })
    }

    /// By channel, its lowest and its highest level under this scaling.
    pub fn levels(&self, ranges: &Ranges) -> Ranges {
        [0, 1, 2].map(|channel| {
            let ValueRange(lowest, highest) = self.extremes[channel];
            ValueRange(level_of(lowest, ranges[channel]), level_of(highest, ranges[channel]))
        })
    }

    /// By how many levels it goes past black or white under this scaling.
    pub fn overshoot(&self, ranges: &Ranges) -> f64 {
        let beyond = self
            .levels(ranges)
            .map(|ValueRange(lowest, highest)| (-lowest).max(highest - 255.0));
        beyond.into_iter().fold(0.0, f64::max)
    }

    /// Whether it is what this scaling makes of an 8-bit picture.
    pub fn fits(&self, ranges: &Ranges) -> bool {
        self.overshoot(ranges) < 0.5 && self.is_spaced_as(ranges)
    }

    /// By channel, how far apart neighbouring levels lie. `None` if the picture was resized after it became floats.
    pub fn spacing(&self) -> Option<[f64; 3]> {
        let of_channel = |values: &Vec<f64>| {
            if !(MEASURABLE..=257).contains(&values.len()) {
                return None;
            }
            let mut gaps: Vec<_> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
            gaps.sort_unstable_by(f64::total_cmp);
            let spacing = gaps[gaps.len() / 4];
            let rounding = self.precision * values[0].abs().max(values[values.len() - 1].abs()) / spacing;
            let is_whole = |gap: &&f64| (*gap / spacing - (*gap / spacing).round()).abs() < SLACK + rounding;
            let is_even = gaps.iter().filter(is_whole).count() * 10 >= gaps.len() * 9;
            (is_even && SLACK + rounding < MOST_SLACK).then_some(spacing)
        };
        let [red, green, blue] = self.distinct.each_ref().map(of_channel);
        Some([red?, green?, blue?])
    }
}
