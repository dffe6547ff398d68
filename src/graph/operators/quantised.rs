//! What the integers of a quantised graph stand for.

use super::{NodeId, Operators, ValueId};
use crate::{
    format::onnx::proto::tensor_proto::DataType,
    tensor::{DType, Scalar, Tensor, element_count},
};

const QGEMM_BIAS: usize = 6;

/// A float is `(integer - zero point) * scale`.
#[derive(Clone)]
pub struct Encoding {
    /// The values that hold the two.
    pub scale_value: ValueId,
    pub zero_point_value: Option<ValueId>,
    pub scales: Vec<f32>,
    pub zero_points: Vec<f32>,
    /// Along which there are several scales.
    axis: i64,
    /// How many indices of that axis share a scale; 0 if the other axes share it too.
    block: usize,
}

/// A quantised weight as floats.
pub struct Decoded {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    /// By element: the distance between neighbouring values that it could have had.
    pub steps: Vec<f32>,
    pub bits: usize,
}

impl Encoding {
    /// For each element in order, the index of its scale.
    fn indices(&self, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
        let axis = self.axis.rem_euclid(shape.len().max(1) as i64) as usize;
        let extent = shape.get(axis).copied().unwrap_or(1).max(1);
        let inner = shape.iter().skip(axis + 1).product::<usize>().max(1);
        let block = self.block;
        let count = self.scales.len();
        (0..shape.iter().product()).map(move |element: usize| {
            let along = element / inner % extent;
            let index = match block {
                _ if count == 1 => 0,
                0 => along,
                _ => (element / inner / extent * extent.div_ceil(block) + along / block) * inner + element % inner,
            };
            index % count
        })
    }

    fn zero_point(&self, index: usize) -> f32 {
        self.zero_points.get(index).or(self.zero_points.first()).copied().unwrap_or(0.0)
    }

    fn floats(&self, integers: &[f32], shape: &[usize]) -> Vec<f32> {
        integers
            .iter()
            .zip(self.indices(shape))
            .map(|(integer, index)| (integer - self.zero_point(index)) * self.scales[index])
            .collect()
    }

    pub fn decode(&self, integers: &Tensor) -> Tensor {
        Tensor::from_f32(integers.shape().to_vec(), self.floats(&integers.to_f32(), integers.shape()))
    }

    pub fn encode(&self, floats: &Tensor, dtype: DType) -> Tensor {
        let (lowest, highest) = integer_range(dtype);
        let integers = floats
            .to_f32()
            .into_iter()
            .zip(self.indices(floats.shape()))
            .map(|(value, index)| {
                let integer = (value / self.scales[index]).round_ties_even() + self.zero_point(index);
                Scalar::Int(integer.clamp(lowest, highest) as i128)
            });
        Tensor::from_scalars(dtype, floats.shape().to_vec(), integers)
    }

    /// The lowest and the highest float that it can hold.
    pub fn range(&self, dtype: DType) -> (f32, f32) {
        let (lowest, highest) = integer_range(dtype);
        let ends = |integer: f32| {
            (0..self.scales.len()).map(move |index| (integer - self.zero_point(index)) * self.scales[index])
        };
        (
            ends(lowest).fold(f32::INFINITY, f32::min),
            ends(highest).fold(f32::NEG_INFINITY, f32::max),
        )
    }
}

fn integer_range(dtype: DType) -> (f32, f32) {
    let count = 2f32.powi(8 * dtype.size() as i32);
    if dtype.is_signed_integer() {
        (-count / 2.0, count / 2.0 - 1.0)
    } else {
        (0.0, count - 1.0)
    }
}

/// The low bits of a byte come first.
fn unpack(bytes: &[u8], bits: usize) -> impl Iterator<Item = u8> {
    bytes
        .iter()
        .flat_map(move |&byte| (0..8).step_by(bits).map(move |shift| (byte >> shift) & (0xff >> (8 - bits))))
}

impl Operators {
    /// Whether the node reads integers with their scales, as `QLinearMatMul` does.
    pub fn is_qoperator(&self, node: NodeId) -> bool {
        let op = self.proto(node).op_type();
        op.starts_with("QLinear") || op == "QGemm"
    }

    /// Whether the node rounds to integers, or computes with what was rounded so.
    pub fn quantises(&self, node: NodeId) -> bool {
        let op = self.proto(node).op_type();
        self.is_qoperator(node)
            || ["uantize", "Integer", "NBits"].iter().any(|part| op.contains(part))
            || ["QAttention", "QEmbedLayerNormalization", "QMoE", "MatMulBnb4"].contains(&op)
    }

