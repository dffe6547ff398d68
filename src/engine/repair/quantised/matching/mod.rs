//! Cutting a quantised graph and its reference into the same layers, at any depth.
//!
//! A *cut* is a value that both graphs have, perhaps as integers in the quantised one. A *span* is what each graph does
//! between cuts.

pub mod rescaling;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use typed_index_collections::TiVec;

use rescaling::Rescaling;

use super::identity::check_ports;
use crate::{
    engine::{
        probe::pairs::{is_op, pairs, principal},
        repair::RepairError,
    },
    finding::Unchecked,
    graph::operators::{BodyId, Encoding, MAIN, NodeId, Operators, Source, ValueId},
    tensor::DType,
};

#[derive(Clone)]
pub struct Cut {
    /// In the reference.
    pub original: ValueId,
    /// In the quantised graph.
    pub value: ValueId,
    pub encoding: Option<Encoding>,
}

pub struct Span {
    /// The reference's node that it is named after.
    pub node: NodeId,
    /// Whether the quantiser has changed it.
    pub is_quantised: bool,
    pub reads: Vec<Cut>,
    /// One node of the reference makes them all.
    pub makes: Vec<Cut>,
    /// In the order of the reference.
    pub original_nodes: Vec<NodeId>,
    /// In the order of the quantised graph.
    pub quantised_nodes: Vec<NodeId>,
}

pub struct Matching {
    pub reference: Arc<Operators>,
    pub quantised: Arc<Operators>,
    /// Of the quantised graph's values.
    pub types: TiVec<ValueId, Option<DType>>,
    /// By the reference's body: the quantised graph's.
    pub bodies: HashMap<BodyId, BodyId>,
    /// By the reference's value.
    pub cuts: HashMap<ValueId, Cut>,
    pub spans: Vec<Span>,
    pub rescaling: Rescaling,
    pub unchecked: Vec<Unchecked>,
}

/// The cuts, by their value in the quantised graph.
type CutsByValue<'a> = HashMap<ValueId, &'a Cut>;

impl Span {
    pub fn cuts(&self) -> impl Iterator<Item = &Cut> {
        self.reads.iter().chain(&self.makes)
    }
}

pub fn operands_of(graph: &Operators, nodes: &[NodeId]) -> impl Iterator<Item = ValueId> {
    nodes.iter().flat_map(|&node| graph.nodes[node].reads())
}

/// The nodes between the cuts and `wanted`, in order.
fn between(graph: &Operators, wanted: &[ValueId], is_cut: impl Fn(ValueId) -> bool) -> Vec<NodeId> {
    let needed = graph.needed_for(wanted, |value| is_cut(value) && !wanted.contains(&value));
    graph.order.iter().copied().filter(|&node| needed[node]).collect()
}

/// A quantiser may rename an `If` or a `Loop`, and keeps the names of its outputs and its attributes.
fn paired_bodies(reference: &Operators, quantised: &Operators) -> HashMap<BodyId, BodyId> {
    let mut bodies = HashMap::from([(MAIN, MAIN)]);
    for &holder in reference.order.iter().filter(|&&node| reference.nodes[node].is_holder()) {
        let operator = &reference.nodes[holder];
        let twin = bodies.get(&operator.body).and_then(|&body| {
            let result = &reference.values[operator.makes().next()?].name;
            quantised.producer(quantised.find_in(body, result)?)
        });
        for &inner in &operator.bodies {
            let mut candidates = twin.iter().flat_map(|&twin| &quantised.nodes[twin].bodies);
            let same = candidates.find(|&&other| quantised.attribute_of(other) == reference.attribute_of(inner));
            bodies.extend(same.map(|&same| (inner, same)));
        }
    }
    bodies
}

impl Matching {
    pub fn of(reference: &Arc<Operators>, quantised: &Arc<Operators>) -> Result<Self, RepairError> {
        check_ports(reference, quantised)?;
        let reference = reference.without_functions()?;
        let quantised = quantised.without_functions()?;
        let mut matching = Self {
            types: quantised.types(),
            bodies: paired_bodies(&reference, &quantised),
            cuts: HashMap::new(),
            spans: Vec::new(),
            rescaling: Rescaling::default(),
            unchecked: Vec::new(),
            reference,
            quantised,
        };
        matching.find_cuts();
        matching.find_spans();
        matching.rescaling = Rescaling::of(&matching)?;
        if !matching.rescaling.is_empty() {
            let Self { reference, rescaling, cuts, .. } = &mut matching;
            cuts.retain(|&value, _| !rescaling.values.contains(&value) || reference.is_result(value));
            matching.find_spans();
        }
        if !matching.spans.iter().any(|span| span.is_quantised) {
            let skipped = matching.unchecked.first().map(Unchecked::to_string);
            let why = skipped.unwrap_or_else(|| "no quantised layer has a counterpart in it".into());
            return Err(RepairError::NothingRestorable { why });
        }
        Ok(matching)
    }

