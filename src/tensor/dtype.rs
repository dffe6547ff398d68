//! Element types, and single elements.

use std::fmt;

use half::{bf16, f16};

/// A `String`, `Sequence`, `Map` or `Absent` holds no numbers itself. `tensor::compound` has their contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
    String,
    Sequence,
    Map,
    /// An optional that holds nothing, or an input that is left to its default.
    Absent,
}

/// One element, exactly: every integer type fits an `i128` and every float type an `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
}

struct Row {
    dtype: DType,
    /// As NumPy has it.
    name: &'static str,
    short_name: &'static str,
    /// In bytes.
    size: usize,
    onnx_code: i32,
}

const fn row(dtype: DType, name: &'static str, short_name: &'static str, size: usize, onnx_code: i32) -> Row {
    Row { dtype, name, short_name, size, onnx_code }
}

/// In the order of `DType`.
const TABLE: [Row; 19] = [
    row(DType::Bool, "bool", "bool", 1, 9),
    row(DType::I8, "int8", "i8", 1, 3),
    row(DType::I16, "int16", "i16", 2, 5),
    row(DType::I32, "int32", "i32", 4, 6),
    row(DType::I64, "int64", "i64", 8, 7),
    row(DType::U8, "uint8", "u8", 1, 2),
    row(DType::U16, "uint16", "u16", 2, 4),
    row(DType::U32, "uint32", "u32", 4, 12),
    row(DType::U64, "uint64", "u64", 8, 13),
    row(DType::F8E4M3, "float8_e4m3fn", "f8e4m3", 1, 17),
    row(DType::F8E5M2, "float8_e5m2", "f8e5m2", 1, 19),
    row(DType::F16, "float16", "f16", 2, 10),
    row(DType::BF16, "bfloat16", "bf16", 2, 16),
    row(DType::F32, "float32", "f32", 4, 1),
    row(DType::F64, "float64", "f64", 8, 11),
    row(DType::String, "string", "string", 0, 8),
    row(DType::Sequence, "sequence", "seq", 0, 0),
    row(DType::Map, "map", "map", 0, 0),
    row(DType::Absent, "none", "none", 0, 0),
];

/// Only numeric types can be named in a contract, a weight file or an ONNX tensor that we compute with.
fn find_numeric(is_wanted: impl Fn(&Row) -> bool) -> Option<DType> {
    TABLE
        .iter()
        .find(|row| row.dtype.is_numeric() && is_wanted(row))
        .map(|row| row.dtype)
}

