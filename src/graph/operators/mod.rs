//! The nodes of one ONNX graph, joined by numbered values. Reads from inside a subgraph are edges too.

mod bodies;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, OnceLock},
};

pub use bodies::is_random_op;
use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    visit::{DfsPostOrder, Reversed},
};

use crate::{
    finding::{Finding, listed},
    format::onnx::{
        Model,
        proto::{NodeProto, TensorProto},
    },
    tensor::Tensor,
};

/// A node's place in the file.
pub type NodeId = usize;
pub type ValueId = usize;

pub struct Operators {
    pub model: Arc<Model>,
    pub nodes: Vec<Operator>,
    pub values: Vec<Value>,
    /// Producers before their readers, and otherwise as in the file.
    pub order: Vec<NodeId>,
    pub outputs: Vec<ValueId>,
    by_name: HashMap<Arc<str>, ValueId>,
}

/// `None` is an omitted slot.
#[derive(Default)]
pub struct Operator {
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// The outer values that its subgraphs read.
    pub captures: Vec<ValueId>,
    /// Whether it, a subgraph of it or a function that it calls draws random numbers.
    pub is_random: bool,
}

pub struct Value {
    pub name: Arc<str>,
    pub source: Source,
    pub readers: Vec<NodeId>,
    stored: OnceLock<Result<Tensor, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// With the initializer that stands in when it is not given.
    Input {
        index: usize,
        default: Option<usize>,
    },
    Initializer(usize),
    SparseInitializer(usize),
    Node(NodeId),
}

impl Operator {
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().chain(&self.captures).copied()
    }

    pub fn makes(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }
}

impl Operators {
    pub fn open(path: &Path) -> Result<Self, Vec<Finding>> {
        let unreadable = |why| {
            let name = path.display().to_string();
            vec![Finding::error("onnx/unreadable", format!("{name} cannot be read: {why}")).about(name)]
        };
        Self::new(Arc::new(Model::open(path).map_err(unreadable)?))
    }

    /// Refuses a model in which a name does not stand for exactly one value, as ONNX Runtime does.
    pub fn new(model: Arc<Model>) -> Result<Self, Vec<Finding>> {
        let (nodes, values, order, outputs, by_name) = Default::default();
        let mut graph = Self { model: model.clone(), nodes, values, order, outputs, by_name };
        let mut faults = Vec::new();
        graph.define(&model, &mut faults);
        graph.connect(&model, &mut faults);
        graph.sort(&mut faults);
        faults.extend(model.tensors().into_iter().filter_map(|tensor| {
            let name = if tensor.name().is_empty() { "a tensor in an attribute" } else { tensor.name() };
            Some(Finding::error("onnx/tensor-data", format!("`{name}`: {}", tensor.data_fault()?)).about(name))
        }));
        if faults.is_empty() { Ok(graph) } else { Err(faults) }
    }

    fn define(&mut self, model: &Model, faults: &mut Vec<Finding>) {
        let graph = &model.graph;
        self.by_name.reserve(graph.node.len() + graph.initializer.len());
        for (index, input) in graph.input.iter().enumerate() {
            self.add(input.name(), Source::Input { index, default: None }, faults);
        }
        for (at, tensor) in graph.initializer.iter().enumerate() {
            match self.find(tensor.name()).map(|id| &mut self.values[id].source) {
                // Below IR version 4 every initializer had to be listed as an input.
                Some(source @ Source::Input { .. }) if (1..4).contains(&model.header.ir_version()) => {
                    *source = Source::Initializer(at)
                }
                Some(Source::Input { default: default @ None, .. }) => *default = Some(at),
                _ => _ = self.add(tensor.name(), Source::Initializer(at), faults),
            }
        }
        for (at, sparse) in graph.sparse_initializer.iter().enumerate() {
            self.add(sparse.values.as_ref().map_or("", TensorProto::name), Source::SparseInitializer(at), faults);
        }
        let mut named = HashMap::with_capacity(graph.node.len());
        for (id, node) in graph.node.iter().enumerate() {
            if let Some(first) = named.insert(node.name(), id).filter(|_| !node.name().is_empty()) {
                let message = format!("nodes {first} and {id} are both named `{}`", node.name());
                faults.push(Finding::error("onnx/collision", message).about(node.name()));
            }
            let outputs = node.output.iter().map(|name| self.add(name, Source::Node(id), faults)).collect();
            self.nodes.push(Operator { outputs, ..Operator::default() });
        }
    }

    fn add(&mut self, name: &str, source: Source, faults: &mut Vec<Finding>) -> Option<ValueId> {
        if name.is_empty() {
            return None;
        }
        let (name, id) = (Arc::<str>::from(name), self.values.len());
        if let Some(other) = self.by_name.insert(name.clone(), id) {
            let (first, second) = (self.describe(self.values[other].source), self.describe(source));
            let message = format!("`{name}` is defined twice: by {first} and by {second}");
            faults.push(Finding::error("onnx/collision", message).about(&*name));
        }
        self.values.push(Value { name, source, readers: Vec::new(), stored: OnceLock::new() });
        Some(id)
    }

