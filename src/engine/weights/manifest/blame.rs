//! From digests to verdicts: the first node at which damage appears is blamed, and not its descendants.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use typed_index_collections::{TiVec, ti_vec};

use super::{Replay, Verification, artifacts::Found};
use crate::engine::weights::{
    Digests,
    rules::{
        BYTES_ARTIFACT_DIFFERS, BYTES_ARTIFACT_MISSING, BYTES_HEADER_DIFFERS, BYTES_REGION_DIFFERS,
        BYTES_REPLAY_DIFFERS, BYTES_SQUEEZE_HASH, BYTES_UNCHECKED, BYTES_VALUES_DIFFER,
    },
};
use crate::{
    finding::{Finding, Rule, Verdict, listed},
    format::{
        manifest::{Node, Transform},
        weights::WeightFile,
    },
    graph::lineage::{Lineage, Vertex},
    tensor::{Digest, counted, same_but_for_ones},
};

/// What a node is blamed for.
#[derive(Clone, Copy, PartialEq)]
enum Damage {
    Header,
    Region,
    Values,
    Replay,
    SqueezeHash,
}

impl Damage {
    fn rule(self) -> &'static Rule {
        match self {
            Self::Header => &BYTES_HEADER_DIFFERS,
            Self::Region => &BYTES_REGION_DIFFERS,
            Self::Values => &BYTES_VALUES_DIFFER,
            Self::Replay => &BYTES_REPLAY_DIFFERS,
            Self::SqueezeHash => &BYTES_SQUEEZE_HASH,
        }
    }
}

pub struct Judge<'a> {
    lineage: &'a Lineage,
    replay: &'a Replay<'a>,
    /// By artifact, for those that are GGUF or safetensors; their tensors are in the order of their offsets.
    headers: Vec<Option<WeightFile>>,
    /// The logical hashes that stand on both sides of a squeeze.
    squeezed: HashSet<&'a str>,
    verdicts: TiVec<Vertex, Verdict>,
    /// Each with the artifact whose changed bytes it is about.
    findings: Vec<(Option<usize>, Finding)>,
}

impl<'a> Judge<'a> {
    pub fn new(lineage: &'a Lineage, replay: &'a Replay<'a>) -> Self {
        let nodes = lineage.nodes();
        let header = |found: &Option<Found>| {
            let mut header =
                Some(WeightFile::read(found.as_ref()?.file.clone(), "")).filter(|header| !header.tensors.is_empty())?;
            header.tensors.sort_by_key(|entry| (entry.offset, entry.byte_len));
            Some(header)
        };
        let is_squeezed = |&node: &Vertex| {
            replay
                .producer(node)
                .is_some_and(|(_, edge)| matches!(edge.operation, Transform::Squeeze { .. }))
        };
        let keeps_hash = |&node: &Vertex| {
            let mut inputs = lineage.parents(node).flat_map(|edge| lineage.parents(edge));
            inputs.any(|input| nodes[input].logical_f32_sha256 == nodes[node].logical_f32_sha256)
        };
        let squeezed = nodes
            .keys()
            .filter(is_squeezed)
            .filter(keeps_hash)
            .map(|node| &*nodes[node].logical_f32_sha256)
            .collect();
        Self {
            lineage,
            replay,
            headers: replay.files.iter().map(header).collect(),
            squeezed,
            verdicts: ti_vec![Verdict::Failed; nodes.len()],
            findings: Vec::new(),
        }
    }

    fn blame(
        &mut self,
        damage: Damage,
        vertex: Vertex,
        field: &str,
        what: String,
        sides: Option<(String, String)>,
    ) -> Verdict {
        let node = &self.lineage.nodes()[vertex];
        let mut finding =
            Finding::error(damage.rule(), format!("the node `{}` {what}", node.node_id)).about(&*node.node_id);
        (finding.path, finding.sides) = (Some(format!("nodes[{}].{field}", vertex.index())), sides);
        let artifact = self.replay.artifact_of(node).filter(|_| damage == Damage::Region);
        self.findings.push((
            artifact,
            if damage == Damage::SqueezeHash {
                finding.lowered()
            } else {
                finding
            },
        ));
        Verdict::Failed
    }

