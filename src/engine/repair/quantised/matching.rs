//! Cutting a quantised graph and its reference into the same layers.
//!
//! A *cut* is a value that both graphs have, perhaps as integers in the quantised one. A *span* is what each graph does
//! between cuts.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use typed_index_collections::TiVec;

use crate::{
    engine::{
        probe::pairs::{is_op, pairs, principal},
        repair::rules::REPAIR_REFERENCE,
    },
    finding::{Finding, Unchecked, listed},
    graph::operators::{Encoding, MAIN, NodeId, Operators, ValueId},
    tensor::{DType, Distance, compare::tolerance::initializers::SAME_WEIGHT},
};

#[derive(Clone)]
pub struct Cut {
    pub original: ValueId,
    /// In the quantised graph.
    pub value: ValueId,
    pub encoding: Option<Encoding>,
}

/// One that is quantised.
pub struct Span {
    /// The reference's node that it is named after.
    pub node: NodeId,
    pub reads: Vec<Cut>,
    pub makes: Vec<Cut>,
    /// In order, as is the next.
    pub original_nodes: Vec<NodeId>,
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

pub fn another_model(why: impl std::fmt::Display) -> Finding {
    Finding::error(&REPAIR_REFERENCE, format!("the reference is not the model that was quantised: {why}"))
        .about("--reference")
}

pub fn check_ports(reference: &Operators, quantised: &Operators) -> Result<(), Finding> {
    let ports = |graph: &Operators| -> [BTreeSet<String>; 2] {
        let inputs = graph
            .inputs()
            .filter(|&(_, has_default)| !has_default)
            .filter_map(|(input, _)| graph.declaration(input));
        let text = |port: &crate::format::onnx::proto::ValueInfoProto| match port.signature().dtype {
            Some(dtype) => format!("{}: {dtype}", port.name()),
            None => port.name().to_owned(),
        };
        [
            inputs.map(text).collect(),
            graph.model.graph.output.iter().map(text).collect(),
        ]
    };
    for ((theirs, ours), role) in ports(reference).iter().zip(&ports(quantised)).zip(["inputs", "outputs"]) {
        if theirs != ours {
            let only = |a: &BTreeSet<String>, b| {
                if a.is_subset(b) {
                    "nothing".into()
                } else {
                    listed(a.difference(b))
                }
            };
            return Err(another_model(format!(
                "among its {role} it has {} in place of {}",
                only(theirs, ours),
                only(ours, theirs)
            )));
        }
    }
    Ok(())
}

/// What the quantiser has left as floats must be the reference's own.
fn check_float_weights(reference: &Operators, quantised: &Operators) -> Result<(), Finding> {
    for stored in &quantised.model.graph.initializer {
        let values = |graph: &Operators| {
            graph
                .constant(graph.find(stored.name())?)
                .filter(|tensor| tensor.dtype().is_float())
        };
        if let Some((theirs, ours)) = values(reference).zip(values(quantised))
            && theirs.shape() == ours.shape()
            && theirs.bytes() != ours.bytes()
            && Distance::between(&theirs, &ours).relative() > SAME_WEIGHT
        {
            return Err(another_model(format!("both have the weight `{}`, with different values", stored.name())));
        }
    }
    Ok(())
}

/// The nodes between the cuts and `wanted`, in order.
fn between(graph: &Operators, wanted: &[ValueId], is_cut: impl Fn(ValueId) -> bool) -> Vec<NodeId> {
    let needed = graph.needed_for(wanted, |value| is_cut(value) && !wanted.contains(&value));
    graph.main().order.iter().copied().filter(|&node| needed[node]).collect()
}

impl Matching {
    pub fn of(reference: &Arc<Operators>, quantised: &Arc<Operators>) -> Result<Self, Finding> {
        check_ports(reference, quantised)?;
        check_float_weights(reference, quantised)?;
        let (reference, quantised) = (reference.without_functions()?, quantised.without_functions()?);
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
            let why = matching
                .unchecked
                .first()
                .map_or("no quantised layer has a counterpart in it".into(), Unchecked::to_string);
            return Err(Finding::error(
                &REPAIR_REFERENCE,
                format!("no layer can be restored from the reference: {why}"),
            ));
        }
        Ok(matching)
    }

