//! One picture of a batch, as a plane for each channel.

use crate::tensor::ValueRange;

/// Of anything smaller, the statistics of a picture say too little.
const LEAST_SIDE: usize = 8;

/// By channel, the values of black and of full brightness.
pub type Ranges = [ValueRange; 3];

pub const LEVELS: Ranges = [ValueRange(0.0, 255.0); 3];

/// How the values of one picture lie in a buffer.
#[derive(Clone, Copy, PartialEq)]
pub struct Arrangement {
    pub has_channels_last: bool,
    pub height: usize,
    pub width: usize,
}

#[derive(Clone)]
pub struct Planes {
    pub height: usize,
    pub width: usize,
    pub channels: [Vec<f32>; 3],
}

impl Arrangement {
    /// `None` unless the last three axes are those of a colour picture.
    pub fn of(shape: &[usize]) -> Option<Self> {
        let (has_channels_last, height, width) = match *shape {
            [.., 3, height @ (LEAST_SIDE..), width @ (LEAST_SIDE..)] => (false, height, width),
            [.., height @ (LEAST_SIDE..), width @ (LEAST_SIDE..), 3] => (true, height, width),
            _ => return None,
        };
        Some(Self { has_channels_last, height, width })
    }

    pub fn len(self) -> usize {
        3 * self.height * self.width
    }

    pub fn read(self, values: &[f32]) -> Planes {
        let area = self.height * self.width;
        let plane = |channel: usize| match self.has_channels_last {
            true => values.iter().copied().skip(channel).step_by(3).collect(),
            false => values[channel * area..][..area].to_vec(),
        };
        Planes {
            height: self.height,
            width: self.width,
            channels: [0, 1, 2].map(plane),
        }
    }

    pub fn write(self, planes: &Planes) -> Vec<f32> {
        if !self.has_channels_last {
            return planes.channels.concat();
        }
        let pixel = |place: usize| planes.channels.iter().map(move |plane| plane[place]);
        (0..self.height * self.width).flat_map(pixel).collect()
    }
}

/// From 0 for black to 255.
pub fn level_of(value: f64, ValueRange(black, white): ValueRange) -> f64 {
    (value - black) / (white - black) * 255.0
}

pub fn value_of(level: f64, ValueRange(black, white): ValueRange) -> f64 {
    black + level / 255.0 * (white - black)
}

impl Planes {
    pub fn mapped(&self, change: impl Fn(usize, f64) -> f64) -> Self {
        let plane = |channel: usize| {
            let changed = self.channels[channel].iter().map(|&value| change(channel, value.into()) as f32);
            changed.collect()
        };
        Self { channels: [0, 1, 2].map(plane), ..*self }
    }

    pub fn rescaled(&self, from: &Ranges, to: &Ranges) -> Self {
        self.mapped(|channel, value| value_of(level_of(value, from[channel]), to[channel]))
    }

    /// Channel `c` of the result is this one's channel `order[c]`.
    pub fn reordered(&self, order: [usize; 3]) -> Self {
        Self {
            channels: order.map(|channel| self.channels[channel].clone()),
            ..*self
        }
    }

    /// By the nearest pixel.
    pub fn stretched(&self, height: usize, width: usize) -> Self {
        let source =
            |place: usize| place / width * self.height / height * self.width + place % width * self.width / width;
        let plane = |plane: &Vec<f32>| (0..height * width).map(|place| plane[source(place)]).collect();
        Self {
            height,
            width,
            channels: self.channels.each_ref().map(plane),
        }
    }

    /// By channel, the lowest and the highest value.
    pub fn extremes(&self) -> Ranges {
        self.channels.each_ref().map(|plane| {
            let lowest = plane.iter().copied().fold(f32::INFINITY, f32::min);
            ValueRange(lowest.into(), plane.iter().copied().fold(lowest, f32::max).into())
        })
    }

    /// The mean step from a pixel to its neighbour: across, and down.
    pub fn roughness(&self) -> [f64; 2] {
        let steps = |a: &[f32], b: &[f32]| f64::from(a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>());
        let (mut across, mut down) = (0.0, 0.0);
        for plane in &self.channels {
            let rows = || plane.chunks_exact(self.width);
            across += rows().map(|row| steps(row, &row[1..])).sum::<f64>();
            down += rows().zip(rows().skip(1)).map(|(row, below)| steps(row, below)).sum::<f64>();
        }
        [
            across / (3 * self.height * (self.width - 1)) as f64,
            down / (3 * (self.height - 1) * self.width) as f64,
        ]
    }

    /// Whether nearly every step along a row is the one before, as in one colour or in numbers that count up.
    pub fn is_ramp(&self) -> bool {
        let rows = self.channels.iter().flat_map(|plane| plane.chunks_exact(self.width));
        let is_bend = |three: &&[f32]| {
            let (step, next) = (three[1] - three[0], three[2] - three[1]);
            (next - step).abs() > 0.1 * step.abs()
        };
        let bends = rows.flat_map(|row| row.windows(3)).filter(is_bend).count();
        bends * 50 < 3 * self.height * self.width
    }

    /// Whether a pixel says nothing of its neighbours, as in the random numbers with which a program warms up.
    pub fn is_noise(&self) -> bool {
        let variance = |plane: &Vec<f32>| {
            let values = || plane.iter().copied().map(f64::from);
            let mean = values().sum::<f64>() / plane.len() as f64;
            values().map(|value| (value - mean).powi(2)).sum::<f64>() / plane.len() as f64
        };
        let deviation = (self.channels.iter().map(variance).sum::<f64>() / 3.0).sqrt();
        // Between two independent values the mean step is about 1.13 deviations.
        self.roughness().iter().all(|&step| step > 1.05 * deviation)
    }
}