    /// The elements and bits of stored integers, 4-bit ones included.
    fn stored_integers(&self, value: ValueId) -> Option<(Vec<f32>, usize)> {
        if let Some(tensor) = self.constant(value) {
            return tensor
                .dtype()
                .is_integer()
                .then(|| (tensor.to_f32(), 8 * tensor.dtype().size()));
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
        let nibbles = unpack(&bytes, 4).take(element_count(&proto.shape()?)?);
        Some((
            nibbles
                .map(|nibble| f32::from(nibble) - if is_signed && nibble > 7 { 16.0 } else { 0.0 })
                .collect(),
            4,
        ))
    }

    /// From the constants beside it in a node that reads it, or else from the names that ONNX Runtime's quantiser gives.
    pub fn encoding_of(&self, value: ValueId) -> Option<Encoding> {
        let beside = self.values[value].readers.iter().find_map(|&reader| {
            let operator = &self.nodes[reader];
            let proto = self.proto(reader);
            let position = operator.inputs.iter().position(|&input| input == Some(value))?;
            let number = |name: &str| proto.find(name).map(|attribute| attribute.i());
            let previous = position
                .checked_sub(1)
                .and_then(|before| self.constant(operator.input(before)?));
            let follows_scale = self.is_qoperator(reader) && previous.is_some_and(|scale| scale.dtype().is_float());
            let (axis, scale) = match proto.op_type() {
                "DequantizeLinear" if position == 0 => (number("axis").unwrap_or(1), 1),
                "GatherBlockQuantized" if position == 0 => (number("quantize_axis").unwrap_or(1), 2),
                // A zero point follows its scale, and a bias has no scale beside it.
                _ if follows_scale || (proto.op_type() == "QGemm" && position == QGEMM_BIAS) => return None,
                "QLinearConv" => (0, position + 1),
                "QGemm" if number("transB") == Some(1) => (0, position + 1),
                "DynamicQuantizeMatMul" if position == 1 => (-1, 2),
                _ if self.is_qoperator(reader) => (-1, position + 1),
                _ => return None,
            };
            self.encoding(operator.input(scale)?, operator.input(scale + 1), axis, number("block_size").unwrap_or(0))
        });
        beside.or_else(|| {
            let stem = self.values[value].name.strip_suffix("_quantized")?;
            let sibling = |suffix: &str| self.visible_from(self.values[value].body, &format!("{stem}_{suffix}"));
            self.encoding(sibling("scale")?, sibling("zero_point"), -1, 0)
        })
    }

    fn encoding(
        &self,
        scale_value: ValueId,
        zero_point_value: Option<ValueId>,
        axis: i64,
        block: i64,
    ) -> Option<Encoding> {
        let scales = self
            .constant(scale_value)
            .filter(|scales| scales.dtype().is_float() && !scales.is_empty())?
            .to_f32();
        let zero_points = match zero_point_value {
            Some(value) => self.stored_integers(value)?.0,
            None => Vec::new(),
        };
        Some(Encoding {
            scale_value,
            zero_point_value,
            scales,
            zero_points,
            axis,
            block: usize::try_from(block).ok()?,
        })
    }

    /// `None` unless the value is an initializer of quantised weights.
    pub fn decoded_weight(&self, value: ValueId) -> Option<Decoded> {
        let shape = self.initializer(value)?.shape()?;
        let is_packed = |&&reader: &&NodeId| {
            self.proto(reader).op_type() == "MatMulNBits" && self.nodes[reader].input(1) == Some(value)
        };
        if let Some(&reader) = self.values[value].readers.iter().find(is_packed) {
            return self.decoded_n_bits(reader);
        }
        let encoding = self.encoding_of(value)?;
        let (integers, bits) = self
            .stored_integers(value)
            .filter(|(integers, _)| Some(integers.len()) == element_count(&shape))?;
        let steps = encoding.indices(&shape).map(|index| encoding.scales[index].abs()).collect();
        Some(Decoded {
            values: encoding.floats(&integers, &shape),
            shape,
            steps,
            bits,
        })
    }

    /// As `[N,K]`. Each row is packed in blocks, with a scale and perhaps a zero point for each.
    fn decoded_n_bits(&self, node: NodeId) -> Option<Decoded> {
        let size = |name: &str| usize::try_from(self.proto(node).find(name)?.i()).ok().filter(|&size| size > 0);
        let input = |position: usize| self.constant(self.nodes[node].input(position)?);
        let [rows, width, block] = [size("N")?, size("K")?, size("block_size")?];
        let bits = Some(size("bits").unwrap_or(4)).filter(|bits| [2, 4, 8].contains(bits))?;
        let blocks = width.div_ceil(block);
        let packed = input(1)?;
        let scales = input(2)?.to_f32();
        let row_bytes = blocks.checked_mul(block)?.checked_mul(bits)? / 8;
        let is_grouped_by_index = self.nodes[node].input(4).is_some();
        if is_grouped_by_index
            || row_bytes == 0
            || packed.bytes().len() != rows.checked_mul(row_bytes)?
            || scales.len() != rows * blocks
        {
            return None;
        }
        let zero_points: Vec<f32> = match input(3) {
            Some(floats) if floats.dtype().is_float() => floats.to_f32(),
            Some(packed) => packed
                .bytes()
                .chunks((blocks * bits).div_ceil(8))
                .flat_map(|row| unpack(row, bits).take(blocks))
                .map(f32::from)
                .collect(),
            None => vec![(1 << (bits - 1)) as f32; scales.len()],
        };
        let mut decoded = Decoded {
            shape: vec![rows, width],
            values: Vec::new(),
            steps: Vec::new(),
            bits,
        };
        for (row, bytes) in packed.bytes().chunks(row_bytes).enumerate() {
            for (column, integer) in unpack(bytes, bits).take(width).enumerate() {
                let index = row * blocks + column / block;
                decoded
                    .values
                    .push((f32::from(integer) - zero_points.get(index)?) * scales[index]);
                decoded.steps.push(scales[index].abs());
            }
        }
        Some(decoded)
    }
}
