//! The errors between two tensors of numbers, element by element.

use std::fmt;

use crate::tensor::{DType, Distance, Scalar, Tensor, brief, coordinates, dims};

/// A difference of at most this many units in the last place is rounding.
const ROUNDING_ULPS: f64 = 4.0;

/// For floating point only.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Tolerance {
    pub(super) fn allowed(self, b: f64) -> f64 {
        self.absolute + self.relative * b.abs()
    }
}

#[derive(Clone)]
pub struct Errors {
    /// Which item of a sequence the figures are for. Empty for a tensor.
    pub item: Vec<usize>,
    pub distance: Distance,
    pub max_relative: f64,
    /// How many elements are beyond the tolerance.
    pub parting: usize,
    pub worst: Worst,
    /// The coarser of the two dtypes, if every element is within a few of its units in the last place.
    pub rounding: Option<DType>,
}

/// The element that is furthest beyond the tolerance.
#[derive(Clone)]
pub struct Worst {
    pub index: Vec<usize>,
    pub a: Scalar,
    pub b: Scalar,
}

impl Errors {
    /// `None` if every element is the same number. The shapes must be the same.
    pub(super) fn between(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Option<Self> {
        let coarser = Spacing::of(a.dtype()).zip(Spacing::of(b.dtype())).map(|(a, b)| a.coarser(b));
        let mut is_rounding = true;
        let mut distance = Distance::default();
        let mut max_relative = 0f64;
        let mut parting = 0;
        let mut worst: Option<(f64, usize)> = None;
        for (index, (ours, theirs)) in a.scalars().zip(b.scalars()).enumerate() {
            let (x, y) = (ours.to_f64(), theirs.to_f64());
            distance.add(y, x);
            let Some(excess) = excess(ours, theirs, tolerance) else {
                continue;
            };
            if y != 0.0 {
                max_relative = max_relative.max(((x - y) / y).abs());
            }
            if worst.is_none_or(|(largest, _)| excess > largest) {
                worst = Some((excess, index));
            }
            parting += usize::from(excess > 0.0);
            is_rounding = is_rounding && coarser.is_some_and(|spacing| spacing.is_rounding(x, y));
        }
        let (_, index) = worst?;
        let worst = Worst {
            index: coordinates(index, a.shape()),
            a: a.scalar(index),
            b: b.scalar(index),
        };
        let rounding = coarser.filter(|_| is_rounding).map(|spacing| spacing.dtype);
        Some(Self {
            item: Vec::new(),
            distance,
            max_relative,
            parting,
            worst,
            rounding,
        })
    }
}

/// How far the elements are apart beyond what is allowed; `None` if they are the same. Only floats get a tolerance.
fn excess(a: Scalar, b: Scalar, tolerance: Tolerance) -> Option<f64> {
    let (x, y) = (a.to_f64(), b.to_f64());
    if x.is_nan() || y.is_nan() {
        return (x.is_nan() != y.is_nan()).then_some(f64::INFINITY);
    }
    match (a, b) {
        (Scalar::Float(_), Scalar::Float(_)) if x == y => None,
        _ if x.is_infinite() || y.is_infinite() => Some(f64::INFINITY),
        (Scalar::Float(_), Scalar::Float(_)) => Some((x - y).abs() - tolerance.allowed(y)),
        _ if x != y => Some((x - y).abs()),
        // Past 2^53, different integers are one f64.
        _ => Some(integer(a).abs_diff(integer(b)) as f64).filter(|&apart| apart > 0.0),
    }
}

fn integer(scalar: Scalar) -> i128 {
    if let Scalar::Int(number) = scalar {
        number
    } else {
        scalar.to_f64() as i128
    }
}

/// How far apart the numbers of a float type lie.
#[derive(Clone, Copy)]
struct Spacing {
    dtype: DType,
    epsilon: f64,
    /// Below this the spacing shrinks no further.
    smallest_normal: f64,
}

impl Spacing {
    fn of(dtype: DType) -> Option<Self> {
        let (fraction_bits, least_exponent) = match dtype {
            DType::F8E4M3 => (3, -6),
            DType::F8E5M2 => (2, -14),
            DType::F16 => (10, -14),
            DType::BF16 => (7, -126),
            DType::F32 => (23, -126),
            DType::F64 => (52, -1022),
            _ => return None,
        };
        Some(Self {
            dtype,
            epsilon: 2f64.powi(-fraction_bits),
            smallest_normal: 2f64.powi(least_exponent),
        })
    }

    fn coarser(self, other: Self) -> Self {
        if other.epsilon > self.epsilon { other } else { self }
    }

    fn is_rounding(self, x: f64, y: f64) -> bool {
        // Four units of an 8-bit float would be half its value.
        let units = if self.dtype.size() == 1 { 1.0 } else { ROUNDING_ULPS };
        let magnitude = x.abs().min(y.abs()).max(self.smallest_normal);
        x.is_finite() && y.is_finite() && (x - y).abs() <= units * self.epsilon * magnitude
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            item,
            distance,
            max_relative,
            parting,
            worst: Worst { index, a, b },
            rounding,
        } = self;
        item.iter().try_for_each(|index| write!(f, "in item {index}, "))?;
        write!(f, "{parting} of {} elements ", distance.count)?;
        match (a, b) {
            (Scalar::Float(_), Scalar::Float(_)) => {
                write!(f, "beyond the tolerance; {distance}, max relative {}", brief(*max_relative))?
            }
            _ => f.write_str("differ, and only floats have a tolerance")?,
        }
        write!(f, "; the worst is {}: {a} against {b}", dims(index))?;
        rounding.map_or(Ok(()), |dtype| write!(f, "; this is only rounding for {dtype}"))
    }
}