    /// Why the node's inputs cannot be relied on, if they cannot.
    fn doubt(&self, vertex: Vertex) -> Option<String> {
        let lineage = self.lineage;
        lineage
            .parents(vertex)
            .flat_map(|edge| lineage.parents(edge))
            .find_map(|input| match &self.verdicts[input] {
                Verdict::Passed => None,
                Verdict::Failed => Some(format!("it comes from `{}`, which differs", lineage.item(input).id())),
                Verdict::Unchecked(why) => Some(why.clone()),
            })
    }

    /// Parents come first. `remade` is for a stored node, as its edge would make it.
    pub fn decide(&mut self, vertex: Vertex, own: Option<&Digests>, remade: Option<&Digests>) {
        self.verdicts[vertex] = self.node(vertex, own, remade);
    }

    fn node(&mut self, vertex: Vertex, own: Option<&Digests>, remade: Option<&Digests>) -> Verdict {
        let (node, edge) = (&self.lineage.nodes()[vertex], self.replay.producer(vertex).map(|(_, edge)| edge));
        let Some(own) = own else {
            return Verdict::Unchecked(
                self.replay.recipes[vertex]
                    .as_ref()
                    .err()
                    .map_or_else(String::new, ToString::to_string),
            );
        };
        let (bytes, logical) = (own.bytes.to_string(), own.logical.map(|hash| hash.to_string()).unwrap_or_default());
        let found = self
            .replay
            .artifact_of(node)
            .and_then(|artifact| self.replay.files[artifact].as_ref());
        let place = found.zip(node.artifact_region.as_ref());
        let place = place.map(|(found, region)| {
            format!("{} bytes at offset {} of {}", region.byte_len, region.byte_offset, found.path.display())
        });
        if let Some(why) = self.against_header(node) {
            return self.blame(
                Damage::Header,
                vertex,
                "artifact_region",
                format!("is {} in {}, but {why}", node.type_text(), place.unwrap_or_default()),
                None,
            );
        }
        let (bytes_agree, values_agree) = (bytes == *node.byte_sha256, logical == *node.logical_f32_sha256);
        let replay_differs = |judge: &mut Self, found: String| {
            let (id, kind) = edge.map_or(("", ""), |edge| (&*edge.edge_id, edge.operation.kind()));
            let caveat = if matches!(kind, "transpose" | "zero_pad" | "concatenate") {
                "; hf2q defines only its shapes, so this may be another convention"
            } else {
                ""
            };
            let what = format!("is not what its edge `{id}`, a `{kind}`, makes of its verified inputs{caveat}");
            judge.blame(Damage::Replay, vertex, "byte_sha256", what, Some((node.byte_sha256.to_string(), found)))
        };
        if bytes_agree && !values_agree && self.squeezed.contains(&*node.logical_f32_sha256) {
            let what = "has true bytes, but the logical hash of the other side of a squeeze, as hf2q demands".into();
            self.blame(
                Damage::SqueezeHash,
                vertex,
                "logical_f32_sha256",
                what,
                Some((node.logical_f32_sha256.to_string(), logical)),
            );
        } else if let Some(why) = self.doubt(vertex).filter(|_| place.is_none() && !(bytes_agree && values_agree)) {
            return Verdict::Unchecked(why);
        } else if !bytes_agree {
            return match (place, edge) {
                (Some(place), _) => {
                    let what = format!("is damaged: the {place} do not have its digest");
                    self.blame(Damage::Region, vertex, "byte_sha256", what, Some((node.byte_sha256.to_string(), bytes)))
                }
                (None, Some(edge)) if matches!(edge.operation, Transform::ArchitectureBake { .. }) => {
                    Verdict::Unchecked(format!(
                        "the bake `{}` is given only by name, and our guess at it gives other values",
                        edge.edge_id
                    ))
                }
                (None, _) => replay_differs(self, bytes),
            };
        } else if !values_agree {
            let what = format!("has the right bytes, but as {} they do not have its logical hash", node.type_text());
            return self.blame(
                Damage::Values,
                vertex,
                "logical_f32_sha256",
                what,
                Some((node.logical_f32_sha256.to_string(), logical)),
            );
        }
        match remade.filter(|remade| remade.bytes != own.bytes && self.doubt(vertex).is_none()) {
            Some(remade) => replay_differs(self, remade.bytes.to_string()),
            None => Verdict::Passed,
        }
    }

