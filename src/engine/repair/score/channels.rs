//! The sums of squares of one output, as a whole and by channel.

use std::collections::BTreeMap;

use super::{Score, snr_of};
use crate::tensor::{Squares, Tensor, compare::count_differing};

/// A channel with fewer elements says too little.
pub const LEAST_CHANNEL: usize = 16;

#[derive(Clone, Copy, Default)]
struct Sums {
    squares: Squares,
    count: usize,
}

#[derive(Default)]
pub struct OutputSums {
    whole: Sums,
    /// By axis, and index along it.
    channels: BTreeMap<usize, Vec<Sums>>,
}

/// Where an output may have its channels: last, as in a transformer, or second, as in a convolution.
pub struct Layout<'a> {
    shape: &'a [usize],
    /// How many rows in a row belong to one channel of the second axis, if that is not the last axis.
    rows_per_channel: Option<usize>,
    has_channels_last: bool,
}

impl<'a> Layout<'a> {
    pub fn of(shape: &'a [usize]) -> Self {
        let rows_per_channel = match shape {
            [_, _, between @ .., _] => Some(between.iter().product()),
            _ => None,
        };
        let has_channels_last = match shape {
            [] | [_] => false,
            [_, _] | [_, _, _] => true,
            // The last axis of a picture is only its width.
            [_, second, .., last] => last < second,
        };
        Self { shape, rows_per_channel, has_channels_last }
    }
}

impl Sums {
    fn is_thin(&self) -> bool {
        self.count < LEAST_CHANNEL
    }

    fn add(&mut self, other: Self) {
        self.squares += other.squares;
        self.count += other.count;
    }
}

impl OutputSums {
    pub fn make_infinitely_wrong(&mut self) {
        self.whole.squares.error = f64::INFINITY;
    }

    /// The error is the share of the elements that differ, so 40 dB is one in 10,000.
    pub fn add_labels(&mut self, reference: &Tensor, other: &Tensor) {
        self.whole.squares.error += count_differing(reference, other) as f64;
        self.whole.squares.reference += reference.len() as f64;
        self.whole.count += reference.len();
    }

    /// A row runs along the last axis.
    pub fn add_row(&mut self, layout: &Layout, row: usize, reference: &[f32], other: &[f32]) {
        let shape = layout.shape;
        let mut squares = Squares::default();
        // In f64, since the square of a tiny error would be 0 in f32, and pass for none.
        for (&reference, &other) in reference.iter().zip(other) {
            squares.error += f64::from(other - reference).powi(2);
            squares.reference += f64::from(reference).powi(2);
        }
        let sums = Sums { squares, count: reference.len() };
        self.whole.add(sums);
        if let Some(rows) = layout.rows_per_channel {
            self.along(1, shape[1])[row / rows % shape[1]].add(sums);
        }
        if layout.has_channels_last {
            let channels = self.along(shape.len() - 1, reference.len());
            for ((channel, &reference), &other) in channels.iter_mut().zip(reference).zip(other) {
                channel.squares.error += f64::from(other - reference).powi(2);
                channel.squares.reference += f64::from(reference).powi(2);
                channel.count += 1;
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.whole.add(other.whole);
        for (axis, channels) in other.channels {
            for (total, channel) in self.along(axis, channels.len()).iter_mut().zip(channels) {
                total.add(channel);
            }
        }
    }

    /// Lowers each figure of the score to that of this output, where that is worse.
    pub fn lower(&self, score: &mut Score, name: &str) {
        let snr = self.whole.squares.signal_to_noise();
        score.snr = score.snr.min(snr);
        score.channel_snr = score.channel_snr.min(snr);
        score.note_worst(snr, || format!("`{name}`"));
        for (axis, channels) in &self.channels {
            if let Some(error) = self.median_of_thin(channels) {
                score.note_worst(snr_of(error), || format!("the median channel of axis {axis} of `{name}`"));
                score.thin_output = Some(name.into());
            }
            let mut errors = Vec::new();
            for (index, channel) in channels.iter().enumerate().filter(|(_, sums)| !sums.is_thin()) {
                let error = self.relative_power(channel);
                score.note_worst(snr_of(error), || format!("channel {index} of axis {axis} of `{name}`"));
                errors.push(error);
            }
            let mean = errors.iter().sum::<f64>() / errors.len().max(1) as f64;
            score.channel_snr = score.channel_snr.min(snr_of(mean));
        }
    }

    fn along(&mut self, axis: usize, extent: usize) -> &mut [Sums] {
        let channels = self.channels.entry(axis).or_default();
        channels.resize(channels.len().max(extent), Sums::default());
        channels
    }

    /// Channels of a few elements may be near 0 by chance, but not most of them. `None` if they have enough elements.
    fn median_of_thin(&self, channels: &[Sums]) -> Option<f64> {
        if channels.len() < 2 || !channels.iter().all(Sums::is_thin) {
            return None;
        }
        let mut errors: Vec<_> = channels.iter().map(|channel| self.relative_power(channel)).collect();
        let (_, median, _) = errors.select_nth_unstable_by((channels.len() - 1) / 2, f64::total_cmp);
        Some(*median)
    }

    fn relative_power(&self, channel: &Sums) -> f64 {
        let Squares { error, reference, .. } = channel.squares;
        if error == 0.0 {
            return 0.0;
        }
        if reference > 0.0 {
            return error / reference;
        }
        // A channel that is all zeros has no size of its own, and is compared with the output's.
        let typical = self.whole.squares.reference * channel.count as f64 / self.whole.count as f64;
        error / typical
    }
}
