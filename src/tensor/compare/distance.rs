//! How far one set of values lies from another, gathered piece by piece.

use std::{fmt, ops::AddAssign};

use super::is_same_number;
use crate::tensor::{Tensor, brief};

#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    pub count: u64,
    pub max_absolute: f64,
    /// The index of the element that is furthest off.
    pub worst: u64,
    squares: Squares,
}

/// The sums of squares behind a [`Distance`]. On their own they serve loops that are too hot to track a maximum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Squares {
    pub error: f64,
    pub reference: f64,
    other: f64,
}

impl Distance {
    /// Element by element, as far as both go.
    pub fn between(reference: &Tensor, other: &Tensor) -> Self {
        let mut distance = Self::default();
        let mut others = other.scalars();
        reference.for_each_f64(|expected| {
            if let Some(value) = others.next() {
                distance.add(expected, value.to_f64());
            }
        });
        distance
    }

    pub fn of_slices(reference: &[f32], other: &[f32]) -> Self {
        let mut distance = Self::default();
        distance.add_slices(reference, other);
        distance
    }

    pub fn add_slices(&mut self, reference: &[f32], other: &[f32]) {
        for (&expected, &found) in reference.iter().zip(other) {
            self.add(expected.into(), found.into());
        }
    }

    /// Equal infinities, and NaN against NaN, agree. Any other non-finite value is infinitely far off.
    pub fn add(&mut self, reference: f64, other: f64) {
        let error = if is_same_number(reference, other) {
            0.0
        } else {
            nan_as_infinity((other - reference).abs())
        };
        if error > self.max_absolute {
            self.max_absolute = error;
            self.worst = self.count;
        }
        let square_if_finite = |x: f64| if x.is_finite() { x * x } else { 0.0 };
        self.squares += Squares {
            error: error * error,
            reference: square_if_finite(reference),
            other: square_if_finite(other),
        };
        self.count += 1;
    }

    pub fn rms(&self) -> f64 {
        (self.squares.error / self.count.max(1) as f64).sqrt()
    }

    pub fn relative(&self) -> f64 {
        self.squares.relative()
    }

    pub fn signal_to_noise(&self) -> f64 {
        self.squares.signal_to_noise()
    }
}

impl Squares {
    /// Vectorised, in f32. A non-finite value on either side makes the error non-finite.
    #[inline(always)]
    pub fn of(reference: &[f32], other: &[f32]) -> Self {
        let (reference_lanes, reference_rest) = reference.as_chunks();
        let (other_lanes, other_rest) = other.as_chunks();
        let [error, reference, other] = squares_by_lane(reference_lanes, other_lanes);
        let mut sums = Self {
            error: total(error),
            reference: total(reference),
            other: total(other),
        };
        for (&a, &b) in reference_rest.iter().zip(other_rest) {
            sums += Self {
                error: ((b - a) * (b - a)).into(),
                reference: (a * a).into(),
                other: (b * b).into(),
            };
        }
        sums
    }

    /// The error as a share of the reference, in the L2 norm.
    pub fn relative(self) -> f64 {
        if self.error == 0.0 {
            0.0
        } else {
            nan_as_infinity((self.error / self.reference).sqrt())
        }
    }

    /// In decibels; infinite where there is no error.
    pub fn signal_to_noise(self) -> f64 {
        if self.error == 0.0 {
            f64::INFINITY
        } else {
            -nan_as_infinity(-10.0 * (self.reference / self.error).log10())
        }
    }

    pub fn cosine(self) -> f64 {
        (self.reference + self.other - self.error) / 2.0 / (self.reference * self.other).sqrt()
    }
}

impl AddAssign for Squares {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.error += more.error;
        self.reference += more.reference;
        self.other += more.other;
    }
}

fn nan_as_infinity(x: f64) -> f64 {
    if x.is_nan() { f64::INFINITY } else { x }
}

type Lanes = [f32; 8];

#[inline(always)]
fn total([a, b, c, d, e, f, g, h]: Lanes) -> f64 {
    f64::from(((a + e) + (c + g)) + ((b + f) + (d + h)))
}

/// Of the error, the reference and the other. Inlined beside the sums across lanes, it is no longer vectorised.
#[inline(never)]
fn squares_by_lane(reference: &[Lanes], other: &[Lanes]) -> [Lanes; 3] {
    let [mut of_error, mut of_reference, mut of_other] = [Lanes::default(); 3];
    for (a, b) in reference.iter().zip(other) {
        for lane in 0..a.len() {
            of_error[lane] += (b[lane] - a[lane]) * (b[lane] - a[lane]);
            of_reference[lane] += a[lane] * a[lane];
            of_other[lane] += b[lane] * b[lane];
        }
    }
    [of_error, of_reference, of_other]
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