    fn connect(&mut self, model: &Model, faults: &mut Vec<Finding>) {
        let random = bodies::random_functions(model);
        let mut find = |graph: &Self, name: &str, reader: Option<NodeId>| {
            let found = graph.find(name);
            if found.is_none() && !name.is_empty() {
                let reader = reader.map_or("the graph's outputs name".into(), |id| graph.title(id) + " reads");
                let message = format!("{reader} `{name}`, which no input, initializer or node defines");
                faults.push(Finding::error("onnx/undefined", message).about(name));
            }
            found
        };
        for (id, node) in model.graph.node.iter().enumerate() {
            self.nodes[id].inputs = node.input.iter().map(|name| find(self, name, Some(id))).collect();
            self.nodes[id].captures =
                bodies::captures(node).into_iter().filter_map(|name| find(self, name, Some(id))).collect();
            self.nodes[id].is_random = bodies::draws(node, &random, false);
            for value in self.nodes[id].reads() {
                let readers = &mut self.values[value].readers;
                readers.extend((readers.last() != Some(&id)).then_some(id));
            }
        }
        self.outputs = model.graph.output.iter().filter_map(|output| find(self, output.name(), None)).collect();
    }

    fn sort(&mut self, faults: &mut Vec<Finding>) {
        let mut flow = DiGraph::<(), ()>::new();
        self.nodes.iter().for_each(|_| _ = flow.add_node(()));
        let mut is_sorted = true;
        for (id, node) in self.nodes.iter().enumerate() {
            for producer in node.reads().filter_map(|value| self.producer(value)) {
                flow.add_edge(NodeIndex::new(producer), NodeIndex::new(id), ());
                is_sorted &= producer < id;
            }
        }
        let mut search = DfsPostOrder::empty(Reversed(&flow));
        for start in flow.node_indices() {
            search.move_to(start);
            self.order.extend(std::iter::from_fn(|| search.next(Reversed(&flow))).map(NodeIndex::index));
        }
        let groups = if is_sorted { Vec::new() } else { kosaraju_scc(&flow) };
        for cycle in groups.iter().filter(|group| group.len() > 1 || flow.contains_edge(group[0], group[0])) {
            let names = listed(cycle.iter().map(|node| self.label(node.index())));
            let message = format!("no node of a cycle can run first; each of these needs its own result: {names}");
            faults.push(Finding::error("onnx/cycle", message).about(self.label(cycle[0].index())));
        }
    }

    pub fn proto(&self, node: NodeId) -> &NodeProto {
        &self.model.graph.node[node]
    }

    pub fn find(&self, value: &str) -> Option<ValueId> {
        self.by_name.get(value).copied()
    }

    /// By its name, the name of one of its outputs, or its index with or without `#`.
    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        let index = || name.rsplit('#').next()?.parse().ok().filter(|&index| index < self.nodes.len());
        (self.model.graph.node.iter().position(|node| !name.is_empty() && node.name() == name))
            .or_else(|| self.producer(self.find(name)?))
            .or_else(index)
    }

    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Source::Node(node) = self.values[value].source { Some(node) } else { None }
    }

    /// The values that are given at run time, each with whether it may be left out.
    pub fn inputs(&self) -> impl Iterator<Item = (ValueId, bool)> {
        let listed = self.values.iter().enumerate().take(self.model.graph.input.len());
        listed.filter_map(|(id, value)| match value.source {
            Source::Input { default, .. } => Some((id, default.is_some())),
            _ => None,
        })
    }

    /// The initializer of that name, even if an input may replace it.
    pub fn initializer(&self, value: ValueId) -> Option<&TensorProto> {
        match self.values[value].source {
            Source::Initializer(at) | Source::Input { default: Some(at), .. } => {
                Some(&self.model.graph.initializer[at])
            }
            _ => None,
        }
    }

    /// The initializer's values, mapped on first use.
    pub fn stored(&self, value: ValueId) -> Result<&Tensor, &str> {
        let read = || self.model.values(self.initializer(value).ok_or("it is stored in sparse form")?);
        self.values[value].stored.get_or_init(read).as_ref().map_err(String::as_str)
    }

    /// Marks the nodes that `wanted` needs, looking no further than values for which `is_at_hand` holds.
    pub fn needed_for(&self, wanted: &[ValueId], is_at_hand: impl Fn(ValueId) -> bool) -> Vec<bool> {
        let (mut needed, mut open) = (vec![false; self.nodes.len()], wanted.to_vec());
        while let Some(value) = open.pop() {
            if let Some(node) = self.producer(value).filter(|&node| !needed[node] && !is_at_hand(value)) {
                needed[node] = true;
                open.extend(self.nodes[node].reads());
            }
        }
        needed
    }

    /// Its name, or for an unnamed node its op and index.
    pub fn label(&self, node: NodeId) -> String {
        match self.proto(node) {
            proto if proto.name().is_empty() => format!("{}#{node}", proto.op_type()),
            proto => proto.name().into(),
        }
    }

    /// For messages: ``Add `/layer/Add` ``.
    pub fn title(&self, node: NodeId) -> String {
        match self.proto(node) {
            proto if proto.name().is_empty() => format!("`{}`", self.label(node)),
            proto => format!("{} `{}`", proto.op_type(), proto.name()),
        }
    }

    pub fn describe(&self, source: Source) -> String {
        match source {
            Source::Input { .. } => "a graph input".into(),
            Source::Initializer(_) | Source::SparseInitializer(_) => "an initializer".into(),
            Source::Node(node) => self.title(node),
        }
    }
}
