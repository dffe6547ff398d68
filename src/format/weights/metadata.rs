//! The types of a GGUF's metadata values.

use std::fmt;

use crate::tensor::DType;

pub const ALIGNMENT: &str = "general.alignment";

/// Of a metadata value.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    Scalar(DType),
    String,
    Array,
    NestedArray,
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(dtype) => dtype.fmt(f),
            Self::String => f.write_str("string"),
            Self::Array | Self::NestedArray => f.write_str("array"),
        }
    }
}
