//! The nodes and edges of a recovered manifest, from each tensor's recipe.

use std::{collections::BTreeMap, sync::Arc};

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    recipe::{Change, Part},
    state::GgufTrace,
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        diagnose::trace::checkpoint::Checkpoint,
        weights::{INTERLEAVE_BAKE, Values, digests},
    },
    format::{
        manifest::ggml_wire_id,
        weights::{Entry, WeightSet},
    },
    tensor::{Codec, DType},
};

const REASON: &str = "recovered from the bytes by `lineage-tui trace`; the real disposition is unknown";
const FORMALITY: &str =
    "; an f16_roundtrip before a quantisation is a formality that schema 1 demands, and was not observed";

pub fn unknown_digest() -> String {
    "0".repeat(64)
}

pub fn unknown_revision() -> String {
    "0".repeat(40)
}

/// A node whose digests are still to be taken.
struct Draft {
    name: String,
    shape: Vec<u64>,
    values: Arc<Values>,
    codec: Codec,
    /// Without its id and digests.
    node: Value,
}

#[derive(Default)]
pub struct GraphBuilder {
    /// By id.
    nodes: BTreeMap<String, Draft>,
    /// By the id of their output.
    edges: BTreeMap<String, Value>,
    /// By source node: whether a quantisation comes from it.
    sources: BTreeMap<String, bool>,
}

impl Draft {
    /// One that only ever was in memory, as f32.
    fn converted(name: &str, shape: &[u64], values: Arc<Values>) -> Self {
        let node = json!({
            "stage": "converted",
            "semantic_name": name,
            "shape": shape,
            "layout": "row-major-outermost-first-v1",
            "codec": {"kind": "dense", "dtype": "f32"},
            "byte_len": values.len * size_of::<f32>(),
        });
        Self {
            name: name.into(),
            shape: shape.into(),
            values,
            codec: Codec::F32,
            node,
        }
    }

    /// `codec` is the tensor's own, as the manifest spells it.
    fn in_file(stage: &str, set: &WeightSet, tensor: usize, codec: Value) -> Option<Self> {
        let entry @ Entry { offset, byte_len, .. } = set.entry(tensor);
        let file = &set.file_of(tensor).name;
        let mut draft = Self::converted(&entry.name, &entry.shape, Values::in_set(set, tensor)?);
        draft.codec = entry.codec?;
        draft.node["stage"] = json!(stage);
        draft.node["codec"] = codec;
        draft.node["byte_len"] = json!(byte_len);
        draft.node["artifact_region"] = json!({"artifact_id": file, "byte_offset": offset, "byte_len": byte_len});
        Some(draft)
    }

    fn hashed(&self, id: &str, progress: &Progress) -> Result<Value, Cancelled> {
        let digests = digests(&self.values, self.codec, &self.shape, progress)?;
        let mut node = self.node.clone();
        node["node_id"] = json!(id);
        node["byte_sha256"] = json!(digests.bytes.to_string());
        node["logical_f32_sha256"] = json!(digests.logical.map(|hash| hash.to_string()));
        Ok(node)
    }
}

fn bake(operation: &str) -> Value {
    json!({"kind": "architecture_bake", "operation": operation, "parameters_sha256": unknown_digest()})
}

