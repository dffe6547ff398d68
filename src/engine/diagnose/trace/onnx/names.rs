//! What the names in a graph and in a checkpoint say, in one spelling.

use super::roles;
use crate::{
    engine::diagnose::trace::names::{is_number, modern_leaf},
    graph::operators::{NodeId, Operators},
};

/// What quantisers and converters append to a weight's name.
const SUFFIXES: [&str; 9] = [
    "_quantized",
    "_transposed",
    "_q2",
    "_q4",
    "_q8",
    "_dq",
    "_fp16",
    "_fp32",
    "_scaled",
];
/// Words that a graph's names and a checkpoint's differ in for nothing.
const IDLE_WORDS: [&str; 4] = ["", "model", "matmul", "add"];
/// The tensors of a weight norm and a spectral norm, each with the leaf that it has in PyTorch's older modules.
const PARAMETRISED: [(&str, &str); 5] = [
    ("parametrizations.weight.original0", "weight_g"),
    ("parametrizations.weight.original1", "weight_v"),
    ("parametrizations.weight.original", "weight_orig"),
    ("parametrizations.weight.0._u", "weight_u"),
    ("parametrizations.weight.0._v", "weight_v"),
];

/// `model.layers.0.self_attn.q_proj.weight` is the module `layers 0 attn q_proj` and the leaf `weight`.
#[derive(Clone)]
pub struct Name {
    pub module: Vec<String>,
    pub leaf: String,
}

impl Name {
    pub fn of_tensor(name: &str) -> Self {
        let (module, leaf) = split_leaf(name);
        Self { module: words(module), leaf }
    }

    /// Whether its module's own name is one of these.
    pub fn is_in_any(&self, modules: &[&str]) -> bool {
        self.module.last().is_some_and(|last| modules.contains(&&**last))
    }

    pub fn of_initializer(name: &str) -> Self {
        let mut name = name.to_lowercase();
        if let Some((stem, group)) = name.rsplit_once('g')
            && is_number(group)
            && SUFFIXES.iter().any(|suffix| stem.ends_with(suffix))
        {
            // `_Q4G32` has the size of a block.
            name.truncate(stem.len());
        }
        while let Some(stem) = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)) {
            name.truncate(stem.len());
        }
        Self::of_tensor(&name)
    }
}

/// The module's path as it is written, and the leaf as today's PyTorch and transformers would understand it.
pub fn split_leaf(name: &str) -> (&str, String) {
    for (ending, leaf) in PARAMETRISED {
        if let Some(module) = name.strip_suffix(ending) {
            return (module.trim_end_matches('.'), leaf.into());
        }
    }
    let (module, leaf) = name.rsplit_once('.').unwrap_or(("", name));
    (module, modern_leaf(leaf).to_lowercase())
}

fn words(path: &str) -> Vec<String> {
    let lower = path.to_lowercase();
    let words = lower.split('.').filter(|word| !IDLE_WORDS.contains(word));
    let spelt_alike = |word| if word == "self_attn" { "attn" } else { word };
    words.map(spelt_alike).map(str::to_owned).collect()
}

/// The node itself, unless it is in a function.
pub fn outermost_call(graph: &Operators, mut node: NodeId) -> NodeId {
    while let Some(call) = graph.bodies[graph.nodes[node].body].holder()
        && graph.nodes[call].is_call
    {
        node = call;
    }
    node
}

/// The words of the module that made the node, as far as the exporter tells.
pub fn scope_of(graph: &Operators, node: NodeId) -> Vec<String> {
    // A function serves many modules, so the names inside it say nothing.
    let proto = graph.proto(outermost_call(graph, node));
    if let Some(scopes) = proto.dynamo_scopes() {
        return words(scopes.last().unwrap_or(&""));
    }
    let is_fusion = roles::is_normalisation(proto) || roles::is_attention(proto);
    match proto.output.first() {
        // The optimiser for transformers numbers its fusions, but each keeps the output of the module it replaces.
        Some(output) if is_fusion && !proto.name().contains('/') && output.starts_with('/') => scope_in(output),
        _ => scope_in(proto.name()),
    }
}

/// Of a name such as `/layers.0/fc/MatMul`.
fn scope_in(name: &str) -> Vec<String> {
    let mut name = name.trim_end_matches('/');
    // ONNX Runtime's optimisers append their own names: `/norm/Mul/LayerNormFusion/`.
    while let Some((stem, _)) = name.rsplit_once('/').filter(|(_, last)| last.ends_with("Fusion")) {
        name = stem.trim_end_matches('/');
    }
    let path = name.rsplit_once('/').map_or(name, |(path, _)| path);
    let mut modules: Vec<&str> = Vec::new();
    for module in path.split('/') {
        // The children of a `Sequential` repeat its name: `/stem/stem.0`.
        modules.pop_if(|parent| module.strip_prefix(*parent).is_some_and(|rest| rest.starts_with('.')));
        modules.push(module);
    }
    words(&modules.join("."))
}

/// A weight norm is computed in a module of its own, `conv.parametrizations.weight.0`, whose tensors count as `conv`'s.
pub fn without_parametrisation(scope: &[String]) -> &[String] {
    let start = scope
        .iter()
        .position(|word| matches!(without_counter(word), "parametrizations" | "weight"));
    &scope[..start.unwrap_or(scope.len())]
}

/// The TorchScript exporter tells modules of one name apart as `conv`, `conv_1` and so on.
pub fn without_counter(word: &str) -> &str {
    match word.rsplit_once('_') {
        Some((stem, counter)) if is_number(counter) => stem,
        _ => word,
    }
}

/// Whether the scope may stand for the module. A scope leaves out the modules that only hold others.
pub fn may_name(scope: &[String], module: &[String]) -> bool {
    let is_same = |word: &String, other: &String| word == other || without_counter(word) == other;
    let (Some((last, outer)), Some((module_last, module_outer))) = (scope.split_last(), module.split_last()) else {
        return false;
    };
    let mut rest = module_outer.iter();
    is_same(last, module_last) && outer.iter().all(|word| rest.any(|other| is_same(word, other)))
}

/// The lists that the words go through, each with its index: `("layers", "3")`.
fn indices(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    let pairs = words.windows(2).map(|pair| (&*pair[0], without_counter(&pair[1])));
    pairs.filter(|(_, index)| is_number(index))
}

/// The scope's index in a list of layers, if the module is in that list and at another index.
pub fn other_layer<'a>(scope: &'a [String], module: &[String]) -> Option<&'a str> {
    let is_elsewhere = |&(list, index): &(&str, &str)| {
        let own: Vec<_> = indices(module).filter(|(other, _)| *other == list).collect();
        !own.is_empty() && !own.contains(&(list, index))
    };
    indices(scope).find(is_elsewhere).map(|(_, index)| index)
}
