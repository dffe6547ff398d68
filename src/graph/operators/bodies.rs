//! What a node's subgraphs and functions hide: reads of outer values, and random numbers.
//!
//! The reader of ONNX files bounds the nesting of subgraphs, and with it the recursion here.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::format::onnx::{
    Model,
    proto::{GraphProto, NodeProto},
};

/// Functions by domain and name.
type Functions<'a> = HashSet<(&'a str, &'a str)>;

pub fn is_random_op(op: &str) -> bool {
    matches!(
        op,
        "RandomNormal" | "RandomUniform" | "RandomNormalLike" | "RandomUniformLike" | "Bernoulli" | "Multinomial"
    )
}

pub fn captures(node: &NodeProto) -> BTreeSet<&str> {
    node.bodies().flat_map(free_names).collect()
}

fn free_names(graph: &GraphProto) -> BTreeSet<&str> {
    let read = graph.node.iter().flat_map(|node| node.input.iter().map(String::as_str).chain(captures(node)));
    let mut names: BTreeSet<_> = read.chain(graph.output.iter().map(|output| output.name())).collect();
    let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
    (graph.input.iter().map(|input| input.name()))
        .chain(graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()))
        .chain(graph.node.iter().flat_map(|node| &node.output).map(String::as_str))
        .chain([""])
        .for_each(|defined| _ = names.remove(defined));
    names
}

/// Inside a body the value of `Dropout`'s training flag is not followed, so having one counts as training.
pub fn draws(node: &NodeProto, random: &Functions, is_nested: bool) -> bool {
    let may_train = is_nested && node.op_type() == "Dropout" && node.input.get(2).is_some_and(|flag| !flag.is_empty());
    may_train
        || is_random_op(node.op_type())
        || random.contains(&(node.domain(), node.op_type()))
        || node.bodies().flat_map(|body| &body.node).any(|inner| draws(inner, random, true))
}

pub fn random_functions(model: &Model) -> Functions<'_> {
    let (mut callers, mut open, mut random) = (HashMap::<_, Vec<_>>::new(), Vec::new(), Functions::new());
    for function in &model.header.functions {
        let (key, mut nodes) = ((function.domain(), function.name()), function.node.iter().collect::<Vec<_>>());
        open.extend(nodes.iter().any(|node| draws(node, &random, true)).then_some(key));
        while let Some(node) = nodes.pop() {
            callers.entry((node.domain(), node.op_type())).or_default().push(key);
            nodes.extend(node.bodies().flat_map(|body| &body.node));
        }
    }
    while let Some(key) = open.pop() {
        random.insert(key);
        open.extend(callers.remove(&key).unwrap_or_default());
    }
    random
}
