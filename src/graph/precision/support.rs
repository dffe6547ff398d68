//! Which nodes and operands can change their float type.

use std::sync::Arc;

use crate::{
    finding::Finding,
    format::onnx::plain_domain,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::DType,
};

/// Standard operators that take no float16 at any opset, or whose floats are scales and coordinates.
const FIXED_OPS: &[&str] = &[
    "BlackmanWindow",
    "Celu",
    "DFT",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "HammingWindow",
    "HannWindow",
    "MeanVarianceNormalization",
    "MelWeightMatrix",
    "NonMaxSuppression",
    "OneHot",
    "QLinearConv",
    "QLinearMatMul",
    "QuantizeLinear",
    "Range",
    "RoiAlign",
    "STFT",
    "TfIdfVectorizer",
];
/// Standard operators with the opset from which they take float16.
const LATE_OPS: [(&str, i64); 2] = [("CumSum", 14), ("IsInf", 20)];
/// ONNX Runtime's own operators whose floats all have one type, which may be float16.
const MICROSOFT_OPS: &[&str] = &[
    "Attention",
    "BiasAdd",
    "BiasGelu",
    "BiasSplitGelu",
    "EmbedLayerNormalization",
    "FastGelu",
    "FusedMatMul",
    "GatherBlockQuantized",
    "Gelu",
    "GroupQueryAttention",
    "MatMulNBits",
    "MultiHeadAttention",
    "QuickGelu",
    "RotaryEmbedding",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
];

/// A graph without functions, with the dtype of each value.
pub struct Typed {
    pub graph: Arc<Operators>,
    pub types: Vec<Option<DType>>,
}

/// float64 is chosen on purpose, and is left alone.
pub fn is_convertible(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

impl Typed {
    pub fn of(graph: &Arc<Operators>) -> Result<Self, Finding> {
        let graph = graph.without_functions()?;
        Ok(Self { types: graph.types(), graph })
    }

    /// Its dtype, if that is one of the floats that we convert.
    pub fn float(&self, value: ValueId) -> Option<DType> {
        self.types[value].filter(|&dtype| is_convertible(dtype))
    }

    pub fn can_convert(&self, node: NodeId) -> bool {
        let (operator, proto) = (&self.graph.nodes[node], self.graph.proto(node));
        let op = proto.op_type();
        let is_too_early = |&(late, since): &(&str, i64)| late == op && self.graph.opset(node) < Some(since);
        let is_supported = match plain_domain(proto.domain()) {
            "" => !FIXED_OPS.contains(&op) && !LATE_OPS.iter().any(is_too_early),
            "com.microsoft" => MICROSOFT_OPS.contains(&op),
            _ => false,
        };
        // An integer type that we do not read, such as int4, is no reason to leave a node alone.
        let is_plain = |value: ValueId| self.types[value].map_or(self.graph.storage(value).is_some(), DType::is_dense);
        is_supported && !operator.is_holder() && operator.reads().chain(operator.makes()).all(is_plain)
    }

    /// Whether this operand has the node's own float type. The scales of a `Resize` are always float32.
    pub fn follows_node(&self, node: NodeId, position: usize) -> bool {
        position == 0 || !matches!(self.graph.proto(node).op_type(), "Resize" | "Upsample")
    }

    /// The same for a result. A normalisation gives its mean and deviation in float32.
    pub fn result_follows_node(&self, node: NodeId, position: usize) -> bool {
        !(self.graph.proto(node).op_type().ends_with("LayerNormalization")
            && matches!(position, 1 | 2)
            && self.graph.proto(node).op_type() != "EmbedLayerNormalization")
    }

    /// Whether the node takes any float type, whatever it gives.
    pub fn takes_any_float(&self, node: NodeId) -> bool {
        matches!(self.graph.proto(node).op_type(), "Shape" | "Size" | "Cast")
    }

    /// The float that the node only casts to another float.
    pub fn cast_source(&self, node: NodeId) -> Option<ValueId> {
        let (operator, proto) = (&self.graph.nodes[node], self.graph.proto(node));
        let source = operator.input(0).filter(|_| proto.is("Cast") || proto.is("CastLike"))?;
        self.float(source).and(self.float(operator.makes().next()?)).map(|_| source)
    }

    /// Whether every reader could take the value in another type.
    pub fn is_read_freely(&self, value: ValueId) -> bool {
        self.graph.values[value].readers.iter().all(|&reader| {
            let operator = &self.graph.nodes[reader];
            let mut positions = (0..operator.inputs.len()).filter(|&position| operator.input(position) == Some(value));
            // A holder is listed as a reader of whatever the nodes inside it read.
            positions.all(|position| self.can_convert(reader) && self.follows_node(reader, position))
        })
    }
}
