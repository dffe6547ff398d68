//! The parameters of a LoRA adapter: a FlatBuffer, after `adapter_schema.fbs` in ONNX Runtime.

use std::ops::Range;

use crate::tensor::DType;

// The places of the fields in their tables.
const ADAPTER_PARAMETERS: usize = 3;
const PARAMETER_NAME: usize = 0;
const PARAMETER_DIMS: usize = 1;
const PARAMETER_DATA_TYPE: usize = 2;
const PARAMETER_RAW_DATA: usize = 3;

/// An adapter has a few for each layer, and a damaged one may claim any number.
const MOST_PARAMETERS: usize = 20_000;
const MOST_NAME_BYTES: usize = 4096;
const MOST_AXES: usize = 64;

pub struct Parameter {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Of its numbers in the adapter.
    pub range: Range<usize>,
}

/// `None` if it is damaged, or has a type that we do not read.
pub fn parameters(adapter: &[u8]) -> Option<Vec<Parameter>> {
    let buffer = FlatBuffer(adapter);
    let offsets = buffer.vector(buffer.follow(0)?, ADAPTER_PARAMETERS, 4, MOST_PARAMETERS)?;
    offsets
        .step_by(4)
        .map(|offset| buffer.parameter(buffer.follow(offset)?))
        .collect()
}

struct FlatBuffer<'a>(&'a [u8]);

impl FlatBuffer<'_> {
    fn parameter(&self, table: usize) -> Option<Parameter> {
        let name = self.vector(table, PARAMETER_NAME, 1, MOST_NAME_BYTES)?;
        let dims = self.vector(table, PARAMETER_DIMS, 8, MOST_AXES)?;
        let extent = |at| usize::try_from(i64::from_le_bytes(self.bytes(at)?)).ok();
        let code = i32::from_le_bytes(self.bytes(self.field(table, PARAMETER_DATA_TYPE)?)?);
        Some(Parameter {
            name: String::from_utf8_lossy(&self.0[name]).into(),
            dtype: DType::from_onnx_code(code)?,
            shape: dims.step_by(8).map(extent).collect::<Option<_>>()?,
            range: self.vector(table, PARAMETER_RAW_DATA, 1, usize::MAX)?,
        })
    }

    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    /// An offset counts from its own place.
    fn follow(&self, at: usize) -> Option<usize> {
        at.checked_add(u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    /// A table starts with the way back to its list of fields, which starts with two sizes. `None` if it is absent.
    fn field(&self, table: usize, index: usize) -> Option<usize> {
        let list = table.checked_add_signed(-(i32::from_le_bytes(self.bytes(table)?) as isize))?;
        let entry = 4 + 2 * index;
        if entry >= u16::from_le_bytes(self.bytes(list)?).into() {
            return None;
        }
        let offset = usize::from(u16::from_le_bytes(self.bytes(list + entry)?));
        (offset != 0).then_some(table + offset)
    }

    /// The bytes of its elements. One that is absent is empty.
    fn vector(&self, table: usize, index: usize, element_size: usize, most: usize) -> Option<Range<usize>> {
        let Some(field) = self.field(table, index) else {
            return Some(0..0);
        };
        let start = self.follow(field)?;
        let count = u32::from_le_bytes(self.bytes(start)?) as usize;
        let range = start + 4..(start + 4).checked_add(count.checked_mul(element_size)?)?;
        (count <= most && range.end <= self.0.len()).then_some(range)
    }
}
