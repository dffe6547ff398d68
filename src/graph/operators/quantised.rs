//! What the integers of a quantised graph stand for.

use super::{NodeId, Operators, ValueId, codes::CodeType};
use crate::{
    format::onnx::proto::TensorProto,
    tensor::{DType, Scalar, Tensor},
};

pub const QGEMM_BIAS: usize = 6;

/// The operators of ONNX and of ONNX Runtime that make or read quantised numbers, besides the `QLinear` family.
const QUANTISED_OPS: &[&str] = &[
    "ConvInteger",
    "DequantizeBFP",
    "DequantizeLinear",
    "DequantizePacked",
    "DequantizeWithOrder",
    "DynamicQuantizeLSTM",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "GatherBlockQuantized",
    "MatMulBlockQuantizedFp4Weight",
    "MatMulBlockQuantizedFp8Weight",
    "MatMulBnb4",
    "MatMulInteger",
    "MatMulInteger16",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MatMulNBitsMlp",
    "MatMulNBitsQLoRA",
    "MatMulNBitsQkv",
    "MulInteger",
    "QAttention",
    "QEmbedLayerNormalization",
    "QMoE",
    "QuantizeBFP",
    "QuantizeLinear",
    "QuantizeWithOrder",
    "ReduceSumInteger",
];

const CODE_MOVERS: [&str; 5] = ["BitShift", "Gather", "Mod", "Reshape", "Transpose"];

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

impl Encoding {
    /// For each element in order, the index of its scale.
    pub fn indices(&self, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
        let axis = self.axis.rem_euclid(shape.len().max(1) as i64) as usize;
        let extent = shape.get(axis).copied().unwrap_or(1).max(1);
        let inner = shape.iter().skip(axis + 1).product::<usize>().max(1);
        let block = self.block;
        let count = self.scales.len();
        (0..shape.iter().product()).map(move |element: usize| {
            if count == 1 {
                return 0;
            }
            let along = element / inner % extent;
            if block == 0 {
                return along % count;
            }
            // The scales have the tensor's shape, with one index for each block along the axis.
            let outer = element / inner / extent;
            let block_index = outer * extent.div_ceil(block) + along / block;
            (block_index * inner + element % inner) % count
        })
    }

    fn zero_point(&self, index: usize) -> f32 {
        self.zero_points.get(index).or(self.zero_points.first()).copied().unwrap_or(0.0)
    }

    /// What a code stands for under the scale with this index.
    #[inline]
    pub fn float(&self, code: f32, index: usize) -> f32 {
        (code - self.zero_point(index)) * self.scales[index]
    }

    /// The nearest code to each float.
    pub fn codes(&self, floats: &[f32], shape: &[usize], code_type: CodeType) -> impl Iterator<Item = f32> {
        let (lowest, highest) = code_type.range();
        floats.iter().zip(self.indices(shape)).map(move |(value, index)| {
            let code = (value / self.scales[index]).round_ties_even() + self.zero_point(index);
            code.clamp(lowest, highest)
        })
    }

    pub fn decode(&self, integers: &Tensor) -> Tensor {
        let codes = integers.to_f32().into_iter().zip(self.indices(integers.shape()));
        Tensor::from_f32(integers.shape().to_vec(), codes.map(|(code, index)| self.float(code, index)))
    }

    pub fn encode(&self, floats: &Tensor, dtype: DType) -> Tensor {
        let values = floats.to_f32();
        let codes = self.codes(&values, floats.shape(), CodeType::of(dtype));
        Tensor::from_scalars(dtype, floats.shape().to_vec(), codes.map(|code| Scalar::Int(code as i128)))
    }

    /// The lowest and the highest float that it can hold.
    pub fn range(&self, dtype: DType) -> (f32, f32) {
        let (lowest, highest) = CodeType::of(dtype).range();
        let floats = |code: f32| (0..self.scales.len()).map(move |index| self.float(code, index));
        (
            floats(lowest).fold(f32::INFINITY, f32::min),
            floats(highest).fold(f32::NEG_INFINITY, f32::max),
        )
    }
}

impl Operators {
    /// Whether the node reads integers with their scales, as `QLinearMatMul` does.
    pub fn is_qoperator(&self, node: NodeId) -> bool {
        let op = self.proto(node).op_type();
        op.starts_with("QLinear") || op == "QGemm"
    }

    /// Whether the node rounds to integers, or computes with what was rounded so.
    pub fn quantises(&self, node: NodeId) -> bool {
        self.is_qoperator(node) || QUANTISED_OPS.contains(&self.proto(node).op_type()) || self.casts_codes(node)
    }

