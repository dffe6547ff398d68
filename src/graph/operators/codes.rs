//! The integers of a quantised weight, and the floats that an operator takes them for.

use super::{Encoding, NodeId, Operators, ValueId, quantised::QGEMM_BIAS};
use crate::{
    format::onnx::proto::tensor_proto::DataType,
    tensor::{DType, element_count},
};

const QLINEAR_CONV_BIAS: usize = 8;

/// Stored integers, 4-bit ones included.
pub struct Codes {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    pub bits: usize,
    pub is_signed: bool,
}

/// A quantised weight as floats.
pub struct Decoded {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    /// By element: the distance between neighbouring values that it could have had.
    pub steps: Vec<f32>,
    /// By element.
    pub saturation: Vec<Saturation>,
    pub bits: usize,
    pub scale_type: DType,
}

/// Whether an element is the lowest or the highest float that its scale and zero point allow.
#[derive(Clone, Copy, PartialEq)]
pub enum Saturation {
    Lowest,
    Neither,
    Highest,
}

impl Codes {
    fn range(&self) -> (f32, f32) {
        let count = 2f32.powi(self.bits as i32);
        let lowest = if self.is_signed { -count / 2.0 } else { 0.0 };
        (lowest, lowest + count - 1.0)
    }

    /// Bytes as rows of narrower codes, the low bits first. Each row starts at a byte.
    fn unpacked(&self, bits: usize, width: usize) -> Option<Self> {
        let rows = *self.shape.first().filter(|&&rows| rows > 0)?;
        let row_bytes = self.values.len() / rows;
        if self.bits != 8 || width == 0 || row_bytes * 8 / bits < width {
            return None;
        }
        let mut values = Vec::with_capacity(rows * width);
        for row in self.values.chunks(row_bytes) {
            values.extend(row.iter().flat_map(|&byte| unpack(byte as u8, bits)).take(width).map(f32::from));
        }
        Some(Self {
            shape: vec![rows, width],
            values,
            bits,
            is_signed: false,
        })
    }
}

fn unpack(byte: u8, bits: usize) -> impl Iterator<Item = u8> {
    (0..8).step_by(bits).map(move |shift| (byte >> shift) & (0xff >> (8 - bits)))
}

impl Operators {
    /// `None` unless the value is a constant of integers.
    pub fn codes_of(&self, value: ValueId) -> Option<Codes> {
        if let Some(tensor) = self.constant(value) {
            return tensor.dtype().is_integer().then(|| Codes {
                shape: tensor.shape().to_vec(),
                values: tensor.to_f32(),
                bits: 8 * tensor.dtype().size(),
                is_signed: tensor.dtype().is_signed_integer(),
            });
        }
        let proto = self.initializer(value)?;
        let is_signed = match DataType::try_from(proto.data_type()).ok()? {
            DataType::Int4 => true,
            DataType::Uint4 => false,
            _ => return None,
        };
        let listed = || proto.int32_data.iter().map(|&byte| byte as u8).collect();
        let bytes = proto
            .raw_data
            .clone()
            .or_else(|| self.model.external_bytes(proto).ok())
            .unwrap_or_else(listed);
        let shape = proto.shape()?;
        let count = element_count(&shape)?;
        let number = |nibble: u8| f32::from(nibble) - if is_signed && nibble > 7 { 16.0 } else { 0.0 };
        let values: Vec<_> = bytes.iter().flat_map(|&byte| unpack(byte, 4)).take(count).map(number).collect();
        (values.len() == count).then_some(Codes { shape, values, bits: 4, is_signed })
    }

    /// What this `QuantizeLinear` makes of the floats.
    pub fn quantised_by(&self, node: NodeId, shape: Vec<usize>, floats: &[f32]) -> Option<Codes> {
        let operator = &self.nodes[node];
        let number = |name: &str| self.proto(node).find(name).map(|attribute| attribute.i());
        let axis = number("axis").unwrap_or(1);
        let encoding = self.encoding(operator.input(1)?, operator.input(2), axis, number("block_size").unwrap_or(0))?;
        let zero_points = self.codes_of(operator.input(2)?)?;
        let (lowest, highest) = zero_points.range();
        let code = |(value, index): (&f32, usize)| {
            ((value / encoding.scales[index]).round_ties_even() + encoding.zero_point(index)).clamp(lowest, highest)
        };
        let values = floats.iter().zip(encoding.indices(&shape)).map(code).collect();
        Some(Codes { shape, values, ..zero_points })
    }

    /// `None` unless the value is an initializer of quantised weights.
    pub fn decoded_weight(&self, value: ValueId) -> Option<Decoded> {
        self.initializer(value)?;
        let codes = self.codes_of(value)?;
        let by_reader = self.values[value].readers.iter().find_map(|&reader| {
            let position = self.nodes[reader].inputs.iter().position(|&input| input == Some(value))?;
            self.decoded_at(reader, position, &codes)
        });
        by_reader.or_else(|| self.decoded(&codes, &self.encoding_of(value)?))
    }

