//! How far one set of values lies from another, gathered piece by piece.

use std::fmt;

use super::{Tensor, brief};

#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    pub count: u64,
    pub max_absolute: f64,
    /// The index of the element that is furthest off.
    pub worst: u64,
    signal_squares: f64,
    error_squares: f64,
}

impl Distance {
    /// Element by element, as far as both go.
    pub fn between(reference: &Tensor, other: &Tensor) -> Self {
        let (mut distance, mut others) = (Self::default(), other.scalars());
        reference.for_each_f64(|x| others.next().into_iter().for_each(|y| distance.add(x, y.to_f64())));
        distance
    }

    /// The RMS error as a share of the reference's RMS.
    pub fn relative(&self) -> f64 {
        if self.error_squares == 0.0 { 0.0 } else { (self.error_squares / self.signal_squares).sqrt() }
    }

    /// Equal infinities, and NaN against NaN, agree. Any other non-finite value is infinitely far off.
    pub fn add(&mut self, reference: f64, value: f64) {
        let agree = reference == value || (reference.is_nan() && value.is_nan());
        let error = if agree { 0.0 } else { (value - reference).abs().min(f64::INFINITY) };
        if error > self.max_absolute {
            (self.max_absolute, self.worst) = (error, self.count);
        }
        self.signal_squares += if reference.is_finite() { reference * reference } else { 0.0 };
        self.error_squares += error * error;
        self.count += 1;
    }

    pub fn rms(&self) -> f64 {
        (self.error_squares / self.count.max(1) as f64).sqrt()
    }

    /// In decibels; infinite where there is no error.
    pub fn signal_to_noise(&self) -> f64 {
        if self.error_squares == 0.0 {
            f64::INFINITY
        } else {
            10.0 * (self.signal_squares / self.error_squares).log10()
        }
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.max_absolute == 0.0 {
            return f.write_str("none: every value is equal");
        }
        write!(
            f,
            "max absolute {}, RMS {}, signal to noise {:.1} dB",
            brief(self.max_absolute),
            brief(self.rms()),
            self.signal_to_noise()
        )
    }
}
