//! What a node of a manifest can be blamed for, and the finding that says so.

use crate::{
    engine::weights::rules::{
        BYTES_HEADER_DIFFERS, BYTES_REGION_DIFFERS, BYTES_REPLAY_DIFFERS, BYTES_SQUEEZE_HASH, BYTES_VALUES_DIFFER,
    },
    finding::Finding,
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
        let in_field = |field: &str, rule, what: &str, sides| {
            let finding = Finding::error(rule, format!("the node `{}` {what}", node.node_id)).about(&*node.node_id);
            at_path(finding, format!("nodes[{}].{field}", vertex.index()), sides)
        };
        let of_bytes = |rule, what: &str, found: Digest| {
            in_field("byte_sha256", rule, what, Some((node.byte_sha256.to_string(), found.to_string())))
        };
        let of_values = |rule, what: &str, found| {
            in_field("logical_f32_sha256", rule, what, Some((node.logical_f32_sha256.to_string(), found)))
        };
        match self {
            Self::Header { place, why } => {
                let what = format!("is {} in {place}, but {why}", node.type_text());
                in_field("artifact_region", &BYTES_HEADER_DIFFERS, &what, None)
            }
            Self::Region { place, bytes } => {
                of_bytes(&BYTES_REGION_DIFFERS, &format!("is damaged: the {place} do not have its digest"), bytes)
            }
            Self::Replay { edge, bytes } => of_bytes(&BYTES_REPLAY_DIFFERS, &not_made_by(edge), bytes),
            Self::Values { logical } => {
                let what =
                    format!("has the right bytes, but as {} they do not have its logical hash", node.type_text());
                of_values(&BYTES_VALUES_DIFFER, &what, logical)
            }
            Self::SqueezeHash { logical } => {
                let what = "has true bytes, but the logical hash of the other side of a squeeze, as hf2q demands";
                of_values(&BYTES_SQUEEZE_HASH, what, logical).lowered()
            }
        }
    }
}

/// The finding, about this field of the manifest. `sides` are what the field says and what was found.
pub fn at_path(mut finding: Finding, path: String, sides: Option<(String, String)>) -> Finding {
    finding.path = Some(path);
    finding.sides = sides;
    finding
}

/// Completes a sentence about a node.
fn not_made_by(edge: Option<&Edge>) -> String {
    let (id, kind) = edge.map_or(("", ""), |edge| (&*edge.edge_id, edge.operation.kind()));
    let caveat = match edge.map(|edge| &edge.operation) {
        Some(Transform::Transpose { .. } | Transform::ZeroPad { .. } | Transform::Concatenate { .. }) => {
            "; hf2q defines only its shapes, so this may be another convention"
        }
        _ => "",
    };
    format!("is not what its edge `{id}`, a `{kind}`, makes of its verified inputs{caveat}")
}
