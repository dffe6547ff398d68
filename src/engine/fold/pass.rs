//! The one pass over a graph, in which shape facts and folding feed each other.

use std::{cell::OnceCell, collections::HashSet, sync::Arc};

use super::{
    Coverage, Status, Verdict,
    fact::{Blocker, Content, Dim, Fact, Open, Part, known_shape},
    judge::{Budget, judge},
    op::Op,
    registry,
};
use crate::{
    format::onnx::{
        Model, plain_domain,
        proto::{GraphProto, ModelProto, TensorProto, ValueInfoProto},
    },
    graph::operators::{NodeId, Operators, Source, ValueId},
    tensor::{DType, Tensor},
};

pub fn run(graph: &Operators, inputs: Vec<(ValueId, Fact)>, budget: usize) -> (Vec<Fact>, Vec<Verdict>) {
    let mut facts: Vec<_> = (0..graph.values.len()).map(|value| stored_fact(graph, value)).collect();
    let given = inputs.iter().flat_map(|(_, fact)| fact.shape.iter().flatten());
    let mut identities =
        given.filter_map(|dim| if let Dim::Open(open) = dim { Some(open.identity) } else { None }).max().unwrap_or(0);
    inputs.into_iter().for_each(|(value, fact)| facts[value] = fact);

    let constant =
        Verdict { status: Status::Constant, blocker: None, fault: None, via: None, coverage: Coverage::GuardTrue };
    let (mut verdicts, mut budget) = (vec![constant; graph.nodes.len()], Budget::new(budget));
    let functions = &graph.model.header.functions;
    let functions: HashSet<_> =
        functions.iter().map(|function| (plain_domain(function.domain()), function.name())).collect();
    for &id in &graph.order {
        let node = graph.proto(id);
        if node.is("Constant") {
            graph.nodes[id].makes().for_each(|value| facts[value] = constant_fact(graph, id, value));
            continue;
        }
        let opset = graph.model.opset(node.domain());
        let entry = match functions.contains(&(plain_domain(node.domain()), node.op_type())) {
            true => Err("it calls a function of the model, which the census does not look into".into()),
            false => registry::find(node, opset),
        };
        let op = Op { graph, facts: &facts, id, opset: opset.unwrap_or(0), stand_ins: &[], branches: &OnceCell::new() };
        let (verdict, made) = judge(&op, entry, &mut budget);
        verdicts[id] = verdict;
        for (value, mut fact) in graph.nodes[id].outputs.iter().zip(made) {
            name_open_numbers(&mut fact, &mut identities);
            value.iter().for_each(|&value| std::mem::swap(&mut facts[value], &mut fact));
        }
    }
    (facts, verdicts)
}

/// From here on, copies of an open number can be told to be equal.
fn name_open_numbers(fact: &mut Fact, identities: &mut u32) {
    let mut name = |open: &mut Open| {
        if open.identity == 0 {
            *identities += 1;
            open.identity = *identities;
        }
    };
    for dim in fact.shape.iter_mut().flatten() {
        if let Dim::Open(open) = dim {
            open.is_extent = true;
            name(open);
        }
    }
    if let Content::Parts(parts) = &mut fact.content {
        parts.iter_mut().for_each(|part| {
            if let Part::Open(open) = part {
                name(open)
            }
        });
    }
}

fn declared_fact(dtype: Option<DType>, extents: &[i64]) -> Fact {
    Fact::new(dtype, Ok(extents.iter().map(|&extent| Dim::Known(extent.max(0).into())).collect()))
}

fn stored_fact(graph: &Operators, value: ValueId) -> Fact {
    let proto = &graph.model.graph;
    let fact = match graph.values[value].source {
        Source::Initializer(at) => declared_fact(proto.initializer[at].dtype(), &proto.initializer[at].dims),
        Source::SparseInitializer(at) => {
            let sparse = &proto.sparse_initializer[at];
            declared_fact(sparse.values.as_ref().and_then(TensorProto::dtype), &sparse.dims)
        }
        Source::Input { .. } | Source::Node(_) => return Fact::new(None, Err(Blocker::Unreadable(value))),
    };
    Fact { content: Content::Stored, ..fact }
}

fn constant_fact(graph: &Operators, node: NodeId, value: ValueId) -> Fact {
    let unreadable = |fact| Fact { blocker: Some(Blocker::Unreadable(value)), ..fact };
    let Some(attribute) = graph.proto(node).attribute.first() else {
        return unreadable(Fact::new(None, Err(Blocker::Unreadable(value))));
    };
    match (attribute.name(), &attribute.t, &attribute.sparse_tensor) {
        ("value_float", ..) => Fact::of(Tensor::from_f32(Vec::new(), [attribute.f()])),
        ("value_floats", ..) => Fact::of(Tensor::from_f32(vec![attribute.floats.len()], attribute.floats.clone())),
        ("value_int", ..) => Fact::of(Tensor::from_i64(Vec::new(), [attribute.i()])),
        ("value_ints", ..) => Fact::of(Tensor::from_i64(vec![attribute.ints.len()], attribute.ints.clone())),
        ("value_string", ..) => unreadable(declared_fact(None, &[])),
        ("value_strings", ..) => unreadable(Fact::new(None, Ok(known_shape(&[attribute.strings.len()])))),
        (_, Some(tensor), _) => graph
            .model
            .values(tensor)
            .map_or_else(|_| unreadable(declared_fact(tensor.dtype(), &tensor.dims)), Fact::of),
        (.., Some(sparse)) => graph.model.densified(sparse).map_or_else(
            || unreadable(declared_fact(sparse.values.as_ref().and_then(TensorProto::dtype), &sparse.dims)),
            Fact::of,
        ),
        _ => unreadable(Fact::new(None, Err(Blocker::Unreadable(value)))),
    }
}

/// The facts of the outputs of a subgraph that has no inputs of its own. Their blockers mean nothing outside it.
pub fn facts_of_branch(op: &Op, body: &GraphProto) -> Option<Vec<Fact>> {
    let (outer, captures) = (op.graph, &op.graph.nodes[op.id].captures);
    let is_shadowed = |name: &str| {
        body.initializer.iter().any(|own| own.name() == name)
            || body.node.iter().flat_map(|node| &node.output).any(|own| own == name)
    };
    let captures: Vec<_> = captures.iter().copied().filter(|&value| !is_shadowed(&outer.values[value].name)).collect();
    let named =
        |&value: &ValueId| ValueInfoProto { name: Some(outer.values[value].name.to_string()), ..Default::default() };
    let graph = GraphProto { input: captures.iter().map(named).collect(), ..body.clone() };
    let ModelProto { opset_import, functions, .. } = &outer.model.header;
    let header = ModelProto { opset_import: opset_import.clone(), functions: functions.clone(), ..Default::default() };
    let inner =
        Operators::new(Arc::new(Model { path: outer.model.path.clone(), header, graph, encoded: None })).ok()?;
    let passed_in = |&value: &ValueId| match &op.facts[value] {
        fact @ Fact { content: Content::Stored, .. } => {
            outer.stored(value).cloned().map_or_else(|_| fact.clone(), Fact::of)
        }
        // The inner pass numbers its own open numbers, and could give these identities out again.
        fact @ Fact { content: Content::Parts(_), .. } => Fact { content: Content::Unknown, ..fact.clone() },
        fact => fact.clone(),
    };
    let (facts, _) = run(&inner, captures.iter().map(passed_in).enumerate().collect(), 0);
    Some(inner.outputs.iter().map(|&output| facts[output].clone()).collect())
}
