//! Changing the float types in which a graph computes: to convert it to float16, or to emulate a GPU's rounding.

mod dequantising;
mod emulation;
mod error;
pub mod masks;
mod rewrite;
mod support;
mod unrounded;

pub use dequantising::Dequantising;
pub use emulation::{Emulation, mark_as_mixed};
pub use error::EmulationError;
pub use support::{Typed, is_convertible};
use typed_index_collections::{TiVec, ti_vec};
pub use unrounded::{QUANTISING_OPTIMISER, Rounding, unrounded};

use crate::{
    graph::operators::{NodeId, ValueId},
    tensor::DType,
};

/// What [`Typed::rewrite`] is to do. `None` leaves a thing as it is.
pub struct Precision {
    /// By node: the type of the floats that it reads and makes.
    pub compute: TiVec<NodeId, Option<DType>>,
    /// By value: the type in which an initializer or a `Constant` is stored.
    pub stored: TiVec<ValueId, Option<DType>>,
    /// By value: the type through which emulation rounds it as soon as it is made.
    rounded: TiVec<ValueId, Option<DType>>,
    /// For a float32 graph that is rounded throughout: the largest number of the type.
    ///
    /// It is then treated as a converter would. Its masks are clamped, and what must stay float32 is not rounded.
    converter_limit: Option<f32>,
    /// Whether the outputs of the main graph leave it as they were before their own rounding.
    spares_outputs: bool,
}

impl Precision {
    /// Each node that can be converted computes in the type that `compute` gives it.
    pub fn of(typed: &Typed, compute: impl Fn(NodeId) -> DType) -> Self {
        let graph = &typed.graph;
        let if_convertible = |node: NodeId| typed.can_convert(node).then(|| compute(node));
        Self {
            compute: graph.nodes.keys().map(if_convertible).collect(),
            stored: ti_vec![None; graph.values.len()],
            rounded: ti_vec![None; graph.values.len()],
            converter_limit: None,
            spares_outputs: false,
        }
    }
}
