//! What the graph shows of each module call: whether it has the call's outputs, its inputs, and any nodes of it.

use std::collections::{HashMap, HashSet};

use typed_index_collections::TiVec;

use super::{
    export::Examined,
    scopes::{self, is_within},
    sightings::Sightings,
};
use crate::{
    format::record::{Entry, Port, Record},
    graph::operators::{NodeId, Operators, ValueId},
    tensor::DType,
};

pub struct Evidence<'a> {
    /// A call ends after the calls inside it, so the root is last.
    pub calls: &'a [Entry],
    pub graph: &'a Operators,
    pub sightings: &'a Sightings<'a>,
    pub owners: TiVec<NodeId, Option<&'a str>>,
    /// By module: its nodes and those of its parts, but for the ones that follow from no input.
    nodes: HashMap<&'a str, Vec<NodeId>>,
    varies: TiVec<ValueId, bool>,
    /// Whether a recorded tensor follows from the node, which shows that it is right.
    is_vouched_for: TiVec<NodeId, bool>,
    /// Whether a wrong output follows from the node.
    pub leads_to_fault: TiVec<NodeId, bool>,
}

/// The recorder puts a module's class where a program's call has its line.
pub fn class_of(call: &Entry) -> &str {
    call.call.as_ref().map_or("", |call| &call.site)
}

pub fn has(ports: &[Port], tensor: &Port) -> bool {
    ports.iter().any(|port| port.identity == tensor.identity)
}

/// Zeros or a mask turn up anywhere, so finding them shows nothing.
fn is_telling(port: &Port) -> bool {
    is_float(port) && (port.min != port.max || is_lone_number(port))
}

fn is_float(port: &Port) -> bool {
    port.dtype().is_some_and(DType::is_float)
}

fn is_lone_number(port: &Port) -> bool {
    len_of(port) == 1 && port.min.is_some_and(|number| number.fract() != 0.0)
}

fn len_of(port: &Port) -> usize {
    port.shape.iter().fold(1, |len, &extent| len.saturating_mul(extent))
}

impl<'a> Evidence<'a> {
    pub fn new(record: &'a Record, graph: &'a Operators, sightings: &'a Sightings, examined: &Examined) -> Self {
        let owners = scopes::owners(graph, record.header.sessions.iter().map(|module| &*module.component));
        let varies = graph.varying();
        let mut nodes = HashMap::<_, Vec<_>>::new();
        for &node in &graph.order {
            let Some(owner) = owners[node] else { continue };
            if !graph.nodes[node].makes().any(|value| varies[value]) {
                continue;
            }
            // The node is also one of each module around its owner.
            for end in owner.match_indices('.').map(|(dot, _)| dot).chain([owner.len()]) {
                nodes.entry(&owner[..end]).or_default().push(node);
            }
        }
        let wrong: Vec<_> = match examined.failure {
            Some(_) => graph.main().results().collect(),
            None => examined.wrong().filter_map(|output| output.value).collect(),
        };
        let mut evidence = Self {
            calls: &record.entries,
            graph,
            sightings,
            owners,
            nodes,
            varies,
            is_vouched_for: TiVec::new(),
            leads_to_fault: graph.needed_for(&wrong, |_| false),
        };
        evidence.is_vouched_for = graph.needed_for(&evidence.witnesses(), |_| false);
        evidence
    }

    pub fn root(&self) -> usize {
        self.calls.len() - 1
    }

    /// The call that this one is a part of.
    pub fn parent(&self, call: usize) -> Option<usize> {
        let name = &self.calls[call].component;
        let holds = |outer: &Entry| outer.component != *name && is_within(name, &outer.component);
        (call + 1..self.calls.len()).find(|&outer| holds(&self.calls[outer]))
    }

    /// The later calls that take one of this call's outputs.
    pub fn readers(&self, call: usize) -> impl Iterator<Item = usize> {
        let outputs = &self.calls[call].outputs;
        let takes = move |&later: &usize| self.calls[later].inputs.iter().any(|input| has(outputs, input));
        (call + 1..self.root()).filter(takes)
    }