impl DType {
    pub fn name(self) -> &'static str {
        TABLE[self as usize].name
    }

    pub fn short_name(self) -> &'static str {
        TABLE[self as usize].short_name
    }

    pub fn size(self) -> usize {
        TABLE[self as usize].size
    }

    pub fn from_name(name: &str) -> Option<Self> {
        find_numeric(|row| row.name == name)
    }

    pub fn from_short_name(name: &str) -> Option<Self> {
        find_numeric(|row| row.short_name == name)
    }

    pub fn from_onnx_code(code: i32) -> Option<Self> {
        find_numeric(|row| row.onnx_code == code)
    }

    pub fn onnx_code(self) -> i32 {
        TABLE[self as usize].onnx_code
    }

    /// Bool counts as a number.
    pub fn is_numeric(self) -> bool {
        self.size() > 0
    }

    /// Whether it is an array of numbers or strings, and not a sequence, a map or an absent optional.
    pub fn is_dense(self) -> bool {
        self.is_numeric() || self == Self::String
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        self.is_numeric() && self != Self::Bool && !self.is_float()
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Bool takes a bool, an integer type an integer in its range, and a float of 16 bits or more any number.
    pub fn holds(self, value: Scalar) -> bool {
        let bits = 8 * self.size() as u32;
        match (self, value) {
            _ if !self.is_numeric() => false,
            (Self::Bool, Scalar::Bool(_)) => true,
            (Self::Bool, _) | (_, Scalar::Bool(_)) => false,
            _ if self.is_float() => bits >= 16,
            (_, Scalar::Int(n)) if self.is_signed_integer() => (-(1 << (bits - 1))..1 << (bits - 1)).contains(&n),
            (_, Scalar::Int(n)) => (0..1 << bits).contains(&n),
            (_, Scalar::Float(_)) => false,
        }
    }

    /// Appends the little-endian bytes of a value that this type [`holds`](Self::holds).
    pub fn encode(self, value: Scalar, out: &mut Vec<u8>) {
        match (self, value) {
            (Self::F16, _) => out.extend(f16::from_f64(value.to_f64()).to_le_bytes()),
            (Self::BF16, _) => out.extend(bf16::from_f64(value.to_f64()).to_le_bytes()),
            (Self::F32, _) => out.extend((value.to_f64() as f32).to_le_bytes()),
            (Self::F64, _) => out.extend(value.to_f64().to_le_bytes()),
            (_, Scalar::Int(n)) => out.extend(&n.to_le_bytes()[..self.size()]),
            (_, other) => out.extend(&(other.to_f64() as i128).to_le_bytes()[..self.size()]),
        }
    }

    /// Reads one element from exactly [`size`](Self::size) little-endian bytes.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Scalar {
        // The commonest type is spared the copy of unknown length below.
        if let (Self::F32, &[a, b, c, d]) = (self, bytes) {
            return Scalar::Float(f32::from_le_bytes([a, b, c, d]).into());
        }
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        let bits = u64::from_le_bytes(wide);
        let unused = 64 - 8 * bytes.len() as u32;
        match self {
            Self::Bool => Scalar::Bool(bits != 0),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Scalar::Int((((bits << unused) as i64) >> unused).into()),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Scalar::Int(bits.into()),
            Self::F8E4M3 => Scalar::Float(decode_e4m3(bits as u8)),
            // E5M2 is the upper byte of a half.
            Self::F8E5M2 => Scalar::Float(f16::from_bits((bits as u16) << 8).to_f64()),
            Self::F16 => Scalar::Float(f16::from_bits(bits as u16).to_f64()),
            Self::BF16 => Scalar::Float(bf16::from_bits(bits as u16).to_f64()),
            Self::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Scalar::Float(f64::from_bits(bits)),
            Self::String | Self::Sequence | Self::Map | Self::Absent => Scalar::Float(f64::NAN),
        }
    }
}

fn decode_e4m3(bits: u8) -> f64 {
    let exponent = i32::from(bits >> 3 & 15);
    let fraction = f64::from(bits & 7) / 8.0;
    let magnitude = match exponent {
        15 if bits & 7 == 7 => f64::NAN,
        0 => fraction * 2f64.powi(-6),
        _ => (1.0 + fraction) * 2f64.powi(exponent - 7),
    };
    if bits & 0x80 == 0 { magnitude } else { -magnitude }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Scalar {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(flag) => f64::from(u8::from(flag)),
            Self::Int(n) => n as f64,
            Self::Float(x) => x,
        }
    }

    /// Integers in full, floats to about four digits.
    pub fn brief(self) -> String {
        match self {
            Self::Float(x) => super::brief(x),
            exact => exact.to_string(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(n) => write!(f, "{n}"),
            // A widened f32 would otherwise print digits that it never had.
            Self::Float(x) if f64::from(x as f32) == x => write!(f, "{:?}", x as f32),
            Self::Float(x) => write!(f, "{x:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        assert!(TABLE.iter().enumerate().all(|(index, row)| row.dtype as usize == index));
    }

    #[test]
    fn integer_limits_are_held_and_round_trip() {
        for (dtype, low, high) in [
            (DType::I8, -128, 127),
            (DType::U16, 0, 65535),
            (DType::U64, 0, u64::MAX.into()),
            (DType::I64, i64::MIN.into(), i64::MAX.into()),
        ] {
            assert!(!dtype.holds(Scalar::Int(low - 1)) && !dtype.holds(Scalar::Int(high + 1)));
            for edge in [low, high].map(Scalar::Int) {
                let mut bytes = Vec::new();
                assert!(dtype.holds(edge));
                dtype.encode(edge, &mut bytes);
                assert_eq!(dtype.decode(&bytes), edge);
            }
        }
    }

    #[test]
    fn float8_extremes_decode() {
        assert_eq!(DType::F8E4M3.decode(&[0x7e]), Scalar::Float(448.0));
        assert_eq!(DType::F8E4M3.decode(&[0x81]), Scalar::Float(-1.0 / 512.0));
        assert!(DType::F8E4M3.decode(&[0x7f]).to_f64().is_nan());
        assert_eq!(DType::F8E5M2.decode(&[0x7b]), Scalar::Float(57344.0));
    }
}
