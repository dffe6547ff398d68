//! What each weight is multiplied with: how large each input channel is, and what rounding it to 8 bits costs.

use std::iter::zip;

use super::{
    rung::Rung,
    weights::{Role, Use, Weight},
};
use crate::{engine::probe::Values, graph::operators::Operators, tensor::DType};

/// Of each call, so many rows of an input are looked at.
const MOST_ROWS: usize = 64;
const MOST_INPUTS_KEPT: usize = 8;
/// An input is smoothed if that divides one of its channels by this much.
const LEAST_SMOOTHING: f32 = 1.6;
/// Each channel counts by at least this share of the typical one.
/// One that the samples leave idle may not be so on others.
const LEAST_IMPORTANCE: f64 = 0.1;

#[derive(Clone, Default)]
pub struct Usage {
    pub is_reached: bool,
    /// The multiplications in products with it.
    pub work: f64,
    /// By the weight's column: the sum of the squares of what it is multiplied with.
    signal: Vec<f64>,
    /// Some rows of the first few inputs of a matrix product.
    inputs: Vec<Vec<f32>>,
}

fn add_noise(sums: &mut [f64], values: &[f32], step: f32) {
    if step == 0.0 {
        return;
    }
    for (sum, value) in zip(sums, values) {
        *sum += f64::from((value / step).round() * step - value).powi(2);
    }
}

impl Usage {
    /// `values` has what the node read.
    pub fn observe(&mut self, graph: &Operators, weight: &Weight, read: &Use, values: &Values) {
        self.is_reached = true;
        let input = graph.nodes[read.node].input(0).and_then(|input| values.get(&input));
        let Some(input) = input.filter(|input| !input.is_empty() && input.dtype().is_float()) else {
            return;
        };
        let is_convolution = graph.proto(read.node).is("Conv") && read.position == 1;
        if read.role == Role::Product {
            self.observe_rows(weight, &input.to_f32());
        } else if is_convolution {
            self.work += (weight.len() * input.len() / input.shape()[1]) as f64;
            if input.shape()[1] == read.shape[1] {
                self.observe_planes(weight, &input.to_f32(), input.shape());
            }
        }
    }

    fn observe_rows(&mut self, weight: &Weight, input: &[f32]) {
        let width = weight.width;
        self.signal.resize(width, 0.0);
        let count = input.len() / width;
        self.work += (count * weight.len()) as f64;
        let rows = input.chunks(width).step_by(count.div_ceil(MOST_ROWS));
        for row in rows.clone() {
            zip(&mut self.signal, row).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
        }
        if self.inputs.len() < MOST_INPUTS_KEPT {
            self.inputs.push(rows.flatten().copied().collect());
        }
    }

    /// A row of a convolution has a column for each channel and each place in the kernel.
    fn observe_planes(&mut self, weight: &Weight, input: &[f32], shape: &[usize]) {
        self.signal.resize(weight.width, 0.0);
        let channels = shape[1];
        let kernel = weight.width / channels;
        for (channel, plane) in (0..channels).cycle().zip(input.chunks(shape[2..].iter().product())) {
            let mean = plane.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / plane.len() as f64;
            self.signal[channel * kernel..][..kernel]
                .iter_mut()
                .for_each(|sum| *sum += mean);
        }
    }

    /// `None` if no input was seen, or none that is finite and not all zeros.
    fn mean_signal(&self) -> Option<f64> {
        Some(self.signal.iter().sum::<f64>() / self.signal.len() as f64).filter(|mean| mean.is_normal())
    }

    /// The square of the mean size of a channel. One huge channel would sway the mean of the squares far more.
    fn typical_signal(&self) -> f64 {
        (self.signal.iter().map(|sum| sum.sqrt()).sum::<f64>() / self.signal.len() as f64).powi(2)
    }

    /// By column: what the weight is multiplied with before it is rounded, and its input divided by.
    ///
    /// A channel that is far larger than the others takes up the range of the input's codes, and magnifies the rounding
    /// of its weights.
    /// Meeting half-way eases both. No channel is made larger, since others may be large on other inputs.
    pub fn smoothing(&self, weight: &Weight) -> Option<Vec<f32>> {
        self.mean_signal()?;
        let typical = self.typical_signal();
        let factors: Vec<_> = self
            .signal
            .iter()
            .map(|sum| (sum / typical).max(1.0).powf(0.25) as f32)
            .collect();
        let has_outlier = factors.iter().any(|&factor| factor >= LEAST_SMOOTHING);
        (has_outlier && !weight.has_role(Role::Other) && weight.dtype == DType::F32).then_some(factors)
    }

    /// By column of the smoothed weight: what an error there counts for.
    pub fn importance(&self, weight: &Weight) -> Vec<f32> {
        let Some(mean) = self.mean_signal() else {
            return vec![1.0; weight.width];
        };
        let floor = LEAST_IMPORTANCE * self.typical_signal();
        let factors = self.smoothing(weight).unwrap_or_else(|| vec![1.0; weight.width]);
        zip(&self.signal, factors)
            .map(|(sum, factor)| ((sum + floor) / mean) as f32 / (factor * factor))
            .collect()
    }

    /// By column, in the same unit: the error that the rung's kernel adds to its input. `None` if it adds none.
    pub fn input_noise(&self, weight: &Weight, rung: Rung) -> Option<Vec<f32>> {
        let width = weight.width;
        let power: f64 = self.inputs.iter().flatten().map(|&value| f64::from(value).powi(2)).sum();
        if !rung.has_integer_kernel() || !power.is_normal() {
            return None;
        }
        let factors = self.smoothing(weight).unwrap_or_else(|| vec![1.0; width]);
        let block = if rung.storage().has_blocks() {
            weight.block
        } else {
            None
        };
        let mut sums = vec![0.0; width];
        for input in &self.inputs {
            let input: Vec<_> = zip(input, factors.iter().cycle())
                .map(|(value, factor)| value / factor)
                .collect();
            let (low, high) = input
                .iter()
                .fold((0f32, 0f32), |(low, high), &value| (low.min(value), high.max(value)));
            for row in input.chunks(width) {
                let Some(block) = block else {
                    add_noise(&mut sums, row, (high - low) / 255.0);
                    continue;
                };
                for (sums, values) in zip(sums.chunks_mut(block), row.chunks(block)) {
                    add_noise(sums, values, values.iter().fold(0.0, |most, value| value.abs().max(most)) / 127.0);
                }
            }
        }
        Some(sums.iter().map(|sum| (sum * width as f64 / power) as f32).collect())
    }
}
