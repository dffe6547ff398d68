//! A factor and an offset that take one channel's values to another's, and what users call them.

use std::collections::HashSet;

use crate::tensor::brief;

/// Two points lie on a line, and a few may by chance.
const LEAST_POINTS: usize = 6;

#[derive(Clone, Copy)]
pub struct Line {
    factor: f64,
    offset: f64,
}

/// Of one channel's values in A and in B.
pub struct Fit {
    pub line: Line,
    /// The standard deviation of B's.
    pub spread: f64,
    /// Whether B follows A, over enough points to show it.
    pub is_telling: bool,
}

impl Line {
    pub const SAME: Self = Self { factor: 1.0, offset: 0.0 };

    pub fn at(self, a: f32) -> f64 {
        self.factor * f64::from(a) + self.offset
    }

    fn then(self, next: Self) -> Self {
        Self {
            factor: next.factor * self.factor,
            offset: next.factor * self.offset + next.offset,
        }
    }

    /// `spread` is that of the values.
    fn is_same(self, share: f64, spread: f64) -> bool {
        (self.factor - 1.0).abs() <= share && self.offset.abs() <= share * spread
    }

    /// A NaN on one side alone is infinitely far off.
    pub fn largest_error(self, a: &[f32], b: &[f32]) -> f64 {
        let error = |(&a, &b): (&f32, &f32)| match (self.at(a) - f64::from(b)).abs() {
            error if !error.is_nan() => error,
            _ if a.to_bits() == b.to_bits() => 0.0,
            _ => f64::INFINITY,
        };
        a.iter()
            .zip(b)
            .map(error)
            .fold(0.0, |worst, error| if error > worst { error } else { worst })
    }

    pub fn root_mean_square_error(self, a: &[f32], b: &[f32]) -> f64 {
        let squares: f64 = a.iter().zip(b).map(|(&a, &b)| (self.at(a) - f64::from(b)).powi(2)).sum();
        (squares / a.len() as f64).sqrt()
    }
}

/// Few distinct values, as in a mask or a picture of one colour, lie on some line in many arrangements.
pub fn is_varied(values: &[f32]) -> bool {
    let mut seen = HashSet::new();
    values
        .iter()
        .any(|value| seen.insert(value.to_bits()) && seen.len() >= LEAST_POINTS)
}

impl Fit {
    /// By least squares. Where A's values are all one, the factor is 1.
    pub fn of(a: &[f32], b: &[f32]) -> Self {
        let count = a.len() as f64;
        // Sums about the first point lose no digits to a large mean.
        let [origin_a, origin_b] = [a, b].map(|values| values.first().map_or(0.0, |&first| f64::from(first)));
        let [mut sum_a, mut sum_b, mut aa, mut ab, mut bb] = [0.0; 5];
        for (&a, &b) in a.iter().zip(b) {
            let (a, b) = (f64::from(a) - origin_a, f64::from(b) - origin_b);
            sum_a += a;
            sum_b += b;
            aa += a * a;
            ab += a * b;
            bb += b * b;
        }
        let variance_a = aa - sum_a * sum_a / count;
        let variance_b = bb - sum_b * sum_b / count;
        let factor = if variance_a > 0.0 {
            (ab - sum_a * sum_b / count) / variance_a
        } else {
            1.0
        };
        let offset = origin_b + sum_b / count - factor * (origin_a + sum_a / count);
        Self {
            line: Line { factor, offset },
            spread: (variance_b.max(0.0) / count).sqrt(),
            is_telling: a.len() >= LEAST_POINTS && variance_a > 0.0 && variance_b > 0.0,
        }
    }
}

/// Whether the lines come only of one normalisation that both sides got, after their channels were reordered. Going
/// round the channels then leads back to the same values. `next` gives the channel whose line is applied next.
pub fn cancel_out(fits: &[Fit], next: &[usize], share: f64) -> bool {
    (0..fits.len()).all(|start| {
        let later = std::iter::successors(Some(next[start]), |&channel| Some(next[channel]));
        let cycle = later.take_while(|&channel| channel != start);
        let round_trip = cycle.fold(fits[start].line, |line, channel| line.then(fits[channel].line));
        round_trip.is_same(share, fits[start].spread)
    })
}

/// What a side's values look like.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    /// Whole numbers from 0 to 255.
    Levels,
    /// Those, divided by 255.
    Shares,
    Other,
}

impl Look {
    pub fn of(values: &[f32]) -> Self {
        let is_level = |value: f32| (-0.01..255.01).contains(&value) && (value - value.round()).abs() < 0.01;
        if values.iter().all(|&value| is_level(value * 255.0)) {
            Self::Shares
        } else if values.iter().all(|&value| is_level(value)) {
            Self::Levels
        } else {
            Self::Other
        }
    }
}

/// For a line so near to changing nothing that `brief` would hide it.
fn slight(&Fit { line: Line { factor, offset }, spread, .. }: &Fit) -> String {
    let of_factor = (factor - 1.0).abs() * spread;
    match offset.abs() {
        of_offset if of_factor < 0.01 * of_offset => format!("plus {}", brief(offset)),
        of_offset if of_offset < 0.01 * of_factor => format!("times {factor:.6}"),
        _ => format!("times {factor:.6}, plus {}", brief(offset)),
    }
}

/// `looks` are A's and B's, if they are pictures.
pub fn phrase(fits: &[Fit], looks: Option<[Look; 2]>) -> String {
    let is_near = |value: f64, wanted: f64| (value / wanted - 1.0).abs() < 2e-3;
    let has_factor = |wanted: f64| fits.iter().all(|fit| is_near(fit.line.factor, wanted));
    let has_offset = fits.iter().any(|fit| fit.line.offset.abs() > 2e-3 * fit.spread);
    for divisor in [255.0, 32_768.0] {
        if has_factor(divisor) {
            return format!("not divided by {divisor}");
        } else if has_factor(1.0 / divisor) {
            return format!("divided by {divisor}");
        }
    }
    let numbers = |number: fn(&Line) -> f64| {
        let mut texts: Vec<_> = fits.iter().map(|fit| brief(number(&fit.line))).collect();
        texts.dedup();
        texts.join("/")
    };
    let [factors, offsets] = [numbers(|line| line.factor), numbers(|line| line.offset)];
    let arithmetic = match (has_factor(1.0), has_offset) {
        (true, true) => format!("plus {offsets}"),
        (true, false) => return slight(&fits[0]),
        (_, true) => format!("times {factors}, plus {offsets}"),
        (_, false) => format!("times {factors}"),
    };
    match looks {
        Some([Look::Other, Look::Levels]) => "neither divided by 255 nor normalised".into(),
        Some([Look::Other, Look::Shares]) => "not normalised".into(),
        Some([Look::Levels | Look::Shares, Look::Other]) if has_offset => format!("normalised ({arithmetic})"),
        Some([Look::Other, Look::Other]) if has_offset => format!("normalised otherwise ({arithmetic})"),
        _ => arithmetic,
    }
}
