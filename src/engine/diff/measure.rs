//! How far one tensor is from another, and whether that is beyond the tolerance.

use std::fmt;

use crate::{
    finding::{Finding, Verdict},
    format::record::{Port, Record},
    tensor::{DType, Distance, Scalar, Stats, Tensor, brief, coordinates, dims},
};

/// A difference of at most this many units in the last place is rounding.
const ROUNDING_ULPS: f64 = 4.0;

/// For floating point only.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

#[derive(Clone)]
pub enum Measure {
    Equal,
    Measured(Box<Errors>),
    /// They differ in a way that needs no measuring, as the text says.
    Evident(String),
    /// With the reason.
    Unchecked(String),
}

#[derive(Clone)]
pub struct Errors {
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

/// One side of a comparison. A record made with `--no-tensors` gives only a summary.
pub enum Side<'a> {
    Tensor(Tensor),
    Summary(&'a Port),
}

impl<'a> Side<'a> {
    pub fn recorded(record: &Record, port: &'a Port) -> Result<Self, Finding> {
        Ok(record.tensor(port)?.map_or(Self::Summary(port), Self::Tensor))
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Summary(port) => &port.shape,
        }
    }

    fn dtype(&self) -> Option<DType> {
        match self {
            Self::Tensor(tensor) => Some(tensor.dtype()),
            Self::Summary(port) => DType::from_name(&port.dtype),
        }
    }

    fn type_text(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.short_type(),
            Self::Summary(port) => port.type_text(),
        }
    }

    fn digest(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.digest().to_string(),
            Self::Summary(port) => port.sha256.clone(),
        }
    }

    fn stats(&self) -> Stats {
        match self {
            Self::Tensor(tensor) => *tensor.stats(),
            Self::Summary(port) => port.stats(),
        }
    }
}

impl Tolerance {
    fn allowed(self, b: f64) -> f64 {
        self.absolute + self.relative * b.abs()
    }
}

impl Measure {
    /// `b` is the reference.
    pub fn of_sides(a: &Side, b: &Side, tolerance: Tolerance) -> Self {
        if let (Side::Tensor(a), Side::Tensor(b)) = (a, b) {
            return Self::of(a, b, tolerance);
        }
        if a.digest() == b.digest() {
            return Self::Equal;
        }
        if a.shape() != b.shape() {
            return Self::Evident(format!("{} against {}", a.type_text(), b.type_text()));
        }
        let is_exact = [a, b].iter().any(|side| side.dtype().is_some_and(|dtype| !dtype.is_float()));
        match parting_statistic(&a.stats(), &b.stats(), if is_exact { Tolerance::default() } else { tolerance }) {
            Some(text) => Self::Evident(text),
            None if is_exact && a.dtype() == b.dtype() => {
                Self::Evident(format!("the digests differ, and {} has no tolerance", a.type_text()))
            }
            None => Self::Unchecked("the digests differ, and the tensors were not kept".into()),
        }
    }

    /// `b` is the reference. NaN agrees with NaN and with nothing else.
    pub fn of(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Self {
        if a.shape() != b.shape() {
            Self::Evident(format!("{} against {}", a.short_type(), b.short_type()))
        } else if a == b {
            Self::Equal
        } else {
            Errors::between(a, b, tolerance).map_or(Self::Equal, |errors| Self::Measured(errors.into()))
        }
    }

    pub fn parts(&self) -> bool {
        matches!(self, Self::Evident(_)) || self.errors().is_some_and(|errors| errors.parting > 0)
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Unchecked(why) => Verdict::Unchecked(why.clone()),
            _ if self.parts() => Verdict::Failed,
            _ => Verdict::Passed,
        }
    }

    pub fn errors(&self) -> Option<&Errors> {
        if let Self::Measured(errors) = self { Some(errors) } else { None }
    }

    pub fn distance(&self) -> Option<&Distance> {
        self.errors().map(|errors| &errors.distance)
    }

    pub fn rounding(&self) -> Option<DType> {
        self.errors()?.rounding
    }
}

/// If no element parts, neither can the least, the greatest or the mean by more than the largest allowance.
fn parting_statistic(a: &Stats, b: &Stats, tolerance: Tolerance) -> Option<String> {
    if (a.nans, a.infinities) != (b.nans, b.infinities) {
        let [a, b] = [a, b].map(|stats| stats.nonfinite_text().unwrap_or("finite values".into()));
        return Some(format!("{a} against {b}"));
    }
    // JSON may give a statistic back one unit in the last place off.
    let allowed = tolerance.allowed(b.absmax()).max(b.absmax() * f64::EPSILON * 4.0);
    let pairs =
        [("min", a.min, b.min), ("max", a.max, b.max), ("mean", a.mean, b.mean), ("σ", a.deviation, b.deviation)];
    let (name, a, b) = pairs.into_iter().find(|(_, ours, theirs)| (ours - theirs).abs() > allowed)?;
    Some(format!("its {name} is {a:.7} against {b:.7}"))
}

impl Errors {
    /// `None` if every element is the same number. The shapes must be the same.
    fn between(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Option<Self> {
        let coarser = Spacing::of(a.dtype()).zip(Spacing::of(b.dtype())).map(|(a, b)| a.coarser(b));
        let mut is_rounding = true;
        let mut distance = Distance::default();
        let mut max_relative = 0f64;
        let mut parting = 0;
        let mut worst: Option<(f64, usize)> = None;
        for (index, (ours, theirs)) in a.scalars().zip(b.scalars()).enumerate() {
            let (x, y) = (ours.to_f64(), theirs.to_f64());
            distance.add(y, x);
            let Some(excess) = excess(ours, theirs, tolerance) else { continue };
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
        let worst = Worst { index: coordinates(index, a.shape()), a: a.scalar(index), b: b.scalar(index) };
        let rounding = coarser.filter(|_| is_rounding).map(|spacing| spacing.dtype);
        Some(Self { distance, max_relative, parting, worst, rounding })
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
    if let Scalar::Int(number) = scalar { number } else { scalar.to_f64() as i128 }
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
            DType::F8E5M2 => (2, -14),
            DType::F8E4M3 => (3, -6),
            DType::BF16 => (7, -126),
            DType::F16 => (10, -14),
            DType::F32 => (23, -126),
            DType::F64 => (52, -1022),
            _ => return None,
        };
        Some(Self { dtype, epsilon: 2f64.powi(-fraction_bits), smallest_normal: 2f64.powi(least_exponent) })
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

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Equal => f.write_str("equal"),
            Self::Evident(text) => f.write_str(text),
            Self::Unchecked(why) => write!(f, "unchecked: {why}"),
            Self::Measured(errors) => errors.fmt(f),
        }
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { distance, max_relative, parting, worst: Worst { index, a, b }, rounding } = self;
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