    /// Whether the node makes floats of a matrix of 8-bit constants, or of what was picked or unpacked from one.
    fn casts_codes(&self, node: NodeId) -> bool {
        let proto = self.proto(node);
        let to_float = || DType::from_onnx_code(proto.find("to")?.i() as i32).filter(|dtype| dtype.is_float());
        let codes = || {
            let moves = |&maker: &NodeId| CODE_MOVERS.contains(&self.proto(maker).op_type());
            let earlier = |&value: &ValueId| self.nodes[self.producer(value).filter(moves)?].input(0);
            self.initializer(std::iter::successors(self.nodes[node].input(0), earlier).last()?)
        };
        let is_matrix =
            |codes: &TensorProto| codes.dims.len() > 1 && matches!(codes.dtype(), Some(DType::I8 | DType::U8));
        proto.is("Cast") && to_float().is_some() && codes().is_some_and(is_matrix)
    }

    /// From the constants beside it in a node that reads it, or else from the names that ONNX Runtime's quantiser gives.
    pub fn encoding_of(&self, value: ValueId) -> Option<Encoding> {
        let beside = self
            .uses(value)
            .find_map(|(reader, position)| self.encoding_at(reader, position));
        beside.or_else(|| {
            let stem = self.values[value].name.strip_suffix("_quantized")?;
            let sibling = |suffix: &str| self.visible_from(self.values[value].body, &format!("{stem}_{suffix}"));
            self.encoding(sibling("scale")?, sibling("zero_point"), -1, 0)
        })
    }

    /// Of the integers that the node reads at this position.
    pub fn encoding_at(&self, node: NodeId, position: usize) -> Option<Encoding> {
        let operator = &self.nodes[node];
        let proto = self.proto(node);
        let number = |name: &str| proto.find(name).map(|attribute| attribute.i());
        let previous = || self.constant(operator.input(position.checked_sub(1)?)?);
        let follows_scale = || previous().is_some_and(|scale| scale.dtype().is_float());
        let with_operands = |axis: i64, scale: usize, zero_point: usize| {
            let block = number("block_size").unwrap_or(0);
            self.encoding(operator.input(scale)?, operator.input(zero_point), axis, block)
        };
        let with_next_two = |axis: i64| with_operands(axis, position + 1, position + 2);
        match (proto.op_type(), position) {
            ("DequantizeLinear", 0) => with_operands(number("axis").unwrap_or(1), 1, 2),
            ("GatherBlockQuantized", 0) => with_operands(number("quantize_axis").unwrap_or(1), 2, 3),
            ("DynamicQuantizeMatMul", 1) => with_operands(-1, 2, 3),
            ("MatMulIntegerToFloat", 1) => with_operands(-1, 3, 5),
            ("QAttention", 1) => with_operands(-1, 4, 7),
            ("QEmbedLayerNormalization", 2..=6) => with_operands(-1, position + 6, position + 11),
            ("MatMulInteger", 1) => self.encoding(self.scale_after(node)?, operator.input(3), -1, 0),
            ("ConvInteger", 1) => self.encoding(self.scale_after(node)?, operator.input(3), 0, 0),
            // A zero point follows its scale, and a bias has no scale beside it.
            _ if !self.is_qoperator(node) || follows_scale() => None,
            ("QGemm", QGEMM_BIAS) => None,
            ("QLinearConv", _) => with_next_two(0),
            ("QGemm", _) if number("transB") == Some(1) => with_next_two(0),
            _ => with_next_two(-1),
        }
    }

    /// The sums of an integer operator are cast, then multiplied by the product of its input's scale and its weight's.
    fn scale_after(&self, node: NodeId) -> Option<ValueId> {
        let reader = |node: NodeId, op: &str| {
            let readers = &self.values[self.nodes[node].makes().next()?].readers;
            readers.iter().copied().find(|&reader| self.proto(reader).is(op))
        };
        let rescaling = reader(reader(node, "Cast")?, "Mul")?;
        let product = self.makers(rescaling).find(|&factor| self.proto(factor).is("Mul"))?;
        // The input's comes first, and is a constant too after a quantised embedding.
        let scales = self.nodes[product].reads();
        scales.filter(|&value| self.constant(value).is_some()).last()
    }

    pub fn encoding(
        &self,
        scale_value: ValueId,
        zero_point_value: Option<ValueId>,
        axis: i64,
        block: i64,
    ) -> Option<Encoding> {
        let is_scale = |scales: &Tensor| scales.dtype().is_float() && !scales.is_empty();
        let scales = self.constant(scale_value).filter(is_scale)?.to_f32();
        let zero_points = match zero_point_value {
            Some(value) => self.codes_of(value)?.values,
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
}
