//! The values of two tensors, side by side.

use super::line::{Fit, Line};

/// By channel of the frame, the values of A and of B that go together.
pub struct Pairs {
    pub a: Vec<Vec<f32>>,
    pub b: Vec<Vec<f32>>,
}

impl Pairs {
    pub fn channels(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        self.a.iter().zip(&self.b).map(|(a, b)| (&a[..], &b[..]))
    }

    pub fn fits(&self) -> Vec<Fit> {
        self.channels().map(|(a, b)| Fit::of(a, b)).collect()
    }

    pub fn largest_error(&self, lines: impl Iterator<Item = Line>) -> f64 {
        self.channels()
            .zip(lines)
            .map(|((a, b), line)| line.largest_error(a, b))
            .fold(0.0, f64::max)
    }

    /// What is left after the best lines, as a share of B's spread.
    pub fn unexplained(&self, fits: &[Fit]) -> f64 {
        let errors = self
            .channels()
            .zip(fits)
            .map(|((a, b), fit)| fit.line.root_mean_square_error(a, b));
        errors.sum::<f64>() / fits.iter().map(|fit| fit.spread).sum::<f64>()
    }
}
