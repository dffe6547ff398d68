//! Which nodes draw random numbers, themselves or inside their subgraphs and functions.
//!
//! The reader of ONNX files bounds the nesting of subgraphs, and with it the recursion here.

use std::collections::{HashMap, HashSet};

use crate::format::onnx::{Model, proto::NodeProto};

/// Functions by domain and name.
pub type Functions<'a> = HashSet<(&'a str, &'a str)>;

pub fn is_random_op(op: &str) -> bool {
    matches!(
        op,
        "RandomNormal" | "RandomUniform" | "RandomNormalLike" | "RandomUniformLike" | "Bernoulli" | "Multinomial"
    )
}

/// Inside a body the value of `Dropout`'s training flag is not followed, so having one counts as training.
pub fn draws(node: &NodeProto, random: &Functions, is_nested: bool) -> bool {
    let may_train = is_nested && node.op_type() == "Dropout" && node.input.get(2).is_some_and(|flag| !flag.is_empty());
    may_train
        || is_random_op(node.op_type())
        || random.contains(&(node.domain(), node.op_type()))
        || node
            .bodies()
            .flat_map(|body| &body.node)
            .any(|inner| draws(inner, random, true))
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
