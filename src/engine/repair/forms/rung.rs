//! The forms that a layer can be given.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rung {
    /// As the user's quantiser made it.
    Unchanged,
    Int4Block,
    Int4Weights,
    Int8Channel,
    Int8Weights,
    Int8Block,
    Int8BlockWeights,
    Float16,
    Float32,
}

/// How a weight lies in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    Int4Blocks,
    /// With a scale for each channel, under which no two neighbours add up to more than 8 bits hold.
    Int8Pairs,
    Int8Channels,
    Int8Blocks,
    Float16,
    Float32,
}

#[derive(Debug, thiserror::Error)]
#[error("write one of {}", Vec::from_iter(Rung::OURS.map(Rung::name)).join(", "))]
pub struct UnknownRung;

impl Rung {
    /// From the smallest to the largest.
    pub const OURS: [Self; 8] = [
        Self::Int4Block,
        Self::Int4Weights,
        Self::Int8Channel,
        Self::Int8Weights,
        Self::Int8Block,
        Self::Int8BlockWeights,
        Self::Float16,
        Self::Float32,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Int4Block => "int4-block",
            Self::Int4Weights => "int4-weights",
            Self::Int8Channel => "int8-channel",
            Self::Int8Weights => "int8-weights",
            Self::Int8Block => "int8-block",
            Self::Int8BlockWeights => "int8-block-weights",
            Self::Float16 => "float16",
            Self::Float32 => "float32",
        }
    }

    pub fn storage(self) -> Storage {
        match self {
            Self::Int4Block | Self::Int4Weights => Storage::Int4Blocks,
            Self::Int8Channel => Storage::Int8Pairs,
            Self::Int8Weights => Storage::Int8Channels,
            Self::Int8Block | Self::Int8BlockWeights => Storage::Int8Blocks,
            Self::Float16 => Storage::Float16,
            Self::Unchanged | Self::Float32 => Storage::Float32,
        }
    }

    /// Whether it rounds a matrix product's input too, and multiplies integers.
    /// The others compute as the original does.
    pub fn has_integer_kernel(self) -> bool {
        matches!(self, Self::Int4Block | Self::Int8Channel | Self::Int8Block)
    }
}

impl Storage {
    pub fn has_blocks(self) -> bool {
        matches!(self, Self::Int4Blocks | Self::Int8Blocks)
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Int4Blocks => 4,
            Self::Int8Pairs | Self::Int8Channels | Self::Int8Blocks => 8,
            Self::Float16 => 16,
            Self::Float32 => 32,
        }
    }
}

impl FromStr for Rung {
    type Err = UnknownRung;

    fn from_str(text: &str) -> Result<Self, UnknownRung> {
        let is_named = |rung: &Self| rung.name().eq_ignore_ascii_case(text.trim());
        Self::OURS.into_iter().find(is_named).ok_or(UnknownRung)
    }
}

impl fmt::Display for Rung {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Rung {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
