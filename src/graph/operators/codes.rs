//! The integers that a graph stores for a quantised weight or its zero points.

use super::{Operators, ValueId};
use crate::{
    format::onnx::proto::tensor_proto::DataType,
    tensor::{DType, element_count},
};

/// An integer type, which may be narrower than a byte.
#[derive(Clone, Copy)]
pub struct CodeType {
    pub bits: usize,
    is_signed: bool,
}

pub struct Codes {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    pub code_type: CodeType,
}

impl CodeType {
    pub(super) fn of(dtype: DType) -> Self {
        Self {
            bits: 8 * dtype.size(),
            is_signed: dtype.is_signed_integer(),
        }
    }

    /// The lowest and the highest code.
    pub fn range(self) -> (f32, f32) {
        let count = 2f32.powi(self.bits as i32);
        let lowest = if self.is_signed { -count / 2.0 } else { 0.0 };
        (lowest, lowest + count - 1.0)
    }
}

impl Codes {
    /// Bytes as rows of narrower codes, the low bits first. Each row starts at a byte.
    pub fn unpacked(&self, bits: usize, width: usize) -> Option<Self> {
        let rows = *self.shape.first()?;
        let row_bytes = self.values.len().checked_div(rows)?;
        if self.code_type.bits != 8 || width == 0 || row_bytes * 8 / bits < width {
            return None;
        }
        let mut values = Vec::with_capacity(rows * width);
        for row in self.values.chunks(row_bytes) {
            values.extend(row.iter().flat_map(|&byte| unpack(byte as u8, bits)).take(width).map(f32::from));
        }
        let code_type = CodeType { bits, is_signed: false };
        Some(Self { shape: vec![rows, width], values, code_type })
    }
}

fn unpack(byte: u8, bits: usize) -> impl Iterator<Item = u8> {
    (0..8).step_by(bits).map(move |shift| (byte >> shift) & (0xff >> (8 - bits)))
}

impl Operators {
    /// `None` unless the value is a constant of integers.
    pub fn codes_of(&self, value: ValueId) -> Option<Codes> {
        let Some(tensor) = self.constant(value) else {
            return self.four_bit_codes_of(value);
        };
        tensor.dtype().is_integer().then(|| Codes {
            shape: tensor.shape().to_vec(),
            values: tensor.to_f32(),
            code_type: CodeType::of(tensor.dtype()),
        })
    }

    fn four_bit_codes_of(&self, value: ValueId) -> Option<Codes> {
        let proto = self.initializer(value)?;
        let is_signed = match DataType::try_from(proto.data_type()).ok()? {
            DataType::Int4 => true,
            DataType::Uint4 => false,
            _ => return None,
        };
        let stored = proto.raw_data.clone().or_else(|| self.model.external_bytes(proto).ok());
        let bytes = stored.unwrap_or_else(|| proto.int32_data.iter().map(|&byte| byte as u8).collect());
        let shape = proto.shape()?;
        let count = element_count(&shape)?;
        let number = |nibble: u8| f32::from(nibble) - if is_signed && nibble > 7 { 16.0 } else { 0.0 };
        let values: Vec<_> = bytes.iter().flat_map(|&byte| unpack(byte, 4)).take(count).map(number).collect();
        let code_type = CodeType { bits: 4, is_signed };
        (values.len() == count).then_some(Codes { shape, values, code_type })
    }
}
