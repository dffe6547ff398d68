//! Artifacts, nodes and their regions.

use std::collections::HashMap;

use super::{
    ARTIFACTS, Judge, NODES,
    catalogue::nodes::{
        ARTIFACT_BYTE_LEN, ARTIFACT_DIGEST, ARTIFACT_DUPLICATE, ARTIFACT_ID_EMPTY, ARTIFACT_ROLE_EMPTY,
        NODE_BLOCK_WIDTH, NODE_BYTE_DIGEST, NODE_BYTE_LEN, NODE_CODEC_MLX, NODE_DUPLICATE, NODE_GGML_TYPE,
        NODE_ID_EMPTY, NODE_LAYOUT, NODE_LOGICAL_DIGEST, NODE_NAME_EMPTY, NODE_SHAPE_EMPTY, NODE_SHAPE_ZERO,
        NODE_SIZE_OVERFLOW, REGION_BOUNDS, REGION_FORBIDDEN, REGION_LENGTH, REGION_MISSING, REGION_OVERFLOW,
        REGION_OVERLAP, REGION_UNKNOWN_ARTIFACT, SOURCE_NAME_DUPLICATE,
    },
    entries, repeats,
};
use crate::{
    format::manifest::{Codec, Node, Stage},
    graph::lineage::{Vertex, first_by_key},
    tensor::dims,
};

const LAYOUT: &str = "row-major-outermost-first-v1";

/// The bytes of an artifact that a node claims.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    artifact: usize,
    start: u64,
    end: u64,
    node: Vertex,
}

