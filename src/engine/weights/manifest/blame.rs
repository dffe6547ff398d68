//! From digests to verdicts: the first node at which damage appears is blamed, and not its descendants.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Replay, Verification,
    artifacts::{self, Found},
    damage::Damage,
};
use crate::{
    engine::weights::{Digests, rules::BYTES_UNCHECKED},
    finding::{Finding, Verdict, listed},
    format::{
        manifest::{Edge, Node, Transform},
        weights::WeightFile,
    },
    graph::lineage::{Lineage, Vertex},
    tensor::{Digest, counted, same_but_for_ones},
};

/// A tensor with a node's name is looked for among this many, since every node of a large manifest may ask.
const MAX_SEARCHED: usize = 10_000;

pub struct Blame<'a> {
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

fn header(found: &Found) -> Option<WeightFile> {
    let mut header = WeightFile::read(found.file.clone(), "");
    header.tensors.sort_by_key(|entry| (entry.offset, entry.byte_len));
    (!header.tensors.is_empty()).then_some(header)
}

/// The nodes that a node is made from.
fn inputs(lineage: &Lineage, node: Vertex) -> impl Iterator<Item = Vertex> {
    lineage.parents(node).flat_map(|edge| lineage.parents(edge))
}

fn squeezed_hashes<'a>(lineage: &'a Lineage, replay: &Replay) -> HashSet<&'a str> {
    let hash = |node: Vertex| &*lineage.nodes()[node].logical_f32_sha256;
    let is_squeeze = |edge: &Edge| matches!(edge.operation, Transform::Squeeze { .. });
    let squeezed = lineage
        .nodes()
        .keys()
        .filter(|&node| replay.edge_to(node).is_some_and(is_squeeze));
    let keeps_hash = |&node: &Vertex| inputs(lineage, node).any(|input| hash(input) == hash(node));
    squeezed.filter(keeps_hash).map(hash).collect()
}

impl<'a> Blame<'a> {
    pub fn new(lineage: &'a Lineage, replay: &'a Replay<'a>) -> Self {
        Self {
            lineage,
            replay,
            headers: replay.files.iter().map(|found| found.as_ref().and_then(header)).collect(),
            squeezed: squeezed_hashes(lineage, replay),
            verdicts: ti_vec![Verdict::Failed; lineage.nodes().len()],
            findings: Vec::new(),
        }
    }

    /// Parents come first. `remade` is for a stored node, as its edge would make it.
    pub fn decide(&mut self, vertex: Vertex, own: Option<&Digests>, remade: Option<&Digests>) {
        self.verdicts[vertex] = match own {
            Some(own) => self.verdict(vertex, own, remade),
            None => {
                let why = self.replay.recipes[vertex].as_ref().err();
                Verdict::Unchecked(why.map(ToString::to_string).unwrap_or_default())
            }
        };
    }

    fn verdict(&mut self, vertex: Vertex, own: &Digests, remade: Option<&Digests>) -> Verdict {
        let node = &self.lineage.nodes()[vertex];
        if let Some(why) = self.against_header(node) {
            return self.fail(vertex, Damage::Header { place: self.place(node).unwrap_or_default(), why });
        }
        let logical = own.logical.map(|hash| hash.to_string()).unwrap_or_default();
        let bytes_agree = own.bytes.to_string() == *node.byte_sha256;
        let values_agree = logical == *node.logical_f32_sha256;
        if bytes_agree && !values_agree && self.squeezed.contains(&*node.logical_f32_sha256) {
            self.report(vertex, Damage::SqueezeHash { logical });
        } else if !bytes_agree {
            return self.of_wrong_bytes(vertex, own.bytes);
        } else if !values_agree {
            let excuse = self.excuse(vertex);
            return excuse.unwrap_or_else(|| self.fail(vertex, Damage::Values { logical }));
        }
        match remade {
            Some(&Digests { bytes, .. }) if bytes != own.bytes && self.doubt(vertex).is_none() => {
                self.fail(vertex, Damage::Replay { edge: self.replay.edge_to(vertex), bytes })
            }
            _ => Verdict::Passed,
        }
    }

    fn of_wrong_bytes(&mut self, vertex: Vertex, bytes: Digest) -> Verdict {
        if let Some(place) = self.place(&self.lineage.nodes()[vertex]) {
            return self.fail(vertex, Damage::Region { place, bytes });
        }
        if let Some(unchecked) = self.excuse(vertex) {
            return unchecked;
        }
        match self.replay.edge_to(vertex) {
            Some(edge) if matches!(edge.operation, Transform::ArchitectureBake { .. }) => Verdict::Unchecked(format!(
                "the bake `{}` is given only by name, and our guess at it gives other values",
                edge.edge_id
            )),
            edge => self.fail(vertex, Damage::Replay { edge, bytes }),
        }
    }