impl GraphBuilder {
    /// `None` if the tensor or a source cannot be read.
    pub fn add_tensor(&mut self, trace: &GgufTrace, tensor: usize) -> Option<()> {
        let checkpoint = &trace.inputs.checkpoint;
        let entry = trace.gguf().entry(tensor);
        let recipe = &trace.recipes[tensor];
        let values = recipe.values(checkpoint)?;
        let is_quantised = matches!(entry.codec?, Codec::Blocks(_));
        let mut parts = Vec::new();
        for &part in &recipe.parts {
            parts.push(self.add_part(checkpoint, part, is_quantised)?);
        }
        let mut last = parts.first()?.clone();
        if parts.len() > 1 {
            let joined = Draft::converted(&entry.name, &entry.shape, values.clone());
            last = self.derive("joined", joined, &parts, json!({"kind": "concatenate", "axis": 0}));
        }
        if is_quantised || trace.outcome(tensor)?.detour.is_some() {
            let rounded = Draft::converted(&entry.name, &entry.shape, values.rounded(DType::F16));
            last = self.derive("rounded", rounded, &[last], json!({"kind": "f16_roundtrip"}));
        }
        let wire_id = ggml_wire_id(&entry.type_name)?;
        let codec = json!({"kind": "ggml", "wire_type_id": wire_id, "type_name": entry.type_name});
        let stored = Draft::in_file("stored", trace.gguf(), tensor, codec)?;
        let kind = if is_quantised {
            "gguf_quantize"
        } else {
            "gguf_dense_store"
        };
        self.derive("stored", stored, &[last], json!({"kind": kind, "implementation_id": "unknown"}));
        Some(())
    }

    /// Gives the id of the part's last node.
    fn add_part(&mut self, checkpoint: &Checkpoint, part: Part, is_quantised: bool) -> Option<String> {
        let entry = checkpoint.entry(part.source);
        let codec = json!({"kind": "dense", "dtype": entry.type_name.to_lowercase()});
        let source = self.add_node("source", Draft::in_file("source", &checkpoint.set, part.source.index(), codec)?);
        *self.sources.entry(source.clone()).or_default() |= is_quantised;
        let decoded = Draft::converted(&entry.name, &entry.shape, checkpoint.values(part.source)?);
        let decoded = self.derive("decoded", decoded, &[source], json!({"kind": "source_decode"}));
        let operation = match part.change {
            Change::Permute { head_rows, .. } => bake(&format!("{INTERLEAVE_BAKE}{head_rows}")),
            Change::AddOne => bake("add_one"),
            Change::Transpose => json!({"kind": "transpose", "permutation": [1, 0]}),
            _ => return Some(decoded),
        };
        let changed = Draft::converted(&entry.name, &part.shape(checkpoint), part.values(checkpoint)?);
        Some(self.derive("changed", changed, &[decoded], operation))
    }

    /// Gives its id.
    fn add_node(&mut self, prefix: &str, draft: Draft) -> String {
        let id = format!("{prefix}:{}", draft.name);
        self.nodes.insert(id.clone(), draft);
        id
    }

    /// Adds a node, and the edge that makes it. Gives the node's id.
    fn derive(&mut self, prefix: &str, draft: Draft, inputs: &[String], operation: Value) -> String {
        let id = self.add_node(prefix, draft);
        let mut ports = Vec::new();
        for (at, input) in inputs.iter().enumerate() {
            let role = if inputs.len() > 1 {
                json!(format!("part{at}"))
            } else {
                self.nodes[input].node["stage"].clone()
            };
            ports.push(json!({"role": role, "node_id": input}));
        }
        let edge = json!({
            "edge_id": format!("to-{id}"),
            "inputs": ports,
            "outputs": [{"role": self.nodes[&id].node["stage"], "node_id": id}],
            "operation": operation,
            "implementation_revision": unknown_revision(),
            "receipt_sha256": unknown_digest(),
        });
        self.edges.insert(id.clone(), edge);
        id
    }

    /// How many values [`Self::hashed_nodes`] reads.
    pub fn value_count(&self) -> u64 {
        self.nodes.values().map(|draft| draft.values.len as u64).sum()
    }

    pub fn hashed_nodes(&self, progress: &Progress) -> Result<Vec<Value>, Cancelled> {
        self.nodes.par_iter().map(|(id, draft)| draft.hashed(id, progress)).collect()
    }

    pub fn edges(&self) -> Vec<&Value> {
        self.edges.values().collect()
    }

    pub fn dispositions(&self) -> Vec<Value> {
        let disposition = |(source, &is_quantised): (&String, &bool)| {
            let reason = format!("{REASON}{}", if is_quantised { FORMALITY } else { "" });
            json!({"source_node_id": source, "disposition": "protected", "reason": reason, "terminal_node_ids": []})
        };
        self.sources.iter().map(disposition).collect()
    }
}
