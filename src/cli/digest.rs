//! `digest`, which succeeds for any file that parses, even a refused one.

use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    CommandResult, Outcome, Usage,
    progress::with_bar,
    target::{self, Target},
};
use crate::{
    engine::weights::{Digests, check_weights, hash_initializers},
    finding::{Checks, Finding, Verdict, accepted},
    format::{
        manifest::digest_of,
        onnx::Model,
        weights::{WeightSet, is_checkpoint},
    },
    graph::lineage::Lineage,
    tensor::{byte_size, dims},
};

/// A tensor of a weight file, or an initializer.
#[derive(Serialize)]
struct Hashed {
    #[serde(skip)]
    name: String,
    shape: Vec<i128>,
    #[serde(rename = "type")]
    type_name: String,
    byte_sha256: Option<String>,
    logical_f32_sha256: Option<String>,
}

impl Hashed {
    fn new(name: &str, shape: &[impl Copy + Into<i128>], type_name: &str, digests: Option<Digests>) -> Self {
        Self {
            name: name.to_owned(),
            shape: shape.iter().map(|&extent| extent.into()).collect(),
            type_name: type_name.to_owned(),
            byte_sha256: digests.map(|digests| digests.bytes.to_string()),
            logical_f32_sha256: digests.and_then(|digests| digests.logical).map(|hash| hash.to_string()),
        }
    }
}

pub fn digest(path: &Path, stored: &[String]) -> CommandResult {
    match Target::of(path)? {
        Target::Manifest => Ok(target::open_manifest(path)?
            .map_or_else(|finding| Outcome::judged(vec![finding]), |lineage| of_manifest(&lineage, stored))),
        _ if !stored.is_empty() => Err(Usage("--stored goes with a manifest".into())),
        Target::Record | Target::Export(_) => {
            Err(target::unopenable(path, "only a package, a manifest, a model or a weight file has digests"))
        }
        Target::Model => Ok(of_model(path).unwrap_or_else(refused)),
        Target::Weights if is_checkpoint(path) => {
            Ok(WeightSet::checkpoint(path).and_then(|set| of_weights(&set)).unwrap_or_else(refused))
        }
        Target::Weights => {
            Ok(of_weights(&WeightSet::of_file(path, target::open_weight_file(path)?)).unwrap_or_else(refused))
        }
        Target::Workflow(file) => {
            let package = target::open_metadata(&file)?;
            let (identity, findings) = (package.document.identity(), package.findings());
            let outcome = Outcome {
                findings,
                failed: identity.is_none(),
                lines: Vec::from_iter(identity.clone()),
                ..Outcome::default()
            };
            Ok(outcome.with("identity", identity))
        }
    }
}

fn object(pairs: impl IntoIterator<Item = (String, impl Into<Value>)>) -> Map<String, Value> {
    pairs.into_iter().map(|(key, value)| (key, value.into())).collect()
}

fn of_manifest(lineage: &Lineage, stored: &[String]) -> Outcome {
    let (seal, nodes) = (lineage.seal.to_string(), &lineage.manifest().nodes);
    let mut outcome = Outcome { findings: lineage.findings.clone(), ..Outcome::default() }
        .line(format!("manifest  {seal}"))
        .with("manifest_sha256", seal);
    if !accepted(&lineage.findings) {
        return outcome.line("The manifest is refused, so it has no other digests.");
    }
    let bytes = lineage.stored_payload_bytes(stored);
    match &bytes {
        Ok(bytes) => outcome.lines.push(format!("stored payload  {bytes} bytes ({})", byte_size(*bytes))),
        Err(why) if stored.is_empty() => outcome.findings.push(Finding::warning("manifest/no-such-item", why)),
        Err(why) => return Outcome::judged(vec![Finding::error("manifest/no-such-item", why)]),
    }
    let node_digests: Vec<_> =
        nodes.par_iter().map(|node| (node.node_id.to_string(), digest_of(node).to_string())).collect();
    let slice = |&source: &usize| (nodes[source].semantic_name.to_string(), lineage.slice(source).slice_sha256);
    let slices: Vec<_> = lineage.sources().collect::<Vec<_>>().par_iter().map(slice).collect();
    let (mut capabilities, mut regimes) = (Vec::new(), Vec::new());
    for ((operation, regime), digest) in lineage.bundles() {
        match regime {
            None => capabilities.push((operation.to_owned(), digest.to_string())),
            Some(regime) => regimes.push((format!("{operation}/{regime}"), digest.to_string())),
        }
    }
    let kinds = [
        ("slice", "slices", slices),
        ("capability", "capability_bundles", capabilities),
        ("regime", "regime_bundles", regimes),
        ("node", "node_sha256", node_digests),
    ];
    for (kind, field, digests) in kinds {
        outcome.lines.extend(
            digests.iter().filter(|_| stored.is_empty()).map(|(name, digest)| format!("{kind:<10}  {digest}  {name}")),
        );
        outcome = outcome.with(field, object(digests));
    }
    outcome.with("stored_payload_bytes", bytes.ok())
}

fn refused(finding: Finding) -> Outcome {
    Outcome::judged(vec![finding])
}

fn of_weights(set: &WeightSet) -> Result<Outcome, Finding> {
    let check = with_bar("hashing", |progress| check_weights(set, true, progress))?;
    let digests = check.measured.iter().map(|measured| measured.and_then(|measured| measured.digests));
    let tensors = set.entries().zip(digests);
    let tensors: Vec<_> =
        tensors.map(|(entry, digests)| Hashed::new(&entry.name, &entry.shape, &entry.type_name, digests)).collect();
    let failed = !accepted(&set.faults) || set.files.iter().any(|(_, file)| file.fatal_finding().is_some());
    Ok(Outcome { findings: set.findings(), unchecked: check.checks.unchecked, failed, ..listing(&tensors) })
}

fn of_model(path: &Path) -> Result<Outcome, Finding> {
    let model = Model::open(path).map_err(|why| {
        Finding::error("onnx/unreadable", format!("{} cannot be read: {why}", path.display()))
            .about(path.display().to_string())
    })?;
    let mut checks = Checks::default();
    let mut tensors = Vec::new();
    for initializer in with_bar("hashing", |progress| hash_initializers(&model, progress))? {
        let digests = initializer.digests.as_ref().ok().copied();
        tensors.push(Hashed::new(&initializer.name, &initializer.shape, &initializer.type_name, digests));
        checks.add(&initializer.name, initializer.digests.map_or_else(Verdict::Unchecked, |_| Verdict::Passed));
    }
    if tensors.is_empty() {
        return Ok(listing(&tensors).line("The model has no initializers."));
    }
    Ok(listing(&tensors).concluding(checks))
}

fn listing(tensors: &[Hashed]) -> Outcome {
    let mut outcome = Outcome::default();
    for tensor in tensors {
        outcome.lines.extend([
            format!("{}  {}{}", tensor.name, tensor.type_name, dims(&tensor.shape)),
            format!("  bytes    {}", tensor.byte_sha256.as_deref().unwrap_or("none")),
            format!("  logical  {}", tensor.logical_f32_sha256.as_deref().unwrap_or("none")),
        ]);
    }
    outcome.with("tensors", object(tensors.iter().map(|tensor| (tensor.name.clone(), json!(tensor)))))
}
