//! The form in which a model is tried: with its functions inlined, and a seed for each operator that draws random numbers.
//!
//! ONNX Runtime inlines functions too, and only so can a model be cut inside one. With seeds, both sides draw the same.

use std::sync::Arc;

use crate::{
    engine::probe::Call,
    finding::Finding,
    format::onnx::proto::{AttributeProto, GraphProto, NodeProto, attribute_proto::AttributeType},
    graph::operators::{Operators, is_random_op},
};

/// `None` if the call needs no change.
pub fn prepared(call: &Call) -> Result<Option<Call>, Finding> {
    let graph = &call.graph;
    if !graph
        .order
        .iter()
        .any(|&node| graph.nodes[node].is_call || may_draw(graph.proto(node)))
    {
        return Ok(None);
    }
    let mut proto = graph.inlined().to_proto();
    proto.graph.iter_mut().for_each(|main| add_seeds(main, &mut 0));
    proto.visit_tensors(&mut graph.model.referrer());
    let changed = Arc::new(Operators::of(graph.model.derived(proto))?);
    let inputs = call.named_inputs().map(|(name, tensor)| (name, tensor.clone()));
    Ok(Some(Call::new(call.title.clone(), &changed, inputs)))
}

/// A `Dropout` can draw only if it is given a `training_mode`.
fn may_draw(node: &NodeProto) -> bool {
    (is_random_op(node.op_type()) && node.is(node.op_type())) || (node.is("Dropout") && node.input.len() > 2)
}

/// Each gets another, so that no two draw the same numbers.
fn add_seeds(graph: &mut GraphProto, last: &mut u16) {
    for node in &mut graph.node {
        node.bodies_mut().for_each(|body| add_seeds(body, last));
        if !may_draw(node) || node.find("seed").is_some() {
            continue;
        }
        *last = last.wrapping_add(1);
        let mut seed = AttributeProto { name: Some("seed".into()), ..Default::default() };
        if node.is("Dropout") {
            seed.set_type(AttributeType::Int);
            seed.i = Some((*last).into());
        } else {
            seed.set_type(AttributeType::Float);
            seed.f = Some((*last).into());
        }
        node.attribute.push(seed);
    }
}
