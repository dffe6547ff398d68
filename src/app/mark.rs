//! The symbols that start rows. Each says without colour what its tone says.

use super::{Row, Tone};
use crate::engine::{census::Status, diagnose::trace::Grade};

#[derive(Clone, Copy)]
pub struct Mark {
    pub symbol: char,
    pub tone: Tone,
}

impl Mark {
    pub const NONE: Self = Self::new(' ', Tone::Plain);
    pub const PASSED: Self = Self::new('✓', Tone::Good);
    pub const FAILED: Self = Self::new('✗', Tone::Bad);
    pub const UNCHECKED: Self = Self::new('?', Tone::Warning);
    /// Nothing is known, and nothing needs to be.
    pub const UNKNOWN: Self = Self::new('?', Tone::Dim);
    pub const CURRENT: Self = Self::new('▶', Tone::Accent);

    pub const fn new(symbol: char, tone: Tone) -> Self {
        Self { symbol, tone }
    }
}

impl Row {
    /// A row that starts with a mark and a space.
    pub(super) fn marked(mark: Mark) -> Self {
        Self::of(format!("{} ", mark.symbol), mark.tone)
    }
}

impl From<Status> for Mark {
    fn from(status: Status) -> Self {
        match status {
            Status::Constant => Self::new('=', Tone::Dim),
            Status::Folded => Self::PASSED,
            Status::Runtime => Self::new('·', Tone::Plain),
            Status::Symbolic => Self::new('?', Tone::Accent),
            Status::Blocked => Self::new('■', Tone::Warning),
            // A fold that is refused is no fault of the model.
            Status::Refused => Self::new('×', Tone::Warning),
        }
    }
}

impl From<Grade> for Mark {
    fn from(grade: Grade) -> Self {
        match grade {
            Grade::Differs => Self::FAILED,
            Grade::NoSource => Self::new('!', Tone::Bad),
            Grade::Unchecked => Self::UNCHECKED,
            Grade::Consistent => Self::PASSED,
            Grade::Identical => Self::new('=', Tone::Good),
        }
    }
}

/// Which way a value goes through the step or node that it is listed under.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    In,
    Out,
}

impl Flow {
    pub fn arrow(self) -> char {
        match self {
            Self::In => '←',
            Self::Out => '→',
        }
    }
}