    /// What the node takes these codes for, when it reads them at this position.
    pub fn decoded_at(&self, node: NodeId, position: usize, codes: &Codes) -> Option<Decoded> {
        let operator = &self.nodes[node];
        let encoding = match (self.proto(node).op_type(), position) {
            ("MatMulNBits", 1) => return self.decoded_n_bits(node, codes),
            ("GatherBlockQuantized", 0) if codes.bits == 8 => return self.decoded_table_of_bytes(node, codes),
            ("QLinearConv", QLINEAR_CONV_BIAS) | ("QGemm", QGEMM_BIAS) => self.encoding_of_bias(node)?,
            ("DynamicQuantizeLSTM", 1 | 2) => self.encoding_of_gates(node, position, codes)?,
            // The rows that it picks are decoded further on.
            ("Gather", 0) => {
                let encoding = self
                    .encoding_of(operator.makes().next()?)
                    .or_else(|| self.encoding_of(operator.input(0)?));
                encoding.filter(|encoding| encoding.scales.len() == 1)?
            }
            _ => self.encoding_at(node, position)?,
        };
        self.decoded(codes, &encoding)
    }

    /// A bias is added to the integer sums, so its scale is that of the input times that of the weight.
    fn encoding_of_bias(&self, node: NodeId) -> Option<Encoding> {
        let input_scale = *self.constant(self.nodes[node].input(1)?)?.to_f32().first()?;
        let mut encoding = self.encoding(self.nodes[node].input(4)?, None, -1, 0)?;
        encoding.scales.iter_mut().for_each(|scale| *scale *= input_scale);
        Some(encoding)
    }

    /// The codes are `[directions, inputs, gates]`, with a scale for each direction, or for each of its gates.
    fn encoding_of_gates(&self, node: NodeId, position: usize, codes: &Codes) -> Option<Encoding> {
        let scale = self.nodes[node].input(6 + 2 * position)?;
        let zero_point = self.nodes[node].input(7 + 2 * position);
        if self.constant(scale)?.shape().len() < 2 {
            return self.encoding(scale, zero_point, 0, 0);
        }
        self.encoding(scale, zero_point, 1, *codes.shape.get(1)? as i64)
    }

    fn decoded(&self, codes: &Codes, encoding: &Encoding) -> Option<Decoded> {
        let count = codes.values.len();
        let mut decoded = Decoded {
            shape: codes.shape.clone(),
            values: Vec::with_capacity(count),
            steps: Vec::with_capacity(count),
            saturation: Vec::with_capacity(count),
            bits: codes.bits,
            scale_type: self.constant(encoding.scale_value)?.dtype(),
        };
        let (lowest, highest) = codes.range();
        for (&code, index) in codes.values.iter().zip(encoding.indices(&codes.shape)) {
            let scale = encoding.scales[index];
            decoded.values.push((code - encoding.zero_point(index)) * scale);
            decoded.steps.push(scale.abs());
            decoded.saturation.push(if code != lowest && code != highest {
                Saturation::Neither
            } else if (code == highest) == (scale > 0.0) {
                Saturation::Highest
            } else {
                Saturation::Lowest
            });
        }
        Some(decoded)
    }

    fn size_attribute(&self, node: NodeId, name: &str) -> Option<usize> {
        usize::try_from(self.proto(node).find(name)?.i()).ok().filter(|&size| size > 0)
    }

    fn packed_bits(&self, node: NodeId) -> Option<usize> {
        Some(self.size_attribute(node, "bits").unwrap_or(4)).filter(|bits| [2, 4, 8].contains(bits))
    }

    /// As `[N,K]`.
    fn decoded_n_bits(&self, node: NodeId, bytes: &Codes) -> Option<Decoded> {
        let is_grouped_by_index = self.nodes[node].input(4).is_some();
        if is_grouped_by_index || bytes.shape.first() != Some(&self.size_attribute(node, "N")?) {
            return None;
        }
        let codes = bytes.unpacked(self.packed_bits(node)?, self.size_attribute(node, "K")?)?;
        self.decoded_blocks(node, &codes, self.size_attribute(node, "block_size")?)
    }

    fn decoded_table_of_bytes(&self, node: NodeId, bytes: &Codes) -> Option<Decoded> {
        let &[_, row_bytes] = &bytes.shape[..] else {
            return None;
        };
        let bits = self.packed_bits(node)?;
        let codes = bytes.unpacked(bits, row_bytes * 8 / bits)?;
        self.decoded_blocks(node, &codes, self.size_attribute(node, "block_size").unwrap_or(128))
    }

    /// Each block of a row has a scale at input 2, and a zero point at input 3 that is the middle code by default.
    fn decoded_blocks(&self, node: NodeId, codes: &Codes, block: usize) -> Option<Decoded> {
        let operator = &self.nodes[node];
        let rows = codes.shape[0];
        let blocks = codes.shape[1].div_ceil(block);
        let mut encoding = self.encoding(self.before_reshaping(operator.input(2)?), None, 1, block as i64)?;
        encoding.zero_points = match operator.input(3).map(|value| self.before_reshaping(value)) {
            None => vec![(1 << (codes.bits - 1)) as f32; rows * blocks],
            Some(value) => match self.codes_of(value) {
                Some(packed) => Codes { shape: vec![rows], ..packed }.unpacked(codes.bits, blocks)?.values,
                None => self.constant(value)?.to_f32(),
            },
        };
        if encoding.scales.len() != rows * blocks || encoding.zero_points.len() != rows * blocks {
            return None;
        }
        self.decoded(codes, &encoding)
    }

    /// A tied embedding reads the output layer's scales in another shape.
    fn before_reshaping(&self, value: ValueId) -> ValueId {
        let reshape = self.producer(value).filter(|&node| self.proto(node).is("Reshape"));
        reshape.and_then(|node| self.nodes[node].input(0)).unwrap_or(value)
    }
}
