//! Numbering a model's nodes and values, body by body, and finding what keeps them from forming a graph.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    visit::{DfsPostOrder, Reversed},
};
use prost::Message;
use typed_index_collections::TiVec;

use super::{
    Body, BodyId, GraphError, MAIN, NodeId, Operator, Operators, Origin, Source, Stored, Value, ValueId, functions,
    random::RandomFunctions,
};
use crate::{
    format::onnx::{
        Model, at_any_depth, plain_domain,
        proto::{FunctionProto, GraphProto, NodeProto, TensorProto},
    },
    graph::id::IdRange,
};

/// Each call of a function gets a copy of its body, and calls may multiply. Past these limits a call stays closed.
const MAX_CALL_DEPTH: usize = 32;
const MAX_COPIED_NODES: usize = 500_000;
const MAX_COPIED_BYTES: usize = 256 << 20;

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey<'a> {
    domain: &'a str,
    name: &'a str,
    overload: &'a str,
}

impl<'a> FunctionKey<'a> {
    fn new(domain: &'a str, name: &'a str, overload: &'a str) -> Self {
        Self { domain: plain_domain(domain), name, overload }
    }
}

struct Builder<'a> {
    model: &'a Model,
    graph: Operators,
    faults: Vec<GraphError>,
    /// Each one's index in the model, and its size in bytes.
    functions: HashMap<FunctionKey<'a>, (usize, usize)>,
    random_functions: RandomFunctions<'a>,
    /// The functions whose bodies are being added, outermost first.
    calls: Vec<&'a FunctionProto>,
    copied_nodes: usize,
    copied_bytes: usize,
}

pub fn build(model: &Arc<Model>) -> Result<Operators, Vec<GraphError>> {
    let functions = model.header.functions.iter().enumerate().map(|(index, function)| {
        let key = FunctionKey::new(function.domain(), function.name(), function.overload());
        (key, (index, function.encoded_len()))
    });
    let mut builder = Builder {
        model,
        graph: Operators {
            model: model.clone(),
            nodes: TiVec::new(),
            values: TiVec::new(),
            bodies: TiVec::new(),
            order: Vec::new(),
        },
        faults: Vec::new(),
        functions: functions.collect(),
        random_functions: RandomFunctions::of(model),
        calls: Vec::new(),
        copied_nodes: 0,
        copied_bytes: 0,
    };
    builder.add_body(&model.graph, Origin::Main);
    let Builder { mut graph, mut faults, .. } = builder;
    faults.extend(model.tensors().into_iter().filter_map(data_fault));
    if !faults.is_empty() {
        return Err(faults);
    }
    let mut order = Vec::with_capacity(graph.nodes.len());
    list_in_order(&graph, MAIN, &mut order);
    for (turn, &node) in order.iter().enumerate() {
        graph.nodes[node].turn = turn;
    }
    graph.order = order;
    Ok(graph)
}

fn data_fault(tensor: &TensorProto) -> Option<GraphError> {
    let name = if tensor.name().is_empty() {
        "a tensor in an attribute"
    } else {
        tensor.name()
    };
    let fault = tensor.data_fault()?;
    Some(GraphError::TensorData { name: name.into(), fault })
}

fn list_in_order(graph: &Operators, body: BodyId, order: &mut Vec<NodeId>) {
    for &node in &graph.bodies[body].order {
        order.push(node);
        for &inner in &graph.nodes[node].bodies {
            list_in_order(graph, inner, order);
        }
    }
}

impl<'a> Builder<'a> {
    fn add_body(&mut self, proto: &GraphProto, origin: Origin) -> BodyId {
        let nodes = IdRange::new(self.graph.nodes.next_key(), proto.node.len());
        let body = self.graph.bodies.push_and_get_key(Body {
            origin,
            nodes: nodes.clone(),
            order: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            by_name: HashMap::with_capacity(proto.node.len() + proto.initializer.len()),
        });
        let unconnected = nodes.iter().map(|_| Operator { body, ..Operator::default() });
        self.graph.nodes.extend(unconnected);
        self.define_stored(body, proto);
        self.define_nodes(body, proto);
        for (id, node) in nodes.iter().zip(&proto.node) {
            self.connect(body, id, node);
        }
        self.graph.bodies[body].outputs =
            proto.output.iter().map(|port| self.resolve(body, port.name(), None)).collect();
        self.graph.bodies[body].order = self.sort(nodes);
        body
    }

    fn define_stored(&mut self, body: BodyId, proto: &GraphProto) {
        for (index, input) in proto.input.iter().enumerate() {
            let value = self.define(body, input.name(), Source::Input { index, default: None });
            self.graph.bodies[body].inputs.push(value);
        }
        let dense = proto.initializer.iter().enumerate();
        let dense = dense.map(|(at, tensor)| (tensor.name(), Stored::Dense(at)));
        let sparse = proto.sparse_initializer.iter().enumerate();
        let sparse =
            sparse.map(|(at, sparse)| (sparse.values.as_ref().map_or("", TensorProto::name), Stored::Sparse(at)));
        let lists_weights = self.model.lists_weights_as_inputs();
        for (name, stored) in dense.chain(sparse) {
            let listed = self.graph.find_in(body, name);
            match listed.map(|value| &mut self.graph.values[value].source) {
                Some(source @ Source::Input { .. }) if lists_weights => *source = Source::Initializer(stored),
                Some(Source::Input { default: default @ None, .. }) => *default = Some(stored),
                _ => _ = self.define(body, name, Source::Initializer(stored)),
            }
        }
    }

