//! A GPU's half precision on a CPU.
//!
//! ONNX Runtime's CPU provider computes most float16 operators in float32, and drops the casts between them. So we
//! make every operator a float32 one ourselves, and round each value with a pair of casts, which it leaves alone.

use std::sync::Arc;

use typed_index_collections::TiSlice;

use super::{EmulationError, Precision, Typed};
use crate::{
    format::onnx::{
        Model,
        proto::{ModelProto, StringStringEntryProto},
    },
    graph::{
        edit::Draft,
        operators::{NodeId, Operators, ValueId},
    },
    tensor::DType,
};

/// `Cast` knows the type from here on.
const BFLOAT16_OPSET: i64 = 13;
/// A key in a model's metadata. Its value is the half type for which the model has chosen what stays float32.
const MIXED_KEY: &str = "lineage_tui.mixed_precision";

#[derive(Clone, Copy, Debug)]
pub struct Emulation {
    pub dtype: DType,
    /// Whether only the values that the graph has in that type are rounded. `None` leaves it to each graph.
    only_declared: Option<bool>,
    spares_outputs: bool,
}

/// A converted model may compute in float32 throughout, with only its weights in the type. That is still a choice.
pub fn mark_as_mixed(model: &mut ModelProto, dtype: DType) {
    model.metadata_props.retain(|entry| entry.key() != MIXED_KEY);
    model.metadata_props.push(StringStringEntryProto::of(MIXED_KEY, dtype.name()));
}

impl Emulation {
    /// A graph that computes in the type already has chosen what stays float32. Any other is rounded throughout.
    pub fn of(dtype: DType) -> Self {
        Self { dtype, only_declared: None, spares_outputs: false }
    }

    /// Rounds only the values that a graph has in this type.
    pub fn declared(dtype: DType) -> Self {
        Self { only_declared: Some(true), ..Self::of(dtype) }
    }

    /// The outputs show how far a value is past the range, where rounding would leave only an infinity.
    pub fn sparing_outputs(self) -> Self {
        Self { spares_outputs: true, ..self }
    }

    /// The largest finite number of the type.
    pub fn limit(self) -> f32 {
        if self.dtype == DType::BF16 {
            half::bf16::MAX.to_f32()
        } else {
            half::f16::MAX.to_f32()
        }
    }

    pub fn round(self, x: f64) -> f64 {
        if self.dtype == DType::BF16 {
            half::bf16::from_f64(x).to_f64()
        } else {
            half::f16::from_f64(x).to_f64()
        }
    }

    /// Whether the number is finite, and would not be once rounded.
    pub fn overflows(self, x: f64) -> bool {
        x.is_finite() && self.round(x).is_infinite()
    }

    /// For excerpts of a graph, which must be treated as the whole is.
    pub fn as_for(self, graph: &Operators) -> Self {
        Self {
            only_declared: Some(self.is_mixed(graph, &graph.types())),
            ..self
        }
    }

    /// Whether the graph has chosen which of its values are in the type.
    pub fn is_mixed(self, graph: &Operators, types: &TiSlice<ValueId, Option<DType>>) -> bool {
        let is_mark = |entry: &StringStringEntryProto| entry.key() == MIXED_KEY && entry.value() == self.dtype.name();
        let is_marked = graph.model.header.metadata_props.iter().any(is_mark);
        let computes_in_it = |&node: &NodeId| {
            let proto = graph.proto(node);
            !proto.is("Cast")
                && !proto.is("Constant")
                && graph.nodes[node].makes().any(|value| types[value] == Some(self.dtype))
        };
        self.only_declared
            .unwrap_or_else(|| is_marked || graph.order.iter().any(computes_in_it))
    }

    pub fn apply(self, model: &Model) -> Result<Model, EmulationError> {
        let typed = Typed::of(&Arc::new(Operators::of(model.clone())?))?;
        let opset = typed.graph.model.opset("").unwrap_or(BFLOAT16_OPSET);
        if self.dtype == DType::BF16 && opset < BFLOAT16_OPSET {
            return Err(EmulationError::OldOpset { needed: BFLOAT16_OPSET, opset });
        }

        Ok(Draft::with_proto(model, typed.rewrite(&self.precision_of(&typed))?).finish())
    }

    /// As [`apply`](Self::apply), but only the chosen values are rounded. The graph must have no functions.
    pub fn rounding_only(self, typed: &Typed, is_chosen: impl Fn(ValueId) -> bool) -> Result<Model, EmulationError> {
        let mut precision = self.precision_of(typed);
        for (value, through) in precision.rounded.iter_mut_enumerated() {
            through.take_if(|_| !is_chosen(value));
        }
        Ok(Draft::with_proto(&typed.graph.model, typed.rewrite(&precision)?).finish())
    }

    fn precision_of(self, typed: &Typed) -> Precision {
        let is_mixed = self.is_mixed(&typed.graph, &typed.types);
        let through = |value: ValueId| {
            let own = typed.float(value)?;
            if is_mixed {
                return (own != DType::F32).then_some(own);
            }
            let mut uses = typed.graph.uses(value);
            let is_read_in_half = uses.any(|(reader, position)| typed.takes_half(reader, position));
            (is_read_in_half || typed.is_computed_in_half(value)).then_some(self.dtype)
        };
        Precision {
            rounded: typed.types.keys().map(through).collect(),
            converter_limit: (!is_mixed).then(|| self.limit()),
            spares_outputs: self.spares_outputs,
            ..Precision::of(typed, |_| DType::F32)
        }
    }

    pub fn caveat(self) -> String {
        format!(
            "{} is emulated: each weight and each operator's result is rounded to it, unless the graph itself keeps that one \
             in float32. Not emulated: the sums inside one operator, a GPU's own fusions, and custom operators",
            self.dtype
        )
    }
}
