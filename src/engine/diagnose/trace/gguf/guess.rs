//! Guessing what the converter does to a family that has no row.
//!
//! It does the same in every layer, so one change is chosen for each kind of tensor. A layer that was converted
//! differently from the others then fails.

use std::{collections::HashMap, mem::discriminant};

use super::{
    inputs::GgufInputs,
    name::Name,
    recipe::{Change, Recipe},
};
use crate::{
    engine::weights::{Sketch, nearest},
    format::weights::Entry,
};

/// A kind's change is chosen from this many of its layers.
const LAYERS_TRIED: usize = 8;
/// A vector is not quantised, so with this relative error it is as wrong as with any.
const WRONG_VECTOR: f64 = 0.02;

/// The change for the tensors of one kind and shape.
struct Guess {
    tensors: Vec<usize>,
    possible: Vec<Change>,
    best: Change,
}

/// What some family has done to such a tensor, the plainest first.
pub fn possible_changes(inputs: &GgufInputs, stored: &Entry, source: &Entry) -> Vec<Change> {
    if inputs.checkpoint.conventions.adds_one_to(&source.name) {
        return vec![Change::AddOne];
    }
    let name = Name::parse(&stored.name);
    let mut changes = vec![Change::None];
    changes.extend(inputs.permutation(&name.local, source));
    match (&source.shape[..], &stored.shape[..]) {
        (&[all, _], &[kept, _]) if kept < all && name.is_vocabulary() => changes.push(Change::FirstRows(kept as usize)),
        // RoBERTa's positions start after its padding token.
        (&[all, _], &[kept, _]) if kept < all && name.local == "position_embd" => {
            changes.push(Change::LastRows(kept as usize))
        }
        ([_, _], _) => changes.push(Change::Transpose),
        _ => changes.push(Change::AddOne),
    }
    if name.local == "attn_qkv"
        && let Some(heads) = inputs.query_heads()
    {
        let group_counts = [Some(heads), inputs.key_value_heads()].into_iter().flatten();
        for groups in group_counts.filter(|&groups| heads.is_multiple_of(groups)) {
            changes.push(Change::UngroupQkv { groups, queries_per_group: heads / groups });
        }
    }
    changes
}

pub fn guess_changes(inputs: &GgufInputs, recipes: &mut [Recipe]) {
    let guesses = guess_each_kind(inputs, recipes);
    // The rows of q and k, and of a weight and its bias, only work together in one order.
    let reorderings: Vec<_> = guesses
        .iter()
        .filter(|guess| matches!(guess.best, Change::Permute { .. } | Change::UngroupQkv { .. }))
        .map(|guess| discriminant(&guess.best))
        .collect();
    for Guess { tensors, mut possible, best } in guesses {
        possible.retain(|change| reorderings.contains(&discriminant(change)));
        let change = best_change(inputs, recipes, &tensors, &possible).unwrap_or(best);
        for tensor in tensors {
            recipes[tensor] = recipes[tensor].with_change(change);
        }
    }
}

fn guess_each_kind(inputs: &GgufInputs, recipes: &[Recipe]) -> Vec<Guess> {
    let mut kinds = HashMap::<_, Vec<_>>::new();
    for (tensor, stored) in inputs.gguf.entries().enumerate() {
        if !recipes[tensor].parts.is_empty() && recipes[tensor].change() == Change::None {
            let kind = (Name::parse(&stored.name).kind(), &stored.shape);
            kinds.entry(kind).or_default().push(tensor);
        }
    }
    let guess = |tensors: Vec<usize>| {
        let source = inputs.checkpoint.entry(recipes[tensors[0]].parts[0].source);
        let possible = possible_changes(inputs, inputs.gguf.entry(tensors[0]), source);
        let best = best_change(inputs, recipes, &tensors, &possible).unwrap_or(Change::None);
        Guess { tensors, possible, best }
    };
    kinds.into_values().map(guess).collect()
}

fn best_change(inputs: &GgufInputs, recipes: &[Recipe], tensors: &[usize], changes: &[Change]) -> Option<Change> {
    if changes.is_empty() {
        return None;
    }
    let is_matrix = inputs.gguf.entry(tensors[0]).shape.len() > 1;
    let worst = if is_matrix { 1.0 } else { WRONG_VECTOR };
    let mut totals = vec![0.0; changes.len()];
    for &tensor in tensors.iter().step_by(tensors.len().div_ceil(LAYERS_TRIED)) {
        let Some(stored) = inputs.stored_sketch(tensor) else {
            continue;
        };
        for (&change, total) in changes.iter().zip(&mut totals) {
            // Capped, so that all changes are equally bad for unrelated values, and the plainest that fits is kept.
            *total += match inputs.expected_sketch(tensor, &recipes[tensor].with_change(change)) {
                Some(source) => Sketch::errors(&source, &stored).map(|error| error.min(worst)).sum(),
                None => f64::INFINITY,
            };
        }
    }
    nearest(totals).map(|best| changes[best])
}
