//! Cutting a quantised graph and its reference into the same layers.
//!
//! A *cut* is a value that both graphs have, perhaps as integers in the quantised one. A *span* is what each graph does
//! between cuts.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use typed_index_collections::TiVec;

use super::identity::{check_float_weights, check_ports};
use crate::{
    engine::{
        probe::pairs::{is_op, pairs, principal},
        repair::RepairError,
    },
    finding::Unchecked,
    graph::operators::{Encoding, MAIN, NodeId, Operators, ValueId},
    tensor::{DType, Tensor},
};

#[derive(Clone)]
pub struct Cut {
    /// In the reference.
    pub original: ValueId,
    /// In the quantised graph.
    pub value: ValueId,
    pub encoding: Option<Encoding>,
}

/// A span that is quantised.
pub struct Span {
    /// The reference's node that it is named after.
    pub node: NodeId,
    pub reads: Vec<Cut>,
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
    /// By the reference's value.
    pub cuts: HashMap<ValueId, Cut>,
    pub spans: Vec<Span>,
    pub unchecked: Vec<Unchecked>,
}

/// The cuts, by their value in the quantised graph.
type CutsByValue<'a> = HashMap<ValueId, &'a Cut>;

impl Cut {
    /// The floats that a tensor of the quantised graph stands for.
    pub fn decoded(&self, tensor: &Tensor) -> Tensor {
        match &self.encoding {
            Some(encoding) => encoding.decode(tensor),
            None => tensor.clone(),
        }
    }
}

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
    graph.main().order.iter().copied().filter(|&node| needed[node]).collect()
}

impl Matching {
    pub fn of(reference: &Arc<Operators>, quantised: &Arc<Operators>) -> Result<Self, RepairError> {
        check_ports(reference, quantised)?;
        check_float_weights(reference, quantised)?;
        let reference = reference.without_functions()?;
        let quantised = quantised.without_functions()?;
        let mut matching = Self {
            types: quantised.types(),
            cuts: HashMap::new(),
            spans: Vec::new(),
            unchecked: Vec::new(),
            reference,
            quantised,
        };
        matching.find_cuts();
        matching.find_spans();
        if matching.spans.is_empty() {
            let skipped = matching.unchecked.first().map(Unchecked::to_string);
            let why = skipped.unwrap_or_else(|| "no quantised layer has a counterpart in it".into());
            return Err(RepairError::NothingRestorable { why });
        }
        Ok(matching)
    }

    fn find_cuts(&mut self) {
        let Self { reference, quantised, types, cuts, .. } = self;
        let varies = reference.varying();
        let original_types = reference.types();
        for (value, pair) in pairs(reference, quantised) {
            let Some(original) = reference.find(&pair.name) else {
                continue;
            };
            if quantised.values[value].body != MAIN || !varies[original] {
                continue;
            }
            // A quantiser may give a float's name to its integers.
            let is_other_type = types[value]
                .zip(original_types[original])
                .is_some_and(|(ours, theirs)| ours != theirs);
            if pair.encoding.is_some() || !is_other_type {
                cuts.insert(original, Cut { original, value, encoding: pair.encoding });
            }
        }
        for (original, _) in reference.inputs().filter(|&(_, has_default)| !has_default) {
            if let Some(value) = quantised.find(&reference.values[original].name) {
                cuts.insert(original, Cut { original, value, encoding: None });
            }
        }
    }

    fn find_spans(&mut self) {
        let by_value: CutsByValue = self.cuts.values().map(|cut| (cut.value, cut)).collect();
        for maker in self.reference.main().nodes.iter() {
            let made = self.reference.nodes[maker].makes();
            let makes: Vec<_> = made.filter_map(|value| self.cuts.get(&value)).cloned().collect();
            if makes.is_empty() {
                continue;
            }
            match self.span_to(maker, makes, &by_value) {
                Ok(span) => self.spans.extend(span),
                Err(unchecked) => self.unchecked.push(unchecked),
            }
        }
    }

    /// The span that ends in the cuts that one node of the reference makes. `None` if nothing in it is quantised.
    fn span_to(&self, maker: NodeId, makes: Vec<Cut>, by_value: &CutsByValue) -> Result<Option<Span>, Unchecked> {
        let Self { reference, quantised, cuts, .. } = self;
        let values: Vec<_> = makes.iter().map(|cut| cut.value).collect();
        let is_quantised_cut = |value| by_value.contains_key(&value);
        let is_original_cut = |value| cuts.contains_key(&value);
        let quantised_nodes = between(quantised, &values, is_quantised_cut);
        if let Some(&holder) = quantised_nodes.iter().find(|&&node| self.holds_quantised(node)) {
            let what = format!("the quantised layers inside {}", quantised.title(holder));
            let why = "only layers of the main graph are ranked; try an export that is not merged";
            return Err(Unchecked::new(what, why));
        }
        // Turning a cut's integers back into floats is the last step of the layer that made them.
        let decodes_cut = |node: NodeId| {
            quantised.nodes[node].input(0).is_some_and(is_quantised_cut) && is_op(quantised, node, "DequantizeLinear")
        };
        let rounds = |&node: &NodeId| quantised.quantises(node) && !decodes_cut(node);
        if !quantised_nodes.iter().any(rounds) && makes.iter().all(|cut| cut.encoding.is_none()) {
            return Ok(None);
        }

        let originals: Vec<_> = makes.iter().map(|cut| cut.original).collect();
        let original_nodes = between(reference, &originals, is_original_cut);
        if let Some(&holder) = original_nodes.iter().find(|&&node| reference.nodes[node].is_holder()) {
            return Err(Unchecked::new(reference.title(holder), "a layer that holds a subgraph is not ranked"));
        }
        let operands: BTreeSet<_> = operands_of(quantised, &quantised_nodes).collect();
        let given = operands.into_iter().filter(|value| !values.contains(value));
        let reads = given.filter_map(|value| by_value.get(&value).copied()).cloned().collect();
        let node = principal(reference, maker, |name| reference.find(name).is_some_and(is_original_cut));
        Ok(Some(Span {
            node,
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

    /// The dtype of a value of the quantised graph that has an encoding.
    pub fn integer_type(&self, value: ValueId) -> DType {
        self.types[value].unwrap_or(DType::U8)
    }

    /// The reference's tensor at a cut, as the quantised graph holds it.
    pub fn encoded(&self, cut: &Cut, exact: &Tensor) -> Tensor {
        match &cut.encoding {
            Some(encoding) => encoding.encode(exact, self.integer_type(cut.value)),
            None => exact.clone(),
        }
    }

    /// The nodes that turn a cut's integers into floats.
    pub fn decoders(&self, cut: &Cut) -> impl Iterator<Item = NodeId> {
        let graph = &self.quantised;
        let readers = graph.values[cut.value].readers.iter().copied();
        readers.filter(|&node| is_op(graph, node, "DequantizeLinear") && graph.nodes[node].body == MAIN)
    }
}