    fn find_cuts(&mut self) {
        let Self { reference, quantised, types, bodies, cuts, .. } = self;
        let varies = reference.varying();
        let original_types = reference.types();
        let original_bodies: HashMap<_, _> = bodies.iter().map(|(&original, &body)| (body, original)).collect();
        for (value, pair) in pairs(reference, quantised) {
            let body = original_bodies.get(&quantised.values[value].body);
            let original = body.and_then(|&body| reference.find_in(body, &pair.name));
            let Some(original) = original.filter(|&original| varies[original]) else {
                continue;
            };
            // A quantiser may give a float's name to its integers.
            let is_other_type = types[value]
                .zip(original_types[original])
                .is_some_and(|(ours, theirs)| ours != theirs);
            if pair.encoding.is_some() || !is_other_type {
                cuts.insert(original, Cut { original, value, encoding: pair.encoding });
            }
        }
        for (original, input) in reference.values.iter_enumerated() {
            if matches!(input.source, Source::Input { default: None, .. })
                && let Some(value) = bodies.get(&input.body).and_then(|&body| quantised.find_in(body, &input.name))
            {
                cuts.insert(original, Cut { original, value, encoding: None });
            }
        }
    }

    fn find_spans(&mut self) {
        let by_value: CutsByValue = self.cuts.values().map(|cut| (cut.value, cut)).collect();
        let (mut spans, mut unchecked) = (Vec::new(), Vec::new());
        for &maker in &self.reference.order {
            let operator = &self.reference.nodes[maker];
            let makes: Vec<_> = operator.makes().filter_map(|value| self.cuts.get(&value)).cloned().collect();
            // The nodes inside such a holder have spans of their own.
            let is_entered = operator.bodies.iter().any(|body| self.bodies.contains_key(body));
            if makes.is_empty() || is_entered {
                continue;
            }
            match self.span_to(maker, makes, &by_value) {
                Ok(span) => spans.extend(span),
                Err(skipped) => unchecked.push(skipped),
            }
        }
        (self.spans, self.unchecked) = (spans, unchecked);
    }

    /// The span that ends in the cuts that one node of the reference makes.
    /// `None` if it cannot be replaced, and need not.
    fn span_to(&self, maker: NodeId, makes: Vec<Cut>, by_value: &CutsByValue) -> Result<Option<Span>, Unchecked> {
        let Self { reference, quantised, cuts, .. } = self;
        let values: Vec<_> = makes.iter().map(|cut| cut.value).collect();
        let originals: Vec<_> = makes.iter().map(|cut| cut.original).collect();
        let is_quantised_cut = |value| by_value.contains_key(&value);
        let is_original_cut = |value| cuts.contains_key(&value);
        let quantised_nodes = between(quantised, &values, is_quantised_cut);
        let original_nodes = between(reference, &originals, is_original_cut);

        // Turning a cut's integers back into floats is the last step of the layer that made them.
        let decodes_cut = |node: NodeId| {
            quantised.nodes[node].input(0).is_some_and(is_quantised_cut) && is_op(quantised, node, "DequantizeLinear")
        };
        let rounds = |&node: &NodeId| (quantised.quantises(node) && !decodes_cut(node)) || self.holds_quantised(node);
        let is_quantised = quantised_nodes.iter().any(rounds)
            || makes.iter().any(|cut| cut.encoding.is_some())
            || original_nodes.iter().any(|&node| self.rescaling.touches(reference, node));

        let holder_among = |graph: &Operators, nodes: &[NodeId]| {
            nodes
                .iter()
                .find(|&&node| graph.nodes[node].is_holder())
                .map(|&node| graph.title(node))
        };
        if let Some(holder) = holder_among(reference, &original_nodes).or(holder_among(quantised, &quantised_nodes)) {
            let why = "the other model has no node with the same subgraphs and outputs";
            return if is_quantised {
                Err(Unchecked::new(format!("the layers of {holder}"), why))
            } else {
                Ok(None)
            };
        }
        let operands: BTreeSet<_> = operands_of(quantised, &quantised_nodes).collect();
        let given = operands.into_iter().filter(|value| !values.contains(value));
        let reads = given.filter_map(|value| by_value.get(&value).copied()).cloned().collect();
        let body = reference.nodes[maker].body;
        let node = principal(reference, maker, |name| reference.find_in(body, name).is_some_and(is_original_cut));
        Ok(Some(Span {
            node,
            is_quantised,
            reads,
            makes,
            original_nodes,
            quantised_nodes,
        }))
    }

    fn holds_quantised(&self, holder: NodeId) -> bool {
        let graph = &self.quantised;
        let is_quantised_inside = |&node: &NodeId| graph.quantises(node) && graph.holders(node).contains(&holder);
        graph.nodes[holder].is_holder() && graph.order.iter().any(is_quantised_inside)
    }

    /// Whether the span means the same beside other layers that are replaced. A rescaled cache would not.
    pub fn can_stay(&self, span: &Span) -> bool {
        span.makes.iter().all(|cut| !self.rescaling.values.contains(&cut.original))
    }

    /// The dtype of a value of the quantised graph that has an encoding.
    pub fn integer_type(&self, value: ValueId) -> DType {
        self.types[value].unwrap_or(DType::U8)
    }

    /// The nodes that turn a cut's integers into floats.
    pub fn decoders(&self, cut: &Cut) -> impl Iterator<Item = NodeId> {
        let graph = &self.quantised;
        let readers = graph.values[cut.value].readers.iter().copied();
        let body = graph.values[cut.value].body;
        readers.filter(move |&node| is_op(graph, node, "DequantizeLinear") && graph.nodes[node].body == body)
    }
}
