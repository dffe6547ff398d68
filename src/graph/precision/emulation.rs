//! A GPU's half precision on a CPU.
//!
//! ONNX Runtime's CPU provider computes most float16 operators in float32, and drops the casts between them. So we
//! make every operator a float32 one ourselves, and round each value with a pair of casts, which it leaves alone.

use std::sync::Arc;

use super::{Precision, Typed};
use crate::{
    finding::Finding,
    format::onnx::Model,
    graph::operators::{Operators, ValueId},
    tensor::DType,
};

/// `Cast` knows the type from here on.
const BFLOAT16_OPSET: i64 = 13;

#[derive(Clone, Copy, Debug)]
pub struct Emulation {
    pub dtype: DType,
    /// Whether only the values that the graph has in that type are rounded. `None` leaves it to each graph.
    only_declared: Option<bool>,
}

impl Emulation {
    /// A graph that computes in the type already has chosen what stays float32. Any other is rounded throughout.
    pub fn of(dtype: DType) -> Self {
        Self { dtype, only_declared: None }
    }

    /// Rounds only the values that a graph has in this type.
    pub fn declared(dtype: DType) -> Self {
        Self { dtype, only_declared: Some(true) }
    }

    /// For excerpts of a graph, which must be treated as the whole is.
    pub fn as_for(self, graph: &Operators) -> Self {
        Self {
            only_declared: Some(self.is_mixed(graph, &graph.types())),
            ..self
        }
    }

    fn is_mixed(self, graph: &Operators, types: &[Option<DType>]) -> bool {
        let computes_in_it = |&node: &usize| {
            let proto = graph.proto(node);
            !proto.is("Cast")
                && !proto.is("Constant")
                && graph.nodes[node].makes().any(|value| types[value] == Some(self.dtype))
        };
        self.only_declared.unwrap_or_else(|| graph.order.iter().any(computes_in_it))
    }

    pub fn apply(self, model: &Model) -> Result<Model, Finding> {
        // An excerpt has only its bytes.
        let whole = match &model.encoded {
            Some(bytes) => Model::from_bytes(&model.path, bytes.clone())
                .map_err(|why| Finding::error("onnx/unreadable", why.to_string()))?,
            None => model.clone(),
        };
        let typed = Typed::of(&Arc::new(Operators::of(whole)?))?;
        let opset = typed.graph.model.opset("").unwrap_or(BFLOAT16_OPSET);
        if self.dtype == DType::BF16 && opset < BFLOAT16_OPSET {
            let message = format!("emulating bfloat16 needs opset {BFLOAT16_OPSET}, and the graph has {opset}");
            return Err(Finding::error("run/load", message).about("--emulate"));
        }
        let is_mixed = self.is_mixed(&typed.graph, &typed.types);
        let rounding = |value: ValueId| match typed.float(value)? {
            own if is_mixed => Some(own).filter(|&own| own != DType::F32),
            _ => Some(self.dtype).filter(|_| typed.is_read_freely(value)),
        };

        let rounded = (0..typed.types.len()).map(rounding).collect();
        let mut proto = typed.rewrite(&Precision { rounded, ..Precision::of(&typed, |_| DType::F32) })?;
        proto.visit_tensors(&mut model.referrer());
        Ok(model.derived(proto))
    }

    pub fn caveat(self) -> String {
        format!(
            "{} is emulated: each weight and each operator's result is rounded to it, unless the graph itself keeps that one \
             in float32. Not emulated: the sums inside one operator, a GPU's own fusions, and operators of other domains",
            self.dtype
        )
    }
}
