//! Which nodes and operands can change their float type.

use std::{ops::Range, sync::Arc};

use typed_index_collections::TiVec;

use super::Dequantising;
use crate::{
    graph::operators::{GraphError, NodeId, Operators, Slot, ValueId},
    tensor::DType,
};

/// These can change their float type although they have settings. The schemas of the others may take float16 too, but
/// their floats are bits, scales, counts or coordinates.
const CONVERTIBLE_WITH_SETTINGS: &[&str] = &["Dropout", "Resize", "Upsample"];
/// Each has the type of its result in the attribute `dtype`.
pub(super) const GENERATORS: &[&str] = &[
    "Bernoulli",
    "EyeLike",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
];

/// A graph with the dtype of each value.
pub struct Typed {
    pub graph: Arc<Operators>,
    pub types: TiVec<ValueId, Option<DType>>,
}

/// float64 is chosen on purpose, and is left alone.
pub fn is_convertible(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// The positions of the operands that are settings of the operator.
fn settings_of(op: &str) -> Range<usize> {
    match op {
        "BitCast" | "MatMulIntegerToFloat" | "MelWeightMatrix" | "QLinearMatMul" | "Range" => 0..usize::MAX,
        "Resize" | "Upsample" | "Dropout" | "QuantizeLinear" | "DequantizeLinear" | "RoiAlign" => 1..usize::MAX,
        "OneHot" => 0..2,
        "QAttention" => 3..5,
        _ => 0..0,
    }
}

impl Typed {
    /// Its functions are inlined, so that it can be rewritten.
    pub fn of(graph: &Arc<Operators>) -> Result<Self, GraphError> {
        Ok(Self::as_written(&graph.without_functions()?))
    }

    pub fn as_written(graph: &Arc<Operators>) -> Self {
        Self { types: graph.types(), graph: graph.clone() }
    }

    /// Its dtype, if that is one of the floats that we convert.
    pub fn float(&self, value: ValueId) -> Option<DType> {
        self.types[value].filter(|&dtype| is_convertible(dtype))
    }

    /// Whether the node can compute in float32 and in float16.
    pub fn can_convert(&self, node: NodeId) -> bool {
        let graph = &self.graph;
        let operator = &graph.nodes[node];
        let op = graph.proto(node).op_type();
        let has_fixed_floats = !settings_of(op).is_empty() && !CONVERTIBLE_WITH_SETTINGS.contains(&op);
        let is_fixed = has_fixed_floats || Dequantising::of(graph, node).is_some();
        if graph.schema(node).is_none() || operator.is_holder() || is_fixed {
            return false;
        }
        // An integer type that we do not read, such as int4, is no reason to leave a node alone.
        let is_plain = |value: ValueId| self.types[value].map_or(graph.storage(value).is_some(), DType::is_dense);
        if !operator.touches().all(is_plain) {
            return false;
        }

        let has_type_attribute = GENERATORS.contains(&op) || matches!(op, "Cast" | "Constant" | "ConstantOfShape");
        if has_type_attribute {
            return true;
        }
        let is_float = |&(_, value): &(usize, ValueId)| self.float(value).is_some();
        let mut operands = operator.operands().filter(is_float);
        let reads_half = operands.any(|(position, _)| self.takes_half(node, position));
        let results = operator.results().filter(is_float);
        let mut half_results = results.filter(|&(position, _)| self.gives_half(node, position));
        reads_half && half_results.all(|(position, _)| graph.inputs_typed_like(node, position).next().is_some())
    }

    /// Whether the node can compute in float16 with any provider. Generators have such kernels only here and there.
    pub fn can_narrow(&self, node: NodeId) -> bool {
        self.can_convert(node) && !GENERATORS.contains(&self.graph.proto(node).op_type())
    }

    /// Whether a model in half precision has this operand in half precision.
    pub fn takes_half(&self, node: NodeId, position: usize) -> bool {
        let slot = self.graph.schema(node).and_then(|schema| schema.input(position));
        slot.is_some_and(Slot::takes_half) && !self.is_setting(node, position)
    }

    /// Whether a model in half precision has this result in half precision. A normalisation gives its mean and deviation in float32.
    pub fn gives_half(&self, node: NodeId, position: usize) -> bool {
        let slot = self.graph.schema(node).and_then(|schema| schema.output(position));
        slot.is_some_and(Slot::takes_half)
            && !self.graph.proto(node).is("BitCast")
            && Dequantising::of(&self.graph, node) != Some(Dequantising::Factor)
    }

    /// Whether the operand is a setting of the operator, such as a scale, and no part of the data that it works on.
    pub fn is_setting(&self, node: NodeId, position: usize) -> bool {
        settings_of(self.graph.proto(node).op_type()).contains(&position)
            || Dequantising::of(&self.graph, node).is_some()
    }

    /// Whether a model in half precision computes the value in it. A constant is stored as its readers need it.
    pub fn is_computed_in_half(&self, value: ValueId) -> bool {
        let Some(maker) = self.graph.producer(value) else {
            return false;
        };
        let position = self.graph.nodes[maker].outputs.iter().position(|&output| output == Some(value));
        !self.graph.proto(maker).is("Constant") && position.is_some_and(|position| self.gives_half(maker, position))
    }

    /// Whether the node takes any float type, whatever it gives.
    pub fn takes_any_float(&self, node: NodeId) -> bool {
        matches!(self.graph.proto(node).op_type(), "Shape" | "Size" | "Cast")
    }

    /// The float that the node only casts to another float.
    pub fn cast_source(&self, node: NodeId) -> Option<ValueId> {
        let proto = self.graph.proto(node);
        if !proto.is("Cast") && !proto.is("CastLike") {
            return None;
        }
        let operator = &self.graph.nodes[node];
        let source = operator.input(0)?;
        let result = operator.makes().next()?;
        (self.float(source).is_some() && self.float(result).is_some()).then_some(source)
    }

    /// Whether every reader could take the value in float16.
    pub fn is_read_freely(&self, value: ValueId) -> bool {
        self.graph
            .uses(value)
            .all(|(reader, position)| self.can_narrow(reader) && self.takes_half(reader, position))
    }
}
