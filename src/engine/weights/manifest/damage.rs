//! What a node of a manifest can be blamed for, and the finding that says so.

use crate::{
    engine::weights::rules::{
        BYTES_HEADER_DIFFERS, BYTES_REGION_DIFFERS, BYTES_REPLAY_DIFFERS, BYTES_SQUEEZE_HASH, BYTES_VALUES_DIFFER,
    },
    finding::{Finding, Rule},
    format::manifest::{Edge, Node, Transform},
    graph::lineage::Vertex,
    tensor::Digest,
};

/// A `place` is where the node's bytes lie, in words. `bytes` and `logical` are the digests that were found.
pub enum Damage<'a> {
    Header { place: String, why: String },
    Region { place: String, bytes: Digest },
    Replay { edge: Option<&'a Edge<'a>>, bytes: Digest },
    Values { logical: String },
    SqueezeHash { logical: String },
}

impl Damage<'_> {
    pub fn finding(self, vertex: Vertex, node: &Node) -> Finding {
        let message = format!("the node `{}` {}", node.node_id, self.describe(node));
        let mut finding = Finding::error(self.rule(), message).about(&*node.node_id);
        if let Self::SqueezeHash { .. } = self {
            finding = finding.lowered();
        }
        let (field, sides) = match self {
            Self::Header { .. } => ("artifact_region", None),
            Self::Region { bytes, .. } | Self::Replay { bytes, .. } => {
                ("byte_sha256", Some((node.byte_sha256.to_string(), bytes.to_string())))
            }
            Self::Values { logical } | Self::SqueezeHash { logical } => {
                ("logical_f32_sha256", Some((node.logical_f32_sha256.to_string(), logical)))
            }
        };
        finding.path = Some(format!("nodes[{}].{field}", vertex.index()));
        finding.sides = sides;
        finding
    }

    fn rule(&self) -> &'static Rule {
        match self {
            Self::Header { .. } => &BYTES_HEADER_DIFFERS,
            Self::Region { .. } => &BYTES_REGION_DIFFERS,
            Self::Replay { .. } => &BYTES_REPLAY_DIFFERS,
            Self::Values { .. } => &BYTES_VALUES_DIFFER,
            Self::SqueezeHash { .. } => &BYTES_SQUEEZE_HASH,
        }
    }

    /// Completes a sentence about the node.
    fn describe(&self, node: &Node) -> String {
        match self {
            Self::Header { place, why } => format!("is {} in {place}, but {why}", node.type_text()),
            Self::Region { place, .. } => format!("is damaged: the {place} do not have its digest"),
            Self::Replay { edge, .. } => {
                let (id, kind) = edge.map_or(("", ""), |edge| (&*edge.edge_id, edge.operation.kind()));
                let caveat = match edge.map(|edge| &edge.operation) {
                    Some(Transform::Transpose { .. } | Transform::ZeroPad { .. } | Transform::Concatenate { .. }) => {
                        "; hf2q defines only its shapes, so this may be another convention"
                    }
                    _ => "",
                };
                format!("is not what its edge `{id}`, a `{kind}`, makes of its verified inputs{caveat}")
            }
            Self::Values { .. } => {
                format!("has the right bytes, but as {} they do not have its logical hash", node.type_text())
            }
            Self::SqueezeHash { .. } => {
                "has true bytes, but the logical hash of the other side of a squeeze, as hf2q demands".into()
            }
        }
    }
}
