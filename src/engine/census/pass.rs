//! The one pass over a graph, in which shape facts and folding feed each other.

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Ruling, Status,
    fact::{Blocker, Content, Dim, Fact, Open, Part, known_shape},
    folding::Budget,
    judge::judge,
    op::Op,
    registry,
};
use crate::{
    format::onnx::proto::{SparseTensorProto, TensorProto},
    graph::operators::{BodyId, MAIN, NodeId, Operators, Source, ValueId},
    tensor::DType,
};

/// A sparse `Constant` is written out in full up to this size.
const MAX_SPARSE_CONSTANT_BYTES: usize = 64 << 10;

type Facts = TiVec<ValueId, Fact>;
type Rulings = TiVec<NodeId, Ruling>;

struct Pass<'a> {
    graph: &'a Operators,
    facts: Facts,
    rulings: Rulings,
    /// Of the open number that was named last.
    last_identity: u32,
    main_budget: Budget,
    /// Apart, so that what is inside a holder never keeps a node of the main graph from folding.
    inner_budget: Budget,
}

/// The open numbers of the inputs have the identities up to `last_identity`.
pub fn run(graph: &Operators, inputs: Vec<(ValueId, Fact)>, last_identity: u32, budget: usize) -> (Facts, Rulings) {
    let mut pass = Pass {
        graph,
        facts: graph.values.keys().map(|value| stored_fact(graph, value)).collect(),
        rulings: ti_vec![Ruling::new(Status::Constant); graph.nodes.len()],
        last_identity,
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
        let operator = &graph.nodes[id];
        let proto = graph.proto(id);
        if proto.is("Constant") {
            for value in operator.makes() {
                self.facts[value] = constant_fact(graph, id, value);
            }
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
        let budget = match operator.body {
            MAIN => &mut self.main_budget,
            _ => &mut self.inner_budget,
        };
        let (ruling, made) = judge(&op, entry, budget);
        self.rulings[id] = ruling;
        for (slot, (value, mut fact)) in operator.outputs.iter().zip(made).enumerate() {
            self.take_type_from_body(id, slot, &mut fact);
            name_open_numbers(&mut fact, &mut self.last_identity);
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
                Some(operand) if graph.iterates(holder) => self.changing_fact(holder, input, self.facts[operand].dtype),
                _ => self.changing_fact(holder, input, None),
            };
        }
    }

    /// `carried` is the dtype of what a loop starts the input with.
    fn changing_fact(&self, holder: NodeId, input: ValueId, carried: Option<DType>) -> Fact {
        Fact::of_input(input, self.graph.signature(input).dtype.or(carried), Err(Blocker::DataShape(holder)))
    }

    fn argument_fact(&self, operand: ValueId) -> Fact {
        let fact = &self.facts[operand];
        if !matches!(fact.content, Content::Stored) {
            return fact.clone();
        }
        match self.graph.stored(operand) {
            Ok(tensor) => Fact::of(tensor.clone()),
            Err(_) => Fact::new(fact.dtype, fact.shape.clone()).unreadable(operand),
        }
    }

    /// A call gives the dtype and shape that its body does. Of a loop's outputs, only the dtype is known.
    fn take_type_from_body(&self, holder: NodeId, slot: usize, fact: &mut Fact) {
        let graph = self.graph;
        let operator = &graph.nodes[holder];
        let Some(&body) = operator.bodies.first() else { return };
        if !operator.is_call && !graph.iterates(holder) {
            return;
        }
        // The first output of a Loop's body is its condition.
        let position = if graph.proto(holder).is("Loop") { slot + 1 } else { slot };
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
fn name_open_numbers(fact: &mut Fact, last_identity: &mut u32) {
    let mut name = |open: &mut Open| {
        if open.identity == 0 {
            *last_identity += 1;
            open.identity = *last_identity;
        }
    };
    for dim in fact.shape.iter_mut().flatten() {
        if let Dim::Open(open) = dim {
            open.is_extent = true;
            name(open);
        }
    }
    if let Content::Parts(parts) = &mut fact.content {
        for part in parts {
            if let Part::Open(open) = part {
                name(open);
            }
        }
    }
}

fn declared_fact(dtype: Option<DType>, extents: &[i64]) -> Fact {
    Fact::new(dtype, Ok(extents.iter().map(|&extent| Dim::Known(extent.max(0).into())).collect()))
}

fn sparse_fact(sparse: &SparseTensorProto) -> Fact {
    declared_fact(sparse.values.as_ref().and_then(TensorProto::dtype), &sparse.dims)
}

/// Any value but an initializer gets its fact as the pass comes to it.
fn stored_fact(graph: &Operators, value: ValueId) -> Fact {
    let fact = match (graph.values[value].source, graph.initializer(value), graph.sparse_initializer(value)) {
        (Source::Initializer(_), Some(dense), _) => declared_fact(dense.dtype(), &dense.dims),
        (Source::Initializer(_), _, Some(sparse)) => sparse_fact(sparse),
        _ => return Fact::new(None, Err(Blocker::Unreadable(value))),
    };
    Fact { content: Content::Stored, ..fact }
}

fn constant_fact(graph: &Operators, node: NodeId, value: ValueId) -> Fact {
    if let Some(tensor) = graph.constant(value) {
        return Fact::of(tensor);
    }

    let declared = match graph.proto(node).attribute.first() {
        Some(attribute) if attribute.name() == "value_string" => declared_fact(None, &[]),
        Some(attribute) if attribute.name() == "value_strings" => {
            Fact::new(None, Ok(known_shape(&[attribute.strings.len()])))
        }
        Some(attribute) if let Some(dense) = &attribute.t => match graph.model.values(dense) {
            Ok(tensor) => return Fact::of(tensor),
            Err(_) => declared_fact(dense.dtype(), &dense.dims),
        },
        Some(attribute) if let Some(sparse) = &attribute.sparse_tensor => {
            match graph.model.densified(sparse, MAX_SPARSE_CONSTANT_BYTES) {
                Some(tensor) => return Fact::of(tensor),
                None => sparse_fact(sparse),
            }
        }
        _ => Fact::new(None, Err(Blocker::Unreadable(value))),
    };
    declared.unreadable(value)
}