    /// A region may be a whole tensor of the header, or a part of one such as one expert of a stack.
    fn against_header(&self, node: &Node) -> Option<String> {
        let (header, region) = (self.headers[self.replay.artifact_of(node)?].as_ref()?, node.artifact_region.as_ref()?);
        let before = &header.tensors[..header.tensors.partition_point(|entry| entry.offset <= region.byte_offset)];
        let Some(entry) = before
            .last()
            .filter(|entry| region.byte_offset + region.byte_len <= entry.end())
        else {
            let named = header
                .tensors
                .iter()
                .take(10_000)
                .find(|entry| entry.name == *node.semantic_name);
            let hint = named
                .map(|entry| format!("; `{}` has {} bytes at offset {}", entry.name, entry.byte_len, entry.offset));
            return Some(format!("the file's header has no tensor there{}", hint.unwrap_or_default()));
        };
        let agrees = entry.codec == node.codec.layout()
            && (entry.byte_len != region.byte_len || same_but_for_ones(&entry.shape, &node.shape));
        (!agrees).then(|| format!("the file's header has `{}` there, which is {}", entry.name, entry.type_text()))
    }

    pub fn finish(mut self, folder: &Path, digests: &HashMap<usize, Digest>) -> Verification {
        let manifest = self.lineage.manifest();
        let damaged: HashSet<_> = self.findings.iter().filter_map(|&(artifact, _)| artifact).collect();
        for (index, (artifact, found)) in manifest.artifacts.iter().zip(&self.replay.files).enumerate() {
            let (id, size) = (&artifact.artifact_id, artifact.byte_len);
            let (rule, field, what, sides) = match (found, digests.get(&index).map(Digest::to_string)) {
                (None, _) => (
                    &BYTES_ARTIFACT_MISSING,
                    "artifact_id",
                    format!("is not in {}, by name or by size and digest", folder.display()),
                    None,
                ),
                (Some(Found { file, path, .. }), _) if file.len() as u64 != size => {
                    let side = if (file.len() as u64) < size {
                        "short"
                    } else {
                        "too long"
                    };
                    let what = format!(
                        "has {size} bytes, but {} is {} bytes {side}",
                        path.display(),
                        size.abs_diff(file.len() as u64)
                    );
                    (
                        &BYTES_ARTIFACT_DIFFERS,
                        "byte_len",
                        what,
                        Some((size.to_string(), file.len().to_string())),
                    )
                }
                (Some(found), Some(digest)) if digest != *artifact.sha256 => (
                    &BYTES_ARTIFACT_DIFFERS,
                    "sha256",
                    format!("does not have the digest of {}", found.path.display()),
                    Some((artifact.sha256.to_string(), digest)),
                ),
                _ => continue,
            };
            let mut finding = Finding::error(rule, format!("the artifact `{id}` {what}"))
                .about(&**id)
                .following(damaged.contains(&index));
            (finding.path, finding.sides) = (Some(format!("artifacts[{index}].{field}")), sides);
            self.findings.push((Some(index), finding));
        }
        // A file's digest then comes right after the damage that explains it.
        self.findings.sort_by_key(|&(artifact, _)| artifact.unwrap_or(usize::MAX));
        let mut findings: Vec<_> = self.findings.into_iter().map(|(_, finding)| finding).collect();
        self.lineage.document.locate(&mut findings);
        let reason = |verdict: &'_ Verdict| {
            if let Verdict::Unchecked(why) = verdict {
                Some(why.clone())
            } else {
                None
            }
        };
        let unchecked: Vec<_> = manifest
            .nodes
            .iter()
            .zip(&self.verdicts)
            .filter_map(|(node, verdict)| Some((&node.node_id, reason(verdict)?)))
            .collect();
        if let Some((first, why)) = unchecked.first() {
            let message = format!(
                "{} could not be checked: {}",
                counted(unchecked.len(), "node"),
                listed(unchecked.iter().map(|(id, _)| id))
            );
            findings.push(Finding::warning(&BYTES_UNCHECKED, message).help(format!("for `{first}`: {why}")));
        }
        Verification { verdicts: self.verdicts, findings }
    }
}
