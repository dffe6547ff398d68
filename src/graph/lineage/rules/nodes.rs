//! Artifacts, nodes and their regions.

use std::collections::HashMap;

use super::{
    About, Judge,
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

impl Judge<'_> {
    pub(super) fn artifacts_and_nodes(&mut self) {
        let manifest = self.manifest;
        self.identities(&ARTIFACT_ID_EMPTY, &ARTIFACT_DUPLICATE, "artifacts", "artifact_id", &manifest.artifacts);
        for (about, artifact) in entries("artifacts", "artifact", &manifest.artifacts) {
            self.filled(&ARTIFACT_ROLE_EMPTY, about, "role", &artifact.role);
            if artifact.byte_len == 0 {
                self.expect(&ARTIFACT_BYTE_LEN, about, "byte_len", "the size of its file", 0);
            }
            self.digest(&ARTIFACT_DIGEST, about, "sha256", &artifact.sha256);
        }
        self.identities(&NODE_ID_EMPTY, &NODE_DUPLICATE, "nodes", "node_id", &manifest.nodes);
        let nodes = self.lineage.nodes();
        let sources: Vec<_> = self.lineage.sources().collect();
        for index in repeats(sources.iter().map(|&source| &*nodes[source].semantic_name)) {
            let (about, name) = (self.about_node(sources[index]), &nodes[sources[index]].semantic_name);
            self.refuse(
                &SOURCE_NAME_DUPLICATE,
                about,
                "semantic_name",
                format_args!("has the name of an earlier source, `{name}`"),
            );
        }
        let (artifacts, mut extents) = (first_by_key(&manifest.artifacts), Vec::new());
        for (about, node) in entries("nodes", "node", &manifest.nodes) {
            self.node(about, node);
            extents.extend(
                self.region(about, node, &artifacts)
                    .map(|(artifact, start, end)| (artifact, start, end, Vertex::new(about.index))),
            );
        }
        self.overlaps(extents);
    }

    fn node(&mut self, about: About, node: &Node) {
        self.filled(&NODE_NAME_EMPTY, about, "semantic_name", &node.semantic_name);
        if &*node.layout != LAYOUT {
            self.expect(&NODE_LAYOUT, about, "layout", LAYOUT, &node.layout);
        }
        let has_elements = !node.shape.is_empty() && !node.shape.contains(&0);
        if !has_elements {
            let (id, wanted) = if node.shape.is_empty() {
                (&NODE_SHAPE_EMPTY, "at least one axis")
            } else {
                (&NODE_SHAPE_ZERO, "no axis of size 0")
            };
            self.expect(id, about, "shape", wanted, dims(&node.shape));
        }
        match (&node.codec, node.codec.layout()) {
            (Codec::Ggml { wire_type_id, type_name }, None) => {
                self.expect(
                    &NODE_GGML_TYPE,
                    about,
                    "codec",
                    "an id and name that are a pair of the schema",
                    format_args!("{wire_type_id} and {type_name}"),
                );
            }
            (_, None) => _ = self.expect(&NODE_CODEC_MLX, about, "codec", "`dense` or `ggml`", "mlx_affine"),
            _ if !has_elements => {}
            (_, Some(codec)) if !codec.fits(&node.shape) => {
                let wanted =
                    format!("a last axis that is a multiple of {}, the size of a {codec} block", codec.block_values());
                self.expect(&NODE_BLOCK_WIDTH, about, "shape", wanted, dims(&node.shape));
            }
            (_, Some(codec)) => match codec.byte_len(&node.shape) {
                None => {
                    _ = self.expect(
                        &NODE_SIZE_OVERFLOW,
                        about,
                        "shape",
                        "fewer than 2^64 elements and bytes",
                        dims(&node.shape),
                    )
                }
                Some(size) if size != node.byte_len => {
                    self.expect(&NODE_BYTE_LEN, about, "byte_len", size, node.byte_len).finding.help =
                        Some(format!("that is the size of {}", node.type_text()));
                }
                Some(_) => {}
            },
        }
        self.digest(&NODE_BYTE_DIGEST, about, "byte_sha256", &node.byte_sha256);
        self.digest(&NODE_LOGICAL_DIGEST, about, "logical_f32_sha256", &node.logical_f32_sha256);
    }

    /// Gives the artifact and the bytes, if they can be compared with other regions.
    fn region(&mut self, about: About, node: &Node, artifacts: &HashMap<&str, usize>) -> Option<(usize, u64, u64)> {
        match (matches!(node.stage, Stage::Source | Stage::Stored), &node.artifact_region) {
            (true, None) => {
                _ = self.refuse(
                    &REGION_MISSING,
                    about,
                    "artifact_region",
                    format_args!("is {}, so it needs an `artifact_region`", node.stage),
                )
            }
            (false, Some(_)) => {
                self.refuse(
                    &REGION_FORBIDDEN,
                    about,
                    "artifact_region",
                    format_args!("is {}, so it cannot have an `artifact_region`", node.stage),
                );
            }
            _ => {}
        }
        let region = node.artifact_region.as_ref()?;
        if region.byte_len != node.byte_len {
            self.expect(
                &REGION_LENGTH,
                about,
                "artifact_region.byte_len",
                format_args!("the node's, {}", node.byte_len),
                region.byte_len,
            );
        }
        let (name, start) = (&region.artifact_id, region.byte_offset);
        let (artifact, end) = (artifacts.get(&**name).copied(), start.checked_add(region.byte_len));
        if artifact.is_none() {
            self.refuse(
                &REGION_UNKNOWN_ARTIFACT,
                about,
                "artifact_region.artifact_id",
                format_args!("lies in `{name}`, and there is no such artifact"),
            )
            .absent_id = Some(format!("artifact {name}"));
        }
        if end.is_none() {
            self.refuse(
                &REGION_OVERFLOW,
                about,
                "artifact_region",
                format_args!("has {} bytes from offset {start}, which ends past 2^64", region.byte_len),
            );
        }
        let (artifact, end, size) = (artifact?, end?, self.manifest.artifacts[artifact?].byte_len);
        if end > size {
            let fault = self.refuse(
                &REGION_BOUNDS,
                about,
                "artifact_region",
                format_args!("ends at byte {end}, but `{name}` has {size} bytes"),
            );
            fault.finding.sides = Some((format!("at most {size}"), end.to_string()));
        }
        (end > start).then_some((artifact, start, end))
    }

    /// Each region is compared with the earlier one that reaches furthest, so the findings are never more than the regions.
    fn overlaps(&mut self, mut extents: Vec<(usize, u64, u64, Vertex)>) {
        extents.sort_unstable();
        let mut furthest: Option<(usize, u64, Vertex)> = None;
        for (artifact, start, end, node) in extents {
            furthest = furthest.filter(|&(other, ..)| other == artifact);
            if let Some((_, reach, other)) = furthest.filter(|&(_, reach, _)| reach > start) {
                let (other, file) = (self.about_node(other).id, &self.manifest.artifacts[artifact].artifact_id);
                let what =
                    format!("shares bytes {start} to {} of `{file}` with the node `{other}`", reach.min(end) - 1);
                self.refuse(&REGION_OVERLAP, self.about_node(node), "artifact_region", what);
            }
            furthest = furthest.max(Some((artifact, end, node)));
        }
    }
}