impl Judge<'_> {
    pub(super) fn artifacts_and_nodes(&mut self) {
        let manifest = self.manifest;
        self.identities(&ARTIFACT_ID_EMPTY, &ARTIFACT_DUPLICATE, &ARTIFACTS, &manifest.artifacts);
        for (about, artifact) in entries(&ARTIFACTS, &manifest.artifacts) {
            let mut judge = self.at(about);
            judge.filled(&ARTIFACT_ROLE_EMPTY, "role", &artifact.role);
            if artifact.byte_len == 0 {
                judge.expect(&ARTIFACT_BYTE_LEN, "byte_len", "the size of its file", 0);
            }
            judge.digest(&ARTIFACT_DIGEST, "sha256", &artifact.sha256);
        }
        self.identities(&NODE_ID_EMPTY, &NODE_DUPLICATE, &NODES, &manifest.nodes);
        let nodes = self.lineage.nodes();
        let sources: Vec<_> = self.lineage.sources().collect();
        for index in repeats(sources.iter().map(|&source| &*nodes[source].semantic_name)) {
            let source = sources[index];
            let what = format!("has the name of an earlier source, `{}`", nodes[source].semantic_name);
            self.at_node(source).refuse(&SOURCE_NAME_DUPLICATE, "semantic_name", what);
        }
        let artifacts = first_by_key(&manifest.artifacts);
        let mut claims = Vec::new();
        for (about, node) in entries(&NODES, &manifest.nodes) {
            self.at(about).node(node);
            claims.extend(self.at(about).region(node, &artifacts));
        }
        self.overlaps(claims);
    }

    fn node(&mut self, node: &Node) {
        self.filled(&NODE_NAME_EMPTY, "semantic_name", &node.semantic_name);
        self.equal(&NODE_LAYOUT, "layout", LAYOUT, &node.layout);
        let has_elements = !node.shape.is_empty() && !node.shape.contains(&0);
        if node.shape.is_empty() {
            self.expect(&NODE_SHAPE_EMPTY, "shape", "at least one axis", dims(&node.shape));
        } else if !has_elements {
            self.expect(&NODE_SHAPE_ZERO, "shape", "no axis of size 0", dims(&node.shape));
        }
        match (&node.codec, node.codec.layout()) {
            (Codec::Ggml { wire_type_id, type_name }, None) => {
                let found = format!("{wire_type_id} and {type_name}");
                self.expect(&NODE_GGML_TYPE, "codec", "an id and name that are a pair of the schema", found);
            }
            (_, None) => _ = self.expect(&NODE_CODEC_MLX, "codec", "`dense` or `ggml`", "mlx_affine"),
            _ if !has_elements => {}
            (_, Some(codec)) if !codec.fits(&node.shape) => {
                let wanted =
                    format!("a last axis that is a multiple of {}, the size of a {codec} block", codec.block_values());
                self.expect(&NODE_BLOCK_WIDTH, "shape", wanted, dims(&node.shape));
            }
            (_, Some(codec)) => match codec.byte_len(&node.shape) {
                None => {
                    let wanted = "fewer than 2^64 elements and bytes";
                    self.expect(&NODE_SIZE_OVERFLOW, "shape", wanted, dims(&node.shape));
                }
                Some(size) if size != node.byte_len => {
                    self.expect(&NODE_BYTE_LEN, "byte_len", size, node.byte_len).finding.help =
                        Some(format!("that is the size of {}", node.type_text()));
                }
                Some(_) => {}
            },
        }
        self.digest(&NODE_BYTE_DIGEST, "byte_sha256", &node.byte_sha256);
        self.digest(&NODE_LOGICAL_DIGEST, "logical_f32_sha256", &node.logical_f32_sha256);
    }

    /// Gives the bytes that it claims, if they can be compared with other regions.
    fn region(&mut self, node: &Node, artifacts: &HashMap<&str, usize>) -> Option<Claim> {
        let is_in_a_file = matches!(node.stage, Stage::Source | Stage::Stored);
        if is_in_a_file && node.artifact_region.is_none() {
            let what = format!("is {}, so it needs an `artifact_region`", node.stage);
            self.refuse(&REGION_MISSING, "artifact_region", what);
        }
        if !is_in_a_file && node.artifact_region.is_some() {
            let what = format!("is {}, so it cannot have an `artifact_region`", node.stage);
            self.refuse(&REGION_FORBIDDEN, "artifact_region", what);
        }
        let region = node.artifact_region.as_ref()?;
        if region.byte_len != node.byte_len {
            let wanted = format!("the node's, {}", node.byte_len);
            self.expect(&REGION_LENGTH, "artifact_region.byte_len", wanted, region.byte_len);
        }
        let name = &region.artifact_id;
        let start = region.byte_offset;
        let artifact = artifacts.get(&**name).copied();
        let end = start.checked_add(region.byte_len);
        if artifact.is_none() {
            let what = format!("lies in `{name}`, and there is no such artifact");
            self.refuse(&REGION_UNKNOWN_ARTIFACT, "artifact_region.artifact_id", what)
                .absent_id = Some(format!("artifact {name}"));
        }
        if end.is_none() {
            let what = format!("has {} bytes from offset {start}, which ends past 2^64", region.byte_len);
            self.refuse(&REGION_OVERFLOW, "artifact_region", what);
        }
        let (artifact, end) = artifact.zip(end)?;
        let size = self.manifest.artifacts[artifact].byte_len;
        if end > size {
            let what = format!("ends at byte {end}, but `{name}` has {size} bytes");
            let fault = self.refuse(&REGION_BOUNDS, "artifact_region", what);
            fault.finding.sides = Some((format!("at most {size}"), end.to_string()));
        }
        let node = Vertex::new(self.about.index);
        (end > start).then_some(Claim { artifact, start, end, node })
    }

    /// Each region is compared with the earlier one that reaches furthest, so it has one finding at most.
    fn overlaps(&mut self, mut claims: Vec<Claim>) {
        claims.sort_unstable();
        for of_artifact in claims.chunk_by(|a, b| a.artifact == b.artifact) {
            let mut furthest = of_artifact[0];
            let file = &self.manifest.artifacts[furthest.artifact].artifact_id;
            for &claim in &of_artifact[1..] {
                if claim.start < furthest.end {
                    let last = furthest.end.min(claim.end) - 1;
                    let other = &self.lineage.nodes()[furthest.node].node_id;
                    let what = format!("shares bytes {} to {last} of `{file}` with the node `{other}`", claim.start);
                    self.at_node(claim.node).refuse(&REGION_OVERLAP, "artifact_region", what);
                }
                furthest = std::cmp::max_by_key(furthest, claim, |claim| (claim.end, claim.node));
            }
        }
    }
}
