//! Changing the float types in which a graph computes: to convert it to float16, or to emulate a GPU's rounding.

mod emulation;
mod rewrite;
mod support;

pub use emulation::Emulation;
pub use support::Typed;

use crate::{graph::operators::NodeId, tensor::DType};

/// What [`Typed::rewrite`] is to do. `None` leaves a thing as it is.
pub struct Precision {
    /// By node: the type of the floats that it reads and makes.
    pub compute: Vec<Option<DType>>,
    /// By value, as is the next: the type in which an initializer or a `Constant` is stored.
    pub stored: Vec<Option<DType>>,
    /// The type through which it is rounded as soon as it is made.
    pub rounded: Vec<Option<DType>>,
}

impl Precision {
    /// Each node that can be converted computes in the type that `compute` gives it.
    pub fn of(typed: &Typed, compute: impl Fn(NodeId) -> DType) -> Self {
        let graph = &typed.graph;
        Self {
            compute: (0..graph.nodes.len())
                .map(|node| typed.can_convert(node).then(|| compute(node)))
                .collect(),
            stored: vec![None; graph.values.len()],
            rounded: vec![None; graph.values.len()],
        }
    }
}
