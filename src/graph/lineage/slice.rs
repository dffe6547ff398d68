//! One source's part of the lineage, and the digests of slices and bundles.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::{Item, Lineage, Vertex};
use crate::{
    format::manifest::{Binding, Edge, Node, Regime, Stage, digest_of, in_order},
    tensor::Digest,
};

#[derive(Serialize)]
pub struct Slice<'a> {
    pub execution_manifest_sha256: String,
    pub source_tensor_name: &'a str,
    pub nodes: Vec<&'a Node<'a>>,
    pub transforms: Vec<&'a Edge<'a>>,
    pub operations: Vec<&'a Binding<'a>>,
    pub slice_sha256: String,
}

impl Lineage {
    /// The vertices that can be reached from these, themselves included, in the order in which they are met.
    pub fn reach<I: Iterator<Item = Vertex>>(
        &self,
        from: impl IntoIterator<Item = Vertex>,
        next: impl Fn(Vertex) -> I,
    ) -> Vec<Vertex> {
        let mut seen = HashSet::new();
        let mut reached: Vec<_> = from.into_iter().filter(|&vertex| seen.insert(vertex)).collect();
        let mut done = 0;
        while let Some(&vertex) = reached.get(done) {
            reached.extend(next(vertex).filter(|&vertex| seen.insert(vertex)));
            done += 1;
        }
        reached
    }

    /// The descendants, all that they come from, and the other outputs of the edges on the way.
    /// In an accepted manifest the bindings that a source reaches are just those that list its name.
    pub fn slice_vertices(&self, from: Vertex) -> Vec<Vertex> {
        let descendants = self.reach([from], |vertex| self.children(vertex));
        let mut vertices = self.reach(descendants, |vertex| self.parents(vertex));
        let edges = vertices.iter().filter(|&&vertex| self.node(vertex).is_none());
        let siblings: Vec<_> = edges.flat_map(|&edge| self.children(edge)).collect();
        vertices.extend(siblings);
        vertices.sort_unstable();
        vertices.dedup();
        vertices
    }

    pub fn slice(&self, source: Vertex) -> Slice<'_> {
        let mut nodes = Vec::new();
        let mut transforms = Vec::new();
        let mut operations = Vec::new();
        for vertex in self.slice_vertices(source) {
            match self.item(vertex) {
                Item::Node(node) => nodes.push(node),
                Item::Edge(edge) => transforms.push(edge),
                Item::Binding(binding) => operations.push(binding),
            }
        }
        let slice = Slice {
            execution_manifest_sha256: self.seal.to_string(),
            source_tensor_name: &self.nodes()[source].semantic_name,
            nodes: in_order(nodes),
            transforms: in_order(transforms),
            operations: in_order(operations),
            slice_sha256: String::new(),
        };
        Slice {
            slice_sha256: digest_of(&slice).to_string(),
            ..slice
        }
    }

    /// By operation, with no regime for its capability bundle.
    pub fn bundles(&self) -> BTreeMap<(&str, Option<Regime>), Digest> {
        let mut bundles = BTreeMap::<_, Vec<_>>::new();
        for binding in in_order(&self.manifest().operations) {
            for regime in [None, Some(binding.workload_regime)] {
                bundles.entry((&*binding.operation_id, regime)).or_default().push(binding);
            }
        }
        bundles.into_iter().map(|(key, bindings)| (key, digest_of(&bindings))).collect()
    }

    /// Of the stored nodes with these ids, each counted once; of all if there are none.
    pub fn stored_payload_bytes(&self, ids: &[String]) -> Result<u64, PayloadError> {
        let nodes = self.nodes();
        let stored = |id: &String| match self.find_node(id) {
            Some(node) if nodes[node].stage == Stage::Stored => Ok(node),
            Some(node) => Err(PayloadError::NotStored { id: id.clone(), stage: nodes[node].stage }),
            None => Err(PayloadError::NoNode(id.clone())),
        };
        let chosen = ids.iter().map(stored).collect::<Result<HashSet<_>, _>>()?;
        let is_counted = |node: &Vertex| self.is_at(*node, Stage::Stored) && (ids.is_empty() || chosen.contains(node));
        let mut sizes = nodes.keys().filter(is_counted).map(|node| nodes[node].byte_len);
        sizes.try_fold(0, u64::checked_add).ok_or(PayloadError::Overflow)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("there is no node `{0}`")]
    NoNode(String),
    #[error("the node `{id}` is {stage}, not stored")]
    NotStored { id: String, stage: Stage },
    #[error("the stored bytes add up to more than 2^64")]
    Overflow,
}
