//! Whether each folded norm is in the layer that it belongs to, and is applied exactly once.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
};

use super::{
    folds::{self, affinity},
    mistake::Mistake,
    names,
    outcome::{Doubt, Judged},
    recipe::Fold,
    roles::Role,
};
use crate::{
    engine::diagnose::trace::SourceId,
    graph::operators::{NodeId, ValueId},
};

/// A weight with another layer folded in.
struct Folded {
    index: usize,
    weight: SourceId,
    fold: Fold,
}

impl Judged<'_> {
    pub(super) fn check_folds(&mut self) {
        let mut folded = Vec::new();
        let mut applied = HashSet::new();
        for (index, recipe) in self.sound() {
            match (recipe.fold, recipe.anchor()) {
                (Some(fold), Some(weight)) if self.uses[index].role().is_matrix() => {
                    folded.push(Folded { index, weight, fold })
                }
                (None, Some(source)) if !self.matches[index].is_neutral => {
                    _ = applied.insert((self.body(index), source))
                }
                _ => {}
            }
        }
        let folds_by_node: HashMap<_, _> =
            folded.iter().map(|one| (self.uses[one.index].route.node, one.fold)).collect();
        for one in &folded {
            let norm = one.fold.source();
            // Untrained norms are all alike, so we cannot tell which of them this is.
            if self.sources.has_twin(norm) {
                continue;
            }
            let path = self.sources[norm].path.to_owned();
            let named = self.named_norms(one);
            if applied.contains(&(self.body(one.index), norm)) {
                self.fail(one.index, Mistake::AppliedTwice(path));
            } else if self.is_read_unfolded(one, &folds_by_node) {
                self.fail(one.index, Mistake::FoldedInPart(path));
            } else if !named.is_empty() {
                if !named.contains(&norm) {
                    self.fail(one.index, Mistake::ForeignFold(path));
                }
            } else {
                match folded.iter().filter_map(|other| self.wish_to_swap(one, other)).max() {
                    Some(Ordering::Greater) => self.fail(one.index, Mistake::ForeignFold(path)),
                    Some(Ordering::Equal) => self.matches[one.index].doubt = Some(Doubt::Fold),
                    Some(Ordering::Less) | None => {}
                }
            }
        }
    }

    /// How the other's norm compares with its own by the checkpoint's names, for the less willing of the two layers.
    /// `None` if their norms could not be swapped.
    fn wish_to_swap(&self, one: &Folded, other: &Folded) -> Option<Ordering> {
        let wish = |layer: &Folded, fold| {
            affinity(self.sources, layer.weight, fold).cmp(&affinity(self.sources, layer.weight, layer.fold))
        };
        let [own, others] = [one, other].map(|layer| &self.sources[layer.fold.source()]);
        let is_rival = own.path != others.path && own.len() == others.len() && own.name.leaf == others.name.leaf;
        is_rival.then(|| wish(one, other.fold).min(wish(other, one.fold)))
    }

    /// The activations that a linear layer reads, before any cast or quantising.
    fn activations(&self, index: usize) -> Option<ValueId> {
        let applied = &self.uses[index];
        let other_side = if applied.route.position == 0 { 1 } else { 0 };
        let mut value = self.graph.nodes[applied.route.node].input(other_side)?;
        while let Some(node) = self.graph.producer(value).filter(|&node| self.only_converts(node)) {
            value = self.graph.nodes[node].input(0)?;
        }
        Some(value)
    }

    fn only_converts(&self, node: NodeId) -> bool {
        let op = self.graph.proto(node).op_type();
        matches!(op, "Cast" | "Identity" | "QuantizeLinear" | "DequantizeLinear" | "DynamicQuantizeLinear")
    }

    /// The norms that a node's name puts at this layer.
    fn named_norms(&self, one: &Folded) -> Vec<SourceId> {
        let scope = match one.fold {
            // The dynamo exporter names the merged node after the BatchNorm.
            Fold::BatchNorm { .. } => self.matches[one.index].scope.clone(),
            Fold::Norm { .. } => {
                let before = self.activations(one.index).and_then(|value| self.graph.producer(value));
                before.map_or_else(Vec::new, |node| names::scope_of(self.graph, node))
            }
        };
        if scope.is_empty() {
            return Vec::new();
        }
        let leaf = &self.sources[one.fold.source()].name.leaf;
        let mut named = self.sources.in_module(&scope, |source| source.name.leaf == *leaf);
        named.retain(|&id| leaf != "weight" || folds::is_norm_gain(self.sources, id));
        named
    }

    /// A norm's gain can only be folded into all that read its output, or into none.
    fn is_read_unfolded(&self, one: &Folded, folds_by_node: &HashMap<NodeId, Fold>) -> bool {
        let (Fold::Norm { .. }, Some(activations)) = (one.fold, self.activations(one.index)) else {
            return false;
        };
        let readers = &self.graph.values[activations].readers;
        let is_residual = readers.iter().any(|&reader| self.graph.proto(reader).is("Add"));
        let mut layers = (0..self.uses.len()).filter(|&index| self.uses[index].role() == Role::Linear);
        is_residual
            || layers.any(|index| {
                let is_sibling = self.matches[index].outcome.is_pass() && self.activations(index) == Some(activations);
                is_sibling && folds_by_node.get(&self.uses[index].route.node) != Some(&one.fold)
            })
    }
}
