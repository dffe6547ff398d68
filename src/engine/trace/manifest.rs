//! What was recovered, as a schema 1 manifest up to the stored stage. It claims nothing that was not measured.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    Trace, Verdict,
    recipe::{Change, values_of},
};
use crate::{
    engine::{
        Progress,
        weights::{INTERLEAVE_BAKE, Values, artifacts::file_digest, digests},
    },
    finding::{Finding, Source},
    format::{
        files,
        manifest::{Document, ggml_wire_id},
        weights::WeightSet,
    },
    tensor::{Codec, DType, counted},
};

const REASON: &str = "recovered from the bytes by `lineage-tui trace`; the real disposition is unknown";
const FORMALITY: &str =
    "; an f16_roundtrip before a quantisation is a formality that schema 1 demands, and was not observed";

fn unknown_digest() -> String {
    "0".repeat(64)
}

/// A node whose digests are still to be taken.
struct Draft {
    json: Value,
    values: Arc<Values>,
    codec: Codec,
    shape: Vec<u64>,
}

#[derive(Default)]
struct Builder {
    nodes: BTreeMap<String, Draft>,
    edges: BTreeMap<String, Value>,
    /// By source node: whether a quantisation comes from it.
    sources: BTreeMap<String, bool>,
}

impl Builder {
    fn node(&mut self, id: String, name: &str, stage: &str, values: Arc<Values>, shape: Vec<u64>) -> String {
        let json = json!({"node_id": id, "stage": stage, "semantic_name": name, "shape": shape, "layout": "row-major-outermost-first-v1",
            "codec": {"kind": "dense", "dtype": "f32"}, "byte_len": values.len * 4});
        self.nodes.insert(id.clone(), Draft { json, values, codec: Codec::F32, shape });
        id
    }

    fn stored_node(&mut self, stage: &str, set: &WeightSet, tensor: usize, codec: Value) -> Option<String> {
        let entry = set.entry(tensor);
        let id = self.node(
            format!("{stage}:{}", entry.name),
            &entry.name,
            stage,
            values_of(set, tensor)?,
            entry.shape.clone(),
        );
        let draft = self.nodes.get_mut(&id)?;
        (draft.json["codec"], draft.json["byte_len"], draft.codec) = (codec, entry.byte_len.into(), entry.codec?);
        draft.json["artifact_region"] =
            json!({"artifact_id": set.file_of(tensor).0, "byte_offset": entry.offset, "byte_len": entry.byte_len});
        Some(id)
    }

    fn edge(&mut self, inputs: &[String], output: String, operation: Value) -> String {
        let stage = |id: &String| self.nodes[id].json["stage"].clone();
        let role = |(at, id): (usize, &String)| json!({"role": if inputs.len() > 1 { format!("part{at}").into() } else { stage(id) }, "node_id": id});
        let edge = json!({"edge_id": format!("to-{output}"), "inputs": inputs.iter().enumerate().map(role).collect::<Value>(),
            "outputs": [{"role": stage(&output), "node_id": output}], "operation": operation,
            "implementation_revision": "0".repeat(40), "receipt_sha256": unknown_digest()});
        self.edges.insert(output.clone(), edge);
        output
    }

    /// A converted node made from others.
    fn derive(
        &mut self,
        prefix: &str,
        name: &str,
        inputs: &[String],
        operation: Value,
        (values, shape): (Arc<Values>, Vec<u64>),
    ) -> String {
        let id = self.node(format!("{prefix}:{name}"), name, "converted", values, shape);
        self.edge(inputs, id, operation)
    }