    fn define_nodes(&mut self, body: BodyId, proto: &GraphProto) {
        let ids = self.graph.bodies[body].nodes.iter();
        let mut named = HashMap::with_capacity(proto.node.len());
        for (index, (id, node)) in ids.zip(&proto.node).enumerate() {
            // ONNX Runtime turns a Constant into an initializer, and renames the nodes of a function as it inlines them.
            let must_be_unique = !node.name().is_empty() && !node.is("Constant") && self.calls.is_empty();
            if must_be_unique && let Some(earlier) = named.insert(node.name(), index) {
                self.faults
                    .push(GraphError::NodeCollision { name: node.name().into(), earlier, later: index });
            }
            let outputs = node.output.iter().map(|name| self.define(body, name, Source::Node(id)));
            self.graph.nodes[id].outputs = outputs.collect();
        }
    }

    fn define(&mut self, body: BodyId, name: &str, source: Source) -> Option<ValueId> {
        if name.is_empty() {
            return None;
        }
        let name = Arc::<str>::from(name);
        let id = self.graph.values.next_key();
        if let Some(other) = self.graph.bodies[body].by_name.insert(name.clone(), id) {
            self.faults.push(GraphError::ValueCollision {
                name: name.to_string(),
                first: self.graph.describe(self.graph.values[other].source),
                second: self.graph.describe(source),
            });
        }
        self.graph.values.push(Value {
            name,
            body,
            source,
            readers: Vec::new(),
            stored: OnceLock::new(),
        });
        Some(id)
    }

    fn resolve(&mut self, body: BodyId, name: &str, reader: Option<NodeId>) -> Option<ValueId> {
        let found = self.graph.visible_from(body, name);
        if found.is_none() && !name.is_empty() {
            let name = name.into();
            self.faults.push(match reader {
                Some(node) => GraphError::UndefinedOperand { name, reader: self.graph.title(node) },
                None => GraphError::UndefinedOutput { name },
            });
        }
        found
    }

    fn connect(&mut self, body: BodyId, id: NodeId, node: &NodeProto) {
        self.graph.nodes[id].inputs = node.input.iter().map(|name| self.resolve(body, name, Some(id))).collect();
        self.graph.nodes[id].is_random = self.random_functions.is_random(node);
        for (position, (_, subgraph)) in node.named_bodies().enumerate() {
            let inner = self.add_body(subgraph, Origin::Attribute { holder: id, position });
            self.graph.nodes[id].bodies.push(inner);
        }
        self.graph.nodes[id].captures = self.captures(id);
        self.open_call(id, node);
        for value in self.graph.nodes[id].reads() {
            let readers = &mut self.graph.values[value].readers;
            if readers.last() != Some(&id) {
                readers.push(id);
            }
        }
    }

    /// In the order of their names.
    fn captures(&self, holder: NodeId) -> Vec<ValueId> {
        let graph = &self.graph;
        let mut captures = BTreeSet::new();
        for &inner in &graph.nodes[holder].bodies {
            let body = &graph.bodies[inner];
            let read = body.nodes.iter().flat_map(|node| graph.nodes[node].reads());
            let outer = read.chain(body.results()).filter(|&value| graph.values[value].body != inner);
            captures.extend(outer.map(|value| (&graph.values[value].name, value)));
        }
        captures.into_iter().map(|(_, value)| value).collect()
    }

    fn open_call(&mut self, id: NodeId, call: &NodeProto) {
        if self.functions.is_empty() {
            return;
        }
        let key = FunctionKey::new(call.domain(), call.op_type(), call.overload());
        let Some(&(index, bytes)) = self.functions.get(&key) else {
            return;
        };
        let function = &self.model.header.functions[index];
        self.graph.nodes[id].is_call = true;
        let is_recursive = self.calls.iter().any(|&open| std::ptr::eq(open, function));
        let is_past_limits = self.calls.len() >= MAX_CALL_DEPTH
            || self.copied_nodes > MAX_COPIED_NODES
            || self.copied_bytes > MAX_COPIED_BYTES;
        if is_recursive || is_past_limits || !self.graph.nodes[id].bodies.is_empty() {
            return;
        }
        let proto = Arc::new(functions::instantiate(function, call));
        self.copied_nodes += at_any_depth(&proto.node).count();
        self.copied_bytes += bytes + call.encoded_len();
        self.calls.push(function);
        let inner = self.add_body(&proto, Origin::Call { holder: id, proto: proto.clone() });
        self.calls.pop();
        self.graph.nodes[id].bodies.push(inner);
    }

    /// Producers before their readers, and otherwise as in the file.
    fn sort(&mut self, nodes: IdRange<NodeId>) -> Vec<NodeId> {
        let graph = &self.graph;
        let producers = |node: NodeId| graph.makers(node).filter(|&maker| nodes.contains(maker));
        if nodes.iter().all(|node| producers(node).all(|producer| producer < node)) {
            return nodes.iter().collect();
        }
        let vertex = |node: NodeId| NodeIndex::new(nodes.position(node));
        let mut flow = DiGraph::<NodeId, ()>::new();
        nodes.iter().for_each(|node| _ = flow.add_node(node));
        for node in nodes.iter() {
            producers(node).for_each(|producer| _ = flow.add_edge(vertex(producer), vertex(node), ()));
        }
        for group in kosaraju_scc(&flow) {
            if group.len() > 1 || flow.contains_edge(group[0], group[0]) {
                let labels = group.iter().map(|&member| graph.label(flow[member])).collect();
                self.faults.push(GraphError::Cycle { labels });
            }
        }
        let mut order = Vec::with_capacity(nodes.len());
        let mut search = DfsPostOrder::empty(Reversed(&flow));
        for start in flow.node_indices() {
            search.move_to(start);
            order.extend(std::iter::from_fn(|| search.next(Reversed(&flow))).map(|found| flow[found]));
        }
        order
    }
}
