//! What a program gives to a call, or gets from it.

use std::borrow::Cow;

/// A tensor of numbers: row-major and little-endian, and most often still in the program's memory.
#[derive(Clone)]
pub struct Numbers<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

#[derive(Clone)]
pub enum Value<'a> {
    Numbers(Numbers<'a>),
    Strings {
        shape: Vec<usize>,
        strings: Vec<String>,
    },
    /// `dtype` is that of the items of an empty one.
    Sequence {
        items: Vec<Self>,
        dtype: Option<String>,
    },
    /// The keys and the values.
    Map(Box<[Self; 2]>),
    Absent,
    /// Such as a tensor on a GPU, or one of 4-bit numbers.
    Unseen {
        dtype: String,
        shape: Vec<usize>,
    },
}

/// A type of number that a record can hold.
#[derive(Clone, Copy, PartialEq)]
pub struct DType {
    onnx_code: u8,
    /// In bytes.
    pub size: u8,
    /// As NumPy has it.
    pub name: &'static str,
}

const fn dtype(name: &'static str, size: u8, onnx_code: u8) -> DType {
    DType { onnx_code, size, name }
}

impl DType {
    pub const FLOAT32: Self = dtype("float32", 4, 1);
    pub const FLOAT16: Self = dtype("float16", 2, 10);
    pub const FLOAT64: Self = dtype("float64", 8, 11);
    pub const BFLOAT16: Self = dtype("bfloat16", 2, 16);
    pub const FLOAT8_E4M3: Self = dtype("float8_e4m3fn", 1, 17);
    pub const FLOAT8_E5M2: Self = dtype("float8_e5m2", 1, 19);
    const ALL: [Self; 15] = [
        Self::FLOAT32,
        dtype("int64", 8, 7),
        Self::FLOAT16,
        dtype("int32", 4, 6),
        dtype("bool", 1, 9),
        dtype("uint8", 1, 2),
        dtype("int8", 1, 3),
        dtype("uint16", 2, 4),
        dtype("int16", 2, 5),
        dtype("uint32", 4, 12),
        dtype("uint64", 8, 13),
        Self::FLOAT64,
        Self::BFLOAT16,
        Self::FLOAT8_E4M3,
        Self::FLOAT8_E5M2,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name == name)
    }

    pub fn of_onnx_code(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| i32::from(dtype.onnx_code) == code)
    }
}

impl<'a> Value<'a> {
    /// # Safety
    /// The tensor's bytes must lie at `start`, and last for `'a`. An empty tensor may have any address.
    pub unsafe fn at(start: *const u8, dtype: DType, shape: Vec<usize>) -> Self {
        let len = shape
            .iter()
            .try_fold(usize::from(dtype.size), |len, &extent| len.checked_mul(extent));
        let bytes = match len {
            Some(0) => &[][..],
            // SAFETY: the caller's promise.
            Some(len) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, len) },
            _ => return Self::Unseen { dtype: dtype.name.into(), shape },
        };
        Self::Numbers(Numbers { dtype, shape, bytes: bytes.into() })
    }

    pub fn numbers(&self) -> Option<&Numbers<'a>> {
        match self {
            Self::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }

    /// A copy, which no longer needs the program's memory.
    #[cfg(interposes)]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Numbers(Numbers { dtype, shape, bytes }) => {
                Value::Numbers(Numbers { dtype, shape, bytes: bytes.into_owned().into() })
            }
            Self::Strings { shape, strings } => Value::Strings { shape, strings },
            Self::Sequence { items, dtype } => Value::Sequence {
                items: items.into_iter().map(Self::into_owned).collect(),
                dtype,
            },
            Self::Map(parts) => Value::Map(Box::new(parts.map(Self::into_owned))),
            Self::Absent => Value::Absent,
            Self::Unseen { dtype, shape } => Value::Unseen { dtype, shape },
        }
    }
}

impl Numbers<'_> {
    /// Its address and its length. Two tensors with the same are one buffer.
    pub fn place(&self) -> (usize, usize) {
        (self.bytes.as_ptr().addr(), self.bytes.len())
    }
}