    /// The innermost call that made the tensor. `None` if it comes from a `forward` between two calls, or from the
    /// user.
    pub fn maker(&self, tensor: &Port) -> Option<usize> {
        let makes = |call: &Entry| has(&call.outputs, tensor) && !has(&call.inputs, tensor);
        self.calls.iter().position(makes)
    }

    pub fn nodes_of(&self, call: usize) -> &[NodeId] {
        self.nodes.get(&*self.calls[call].component).map_or(&[], Vec::as_slice)
    }

    pub fn has_nodes(&self, call: usize) -> bool {
        !self.nodes_of(call).is_empty()
    }

    fn is_of(&self, node: NodeId, call: usize) -> bool {
        self.owners[node].is_some_and(|owner| is_within(owner, &self.calls[call].component))
    }

    fn is_made_in(&self, value: ValueId, call: usize) -> bool {
        self.graph.producer(value).is_some_and(|node| self.is_of(node, call))
    }

    /// The values that are recorded tensors, made where they should be. One that is only copied shows nothing new.
    fn witnesses(&self) -> Vec<ValueId> {
        let mut known: HashSet<_> = self.calls[self.root()].inputs.iter().map(|port| &port.identity).collect();
        let ports = self.calls.iter().flat_map(|call| call.inputs.iter().chain(&call.outputs));
        let mut witnesses = Vec::new();
        for port in ports.filter(|port| is_telling(port) && known.insert(&port.identity)) {
            let values = self.sightings.values_of(port);
            let maker = self.maker(port).filter(|&maker| self.has_nodes(maker));
            let is_copy = |value: ValueId| {
                let producer = self.graph.producer(value);
                producer.is_some_and(|node| self.graph.nodes[node].reads().any(|read| values.contains(&read)))
            };
            let is_in_place = |value: ValueId| maker.is_none_or(|maker| self.is_made_in(value, maker));
            witnesses.extend(values.iter().filter(|&&value| is_in_place(value) && !is_copy(value)));
        }
        witnesses
    }

    /// The outputs that have numbers, and are not its inputs passed on.
    fn own_outputs(&self, call: usize) -> impl Iterator<Item = &Port> {
        let Entry { inputs, outputs, .. } = &self.calls[call];
        self.sought(outputs).filter(|port| !has(inputs, port))
    }

