//! The types of a GGUF's metadata values.

use std::fmt;

use crate::tensor::DType;

pub const ALIGNMENT: &str = "general.alignment";
/// The numbers by which a header names the two types that are not scalars.
pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    Scalar(DType),
    String,
    Array,
    NestedArray,
}

pub fn scalar_type(wire_id: u32) -> Option<DType> {
    Some(match wire_id {
        0 => DType::U8,
        1 => DType::I8,
        2 => DType::U16,
        3 => DType::I16,
        4 => DType::U32,
        5 => DType::I32,
        6 => DType::F32,
        7 => DType::Bool,
        10 => DType::U64,
        11 => DType::I64,
        12 => DType::F64,
        _ => return None,
    })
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

/// It must be one that a header can name.
pub fn wire_id_of(dtype: DType) -> u32 {
    (0..=12)
        .find(|&wire_id| scalar_type(wire_id) == Some(dtype))
        .expect("a key's type has a number")
}
