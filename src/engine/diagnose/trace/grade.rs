//! What a trace can say of one weight.

/// How a stored tensor stands to its source, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Differs,
    NoSource,
    Unchecked,
    Consistent,
    Identical,
}

impl Grade {
    pub const ALL: [Self; 5] = [
        Self::Differs,
        Self::NoSource,
        Self::Unchecked,
        Self::Consistent,
        Self::Identical,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Differs => "differs",
            Self::NoSource => "no-source",
            Self::Unchecked => "unchecked",
            Self::Consistent => "consistent",
            Self::Identical => "identical",
        }
    }
}