    fn find_cuts(&mut self) {
        let (reference, quantised) = (&self.reference, &self.quantised);
        let (varies, original_types) = (reference.varying(), reference.types());
        for (value, pair) in pairs(reference, quantised)
            .into_iter()
            .filter(|(value, _)| quantised.values[*value].body == MAIN)
        {
            let Some(original) = reference.find(&pair.name).filter(|&original| varies[original]) else {
                continue;
            };
            // A quantiser may give a float's name to its integers.
            let is_other_type = self.types[value]
                .zip(original_types[original])
                .is_some_and(|(ours, theirs)| ours != theirs);
            if pair.encoding.is_some() || !is_other_type {
                self.cuts.insert(original, Cut { original, value, encoding: pair.encoding });
            }
        }
        for (original, _) in reference.inputs().filter(|&(_, has_default)| !has_default) {
            let value = quantised.find(&reference.values[original].name);
            self.cuts
                .extend(value.map(|value| (original, Cut { original, value, encoding: None })));
        }
    }

    fn find_spans(&mut self) {
        let (reference, quantised) = (&*self.reference, &*self.quantised);
        let by_value: HashMap<_, _> = self.cuts.values().map(|cut| (cut.value, cut)).collect();
        // A node may make several cuts.
        let mut makers = BTreeMap::<_, Vec<Cut>>::new();
        for &node in &reference.main().order {
            for cut in reference.nodes[node].makes().filter_map(|value| self.cuts.get(&value)) {
                makers.entry(node).or_default().push(cut.clone());
            }
        }

        for (maker, makes) in makers {
            let values: Vec<_> = makes.iter().map(|cut| cut.value).collect();
            let quantised_nodes = between(quantised, &values, |value| by_value.contains_key(&value));
            // Turning a cut's integers back into floats is the last step of the layer that made them.
            let is_own = |&node: &NodeId| {
                let operator = &quantised.nodes[node];
                let decodes_cut = is_op(quantised, node, "DequantizeLinear")
                    && operator.input(0).is_some_and(|input| by_value.contains_key(&input));
                quantised.quantises(node) && !decodes_cut
            };
            let holds_quantised = |&&holder: &&NodeId| {
                quantised.nodes[holder].is_holder()
                    && quantised
                        .order
                        .iter()
                        .any(|&node| quantised.quantises(node) && quantised.holders(node).contains(&holder))
            };
            let holder = quantised_nodes.iter().find(holds_quantised);
            if let Some(&holder) = holder {
                let what = format!("the quantised layers inside {}", quantised.title(holder));
                self.unchecked.push(Unchecked::new(
                    what,
                    "only layers of the main graph are ranked; try an export that is not merged",
                ));
                continue;
            }
            if !quantised_nodes.iter().any(is_own) && makes.iter().all(|cut| cut.encoding.is_none()) {
                continue;
            }

            let originals: Vec<_> = makes.iter().map(|cut| cut.original).collect();
            let original_nodes = between(reference, &originals, |value| self.cuts.contains_key(&value));
            if let Some(&holder) = original_nodes.iter().find(|&&node| reference.nodes[node].is_holder()) {
                self.unchecked
                    .push(Unchecked::new(reference.title(holder), "a layer that holds a subgraph is not ranked"));
                continue;
            }
            let read: BTreeSet<_> = quantised_nodes
                .iter()
                .flat_map(|&node| quantised.nodes[node].reads())
                .filter(|value| !values.contains(value))
                .collect();
            let reads = read
                .iter()
                .filter_map(|value| by_value.get(value))
                .map(|&cut| cut.clone())
                .collect();
            let node = principal(reference, maker, |name| {
                reference.find(name).is_some_and(|value| self.cuts.contains_key(&value))
            });
            self.spans.push(Span {
                node,
                reads,
                makes,
                original_nodes,
                quantised_nodes,
            });
        }
    }

    /// The floats that the quantised graph decodes a cut's integers to.
    pub fn views(&self, cut: &Cut) -> Vec<NodeId> {
        let decodes = |&node: &NodeId| {
            is_op(&self.quantised, node, "DequantizeLinear") && self.quantised.nodes[node].body == MAIN
        };
        self.quantised.values[cut.value]
            .readers
            .iter()
            .copied()
            .filter(decodes)
            .collect()
    }
}
