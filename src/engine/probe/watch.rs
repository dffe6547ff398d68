//! One named value of an invocation, for a watch.

use super::Call;
use crate::{engine::task::Context, finding::Finding, graph::operators::ValueId, tensor::Tensor};

pub struct Watch {
    pub call: Call,
    /// The values that have the name, such as one in each branch of an `If`.
    pub values: Vec<ValueId>,
}

impl Watch {
    /// The first of the values that the invocation computes, with its statistics ready.
    pub fn compute(&self, context: &Context) -> Result<Option<Tensor>, Finding> {
        for &value in &self.values {
            if let Some(tensor) = self.call.value(value, context)? {
                tensor.summarize();
                return Ok(Some(tensor));
            }
        }
        Ok(None)
    }
}