    fn sought(&self, ports: &'a [Port]) -> impl Iterator<Item = &'a Port> {
        ports.iter().filter(|port| self.sightings.is_sought(port))
    }

    pub fn makes_something(&self, call: usize) -> bool {
        self.own_outputs(call).any(is_telling)
    }

    pub fn has_outputs_anywhere(&self, call: usize) -> bool {
        let mut sought = self.sought(&self.calls[call].outputs).peekable();
        sought.peek().is_some() && sought.all(|port| self.sightings.is_found(port))
    }

    /// Whether its own nodes make its outputs and hand them on. Another module's may make the same, as crossed heads
    /// do.
    pub fn has_outputs_in_place(&self, call: usize) -> bool {
        if !self.has_nodes(call) {
            return self.has_outputs_anywhere(call);
        }
        // The calls of one module share its scope, so one may hand on to the next without leaving it.
        let name = &self.calls[call].component;
        let is_called_again = self.calls.iter().filter(|other| other.component == *name).count() > 1;
        let leaves = |value: ValueId| {
            let mut readers = self.graph.values[value].readers.iter();
            is_called_again || self.graph.is_output(value) || readers.any(|&reader| !self.is_of(reader, call))
        };
        let is_in_place = |&value: &ValueId| !self.varies[value] || (self.is_made_in(value, call) && leaves(value));
        self.own_outputs(call)
            .all(|port| self.sightings.values_of(port).iter().any(is_in_place))
    }

    fn is_suspect(&self, node: NodeId) -> bool {
        self.leads_to_fault[node] && !self.is_vouched_for[node]
    }

    /// Whether one of its nodes leads to a wrong output, and is not shown to be right.
    pub fn has_suspect_node(&self, call: usize) -> bool {
        let is_output = |value| self.sightings.is_among(value, self.own_outputs(call));
        let is_suspect = |&node: &NodeId| self.is_suspect(node) && !self.graph.nodes[node].makes().any(is_output);
        self.nodes_of(call).iter().any(is_suspect)
    }

    /// Whether a node of no known module, which could be of any, leads to a wrong output and is not shown to be right.
    pub fn has_stray_suspect_node(&self) -> bool {
        let computes = |node: NodeId| self.graph.nodes[node].makes().any(|value| self.varies[value]);
        let mut nodes = self.graph.order.iter().copied();
        nodes.any(|node| self.owners[node].is_none() && computes(node) && self.is_suspect(node))
    }

    /// An input of the call for which the graph gives its nodes something else.
    pub fn input_replaced(&self, call: usize) -> Option<&'a Port> {
        let inputs = &self.calls[call].inputs;
        let mut sought = self.sought(inputs).filter(|port| !port.shape.is_empty());
        if !self.has_nodes(call) {
            return sought.next().filter(|port| self.is_lost_between_calls(port));
        }
        let reads = self.nodes_of(call).iter().flat_map(|&node| self.graph.nodes[node].reads());
        let entering: HashSet<_> = reads
            .filter(|&value| self.varies[value] && !self.is_made_in(value, call))
            .collect();
        let mut strangers = entering.clone();
        strangers.retain(|&value| !self.sightings.is_among(value, inputs));
        for (place, input) in sought.enumerate() {
            let could_replace = |&stranger: &ValueId| self.could_replace(stranger, input, place == 0);
            if !self.arrives(input, call, &entering) && strangers.iter().any(could_replace) {
                return Some(input);
            }
        }
        inputs.iter().find(|port| self.is_frozen(port))
    }

    /// Whether the call's nodes have the input: as one of the values that enter them, as a constant, or of their own
    /// making.
    fn arrives(&self, input: &Port, call: usize, entering: &HashSet<ValueId>) -> bool {
        let is_part = |maker: usize| is_within(&self.calls[maker].component, &self.calls[call].component);
        let is_from_own_call = self.maker(input).is_some_and(is_part);
        // A fused node may make the input itself, as `SkipLayerNormalization` makes the sum that it normalises.
        let is_fused_in = |value: ValueId| !is_from_own_call && self.is_made_in(value, call);
        let mut values = self.sightings.values_of(input).iter();
        values.any(|&value| entering.contains(&value) || !self.varies[value] || is_fused_in(value))
    }

    /// Whether a `forward` made it outside any call of a part, and the graph has it nowhere.
    fn is_lost_between_calls(&self, input: &Port) -> bool {
        !self.sightings.is_found(input) && self.maker(input).is_none()
    }

    /// Whether it is one number that a `forward` made, and that the graph has nowhere. So it is with the result of an
    /// `.item()`.
    fn is_frozen(&self, input: &Port) -> bool {
        let is_one_number = input.min == input.max && input.min.is_some_and(|number| number != 0.0 && number != 1.0);
        is_float(input) && is_one_number && self.is_lost_between_calls(input)
    }

    /// Exporters make masks and positions in their own ways, so only the main input may be replaced by any other size.
    fn could_replace(&self, value: ValueId, input: &Port, is_main: bool) -> bool {
        let Some(seen) = self.sightings.seen.get(&value) else {
            // The graph failed before it came to this value.
            return false;
        };
        let is_wrong = !seen.is_matched && self.graph.producer(value).is_some_and(|node| self.is_suspect(node));
        let is_alike = input.dtype().is_some_and(|dtype| dtype.is_float() == seen.is_float);
        let is_passed_over = !seen.is_matched && self.sightings.is_found(input);
        let stands_in_by_size = seen.len == len_of(input) && (is_main || is_telling(input) || is_passed_over);
        is_alike && (stands_in_by_size || (is_main && is_wrong))
    }
}
