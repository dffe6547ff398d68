//! The form in which a model is tried: with its functions inlined, and a seed for each operator that draws random numbers.
//!
//! ONNX Runtime inlines functions too, and only so can a model be cut inside one. With seeds, both sides draw the same.

use std::sync::Arc;

use crate::{
    engine::probe::Call,
    format::onnx::{
        plain_domain,
        proto::{GraphProto, NodeProto},
    },
    graph::{
        edit::Splice,
        operators::{GraphError, NodeId, Operators, can_draw},
    },
};

/// `None` if the call needs no change.
pub fn prepared(call: &Call) -> Result<Option<Call>, GraphError> {
    let graph = &call.graph;
    let needs_change = |&node: &NodeId| graph.nodes[node].is_call || takes_seed(graph.proto(node));
    if !graph.order.iter().any(needs_change) {
        return Ok(None);
    }
    let mut draft = graph.inlined();
    add_seeds(&mut draft.graph);
    let changed = Arc::new(Operators::of(draft.finish())?);
    let inputs = call.named_inputs().map(|(name, tensor)| (name, tensor.clone()));
    Ok(Some(Call::new(call.title.clone(), &changed, inputs)))
}

fn takes_seed(node: &NodeProto) -> bool {
    can_draw(node) && plain_domain(node.domain()).is_empty()
}

/// Each gets another, so that no two draw the same numbers.
fn add_seeds(main: &mut GraphProto) {
    let mut seed = 0u16;
    Splice::beside(main).replace_each(&mut main.node, &mut |splice, node| {
        if !takes_seed(&node) || node.find("seed").is_some() {
            return splice.push(node);
        }
        seed = seed.wrapping_add(1);
        if node.is("Dropout") {
            splice.push(node.with_int("seed", seed.into()));
        } else {
            splice.push(node.with_float("seed", seed.into()));
        }
    });
}
