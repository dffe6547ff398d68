//! A recipe for each node of a manifest: its own bytes if it has any, else its transform done again.

use std::{collections::HashMap, path::Path, sync::Arc};

use typed_index_collections::{TiVec, ti_vec};

use super::artifacts::{self, Found};
use crate::{
    engine::{
        task::{Cancelled, Progress},
        weights::{Piece, Values},
    },
    format::manifest::{Edge, Keyed, Node, Transform, in_order},
    graph::lineage::{Item, Lineage, Vertex},
    tensor::{Codec, DType, Distance, Tensor, value_count},
};

const MAX_DEPTH: usize = 64;
/// A pad can claim any size. A replayed node may have this many values, beside 16 for each byte of the files.
const MAX_UNBACKED_VALUES: u64 = 1 << 26;
/// Faults after which a node or edge still says how to get its values.
const HARMLESS: &str = "node-name-empty source-name-duplicate node-byte-digest node-logical-digest region-overlap edge-id-empty \
    edge-duplicate edge-revision edge-receipt edge-implementation-empty bake-operation-empty bake-parameters quantize-calibration \
    quantize-needs-roundtrip pad-empty edge-bytes-changed edge-values-changed ancestry executed-unused disposition-missing";

/// Our name for the bake of [`Values::interleaved`], before the number of rows in a head.
pub const INTERLEAVE_BAKE: &str = "interleave_head_halves:";

pub type Recipe = Result<Arc<Values>, Arc<str>>;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the values of `{node}` are not available: {why}")]
    NoValues { node: String, why: Arc<str> },
    #[error("the edge lacks an end")]
    LooseEdge,
    #[error("the edge's two sides differ in size")]
    SizesDiffer,
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub struct Replay<'a> {
    lineage: &'a Lineage,
    /// By artifact.
    pub(super) files: Vec<Option<Found>>,
    artifacts: HashMap<&'a str, usize>,
    /// The error says why a node has none.
    pub(super) recipes: TiVec<Vertex, Recipe>,
    /// The rule that makes a node or edge unusable.
    refused: HashMap<Vertex, &'static str>,
    max_values: u64,
}

impl<'a> Replay<'a> {
    pub fn plan(lineage: &'a Lineage, folder: &Path, progress: &Progress) -> Result<Self, Cancelled> {
        let (manifest, mut refused) = (lineage.manifest(), HashMap::new());
        for finding in lineage
            .findings
            .iter()
            .filter(|finding| !finding.path.as_ref().is_some_and(|path| path.starts_with("dispositions")))
        {
            if !HARMLESS
                .split(' ')
                .any(|rule| finding.rule.id.strip_prefix("manifest/") == Some(rule))
            {
                refused.extend(lineage.vertex_of(finding).map(|vertex| (vertex, finding.rule.id)));
            }
        }
        let files = artifacts::locate(manifest, folder, progress)?;
        let mut replay = Self {
            lineage,
            max_values: MAX_UNBACKED_VALUES
                + 16 * files.iter().flatten().map(|found| found.file.len() as u64).max().unwrap_or(0),
            files,
            artifacts: manifest
                .artifacts
                .iter()
                .enumerate()
                .rev()
                .map(|(index, artifact)| (artifact.key(), index))
                .collect(),
            recipes: ti_vec![Err("it lies on a cycle".into()); manifest.nodes.len()],
            refused,
        };
        for (vertex, node) in lineage.order().filter_map(|vertex| Some((vertex, lineage.node(vertex)?))) {
            replay.recipes[vertex] = match replay.refused.get(&vertex) {
                Some(rule) => Err(format!("`{}` is refused by {rule}", node.node_id).into()),
                None if node.artifact_region.is_some() => replay.read(node),
                None => replay.redo(vertex),
            };
        }
        Ok(replay)
    }

    /// The artifact that holds the node's bytes.
    pub(super) fn artifact_of(&self, node: &Node) -> Option<usize> {
        self.artifacts.get(&*node.artifact_region.as_ref()?.artifact_id).copied()
    }

    fn read(&self, node: &Node) -> Recipe {
        let (Some(region), Some(codec), Some(count)) =
            (&node.artifact_region, node.codec.layout(), value_count(&node.shape))
        else {
            return Err("it has no bytes of its own".into());
        };
        match self.artifact_of(node).and_then(|artifact| self.files[artifact].as_ref()) {
            None => Err(format!("`{}` was not found", region.artifact_id).into()),
            Some(found) if region.byte_offset + region.byte_len > found.file.len() as u64 => {
                Err(format!("{} ends before the bytes of `{}` do", found.path.display(), node.node_id).into())
            }
            Some(found) => Ok(Values::stored(&found.file, region.byte_offset, codec, count)),
        }
    }

    pub(super) fn producer(&self, node: Vertex) -> Option<(Vertex, &'a Edge<'a>)> {
        let vertex = self.lineage.parents(node).next()?;
        if let Item::Edge(edge) = self.lineage.item(vertex) {
            Some((vertex, edge))
        } else {
            None
        }
    }

