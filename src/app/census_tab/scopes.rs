//! Arranging a graph's nodes as a tree, by the scopes in their names.

use std::collections::HashMap;

use crate::{
    app::tree::Tree,
    graph::operators::{NodeId, Operators},
};

/// In a graph with more nodes, a long stretch of nodes that belong to no layer is folded into one row.
const SMALL_GRAPH: usize = 200;
const LONG_STRETCH: usize = 8;
const FEW_CONSTANTS: usize = 2;
const MAX_SCOPES: usize = 32;

type Labelled = (String, NodeId);

pub fn tree_of(graph: &Operators, keeps: impl Fn(NodeId) -> bool) -> Tree<NodeId> {
    let kept = graph.order.iter().copied().filter(|&node| keeps(node));
    let mut labels: Vec<_> = kept.map(|node| (graph.qualified_label(node), node)).collect();
    gather_constants(graph, &mut labels);
    let mut labels = grouped_by_scope(&labels);
    if labels.len() > SMALL_GRAPH {
        fold_loose_nodes(&mut labels);
    }
    let names: Vec<_> = labels.iter().map(|(label, node)| (&**label, *node)).collect();
    Tree::new(&names, '/')
}

/// Up to and including the last slash.
fn scope(label: &str) -> &str {
    label.rfind('/').map_or("", |end| &label[..=end])
}

/// Puts the `Constant` nodes of each scope that has several in a folder, after the nodes that compute.
fn gather_constants(graph: &Operators, labels: &mut [Labelled]) {
    let is_constant = |node: NodeId| graph.proto(node).is("Constant");
    let mut counts = HashMap::<_, usize>::new();
    for (label, _) in labels.iter().filter(|(_, node)| is_constant(*node)) {
        *counts.entry(scope(label).to_owned()).or_default() += 1;
    }
    let is_gathered = |(label, node): &Labelled| is_constant(*node) && counts[scope(label)] > FEW_CONSTANTS;
    labels.sort_by_cached_key(is_gathered);
    for (label, _) in labels.iter_mut().filter(|labelled| is_gathered(labelled)) {
        label.insert_str(scope(label).len(), "(constants)/");
    }
}

/// A scope stands where its first node does, and holds its nodes in their order.
fn grouped_by_scope(labels: &[Labelled]) -> Vec<Labelled> {
    let mut firsts = HashMap::new();
    let mut keyed = Vec::new();
    for (at, (label, node)) in labels.iter().enumerate() {
        let label = label.strip_prefix('/').unwrap_or(label);
        let scopes = label.match_indices('/').take(MAX_SCOPES).map(|(end, _)| &label[..end]);
        let key: Vec<_> = scopes.map(|scope| *firsts.entry(scope).or_insert(at)).chain([at]).collect();
        keyed.push((key, (label.to_owned(), *node)));
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, labelled)| labelled).collect()
}

/// Exporters leave the arithmetic of masks and shapes outside any layer, where it would push the layers off the screen.
fn fold_loose_nodes(labels: &mut [Labelled]) {
    let stretches: Vec<_> = labels.chunk_by_mut(|(a, _), (b, _)| scope(a) == scope(b)).collect();
    let scopes: Vec<_> = stretches.iter().map(|stretch| scope(&stretch[0].0).to_owned()).collect();
    for (index, stretch) in stretches.into_iter().enumerate() {
        let own = &scopes[index];
        let is_inner = |at: usize| scopes.get(at).is_some_and(|other| other.starts_with(own));
        let is_beside_layer = index.checked_sub(1).is_some_and(is_inner) || is_inner(index + 1);
        if is_beside_layer && stretch.len() >= LONG_STRETCH {
            for (label, _) in stretch {
                label.insert_str(own.len(), "(other nodes)/");
            }
        }
    }
}
