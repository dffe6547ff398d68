//! The one pass over a graph, in which shape facts and folding feed each other.

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Coverage, Ruling, Status,
    fact::{Blocker, Content, Dependence, Dim, Fact, Open, Part, known_shape},
    judge::{Budget, judge},
    op::Op,
    registry,
};
use crate::{
    format::onnx::proto::TensorProto,
    graph::operators::{BodyId, MAIN, NodeId, Operators, Source, ValueId},
    tensor::{DType, Tensor},
};

/// A sparse `Constant` is written out in full up to this size.
const MAX_SPARSE_CONSTANT_BYTES: usize = 64 << 10;

struct Pass<'a> {
    graph: &'a Operators,
    facts: TiVec<ValueId, Fact>,
    rulings: TiVec<NodeId, Ruling>,
    /// The last identity that was given to an open number.
    identities: u32,
    main_budget: Budget,
    /// Apart, so that what is inside a holder never keeps a node of the main graph from folding.
    inner_budget: Budget,
}

pub fn run(
    graph: &Operators,
    inputs: Vec<(ValueId, Fact)>,
    budget: usize,
) -> (TiVec<ValueId, Fact>, TiVec<NodeId, Ruling>) {
    let given = inputs.iter().flat_map(|(_, fact)| fact.shape.iter().flatten());
    let identities = given
        .filter_map(|dim| {
            if let Dim::Open(open) = dim {
                Some(open.identity)
            } else {
                None
            }
        })
        .max();
    let constant = Ruling {
        status: Status::Constant,
        blocker: None,
        fault: None,
        via: None,
        coverage: Coverage::GuardTrue,
    };
    let mut pass = Pass {
        graph,
        facts: graph.values.keys().map(|value| stored_fact(graph, value)).collect(),
        rulings: ti_vec![constant; graph.nodes.len()],
        identities: identities.unwrap_or(0),
        main_budget: Budget::new(budget),
        inner_budget: Budget::new(budget),
    };
    inputs.into_iter().for_each(|(value, fact)| pass.facts[value] = fact);
    pass.visit_body(MAIN);
    (pass.facts, pass.rulings)
}

impl Pass<'_> {
    fn visit_body(&mut self, body: BodyId) {
        let graph = self.graph;
        for &node in &graph.bodies[body].order {
            for &inner in &graph.nodes[node].bodies {
                self.bind_inputs(node, inner);
                self.visit_body(inner);
            }
            self.visit_node(node);
        }
    }

    fn visit_node(&mut self, id: NodeId) {
        let graph = self.graph;
        let (operator, proto) = (&graph.nodes[id], graph.proto(id));
        if proto.is("Constant") {
            operator
                .makes()
                .for_each(|value| self.facts[value] = constant_fact(graph, id, value));
            return;
        }
        let opset = graph.opset(id);
        let entry = if operator.is_call {
            Err(registry::Unregistered::Call)
        } else {
            registry::find(proto, opset)
        };
        let op = Op {
            graph,
            facts: &self.facts,
            id,
            opset: opset.unwrap_or(0),
            stand_ins: &[],
        };
        let budget = if operator.body == MAIN {
            &mut self.main_budget
        } else {
            &mut self.inner_budget
        };
        let (ruling, made) = judge(&op, entry, budget);
        self.rulings[id] = ruling;
        for (slot, (value, mut fact)) in operator.outputs.iter().zip(made).enumerate() {
            self.take_type_from_body(id, slot, &mut fact);
            name_open_numbers(&mut fact, &mut self.identities);
            if let Some(value) = *value {
                self.facts[value] = fact;
            }
        }
    }

    /// A function's parameters are its call's operands. The inputs of a subgraph change as it runs.
    fn bind_inputs(&mut self, holder: NodeId, body: BodyId) {
        let graph = self.graph;
        let operator = &graph.nodes[holder];
        for (position, input) in graph.bodies[body].inputs.iter().enumerate() {
            let Some(input) = input.filter(|&input| matches!(graph.values[input].source, Source::Input { .. })) else {
                continue;
            };
            self.facts[input] = match operator.input(position) {
                Some(operand) if operator.is_call => self.argument_fact(operand),
                operand => {
                    let carried = operand
                        .filter(|_| graph.iterates(holder))
                        .and_then(|operand| self.facts[operand].dtype);
                    let fact = Fact::new(graph.signature(input).dtype.or(carried), Err(Blocker::DataShape(holder)));
                    Fact {
                        dependence: Dependence::Runtime,
                        blocker: Some(Blocker::Input(input)),
                        ..fact
                    }
                }
            };
        }
    }

    fn argument_fact(&self, operand: ValueId) -> Fact {
        let fact = &self.facts[operand];
        if !matches!(fact.content, Content::Stored) {
            return fact.clone();
        }
        match self.graph.stored(operand) {
            Ok(tensor) => Fact::of(tensor.clone()),
            Err(_) => Fact {
                content: Content::Unknown,
                blocker: Some(Blocker::Unreadable(operand)),
                ..fact.clone()
            },
        }
    }

    /// A call gives the dtype and shape that its body does. Of a loop's outputs, only the dtype is known.
    fn take_type_from_body(&self, holder: NodeId, slot: usize, fact: &mut Fact) {
        let graph = self.graph;
        let operator = &graph.nodes[holder];
        let Some(&body) = operator.bodies.first().filter(|_| operator.is_call || graph.iterates(holder)) else {
            return;
        };
        // The first output of a Loop's body is its condition.
        let position = slot + usize::from(graph.proto(holder).is("Loop"));
        let Some(&Some(result)) = graph.bodies[body].outputs.get(position) else {
            return;
        };
        fact.dtype = self.facts[result].dtype;
        if operator.is_call && self.facts[result].shape.is_ok() {
            fact.shape.clone_from(&self.facts[result].shape);
        }
    }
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
    let fact = match (graph.values[value].source, graph.initializer(value), graph.sparse_initializer(value)) {
        (Source::Initializer(_), Some(dense), _) => declared_fact(dense.dtype(), &dense.dims),
        (Source::Initializer(_), _, Some(sparse)) => {
            declared_fact(sparse.values.as_ref().and_then(TensorProto::dtype), &sparse.dims)
        }
        _ => return Fact::new(None, Err(Blocker::Unreadable(value))),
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
        (.., Some(sparse)) => graph.model.densified(sparse, MAX_SPARSE_CONSTANT_BYTES).map_or_else(
            || unreadable(declared_fact(sparse.values.as_ref().and_then(TensorProto::dtype), &sparse.dims)),
            Fact::of,
        ),
        _ => unreadable(Fact::new(None, Err(Blocker::Unreadable(value)))),
    }
}
