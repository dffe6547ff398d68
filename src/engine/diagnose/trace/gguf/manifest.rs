//! What was recovered, as a schema 1 manifest up to the stored stage. It claims nothing that was not measured.

use std::{collections::BTreeMap, path::Path};

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    manifest_graph::{GraphBuilder, unknown_digest, unknown_revision},
    recipe::Change,
    state::GgufTrace,
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        diagnose::trace::{error::RecoveryError, keys::Standing},
        weights::{cost_of_bytes, file_digest},
    },
    finding::Source,
    format::{
        files::{self, Mapped, WriteCause, WriteError},
        manifest::{Document, ggml_wire_id},
        weights::Entry,
    },
    tensor::{DType, counted},
};

const LACKING: &str = "the GGUF lacks this weight of the checkpoint";

/// Each with its role.
const SOURCES_OF_KEYS: [(&str, &str); 6] = [
    ("configuration", "config.json"),
    ("configuration", "generation_config.json"),
    ("tokenizer", "tokenizer.json"),
    ("tokenizer", "tokenizer.model"),
    ("tokenizer", "tokenizer_config.json"),
    ("chat_template", "chat_template.jinja"),
];

/// Which tensors the manifest speaks of.
#[derive(Default)]
struct Scope<'a> {
    included: Vec<&'a str>,
    /// Each with the reason.
    excluded: BTreeMap<&'a str, String>,
}

fn artifact(role: &str, name: &str, file: &Mapped, progress: &Progress) -> Result<Value, Cancelled> {
    let digest = file_digest(file, progress)?.to_string();
    Ok(json!({"artifact_id": name, "role": role, "byte_len": file.len(), "sha256": digest}))
}

/// A checkpoint's folder may hold the manifest of an earlier trace, which is none of the checkpoint's own files.
pub fn check_manifest_writable(path: &Path) -> Result<(), WriteError> {
    let is_manifest = || files::map(path).is_ok_and(|bytes| Document::parse(Source::new("", bytes)).is_ok());
    match files::check_writable(path, files::Content::Manifest) {
        Err(WriteError { cause: WriteCause::IsInput, .. }) if is_manifest() => {
            files::allow_replacing(path);
            files::check_writable(path, files::Content::Manifest)
        }
        checked => checked,
    }
}

impl GgufTrace {
    /// Gives a line that says what was written.
    pub fn write_manifest(&self, path: &Path, progress: &Progress) -> Result<String, RecoveryError> {
        check_manifest_writable(path)?;
        let mut graph = GraphBuilder::default();
        let scope = self.build_graph(&mut graph);
        if scope.included.is_empty() {
            return Err(RecoveryError::Empty { path: path.into() });
        }
        let manifest = self
            .manifest(&graph, &scope, progress)
            .map_err(|Cancelled| RecoveryError::Cancelled { path: path.into() })?;
        let document = Document::parse(Source::new("the recovered manifest", manifest.to_string()))?;
        files::write_as(path, files::Content::Manifest, |file| {
            document.manifest().write_sealed(document.manifest().seal(), file)
        })?;
        let included = counted(scope.included.len(), "tensor");
        Ok(format!(
            "wrote {}: {included}, and {} out of its scope",
            path.display(),
            scope.excluded.len()
        ))
    }

