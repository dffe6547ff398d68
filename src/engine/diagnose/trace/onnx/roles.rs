//! What each operator does with a constant operand. This, and not the values, says how a weight must lie.

use typed_index_collections::TiSlice;

use crate::{
    format::onnx::{plain_domain, proto::NodeProto},
    graph::operators::{NodeId, Operators, ValueId},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The matrix of a linear layer, which we turn to `[outputs, inputs]`.
    Linear,
    /// `[outputs, inputs, ...]`
    Kernel,
    /// `[inputs, outputs, ...]`
    TransposedKernel,
    /// An embedding.
    Table,
    /// It multiplies the activations.
    Gain,
    /// It is added to the activations.
    Bias,
    Mean,
    Variance,
    Recurrent(Cell, RecurrentInput),
    /// We do not know how the operator applies it.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Lstm,
    Gru,
    Plain,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RecurrentInput {
    InputWeights,
    HiddenWeights,
    Biases,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub role: Role,
    /// Whether the operator has the last two axes the other way round than the role does.
    pub is_turned: bool,
    /// For a bias that is added by a node of its own: the position of the activations that it is added to.
    pub added_to: Option<usize>,
}

impl Role {
    /// Whether it is the weight of a layer, as against what goes with one.
    pub fn leads(self) -> bool {
        self.is_matrix() || matches!(self, Self::Gain | Self::Recurrent(_, RecurrentInput::InputWeights))
    }

    pub fn is_matrix(self) -> bool {
        matches!(self, Self::Linear | Self::Kernel | Self::TransposedKernel)
    }
}

impl Reading {
    pub fn of(role: Role) -> Self {
        Self { role, is_turned: false, added_to: None }
    }

    fn turned(role: Role, is_turned: bool) -> Self {
        Self { is_turned, ..Self::of(role) }
    }

    fn added_to(position: usize) -> Self {
        Self { added_to: Some(position), ..Self::of(Role::Bias) }
    }
}

/// Beside their weights, these read only scales, zero points and the like.
const WITH_SCALES: [&str; 15] = [
    "QuantizeLinear",
    "DequantizeLinear",
    "MatMulInteger",
    "ConvInteger",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "MatMulNBits",
    "GatherBlockQuantized",
    "QAttention",
    "QEmbedLayerNormalization",
    "QGemm",
    "QLinearMatMul",
    "QLinearConv",
    "MatMulBnb4",
];
const NORMS: [&str; 7] = [
    "LayerNormalization",
    "SimplifiedLayerNormalization",
    "RMSNormalization",
    "BatchNormalization",
    "InstanceNormalization",
    "GroupNormalization",
    "GroupNorm",
];

/// `None` if the operand is no weight.
pub fn reading(graph: &Operators, node: NodeId, position: usize, varying: &TiSlice<ValueId, bool>) -> Option<Reading> {
    let proto = graph.proto(node);
    let is_set = |name: &str| proto.find(name).is_some_and(|attribute| attribute.i() != 0);
    let varies = |position: usize| graph.nodes[node].input(position).is_some_and(|value| varying[value]);
    let recurrent = |cell| {
        let inputs = [
            RecurrentInput::InputWeights,
            RecurrentInput::HiddenWeights,
            RecurrentInput::Biases,
        ];
        Role::Recurrent(cell, inputs[position - 1])
    };
    let role = match (proto.op_type(), position) {
        ("Shape" | "Size" | "EyeLike", _) | ("CastLike", 1) | ("Resize" | "Upsample", 1..) => return None,

        ("MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm", 0) if varies(1) => {
            return Some(Reading::turned(Role::Linear, is_set("transA")));
        }
        ("MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm", 1)
        | ("MatMulInteger" | "MatMulIntegerToFloat" | "DynamicQuantizeMatMul", 1)
        | ("QLinearMatMul" | "QGemm", 3) => return Some(Reading::turned(Role::Linear, !is_set("transB"))),
        // The standard operator of this name has no weights.
        ("Attention" | "QAttention" | "PackedAttention", 1) if !proto.is("Attention") => {
            return Some(Reading::turned(Role::Linear, true));
        }
        ("Attention" | "QAttention" | "PackedAttention", 2) if !proto.is("Attention") => Role::Bias,
        ("MatMulNBits" | "MatMulBnb4", 1) => Role::Linear,
        ("Gemm" | "FusedGemm", 2)
        | ("QGemm" | "MatMulIntegerToFloat", 6)
        | ("DynamicQuantizeMatMul", 4)
        | ("MatMulNBits", 5) => Role::Bias,

        ("Conv" | "FusedConv" | "ConvInteger", 1) | ("QLinearConv", 3) => Role::Kernel,
        ("ConvTranspose", 1) => Role::TransposedKernel,
        ("Conv" | "FusedConv" | "ConvTranspose", 2) | ("QLinearConv", 8) => Role::Bias,

        ("Gather", 0) if !is_set("axis") => Role::Table,
        ("GatherBlockQuantized", 0) | ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 2..=4) => Role::Table,
        ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 5) => Role::Gain,
        ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 6) => Role::Bias,

        (op, 1) if NORMS.contains(&op) => Role::Gain,
        (op, 2) if NORMS.contains(&op) => Role::Bias,
        ("BatchNormalization", 3) => Role::Mean,
        ("BatchNormalization", 4) => Role::Variance,
        ("SkipLayerNormalization" | "SkipSimplifiedLayerNormalization", 2) | ("PRelu", 1) => Role::Gain,
        ("SkipLayerNormalization", 3) => Role::Bias,

        ("Mul", 0 | 1) if varies(1 - position) => Role::Gain,
        ("QLinearMul", 0 | 3) if varies(3 - position) => Role::Gain,
        ("Add", 0 | 1) if varies(1 - position) => return Some(Reading::added_to(1 - position)),
        ("QLinearAdd", 0 | 3) if varies(3 - position) => return Some(Reading::added_to(3 - position)),
        ("BiasGelu" | "FastGelu", 1) | ("SkipLayerNormalization", 4) | ("SkipSimplifiedLayerNormalization", 3) => {
            return Some(Reading::added_to(0));
        }

        ("LSTM", 1..=3) | ("DynamicQuantizeLSTM", 3) => recurrent(Cell::Lstm),
        ("DynamicQuantizeLSTM", 1 | 2) => {
            return Some(Reading::turned(recurrent(Cell::Lstm), true));
        }
        ("GRU", 1..=3) => recurrent(Cell::Gru),
        ("RNN", 1..=3) => recurrent(Cell::Plain),

        (op, _) if WITH_SCALES.contains(&op) => return None,
        _ if graph.is_qoperator(node) && graph.encoding_at(node, position).is_none() => return None,
        _ => Role::Other,
    };
    Some(Reading::of(role))
}

/// As against a norm, which has a gain too.
pub fn is_plain_product(node: &NodeProto) -> bool {
    matches!(node.op_type(), "Mul" | "QLinearMul")
}

/// Goes by the ending, since ONNX Runtime adds kinds of attention faster than a list could follow.
pub fn is_attention(node: &NodeProto) -> bool {
    node.op_type().ends_with("Attention")
}

/// Fused ones too, such as `SkipLayerNormalization`.
pub fn is_normalisation(node: &NodeProto) -> bool {
    node.op_type().ends_with("Normalization")
}

/// Whether it is an operator from outside the standard that may repack its weights in a way of its own.
pub fn has_own_layout(node: &NodeProto) -> bool {
    // What these read beside the activations is a computed table.
    let reads_tables = node.op_type().contains("Attention") || node.op_type().contains("Rotary");
    !plain_domain(node.domain()).is_empty() && !reads_tables && !node.op_type().starts_with("QLinear")
}
