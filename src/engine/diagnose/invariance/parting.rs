//! The first node that breaks an invariance.
//!
//! Values may differ on the way and agree again, as rotary positions do when they are shifted. So the search goes back
//! from the output, and only through values that differ.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
};

use super::{Subject, part::Part};
use crate::{
    engine::{
        diagnose::case::Form,
        probe::{Spool, Values, each_node, made_by},
    },
    graph::operators::{MAIN, NodeId, NodePath, Operators, ValueId},
    tensor::{NamedTensors, Tensor, compare::tolerance::cause::INVARIANT},
};

/// The values that are computed from the elements of an input, and not only from its shape.
fn from_data(graph: &Operators) -> HashSet<ValueId> {
    let mut values: HashSet<_> = graph
        .inputs()
        .filter(|&(_, has_default)| !has_default)
        .map(|(input, _)| input)
        .collect();
    let inner_inputs = graph.bodies.iter_enumerated().filter(|&(body, _)| body != MAIN);
    values.extend(inner_inputs.flat_map(|(_, body)| body.inputs.iter().flatten()));
    for &node in graph.order.iter().filter(|&&node| !graph.reads_only_shape(node)) {
        let operator = &graph.nodes[node];
        if operator.reads().any(|value| values.contains(&value)) {
            values.extend(operator.makes());
        }
    }
    values
}

/// By value: its error, or `None` if its shapes cannot be compared.
fn errors_inside(
    subject: &mut Subject,
    form: Form,
    [small, large]: [&NamedTensors; 2],
    part: Part,
) -> Option<HashMap<ValueId, Option<f64>>> {
    let context = subject.lab.context_in(form);
    let small = subject.lab.call_on(form, subject.call, small).ok()?;
    let large = subject.lab.call_on(form, subject.call, large).ok()?;
    let graph = small.graph.clone();
    let is_from_data = from_data(&graph);

    let mut spool = Spool::new().ok()?;
    let mut kept = HashMap::new();
    let mut prober = small.prober(&context).ok()?;
    let is_wanted = |value, tensor: &Tensor| is_from_data.contains(&value) && tensor.dtype().is_numeric();
    let keep = |value, _: &_, spooled| _ = kept.insert(value, spooled);
    spool.fill(&mut prober, small.inputs.clone(), is_wanted, keep).ok()?.ok()?;

    let mut errors = HashMap::new();
    let compare = |path: &NodePath, values: &Values| {
        for (value, tensor) in made_by(&graph.nodes[path.node], values) {
            if let Some(own) = kept.get(&value).and_then(|spooled| spool.get(spooled).ok()) {
                errors.insert(value, part.error(&own, tensor));
            }
        }
        ControlFlow::Continue(())
    };
    large.prober(&context).ok()?.sweep_call(&large, &mut each_node(compare)).ok()?;
    Some(errors)
}

/// `error` is that of the output. `None` if the probe fails, or shows no difference.
pub fn first_node(
    subject: &mut Subject,
    form: Form,
    inputs: [&NamedTensors; 2],
    part: Part,
    output: &str,
    error: f64,
) -> Option<NodeId> {
    let errors = errors_inside(subject, form, inputs, part)?;
    let graph = subject.lab.graph_in(form, subject.call).ok()?;
    // An error may be small where it comes in, and grow on its way.
    let least = (error / 100.0).min(INVARIANT / 10.0);
    let mut open = vec![graph.find(output)?];
    let mut seen = HashSet::new();
    let mut differing = Vec::new();
    while let Some(value) = open.pop() {
        let (Some(node), Some(&error)) = (graph.producer(value), errors.get(&value)) else {
            continue;
        };
        if error.is_some_and(|error| error <= least) || !seen.insert(value) {
            continue;
        }
        let operator = &graph.nodes[node];
        if error.is_some() {
            differing.push(node);
        }
        open.extend(operator.reads());
        open.extend(operator.bodies.iter().flat_map(|&body| graph.bodies[body].results()));
    }
    // A holder comes before the nodes inside it, and differs if one of them does.
    let holds_another = |&node: &NodeId| differing.iter().any(|&inner| graph.holders(inner).contains(&node));
    let innermost = differing
        .iter()
        .copied()
        .filter(|node| !graph.nodes[*node].is_holder() || !holds_another(node));
    innermost.min_by_key(|&node| graph.nodes[node].turn)
}
