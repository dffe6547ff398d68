//! What a graph itself says of an input: by the names of its axes, and by the first thing that it does with it.

use crate::{
    format::onnx::GraphDim,
    graph::operators::{NodeId, Operators},
};

const SEQUENCE_WORDS: [&str; 7] = ["seq", "time", "frame", "len", "step", "token", "node"];
/// They hand on the values of their first operand, in another place or type.
const CARRIERS: [&str; 9] = [
    "Cast",
    "Expand",
    "Identity",
    "Pad",
    "Reshape",
    "Resize",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

pub fn is_batch_name(dim: &GraphDim) -> bool {
    let symbol = dim.to_string().to_lowercase();
    let is_one_word = symbol.chars().all(|letter| letter.is_alphanumeric() || "_ ".contains(letter));
    (symbol.contains("batch") && is_one_word) || ["b", "bs", "bsz"].contains(&&*symbol)
}

pub fn is_sequence_name(dim: &GraphDim) -> bool {
    let symbol = dim.to_string().to_lowercase();
    !is_batch_name(dim) && (symbol == "t" || SEQUENCE_WORDS.iter().any(|word| symbol.contains(word)))
}

/// The nodes that first compute with the input's values.
fn first_readers(graph: &Operators, input: &str) -> Vec<NodeId> {
    let mut readers = Vec::new();
    let mut open = Vec::from_iter(graph.find(input));
    while let Some(value) = open.pop() {
        for (node, position) in graph.uses(value).filter(|&(node, _)| !graph.reads_only_shape(node)) {
            match position == 0 && CARRIERS.contains(&graph.proto(node).op_type()) {
                true => open.extend(graph.nodes[node].makes()),
                false => readers.push(node),
            }
        }
    }
    readers
}

/// The node with which the graph begins to normalise a picture itself.
pub fn own_scaling(graph: &Operators, input: &str) -> Option<NodeId> {
    let scales = |&node: &NodeId| {
        let is_arithmetic = ["Add", "Sub", "Mul", "Div"].iter().any(|op| graph.proto(node).is(op));
        let mut constants = graph.nodes[node].reads().filter_map(|operand| graph.constant(operand));
        is_arithmetic && constants.any(|constant| constant.len() <= 3)
    };
    let readers = first_readers(graph, input);
    readers.iter().all(scales).then(|| readers.first().copied())?
}

/// Whether the mask is added to the scores, or is true for padding as in PyTorch's own layers.
pub fn is_other_kind_of_mask(graph: &Operators, input: &str) -> bool {
    let readers = first_readers(graph, input);
    let is_read_by = |op: &str| !readers.is_empty() && readers.iter().all(|&node| graph.proto(node).is(op));
    input.contains("padding_mask") || is_read_by("Add") || (is_read_by("Not") && !input.contains("attention"))
}