    fn build_graph(&self, graph: &mut GraphBuilder) -> Scope<'_> {
        let mut scope = Scope::default();
        for (tensor, entry) in self.gguf().entries().enumerate() {
            if let Some(reason) = self.why_excluded(tensor) {
                scope.excluded.insert(&entry.name, reason);
            } else if graph.add_tensor(self, tensor).is_none() {
                scope.excluded.insert(&entry.name, "it cannot be read".into());
            } else {
                scope.included.push(&entry.name);
            }
        }
        for name in self.lacking() {
            scope.excluded.insert(name, LACKING.into());
        }
        for key in self.keys().iter().filter(|key| key.standing < Standing::Unchecked) {
            scope
                .excluded
                .insert(&key.key, format!("this key {}", key.reason.as_deref().unwrap_or_default()));
        }
        scope
    }

    fn why_excluded(&self, tensor: usize) -> Option<String> {
        let Some(outcome) = self.outcome(tensor) else {
            return Some("it was not judged".into());
        };
        let grade = outcome.grade.name();
        if !outcome.grade.is_pass() {
            return Some(format!("{grade}: {}", outcome.reason_text()));
        }
        let feature = self.beyond_schema(tensor, outcome.detour)?;
        Some(format!("{grade}, but schema 1 cannot express {feature}"))
    }

    /// What schema 1 has no way to say about the tensor's lineage.
    fn beyond_schema(&self, tensor: usize, detour: Option<DType>) -> Option<String> {
        let entry = self.gguf().entry(tensor);
        let recipe = &self.recipes[tensor];
        if ggml_wire_id(&entry.type_name).is_none() {
            return Some(format!("the type {}", entry.type_name));
        }
        let is_float = |source: &Entry| ["F32", "F16", "BF16"].contains(&&*source.type_name);
        let feature = if !self.sources(tensor).all(is_float) {
            "its source's type"
        } else if recipe.experts.is_some() {
            "stacking on a new axis"
        } else if matches!(recipe.change(), Change::FirstRows(_) | Change::LastRows(_) | Change::Half(_)) {
            "taking a part of a tensor"
        } else if matches!(recipe.change(), Change::UngroupQkv { .. }) {
            "regrouping the heads of q, k and v"
        } else if recipe.shape(&self.inputs.checkpoint).as_ref() != Some(&entry.shape) {
            "a truthful change of rank"
        } else if entry.shape.is_empty() || entry.shape.contains(&0) {
            "a scalar or an empty tensor"
        } else if detour == Some(DType::BF16) {
            "a detour through bf16"
        } else {
            return None;
        };
        Some(feature.into())
    }

    /// Schema 1 has nodes only for tensors. So the files that the keys were held against are artifacts without any.
    fn sources_of_keys(&self) -> Vec<(&'static str, &'static str, Mapped)> {
        if self.keys().iter().all(|key| key.standing == Standing::Unchecked) {
            return Vec::new();
        }
        let open = |(role, name)| Some((role, name, Mapped::open(&self.inputs.checkpoint.folder.join(name)).ok()?));
        SOURCES_OF_KEYS
            .into_iter()
            .filter_map(open)
            .filter(|(.., file)| !file.is_empty())
            .collect()
    }

    /// Unsealed.
    fn manifest(&self, graph: &GraphBuilder, scope: &Scope, progress: &Progress) -> Result<Value, Cancelled> {
        let sources_of_keys = self.sources_of_keys();
        let mut files = Vec::from_iter(sources_of_keys.iter().map(|(role, name, file)| (*role, *name, file)));
        for (role, set) in [("safetensors", &*self.inputs.checkpoint.set), ("gguf", self.gguf())] {
            files.extend(set.files.iter().map(|weights| (role, &*weights.name, &weights.file)));
        }
        progress.expect(graph.value_count());
        progress.expect(files.iter().map(|(.., file)| cost_of_bytes(file.len())).sum());
        let hashing = files.par_iter().map(|(role, name, file)| artifact(role, name, file, progress));
        let hash_files = || hashing.collect::<Result<Vec<_>, _>>();
        let (artifacts, nodes) = rayon::join(hash_files, || graph.hashed_nodes(progress));
        let zeros = unknown_digest();
        Ok(json!({
            "schema_version": 1,
            "logical_hash_encoding": "hf2q-framed-f32-le-v1",
            "manifest_sha256": "",
            "source_manifest_sha256": zeros,
            "source_tensor_inventory_sha256": zeros,
            "tensor_partition_manifest_sha256": zeros,
            "conversion_receipt_sha256": zeros,
            "runtime": {
                "hf2q_revision": unknown_revision(),
                "mlx_native_version": "unknown",
                "mlx_native_capability_schema_version": 1,
                "routing_policy_sha256": zeros,
                "graph_configuration_sha256": zeros,
                "capability_profile_sha256": zeros,
                "hardware_profile_sha256": zeros,
            },
            "scope": {
                "model_family": self.inputs.architecture,
                "profile": "unknown",
                "included_paths": scope.included,
                "excluded_paths": scope.excluded,
            },
            "artifacts": artifacts?,
            "nodes": nodes?,
            "transforms": graph.edges(),
            "operations": [],
            "dispositions": graph.dispositions(),
        }))
    }
}