    /// Where the node's own bytes lie, in words.
    fn place(&self, node: &Node) -> Option<String> {
        let region = node.artifact_region.as_ref()?;
        let path = self.replay.file_of(node)?.path.display();
        Some(format!("{} bytes at offset {} of {path}", region.byte_len, region.byte_offset))
    }

    /// A node that is replayed is not blamed for what its inputs may have brought.
    fn excuse(&self, vertex: Vertex) -> Option<Verdict> {
        let is_stored = self.replay.file_of(&self.lineage.nodes()[vertex]).is_some();
        if is_stored {
            return None;
        }
        self.doubt(vertex).map(Verdict::Unchecked)
    }

    /// Why the node's inputs cannot be relied on, if they cannot.
    fn doubt(&self, vertex: Vertex) -> Option<String> {
        inputs(self.lineage, vertex).find_map(|input| match &self.verdicts[input] {
            Verdict::Passed => None,
            Verdict::Failed => Some(format!("it comes from `{}`, which differs", self.lineage.item(input).id())),
            Verdict::Unchecked(why) => Some(why.clone()),
        })
    }

    fn fail(&mut self, vertex: Vertex, damage: Damage) -> Verdict {
        self.report(vertex, damage);
        Verdict::Failed
    }

    fn report(&mut self, vertex: Vertex, damage: Damage) {
        let node = &self.lineage.nodes()[vertex];
        let artifact = match damage {
            Damage::Region { .. } => self.replay.artifact_of(node),
            _ => None,
        };
        self.findings.push((artifact, damage.finding(vertex, node)));
    }

    /// A region may be a whole tensor of the header, or a part of one such as one expert of a stack.
    fn against_header(&self, node: &Node) -> Option<String> {
        let tensors = &self.headers[self.replay.artifact_of(node)?].as_ref()?.tensors;
        let region = node.artifact_region.as_ref()?;
        let before = &tensors[..tensors.partition_point(|entry| entry.offset <= region.byte_offset)];
        let end = region.byte_offset + region.byte_len;
        let Some(entry) = before.last().filter(|entry| end <= entry.end()) else {
            let mut searched = tensors.iter().take(MAX_SEARCHED);
            let named = searched.find(|entry| entry.name == *node.semantic_name);
            let hint = named
                .map(|entry| format!("; `{}` has {} bytes at offset {}", entry.name, entry.byte_len, entry.offset));
            return Some(format!("the file's header has no tensor there{}", hint.unwrap_or_default()));
        };
        let is_part = entry.byte_len != region.byte_len;
        let agrees = entry.codec == node.codec.layout() && (is_part || same_but_for_ones(&entry.shape, &node.shape));
        (!agrees).then(|| format!("the file's header has `{}` there, which is {}", entry.name, entry.type_text()))
    }

    /// `digests` is by artifact.
    pub fn finish(mut self, folder: &Path, digests: &HashMap<usize, Digest>) -> Verification {
        let damaged: HashSet<_> = self.findings.iter().filter_map(|&(artifact, _)| artifact).collect();
        for (index, found) in self.replay.files.iter().enumerate() {
            if let Some(finding) =
                artifacts::check(self.lineage.manifest(), index, found.as_ref(), digests.get(&index), folder)
            {
                self.findings.push((Some(index), finding.following(damaged.contains(&index))));
            }
        }
        // A file's digest then comes right after the damage that explains it.
        self.findings.sort_by_key(|&(artifact, _)| artifact.unwrap_or(usize::MAX));
        let unchecked = self.unchecked_warning();
        let mut findings: Vec<_> = self.findings.into_iter().map(|(_, finding)| finding).collect();
        self.lineage.document.locate(&mut findings);
        findings.extend(unchecked);
        Verification { verdicts: self.verdicts, findings }
    }

    fn unchecked_warning(&self) -> Option<Finding> {
        let mut unchecked = Vec::new();
        for (node, verdict) in self.lineage.nodes().iter().zip(&self.verdicts) {
            if let Verdict::Unchecked(why) = verdict {
                unchecked.push((&node.node_id, why));
            }
        }
        let (first, why) = unchecked.first()?;
        let ids = listed(unchecked.iter().map(|(id, _)| id));
        let message = format!("{} could not be checked: {ids}", counted(unchecked.len(), "node"));
        Some(Finding::warning(&BYTES_UNCHECKED, message).help(format!("for `{first}`: {why}")))
    }
}
