//! Guessing what the converter does to a family that has no row.
//!
//! It does the same in every layer, so one change is chosen for each kind of tensor. A layer that was converted
//! differently from the others then fails.

use std::collections::HashMap;

use super::{
    inputs::Inputs,
    name::Name,
    recipe::{Change, Recipe, values_of},
    sample::Sample,
};
use crate::format::weights::Entry;

/// A kind's change is chosen from this many of its layers.
const LAYERS_TRIED: usize = 8;

/// What some family has done to such a tensor, the plainest first.
pub fn possible_changes(inputs: &Inputs, stored: &Entry, source: &Entry) -> Vec<Change> {
    if inputs.conventions.adds_one_to(&source.name) {
        return vec![Change::AddOne];
    }
    let name = Name::parse(&stored.name);
    let mut changes = vec![Change::None];
    changes.extend(inputs.permutation(&name.local, source));
    match (&source.shape[..], &stored.shape[..]) {
        (&[all, _], &[kept, _]) if kept < all && name.is_vocabulary() => changes.push(Change::FirstRows(kept)),
        // RoBERTa's positions start after its padding token.
        (&[all, _], &[kept, _]) if kept < all && name.local == "position_embd" => changes.push(Change::LastRows(kept)),
        ([_, _], _) => changes.push(Change::Transpose),
        _ => changes.push(Change::AddOne),
    }
    if let Some(heads) = inputs.query_heads().filter(|_| name.local == "attn_qkv") {
        let group_counts = [Some(heads), inputs.key_value_heads()].into_iter().flatten();
        for groups in group_counts.filter(|&groups| heads.is_multiple_of(groups)) {
            changes.push(Change::UngroupQkv { groups, queries_per_group: heads / groups });
        }
    }
    changes
}

pub fn guess_changes(inputs: &Inputs, recipes: &mut [Recipe]) {
    let mut kinds = HashMap::<_, Vec<_>>::new();
    for (tensor, stored) in inputs.gguf.entries().enumerate() {
        if !recipes[tensor].parts.is_empty() && recipes[tensor].change() == Change::None {
            kinds
                .entry((Name::parse(&stored.name).kind(), &stored.shape))
                .or_default()
                .push(tensor);
        }
    }
    for tensors in kinds.values() {
        let change = best_change(inputs, recipes, tensors);
        for &tensor in tensors {
            recipes[tensor] = recipes[tensor].with_change(change);
        }
    }
}

fn best_change(inputs: &Inputs, recipes: &[Recipe], tensors: &[usize]) -> Change {
    let first = tensors[0];
    let source = inputs.checkpoint.entry(recipes[first].parts[0].source);
    let changes = possible_changes(inputs, inputs.gguf.entry(first), source);
    let mut totals = vec![0.0; changes.len()];
    for &tensor in tensors.iter().step_by(tensors.len().div_ceil(LAYERS_TRIED)) {
        let Some(stored) = values_of(&inputs.gguf, tensor).map(|values| Sample::of(&values)) else {
            continue;
        };
        for (&change, total) in changes.iter().zip(&mut totals) {
            // Capped, so that all changes are equally bad for unrelated values, and the plainest that fits is kept.
            *total += match inputs.sample_for(tensor, &recipes[tensor].with_change(change)) {
                Some(source) => stored.errors_from(&source).iter().map(|error| error.min(1.0)).sum(),
                None => f64::INFINITY,
            };
        }
    }
    let best = changes.into_iter().zip(totals).min_by(|(_, a), (_, b)| a.total_cmp(b));
    best.map_or(Change::None, |(change, _)| change)
}
