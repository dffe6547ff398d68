//! Which value of a changed graph stands for which of the original's, as far as names and quantisers' habits tell.

use std::collections::{HashMap, HashSet};

use crate::graph::operators::{Encoding, NodeId, Operators, ValueId};

/// What ONNX Runtime's quantiser adds to a value's name.
const SUFFIXES: [&str; 3] = ["_quantized", "_QuantizeLinear_Output", "_QuantizeLinear_Input"];

#[derive(Clone)]
pub struct Pair {
    /// In the original.
    pub name: String,
    /// Set if the changed graph holds it as integers.
    pub encoding: Option<Encoding>,
}

fn without_suffix(name: &str) -> &str {
    SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

pub fn is_op(graph: &Operators, node: NodeId, op: &str) -> bool {
    graph.proto(node).op_type() == op
}

/// The original's name for the integers that a quantised operator gives.
///
/// Their rounding belongs to that operator. The rounding of a float operator's output belongs to its reader.
fn original_of_integers(graph: &Operators, node: NodeId, value: ValueId) -> Option<&str> {
    if is_op(graph, node, "DynamicQuantizeLinear") {
        return None;
    }
    if !is_op(graph, node, "QuantizeLinear") {
        return graph.values[value].name.strip_suffix("_quantized");
    }
    let float = graph.nodes[node].input(0)?;
    let mut makers_of_operands = graph.makers(graph.producer(float)?);
    let has_quantised_operand = makers_of_operands.any(|maker| is_op(graph, maker, "DequantizeLinear"));
    let readers = &graph.values[float].readers;
    let is_only_quantised = readers.iter().all(|&reader| is_op(graph, reader, "QuantizeLinear"));
    (is_only_quantised && has_quantised_operand).then(|| without_suffix(&graph.values[float].name))
}

/// Each value that a node makes, with that node.
fn made_values(graph: &Operators) -> impl Iterator<Item = (NodeId, ValueId)> {
    let made_by = |&node: &NodeId| graph.nodes[node].makes().map(move |value| (node, value));
    graph.order.iter().flat_map(made_by)
}

fn is_activation(graph: &Operators, node: NodeId) -> bool {
    is_op(graph, node, "Relu") || is_op(graph, node, "Clip")
}

/// By the name of its input: the output of each activation that the changed graph has dropped.
///
/// A quantiser leaves such an activation's work to the range of the integers before it.
fn dropped_activations<'a>(original: &'a Operators, changed: &Operators) -> HashMap<&'a str, &'a str> {
    let outputs = made_values(changed).filter(|&(node, _)| is_activation(changed, node));
    let kept: HashSet<_> = outputs.map(|(_, value)| without_suffix(&changed.values[value].name)).collect();
    let mut dropped = HashMap::new();
    for &node in original.order.iter().filter(|&&node| is_activation(original, node)) {
        let operator = &original.nodes[node];
        let Some((input, output)) = operator.input(0).zip(operator.makes().next()) else {
            continue;
        };
        let output = &*original.values[output].name;
        if original.values[input].readers.len() == 1 && !kept.contains(output) {
            dropped.insert(&*original.values[input].name, output);
        }
    }
    dropped
}

/// By the value of the changed graph. Only values that nodes make are paired.
pub fn pairs(original: &Operators, changed: &Operators) -> HashMap<ValueId, Pair> {
    let names: HashSet<&str> = made_values(original).map(|(_, value)| &*original.values[value].name).collect();
    let is_quantised_in_original = |value: ValueId| {
        let twins = original.values_named(&changed.values[value].name);
        twins.into_iter().any(|twin| original.encoding_of(twin).is_some())
    };
    let dropped = dropped_activations(original, changed);
    let mut pairs = HashMap::new();
    let mut taken = HashSet::new();
    for (node, value) in made_values(changed) {
        // The integers before a dropped Relu stand for its output. QDQ gives them its name, and QOperator does not.
        if let Some(name) = original_of_integers(changed, node, value).filter(|name| names.contains(name))
            && let name = dropped.get(name).copied().unwrap_or(name)
            && let Some(encoding) = changed.encoding_of(value)
            && !is_quantised_in_original(value)
            && taken.insert((changed.values[value].body, name))
        {
            pairs.insert(value, Pair { name: name.into(), encoding: Some(encoding) });
        }
    }
    for (_, value) in made_values(changed) {
        let name = &*changed.values[value].name;
        if names.contains(name) && !taken.contains(&(changed.values[value].body, name)) {
            pairs.insert(value, Pair { name: name.into(), encoding: None });
        }
    }
    pairs
}

/// The original's node that a pair is named after: its maker, or the operator before an activation that was dropped.
pub fn principal(original: &Operators, node: NodeId, is_paired: impl Fn(&str) -> bool) -> NodeId {
    if !is_activation(original, node) {
        return node;
    }
    let unpaired = original.nodes[node]
        .input(0)
        .filter(|&input| !is_paired(&original.values[input].name));
    unpaired.and_then(|input| original.producer(input)).unwrap_or(node)
}
