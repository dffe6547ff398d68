//! Which tensors of the checkpoint the names around a use stand for.

use super::{
    candidates::Candidates,
    names::Name,
    recipe::Recipe,
    recurrent::INPUT_WEIGHTS,
    roles::Role,
    sources::{Source, Sources},
};
use crate::engine::diagnose::trace::SourceId;

/// Layers that one side may have fused, with their parts in order.
const FUSED: [(&str, &[&str]); 2] = [
    ("qkv_proj", &["q_proj", "k_proj", "v_proj"]),
    ("gate_up_proj", &["gate_proj", "up_proj"]),
];
/// Output layers that may have the embedding as their weight.
const TIED_LAYERS: [&str; 4] = ["lm_head", "proj_out", "embed_out", "decoder"];

fn has_leaf_for(role: Role, source: &Source) -> bool {
    let leaf = source.leaf();
    match role {
        Role::Bias => matches!(leaf, "bias" | "in_proj_bias"),
        Role::Mean => leaf == "running_mean",
        Role::Variance => leaf == "running_var",
        Role::Recurrent(..) => leaf.starts_with(INPUT_WEIGHTS),
        Role::Other => false,
        Role::Gain => leaf == "weight",
        _ => matches!(leaf, "weight" | "weight_v" | "weight_orig" | "in_proj_weight") || source.is_unreadable,
    }
}

/// The tensors of the node's module that play this role.
pub fn by_scope(sources: &Sources, scope: &[String], role: Role) -> Vec<SourceId> {
    let Some(last) = scope.last() else {
        return Vec::new();
    };
    let mut found = sources.in_module(scope, |source| has_leaf_for(role, source));
    let is_output_layer = role == Role::Linear && TIED_LAYERS.contains(&&**last);
    if is_output_layer && (found.is_empty() || sources.conventions.ties_embeddings) {
        found.extend(sources.readable().filter(|&id| sources[id].is_token_embedding()));
    }
    found
}

pub fn by_initializer(sources: &Sources, name: &str) -> Vec<SourceId> {
    let Name { module, leaf } = Name::of_initializer(name);
    let found = sources.in_module(&module, |source| source.name.leaf == leaf);
    if !found.is_empty() || matches!(&*leaf, "weight" | "bias") || module.len() != 1 {
        return found;
    }
    // A parameter of the model itself, behind a wrapper.
    sources.in_module(&[], |source| source.name.leaf == leaf)
}

/// The weights that go with the bias of this name.
pub fn by_bias(sources: &Sources, name: &str) -> Vec<SourceId> {
    let weight = |bias: SourceId| {
        let leaf = sources[bias].name.leaf.replace("bias", "weight");
        let mut weights = sources.siblings(bias, [&leaf, "weight_orig", "weight_v"]);
        weights.next().filter(|&weight| weight != bias)
    };
    by_initializer(sources, name).into_iter().filter_map(weight).collect()
}

/// The recipe for a node whose name says that it has fused several layers, or taken its own out of a fused one.
pub fn by_fused_scope(candidates: &Candidates, scope: &[String]) -> Option<Recipe> {
    let (last, outer) = scope.split_last()?;
    let beside = |module: &str| {
        let words = [outer, &[module.to_owned()]].concat();
        match by_scope(candidates.sources, &words, candidates.applied.role())[..] {
            [only] => Some(only),
            _ => None,
        }
    };
    FUSED.iter().find_map(|&(fused, parts)| {
        if last == fused {
            return candidates.packed(&parts.iter().map(|part| beside(part)).collect::<Option<Vec<_>>>()?);
        }
        let place = parts.iter().position(|part| part == last)?;
        let is_at_place = |recipe: &Recipe| {
            // The parts after the first are equally large.
            recipe.split().is_some_and(|split| match place {
                0 => split.rows.start == 0,
                _ => split.of - split.rows.start == (parts.len() - place) * split.rows.len(),
            })
        };
        candidates.splits(beside(fused)?).into_iter().find(is_at_place)
    })
}
