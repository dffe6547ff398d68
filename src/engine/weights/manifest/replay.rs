//! A recipe for each node of a manifest: its own bytes if it has any, else its transform done again.

use std::{collections::HashMap, path::Path, sync::Arc};

use typed_index_collections::{TiVec, ti_vec};

use super::{
    artifacts::{self, Found},
    error::{ReplayError, Unavailable},
    transform::{self, Input},
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::Values,
    },
    finding::Rule,
    format::manifest::{Edge, Keyed, Node, Transform, in_order},
    graph::lineage::{Item, Lineage, Vertex},
    tensor::{Distance, Tensor, value_count},
};

const MAX_DEPTH: usize = 64;
/// A pad can claim any size. A replayed node may have this many values, beside those that the largest file allows.
const MAX_UNBACKED_VALUES: u64 = 1 << 26;
const MAX_VALUES_PER_BYTE: u64 = 16;

type Recipe = Result<Arc<Values>, Arc<Unavailable>>;

pub struct Replay<'a> {
    lineage: &'a Lineage,
    /// By artifact.
    pub(super) files: Vec<Option<Found>>,
    /// The first artifact with each id.
    artifacts: HashMap<&'a str, usize>,
    pub(super) recipes: TiVec<Vertex, Recipe>,
    /// The nodes and edges that no longer say how to get their values, each with the rule that it breaks.
    unusable: HashMap<Vertex, &'static Rule>,
    max_values: u64,
}

impl<'a> Replay<'a> {
    pub fn plan(lineage: &'a Lineage, folder: &Path, progress: &Progress) -> Result<Self, Cancelled> {
        let manifest = lineage.manifest();
        let files = artifacts::locate(manifest, folder, progress)?;
        let largest_file = files.iter().flatten().map(|found| found.file.len() as u64).max().unwrap_or(0);
        let last_to_first = manifest.artifacts.iter().enumerate().rev();
        let mut replay = Self {
            lineage,
            files,
            artifacts: last_to_first.map(|(index, artifact)| (artifact.key(), index)).collect(),
            recipes: ti_vec![Err(Unavailable::OnCycle.into()); manifest.nodes.len()],
            unusable: lineage.unusable(),
            max_values: MAX_UNBACKED_VALUES + MAX_VALUES_PER_BYTE * largest_file,
        };
        for vertex in lineage.order() {
            let Some(node) = lineage.node(vertex) else { continue };
            replay.recipes[vertex] = match replay.unusable.get(&vertex) {
                Some(rule) => Err(Unavailable::RefusedNode { node: node.node_id.to_string(), rule }.into()),
                None if node.artifact_region.is_some() => replay.read(node).map_err(Arc::new),
                None => replay.redo(vertex),
            };
        }
        Ok(replay)
    }

    /// The artifact that holds the node's bytes.
    pub(super) fn artifact_of(&self, node: &Node) -> Option<usize> {
        self.artifacts.get(&*node.artifact_region.as_ref()?.artifact_id).copied()
    }

    pub(super) fn file_of(&self, node: &Node) -> Option<&Found> {
        self.files[self.artifact_of(node)?].as_ref()
    }

    fn read(&self, node: &Node) -> Result<Arc<Values>, Unavailable> {
        let region = node.artifact_region.as_ref().ok_or(Unavailable::NoBytes)?;
        let codec = node.codec.layout().ok_or(Unavailable::NoBytes)?;
        let len = value_count(&node.shape).ok_or(Unavailable::NoBytes)?;
        let Some(Found { file, path, .. }) = self.file_of(node) else {
            return Err(Unavailable::NoFile { artifact: region.artifact_id.to_string() });
        };
        if region.byte_offset + region.byte_len > file.len() as u64 {
            return Err(Unavailable::ShortFile { file: path.clone(), node: node.node_id.to_string() });
        }
        Ok(Values::in_file(file, region.byte_offset, codec, len))
    }

    fn edge(&self, vertex: Vertex) -> Option<&'a Edge<'a>> {
        match self.lineage.item(vertex) {
            Item::Edge(edge) => Some(edge),
            Item::Node(_) | Item::Binding(_) => None,
        }
    }

    /// The edge that makes the node.
    pub(super) fn edge_to(&self, node: Vertex) -> Option<&'a Edge<'a>> {
        self.edge(self.lineage.parents(node).next()?)
    }

    /// The node's values as its edge makes them from its inputs.
    pub(super) fn redo(&self, vertex: Vertex) -> Recipe {
        let edge_vertex = self.lineage.parents(vertex).next().ok_or(Unavailable::NoEdge)?;
        let edge = self.edge(edge_vertex).ok_or(Unavailable::NoEdge)?;
        if let Some(rule) = self.unusable.get(&edge_vertex) {
            return Err(Unavailable::RefusedEdge { edge: edge.edge_id.to_string(), rule }.into());
        }
        let inputs = self.inputs_of(edge)?;
        let node = &self.lineage.nodes()[vertex];
        let len = value_count(&node.shape).filter(|&len| len <= self.max_values);
        let values = transform::apply(edge, &inputs, node, len.ok_or(Unavailable::TooLarge)? as usize)?;
        if values.depth > MAX_DEPTH {
            return Err(Unavailable::TooDeep { limit: MAX_DEPTH }.into());
        }
        Ok(values)
    }

    /// There is at least one.
    fn inputs_of(&self, edge: &Edge) -> Result<Vec<Input<'a>>, Arc<Unavailable>> {
        let mut inputs = Vec::new();
        for port in in_order(&edge.inputs) {
            if let Some(input) = self.lineage.find_node(&port.node_id) {
                inputs.push(Input {
                    node: &self.lineage.nodes()[input],
                    values: self.recipes[input].clone()?,
                });
            }
        }
        if inputs.is_empty() {
            return Err(Unavailable::NoInput.into());
        }
        Ok(inputs)
    }

    fn values(&self, node: Vertex) -> Result<&Arc<Values>, ReplayError> {
        self.recipes[node].as_ref().map_err(|why| ReplayError::NoValues {
            node: self.lineage.item(node).id().into(),
            why: why.clone(),
        })
    }

    /// Whether the node's values rest on a guess at a bake, with no stored bytes since.
    pub fn is_guessed(&self, node: Vertex) -> bool {
        let lineage = self.lineage;
        let replayed_from = |vertex| {
            let is_replayed = lineage.node(vertex).is_none_or(|node| node.artifact_region.is_none());
            is_replayed.then(|| lineage.parents(vertex)).into_iter().flatten()
        };
        let mut edges = lineage
            .reach([node], replayed_from)
            .into_iter()
            .filter_map(|vertex| self.edge(vertex));
        edges.any(|edge| matches!(edge.operation, Transform::ArchitectureBake { .. }))
    }

    pub fn tensor(&self, node: Vertex) -> Result<Tensor, ReplayError> {
        Ok(self.values(node)?.to_tensor(&self.lineage.nodes()[node].shape))
    }

    /// How far an edge's one output lies from its one input.
    pub fn error_of(&self, edge: Vertex, progress: &Progress) -> Result<Distance, ReplayError> {
        let input = self.lineage.parents(edge).next().ok_or(ReplayError::LooseEdge)?;
        let output = self.lineage.children(edge).next().ok_or(ReplayError::LooseEdge)?;
        let input = self.values(input)?;
        let output = self.values(output)?;
        if input.len != output.len {
            return Err(ReplayError::SizesDiffer);
        }
        Ok(Values::distance(input, output, progress)?)
    }
}
