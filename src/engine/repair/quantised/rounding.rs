//! One tensor before and after it is quantised, and what is wrong with the range that it was given.

use crate::{
    engine::repair::{
        Spread,
        score::{decibels, snr_of},
    },
    tensor::brief,
};

const BINS: usize = 64;
/// A channel whose peak is this many times the typical one is an outlier.
const OUTLIER: f32 = 8.0;
/// A channel whose peak is under this share of the highest carries nothing, so nothing is lost in it.
const DEAD: f32 = 1e-6;

/// What a quantiser makes of some floats.
pub struct Rounded {
    pub values: Vec<f32>,
    pub range: (f32, f32),
    pub bits: usize,
}

pub struct Rounding {
    pub subject: String,
    pub shape: Vec<usize>,
    pub exact: Vec<f32>,
    pub rounded: Rounded,
    /// The axes along which it may have channels.
    pub axes: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Channel {
    error: f64,
    power: f64,
    peak: f32,
}

/// A rounding, by the channels of one axis.
pub struct Channels<'a> {
    pub rounding: &'a Rounding,
    axis: usize,
    list: Vec<Channel>,
}

/// The lowest and the highest of the values and 0.
pub fn extremes(values: &[f32]) -> (f32, f32) {
    values
        .iter()
        .fold((0.0, 0.0), |(low, high), &value| (value.min(low), value.max(high)))
}

impl Rounding {
    /// Along each axis that may have channels.
    pub fn by_channel(&self) -> impl Iterator<Item = Channels<'_>> {
        self.axes.iter().map(|&axis| self.along(axis))
    }

    /// A tensor without that axis is one channel.
    fn along(&self, axis: usize) -> Channels<'_> {
        let inner = self.shape.iter().skip(axis + 1).product();
        let extent = self.shape.get(axis).copied().unwrap_or(1);
        let mut list = vec![Channel::default(); extent];
        let runs = self.exact.chunks(inner).zip(self.rounded.values.chunks(inner));
        for (index, (exact, rounded)) in (0..extent).cycle().zip(runs) {
            let channel = &mut list[index];
            for (&exact, &rounded) in exact.iter().zip(rounded) {
                channel.error += f64::from(rounded - exact).powi(2);
                channel.power += f64::from(exact).powi(2);
                channel.peak = channel.peak.max(exact.abs());
            }
        }
        let highest = list.iter().map(|channel| channel.peak).fold(0.0, f32::max);
        for channel in list.iter_mut().filter(|channel| channel.peak < DEAD * highest) {
            *channel = Channel::default();
        }
        Channels { rounding: self, axis, list }
    }

    /// The sum of the squares of what lies outside the range.
    fn clipping_error(&self) -> f64 {
        let (low, high) = self.rounded.range;
        let outside = self.exact.iter().map(|&value| value - value.min(high).max(low));
        outside.map(|excess| f64::from(excess).powi(2)).sum()
    }

    pub fn spread(&self) -> Spread {
        let range = self.rounded.range;
        let (lowest, highest) = extremes(&self.exact);
        let low = lowest.min(range.0);
        let high = highest.max(range.1);
        let mut counts = vec![0; BINS];
        for value in &self.exact {
            let bin = ((value - low) / (high - low) * BINS as f32) as usize;
            counts[bin.min(BINS - 1)] += 1;
        }
        Spread {
            subject: self.subject.clone(),
            counts,
            ends: (low, high),
            range,
        }
    }
}

impl Channel {
    fn relative_error(&self) -> f64 {
        if self.power > 0.0 { self.error / self.power } else { 0.0 }
    }
}

impl Channels<'_> {
    pub fn mean_error(&self) -> f64 {
        self.list.iter().map(Channel::relative_error).sum::<f64>() / self.list.len() as f64
    }

    pub fn text(&self) -> String {
        let snr = decibels(snr_of(self.mean_error()));
        format!("{}, {snr} per channel: {}", self.rounding.subject, self.fault_of_range())
    }

    /// The name of the channel with the highest figure, and that channel.
    fn highest_by(&self, figure: impl Fn(&Channel) -> f64) -> (String, Channel) {
        let numbered = self.list.iter().enumerate();
        let highest = numbered.max_by(|(_, a), (_, b)| figure(a).total_cmp(&figure(b)));
        let (index, channel) = highest.expect("a tensor has a channel");
        (format!("channel {index} of axis {}", self.axis), *channel)
    }

    /// The median, over the channels that carry something.
    fn typical_peak(&self) -> f32 {
        let mut peaks: Vec<_> = self.list.iter().map(|channel| channel.peak).collect();
        peaks.retain(|&peak| peak > 0.0);
        peaks.sort_by(f32::total_cmp);
        peaks.get(peaks.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
    }

    fn fault_of_range(&self) -> String {
        let shown = |value: f32| brief(value.into());
        let Rounded { range: (low, high), bits, .. } = self.rounding.rounded;
        let range = format!("{}…{}", shown(low), shown(high));
        let (largest, Channel { peak, .. }) = self.highest_by(|channel| channel.peak.into());
        let error: f64 = self.list.iter().map(|channel| channel.error).sum();
        if self.rounding.clipping_error() * 2.0 > error {
            return format!("clipping: {largest} reaches {}, and the range is {range}", shown(peak));
        }
        let typical = self.typical_peak();
        if peak > OUTLIER * typical {
            let [peak, typical] = [peak, typical].map(shown);
            return format!("an outlier of {peak} in {largest} wastes the range; a typical channel ends at {typical}");
        }
        let (worst, lost) = self.highest_by(Channel::relative_error);
        if lost.peak * OUTLIER < high.max(-low) && lost.error > 0.0 {
            return format!("{worst} ends at {}, too small for the range {range}", shown(lost.peak));
        }
        format!("plain rounding to {bits} bits")
    }
}