    /// The node's values as its edge makes them from its inputs.
    pub(super) fn redo(&self, vertex: Vertex) -> Recipe {
        let (nodes, (edge_vertex, edge)) = (self.lineage.nodes(), self.producer(vertex).ok_or("no edge makes it")?);
        if let Some(rule) = self.refused.get(&edge_vertex) {
            return Err(format!("the edge `{}` is refused by {rule}", edge.edge_id).into());
        }
        let mut inputs = Vec::new();
        for input in in_order(&edge.inputs)
            .into_iter()
            .filter_map(|port| self.lineage.find_node(&port.node_id))
        {
            inputs.push((&nodes[input], self.recipes[input].clone()?));
        }
        let (node, (input, values)) = (&nodes[vertex], inputs.first().ok_or("its edge has no input")?);
        let len = value_count(&node.shape)
            .filter(|&count| count <= self.max_values)
            .ok_or("it is far larger than the files that it comes from")? as usize;
        let from_axis = |node: &Node, axis: u32| node.shape[axis as usize..].iter().product::<u64>() as usize;
        let whole = |values: &Arc<Values>, len| Piece {
            source: Some(values.clone()),
            start: 0,
            len,
            stride: len,
        };
        let values = match (&edge.operation, node.codec.layout().ok_or("its codec is unknown")?) {
            (Transform::GgufQuantize { .. }, _) => {
                return Err("quantising depends on the encoder, so it cannot be replayed".into());
            }
            (Transform::Transpose { .. } | Transform::ZeroPad { .. }, Codec::Blocks(_)) => {
                return Err(format!(
                    "`{}` is a {} of a block type, which cannot be replayed",
                    edge.edge_id,
                    edge.operation.kind()
                )
                .into());
            }
            (Transform::ArchitectureBake { operation, .. }, _)
                if let Some(head_rows) = operation.strip_prefix(INTERLEAVE_BAKE) =>
            {
                let interleaved = head_rows
                    .parse()
                    .ok()
                    .and_then(|head_rows| values.interleaved(input.shape[0] as usize, head_rows));
                interleaved.ok_or("its bake's heads do not fit its rows")?
            }
            (Transform::ArchitectureBake { operation, .. }, _) if operation.contains("exp") => {
                values.each(|value| -value.exp())
            }
            (Transform::ArchitectureBake { .. }, _) => values.each(|value| value + 1.0),
            (Transform::F16Roundtrip, _) => values.rounded(DType::F16),
            (Transform::GgufDenseStore { .. }, Codec::Dense(dtype)) => values.rounded(dtype),
            (Transform::Qwen35LoadQ4Amax7V1, _) => values.requantized(),
            (&Transform::Concatenate { axis }, _) => {
                Values::pieces(len, inputs.iter().map(|(input, values)| whole(values, from_axis(input, axis))))
            }
            (&Transform::ZeroPad { axis, before, after }, _) => {
                let zeros = |slices: u64| Piece {
                    source: None,
                    start: 0,
                    len: slices as usize * from_axis(input, axis + 1),
                    stride: 0,
                };
                Values::pieces(len, [zeros(before), whole(values, from_axis(input, axis)), zeros(after)])
            }
            (&Transform::SplitInterleavedQGate { head_dim, hidden_size, .. }, _) => {
                let (head, is_gate) = (
                    head_dim as usize * hidden_size as usize,
                    edge.outputs
                        .iter()
                        .any(|port| port.node_id == node.node_id && &*port.role == "gate"),
                );
                Values::pieces(
                    len,
                    [Piece {
                        start: if is_gate { head } else { 0 },
                        stride: 2 * head,
                        ..whole(values, head)
                    }],
                )
            }
            (Transform::Transpose { permutation }, _) => values.transposed(
                input.shape.iter().map(|&extent| extent as usize).collect(),
                permutation.iter().map(|&axis| axis as usize).collect(),
            ),
            _ => values.clone(),
        };
        if values.depth > MAX_DEPTH {
            Err(format!("it is more than {MAX_DEPTH} changes away from stored bytes").into())
        } else {
            Ok(values)
        }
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
        let is_replayed = |vertex| lineage.node(vertex).is_none_or(|node| node.artifact_region.is_none());
        let ancestors = lineage.reach([node], |vertex| lineage.parents(vertex).filter(move |_| is_replayed(vertex)));
        ancestors.into_iter().any(|vertex| {
            matches!(
                lineage.item(vertex),
                Item::Edge(Edge { operation: Transform::ArchitectureBake { .. }, .. })
            )
        })
    }

    pub fn tensor(&self, node: Vertex) -> Result<Tensor, ReplayError> {
        Ok(self.values(node)?.to_tensor(&self.lineage.nodes()[node].shape))
    }

    /// How far an edge's one output lies from its one input.
    pub fn error_of(&self, edge: Vertex, progress: &Progress) -> Result<Distance, ReplayError> {
        let ends = self
            .lineage
            .parents(edge)
            .next()
            .zip(self.lineage.children(edge).next())
            .ok_or(ReplayError::LooseEdge)?;
        let (input, output) = (self.values(ends.0)?, self.values(ends.1)?);
        if input.len != output.len {
            return Err(ReplayError::SizesDiffer);
        }
        Ok(output.distance_from(input, progress)?)
    }
}
