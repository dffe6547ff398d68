//! Statistics, digests and histograms. Each is computed once per tensor; views ask only for what is ready.

use std::fmt;

use sha2::{Digest as _, Sha256};

use super::Tensor;

/// `min`, `max`, `mean` and `deviation` are over the finite elements, and NaN if there is none.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    pub deviation: f64,
    pub nans: usize,
    pub infinities: usize,
    pub first_nonfinite: Option<usize>,
}

impl Stats {
    pub fn nonfinite(&self) -> usize {
        self.nans + self.infinities
    }

    pub fn absmax(&self) -> f64 {
        self.min.abs().max(self.max.abs())
    }

    /// `-7.9…8.4 μ 0.01 σ 2.31`, or nothing if no element is finite.
    pub fn spread_text(&self) -> String {
        let [min, max, mean, deviation] = [self.min, self.max, self.mean, self.deviation].map(super::brief);
        match self.min.partial_cmp(&self.max) {
            None => String::new(),
            Some(std::cmp::Ordering::Equal) => format!("= {min}"),
            Some(_) => format!("{min}…{max} μ {mean} σ {deviation}"),
        }
    }

    /// `3 NaN, 1 Inf`, or `None` if all is finite.
    pub fn nonfinite_text(&self) -> Option<String> {
        match (self.nans, self.infinities) {
            (0, 0) => None,
            (nans, 0) => Some(format!("{nans} NaN")),
            (0, infinities) => Some(format!("{infinities} Inf")),
            (nans, infinities) => Some(format!("{nans} NaN, {infinities} Inf")),
        }
    }
}

/// The squares of float64 values past this could overflow, so the sums are then scaled down by `SHRINK`.
const HUGE: f64 = 1e130;
const SHRINK: f64 = 1e-170;

/// Statistics in the making.
#[derive(Default)]
pub struct Tally {
    finite: usize,
    /// Sums are taken about the first finite value, or a large mean would swallow a small deviation.
    centre: f64,
    sum: f64,
    squares: f64,
    is_shrunk: bool,
    min: f64,
    max: f64,
    nans: usize,
    infinities: usize,
    first_nonfinite: Option<usize>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, x: f64) {
        if !x.is_finite() {
            self.first_nonfinite.get_or_insert(self.finite);
            if x.is_nan() {
                self.nans += 1;
            } else {
                self.infinities += 1;
            }
            return;
        }
        if self.finite == 0 {
            self.centre = x;
            self.min = x;
            self.max = x;
        }
        self.min = if x < self.min { x } else { self.min };
        self.max = if x > self.max { x } else { self.max };
        let offset = if self.is_shrunk || x.abs() > HUGE {
            self.shrunk_offset(x)
        } else {
            x - self.centre
        };
        self.sum += offset;
        self.squares += offset * offset;
        self.finite += 1;
    }

    #[cold]
    fn shrunk_offset(&mut self, x: f64) -> f64 {
        if !self.is_shrunk {
            self.sum *= SHRINK;
            self.squares = self.squares * SHRINK * SHRINK;
            self.is_shrunk = true;
        }
        x * SHRINK - self.centre * SHRINK
    }

    pub fn stats(&self) -> Stats {
        let Self { nans, infinities, first_nonfinite, .. } = *self;
        let count = self.finite as f64;
        let or_nan = |bound: f64| if self.finite == 0 { f64::NAN } else { bound };
        let deviation = (self.squares / count - (self.sum / count).powi(2)).abs().sqrt();
        let scale = if self.is_shrunk { SHRINK } else { 1.0 };
        let mean = (self.centre * scale + self.sum / count) / scale;
        Stats {
            min: or_nan(self.min),
            max: or_nan(self.max),
            mean,
            deviation: deviation / scale,
            nans,
            infinities,
            first_nonfinite,
        }
    }
}

/// A SHA-256 digest, shown in lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn short(&self) -> String {
        hex::encode(&self.0[..4])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

const BINS: usize = 256;

/// Counts of the finite elements in equal bins from `min` to `max`.
pub type Histogram = [usize; BINS];

impl Tensor {
    pub fn stats(&self) -> &Stats {
        self.0.stats.get_or_init(|| {
            let mut tally = Tally::default();
            self.for_each_f64(|x| tally.add(x));
            tally.stats()
        })
    }

    /// SHA-256 of the dtype's name, a zero byte, the rank and each extent as little-endian u64, and the raw bytes.
    pub fn digest(&self) -> &Digest {
        self.0.digest.get_or_init(|| {
            let mut hasher = Sha256::new_with_prefix(self.dtype().name());
            hasher.update([0]);
            for &number in [self.rank()].iter().chain(self.shape()) {
                hasher.update((number as u64).to_le_bytes());
            }
            self.hash_contents(&mut |bytes| hasher.update(bytes));
            Digest(hasher.finalize().into())
        })
    }

    pub fn histogram(&self) -> &Histogram {
        self.0.histogram.get_or_init(|| {
            let stats = *self.stats();
            let mut bins = Box::new([0; BINS]);
            // Halved, since the span of float64 values can overflow.
            let scale = BINS as f64 / (stats.max / 2.0 - stats.min / 2.0);
            self.for_each_f64(|x| {
                if x.is_finite() {
                    let bin = ((x / 2.0 - stats.min / 2.0) * scale) as usize;
                    bins[bin.min(BINS - 1)] += 1;
                }
            });
            bins
        })
    }

    pub fn summarize(&self) {
        self.digest();
        self.histogram();
    }

    pub fn ready_stats(&self) -> Option<&Stats> {
        self.0.stats.get()
    }

    pub fn ready_digest(&self) -> Option<&Digest> {
        self.0.digest.get()
    }

    pub fn ready_histogram(&self) -> Option<&Histogram> {
        self.0.histogram.get().map(|bins| &**bins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_leave_out_what_is_not_finite() {
        let tensor = Tensor::from_f32(vec![5], [1e7, f32::NAN, 1e7 + 2.0, f32::INFINITY, f32::NAN]);
        let stats = tensor.stats();
        assert_eq!((stats.min, stats.max, stats.mean, stats.deviation), (1e7, 1e7 + 2.0, 1e7 + 1.0, 1.0));
        assert_eq!(
            (stats.nonfinite_text().unwrap().as_str(), stats.first_nonfinite),
            ("2 NaN, 1 Inf", Some(1))
        );
        assert_eq!((tensor.histogram()[0], tensor.histogram()[255]), (1, 1));
    }

    #[test]
    fn float64_values_near_the_end_of_their_range_have_statistics() {
        let values = [1.0, -1.5e308, 1.5e308, -1.0].map(crate::tensor::Scalar::Float);
        let tensor = Tensor::from_scalars(crate::tensor::DType::F64, vec![4], values);
        let stats = tensor.stats();
        assert!((stats.deviation / 1.5e308 - 0.5f64.sqrt()).abs() < 1e-12 && stats.mean.abs() <= 1.0);
        assert_eq!([0, 255].map(|bin| tensor.histogram()[bin]), [1, 1]);
    }

    #[test]
    fn the_digest_covers_the_shape() {
        let digest = |shape| *Tensor::from_i64(shape, [1, 2]).digest();
        assert_ne!(digest(vec![1, 2]), digest(vec![2, 1]));
        assert_eq!(digest(vec![2]), digest(vec![2]));
    }
}
