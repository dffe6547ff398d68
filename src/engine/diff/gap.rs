//! How far one tensor is from another, and whether that is beyond the tolerance.

use std::fmt;

use crate::{
    finding::Finding,
    format::record::{Port, Record},
    tensor::{Distance, Tensor, brief, coordinates, dims},
};

#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

pub enum Measure {
    Equal,
    Measured(Box<Errors>),
    /// They part in their shapes or their statistics, as the text says.
    Evident(String),
    /// The digests differ, and there are no tensors to say by how much.
    Unchecked,
}

pub struct Errors {
    pub distance: Distance,
    pub max_relative: f64,
    /// How many elements are beyond the tolerance.
    pub parting: usize,
    /// The element that is furthest beyond it, and its two values.
    pub worst: (Vec<usize>, f64, f64),
}

impl Tolerance {
    fn allowed(self, b: f64) -> f64 {
        self.absolute + self.relative * b.abs()
    }
}

impl Measure {
    pub fn of_ports(
        (a, ours): (&Record, &Port),
        (b, theirs): (&Record, &Port),
        tolerance: Tolerance,
    ) -> Result<Self, Finding> {
        Ok(match (a.tensor(ours)?, b.tensor(theirs)?) {
            _ if ours.sha256 == theirs.sha256 => Self::Equal,
            (Some(ours), Some(theirs)) => Self::of(&ours, &theirs, tolerance),
            _ if ours.shape != theirs.shape => {
                Self::Evident(format!("{} against {}", ours.type_text(), theirs.type_text()))
            }
            _ => Self::by_statistics(&ours.stats(), &theirs.stats(), tolerance),
        })
    }

    /// If no element parts, neither can the least, the greatest or the mean by more than the largest allowance.
    pub fn by_statistics(a: &crate::tensor::Stats, b: &crate::tensor::Stats, tolerance: Tolerance) -> Self {
        if (a.nans, a.infinities) != (b.nans, b.infinities) {
            let [a, b] = [a, b].map(|stats| stats.nonfinite_text().unwrap_or("finite values".into()));
            return Self::Evident(format!("{a} against {b}"));
        }
        let pairs =
            [("min", a.min, b.min), ("max", a.max, b.max), ("mean", a.mean, b.mean), ("σ", a.deviation, b.deviation)];
        let parting = pairs.into_iter().find(|(_, ours, theirs)| (ours - theirs).abs() > tolerance.allowed(b.absmax()));
        parting.map_or(Self::Unchecked, |(name, a, b)| Self::Evident(format!("its {name} is {a:.7} against {b:.7}")))
    }

    /// `b` is the reference. NaN agrees with NaN and with nothing else.
    pub fn of(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Self {
        if a.shape() != b.shape() {
            return Self::Evident(format!("{} against {}", a.short_type(), b.short_type()));
        } else if a == b {
            return Self::Equal;
        }
        let (mut distance, mut max_relative, mut parting, mut worst) =
            (Distance::default(), 0f64, 0, (f64::NEG_INFINITY, 0));
        for (index, (x, y)) in a.scalars().zip(b.scalars()).map(|(x, y)| (x.to_f64(), y.to_f64())).enumerate() {
            distance.add(y, x);
            if x == y || (x.is_nan() && y.is_nan()) {
                continue;
            }
            let excess =
                if x.is_finite() && y.is_finite() { (x - y).abs() - tolerance.allowed(y) } else { f64::INFINITY };
            max_relative = if y == 0.0 { max_relative } else { max_relative.max(((x - y) / y).abs()) };
            parting += usize::from(excess > 0.0);
            worst = if excess > worst.0 { (excess, index) } else { worst };
        }
        if distance.max_absolute == 0.0 {
            return Self::Equal;
        }
        let worst = (coordinates(worst.1, a.shape()), a.scalar(worst.1).to_f64(), b.scalar(worst.1).to_f64());
        Self::Measured(Box::new(Errors { distance, max_relative, parting, worst }))
    }

    pub fn parts(&self) -> bool {
        matches!(self, Self::Evident(_)) || matches!(self, Self::Measured(errors) if errors.parting > 0)
    }

    pub fn distance(&self) -> Option<&Distance> {
        if let Self::Measured(errors) = self { Some(&errors.distance) } else { None }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Equal => f.write_str("equal"),
            Self::Evident(text) => f.write_str(text),
            Self::Unchecked => f.write_str("unchecked: the digests differ, and the tensors were not kept"),
            Self::Measured(errors) => {
                let Errors { distance, max_relative, parting, worst: (at, a, b) } = &**errors;
                write!(
                    f,
                    "{parting} of {} elements beyond the tolerance; {distance}, max relative {}; ",
                    distance.count,
                    brief(*max_relative)
                )?;
                write!(f, "the worst is {}: {} against {}", dims(at), *a as f32, *b as f32)
            }
        }
    }
}
