//! What was recovered, as a schema 1 manifest up to the stored stage. It claims nothing that was not measured.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    manifest_graph::{GraphBuilder, unknown_digest, unknown_revision},
    recipe::Change,
    state::GgufTrace,
};
use crate::{
    engine::{
        diagnose::trace::error::RecoveryError,
        task::{Cancelled, Progress},
        weights::{cost_of_bytes, file_digest},
    },
    finding::Source,
    format::{
        files::{self, Mapped, WriteCause, WriteError},
        manifest::{Document, ggml_wire_id},
    },
    tensor::{DType, counted},
};

pub struct WrittenManifest {
    path: PathBuf,
    included: usize,
    excluded: usize,
}

/// Which tensors the manifest speaks of.
#[derive(Default)]
struct Scope<'a> {
    included: Vec<&'a str>,
    /// Each with the reason.
    excluded: BTreeMap<&'a str, String>,
}

struct Artifact<'a> {
    id: &'a str,
    role: &'static str,
    file: &'a Mapped,
}

impl Artifact<'_> {
    fn hashed(&self, progress: &Progress) -> Result<Value, Cancelled> {
        let digest = file_digest(self.file, progress)?.to_string();
        Ok(json!({"artifact_id": self.id, "role": self.role, "byte_len": self.file.len(), "sha256": digest}))
    }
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
    pub fn write_manifest(&self, path: &Path, progress: &Progress) -> Result<WrittenManifest, RecoveryError> {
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
        Ok(WrittenManifest {
            path: path.into(),
            included: scope.included.len(),
            excluded: scope.excluded.len(),
        })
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
            scope
                .excluded
                .insert(name, "the GGUF lacks this weight of the checkpoint".into());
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
        let checkpoint = &self.inputs.checkpoint;
        let entry = self.gguf().entry(tensor);
        let recipe = &self.recipes[tensor];
        if ggml_wire_id(&entry.type_name).is_none() {
            return Some(format!("the type {}", entry.type_name));
        }
        let is_float = |source| ["F32", "F16", "BF16"].contains(&&*checkpoint.entry(source).type_name);
        let feature = if !recipe.sources().all(is_float) {
            "its source's type"
        } else if recipe.experts.is_some() {
            "stacking on a new axis"
        } else if matches!(recipe.change(), Change::FirstRows(_) | Change::LastRows(_) | Change::Half(_)) {
            "taking a part of a tensor"
        } else if matches!(recipe.change(), Change::UngroupQkv { .. }) {
            "regrouping the heads of q, k and v"
        } else if recipe.shape(checkpoint).as_ref() != Some(&entry.shape) {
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

    fn artifacts(&self) -> Vec<Artifact<'_>> {
        let mut artifacts = Vec::new();
        for (set, role) in [(&*self.inputs.checkpoint.set, "safetensors"), (self.gguf(), "gguf")] {
            artifacts.extend(
                set.files
                    .iter()
                    .map(|weights| Artifact { id: &weights.name, role, file: &weights.file }),
            );
        }
        artifacts
    }

    /// Unsealed.
    fn manifest(&self, graph: &GraphBuilder, scope: &Scope, progress: &Progress) -> Result<Value, Cancelled> {
        let artifacts = self.artifacts();
        progress.expect(graph.value_count());
        progress.expect(artifacts.iter().map(|artifact| cost_of_bytes(artifact.file.len())).sum());
        let hash_files = || {
            artifacts
                .par_iter()
                .map(|artifact| artifact.hashed(progress))
                .collect::<Result<Vec<_>, _>>()
        };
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

impl fmt::Display for WrittenManifest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let included = counted(self.included, "tensor");
        write!(f, "wrote {}: {included}, and {} out of its scope", self.path.display(), self.excluded)
    }
}