    fn part(&mut self, checkpoint: &WeightSet, source: usize, change: Change, is_quantised: bool) -> Option<String> {
        let (entry, values) = (checkpoint.entry(source), values_of(checkpoint, source)?);
        let id = self.stored_node(
            "source",
            checkpoint,
            source,
            json!({"kind": "dense", "dtype": entry.type_name.to_lowercase()}),
        )?;
        *self.sources.entry(id.clone()).or_default() |= is_quantised;
        let decoded = self.derive(
            "decoded",
            &entry.name,
            &[id],
            json!({"kind": "source_decode"}),
            (values.clone(), entry.shape.clone()),
        );
        let bake = |operation: String| json!({"kind": "architecture_bake", "operation": operation, "parameters_sha256": unknown_digest()});
        let operation = match change {
            Change::Permute(head_rows, _) => bake(format!("{INTERLEAVE_BAKE}{head_rows}")),
            Change::AddOne => bake("add_one".into()),
            Change::Transpose => json!({"kind": "transpose", "permutation": [1, 0]}),
            _ => return Some(decoded),
        };
        Some(self.derive(
            "changed",
            &entry.name,
            &[decoded],
            operation,
            (change.apply(&values, &entry.shape)?, change.shape(&entry.shape)),
        ))
    }

    fn tensor(&mut self, trace: &Trace, tensor: usize) -> Option<()> {
        let (entry, recipe, detour) =
            (trace.gguf.entry(tensor), &trace.recipes[tensor], trace.outcomes[tensor].get()?.detour);
        let (name, values, is_quantised) =
            (&entry.name, recipe.values(&trace.checkpoint)?, matches!(entry.codec?, Codec::Blocks(_)));
        let parts: Vec<_> = recipe
            .parts
            .iter()
            .map(|&(source, change)| self.part(&trace.checkpoint, source, change, is_quantised))
            .collect::<Option<_>>()?;
        let mut last = match &parts[..] {
            [only] => only.clone(),
            _ => self.derive(
                "joined",
                name,
                &parts,
                json!({"kind": "concatenate", "axis": 0}),
                (values.clone(), entry.shape.clone()),
            ),
        };
        if is_quantised || detour.is_some() {
            last = self.derive(
                "rounded",
                name,
                &[last],
                json!({"kind": "f16_roundtrip"}),
                (values.rounded(DType::F16), entry.shape.clone()),
            );
        }
        let wire_id = ggml_wire_id(&entry.type_name)?;
        let stored = self.stored_node(
            "stored",
            &trace.gguf,
            tensor,
            json!({"kind": "ggml", "wire_type_id": wire_id, "type_name": entry.type_name}),
        )?;
        self.edge(&[last], stored, json!({"kind": if is_quantised { "gguf_quantize" } else { "gguf_dense_store" }, "implementation_id": "unknown"}));
        Some(())
    }
}

impl Trace {
    /// Why schema 1 cannot hold the tensor's lineage, or why there is none to hold.
    fn out_of_scope(&self, tensor: usize) -> Option<String> {
        let (entry, recipe, Some(outcome)) =
            (self.gguf.entry(tensor), &self.recipes[tensor], self.outcomes[tensor].get())
        else {
            return Some("it was not judged".into());
        };
        let is_float = |type_name: &str| ["F32", "F16", "BF16"].contains(&type_name);
        let lacking = match () {
            () if outcome.verdict < Verdict::Consistent => {
                return Some(format!("{}: {}", outcome.verdict.name(), outcome.reason().unwrap_or_default()));
            }
            () if ggml_wire_id(&entry.type_name).is_none() => {
                format!("the type {}", entry.type_name)
            }
            () if recipe.sources().any(|source| !is_float(&self.checkpoint.entry(source).type_name)) => {
                "its source's type".into()
            }
            () if recipe.experts.is_some() => "stacking on a new axis".into(),
            () if recipe.parts.iter().any(|(_, change)| matches!(change, Change::FirstRows(_) | Change::Half(_))) => {
                "taking a part of a tensor".into()
            }
            () if recipe.shape(&self.checkpoint).as_ref() != Some(&entry.shape) => "a truthful change of rank".into(),
            () if entry.shape.is_empty() || entry.shape.contains(&0) => "a scalar or an empty tensor".into(),
            () if outcome.detour == Some(DType::BF16) => "a detour through bf16".into(),
            () => return None,
        };
        Some(format!("{}, but schema 1 cannot express {lacking}", outcome.verdict.name()))
    }

