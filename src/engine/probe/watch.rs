//! Computing one value of an invocation again, as for a watch.

use std::ops::ControlFlow;

use super::{Call, ProbeError, Prober, each_node};
use crate::{
    engine::context::Context,
    graph::operators::{NodeId, ValueId},
    tensor::Tensor,
};

pub struct Watch {
    pub call: Call,
    /// The values that have the name, such as one in each branch of an `If`.
    pub values: Vec<ValueId>,
}

impl Watch {
    /// The first of the values that the invocation computes, with its statistics ready.
    pub fn compute(&self, context: &Context) -> Result<Option<Tensor>, ProbeError> {
        for &value in &self.values {
            if let Some(tensor) = self.call.value(value, context)? {
                tensor.summarize();
                return Ok(Some(tensor));
            }
        }
        Ok(None)
    }
}

impl Call {
    /// Computes one value again, as its readers get it. `None` if the invocation does not compute it.
    pub fn value(&self, value: ValueId, context: &Context) -> Result<Option<Tensor>, ProbeError> {
        let graph = &self.graph;
        if let Some(known) = self.inputs.get(&value).or_else(|| graph.stored(value).ok()) {
            return Ok(Some(known.clone()));
        }
        let mut prober = self.prober(context)?;
        match graph.bodies[graph.values[value].body].holder() {
            Some(holder) => self.value_inside(graph.outermost(holder), value, &mut prober),
            None => Ok(prober.evaluate(&self.inputs, &[value])?.remove(&value)),
        }
    }

    /// Runs the main graph up to and with one of its holders. A failure after the value was seen does not count.
    fn value_inside(&self, holder: NodeId, value: ValueId, prober: &mut Prober) -> Result<Option<Tensor>, ProbeError> {
        let graph = &self.graph;
        let order = &graph.main().order;
        let count = order.partition_point(|&node| graph.nodes[node].turn <= graph.nodes[holder].turn);
        let mut found = None;
        let mut visitor = each_node(|path, values| {
            if self.shows(path) && graph.nodes[path.node].touches().any(|touched| touched == value) {
                found = values.get(&value).cloned();
            }
            ControlFlow::Continue(())
        });
        let ended = prober.sweep(self.inputs.clone(), &order[..count], &mut visitor);
        drop(visitor);
        match ended {
            Err(failure) if found.is_none() || failure.error.is_cancelled() => Err(failure.error),
            _ => Ok(found),
        }
    }
}