    /// Gives a summary.
    pub fn write_manifest(&self, path: &Path, progress: &Progress) -> Result<String, Finding> {
        let refuse = |why: &str| files::unwritable(path, why);
        files::check_writable(path, files::Content::Other)?;
        let (mut builder, mut included, mut excluded) = (Builder::default(), Vec::new(), BTreeMap::new());
        for tensor in 0..self.gguf.len() {
            let name = &*self.gguf.entry(tensor).name;
            match self
                .out_of_scope(tensor)
                .or_else(|| builder.tensor(self, tensor).is_none().then(|| "it cannot be read".into()))
            {
                Some(reason) => _ = excluded.insert(name, reason),
                None => included.push(name),
            }
        }
        if included.is_empty() {
            return Err(refuse("no tensor has a lineage that schema 1 can hold"));
        }
        excluded.extend(
            self.lacking().into_iter().map(|name| (name, "the GGUF lacks this weight of the checkpoint".into())),
        );
        let roles = [(&self.checkpoint, "safetensors"), (&self.gguf, "gguf")];
        let files: Vec<_> = roles
            .iter()
            .flat_map(|(set, role)| set.files.iter().map(move |(name, file)| (name, &file.file, role)))
            .collect();
        progress.expect(
            builder
                .nodes
                .values()
                .map(|draft| draft.values.len as u64)
                .chain(files.iter().map(|(_, file, _)| file.len() as u64 / 4))
                .sum(),
        );
        let artifacts = files.par_iter().map(|(name, file, role)| {
            file_digest(file, progress).map(|digest| json!({"artifact_id": name, "role": role, "byte_len": file.len(), "sha256": digest.to_string()}))
        });
        let nodes = builder.nodes.into_par_iter().map(|(_, Draft { mut json, values, codec, shape })| {
            let taken = digests(&values, codec, &shape, progress, |_| {})?;
            (json["byte_sha256"], json["logical_f32_sha256"]) =
                (taken.bytes.to_string().into(), taken.logical.map(|hash| hash.to_string()).into());
            Ok(json)
        });
        let (artifacts, nodes) =
            rayon::join(|| artifacts.collect::<Result<Vec<_>, _>>(), || nodes.collect::<Result<Vec<_>, _>>());
        let (artifacts, nodes) =
            artifacts.and_then(|artifacts| Ok((artifacts, nodes?))).map_err(|_| refuse("it was cancelled"))?;
        let disposition = |(id, is_quantised): (&String, &bool)| json!({"source_node_id": id, "disposition": "protected", "reason": format!("{REASON}{}", if *is_quantised { FORMALITY } else { "" }), "terminal_node_ids": []});
        let zeros = unknown_digest();
        let manifest = json!({
            "schema_version": 1, "logical_hash_encoding": "hf2q-framed-f32-le-v1", "manifest_sha256": "",
            "source_manifest_sha256": zeros, "source_tensor_inventory_sha256": zeros, "tensor_partition_manifest_sha256": zeros, "conversion_receipt_sha256": zeros,
            "runtime": {"hf2q_revision": "0".repeat(40), "mlx_native_version": "unknown", "mlx_native_capability_schema_version": 1,
                "routing_policy_sha256": zeros, "graph_configuration_sha256": zeros, "capability_profile_sha256": zeros, "hardware_profile_sha256": zeros},
            "scope": {"model_family": self.architecture, "profile": "unknown", "included_paths": included, "excluded_paths": excluded},
            "artifacts": artifacts, "nodes": nodes, "transforms": Vec::from_iter(builder.edges.into_values()), "operations": [],
            "dispositions": builder.sources.iter().map(disposition).collect::<Value>(),
        });
        let document = Document::parse(Source::new("the recovered manifest", manifest.to_string()))?;
        files::write(path, |file| document.manifest().write_sealed(document.manifest().seal(), file))?;
        Ok(format!(
            "wrote {}: {}, and {} out of its scope",
            path.display(),
            counted(included.len(), "tensor"),
            excluded.len()
        ))
    }
}
