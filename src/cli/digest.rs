//! `digest`, which succeeds for any file that parses, even a refused one.

use std::path::Path;

use rayon::prelude::*;
use serde_json::{Map, Value, json};

use super::{
    CommandResult, Outcome, Usage,
    progress::with_bar,
    target::{self, Target},
};
use crate::{
    engine::weights::{Measured, measure_file},
    finding::{Finding, accepted},
    format::{
        manifest::digest_of,
        weights::{Entry, WeightFile},
    },
    graph::lineage::Lineage,
    tensor::{Digest, byte_size},
};

pub fn digest(path: &Path, stored: &[String]) -> CommandResult {
    match Target::of(path)? {
        Target::Manifest => Ok(target::open_manifest(path)?
            .map_or_else(|finding| Outcome::judged(vec![finding]), |lineage| of_manifest(&lineage, stored))),
        _ if !stored.is_empty() => Err(Usage("--stored goes with a manifest".into())),
        Target::Model | Target::Record | Target::Export(_) => {
            Err(target::unopenable(path, "only a package, a manifest or a weight file has digests"))
        }
        Target::Weights => Ok(of_weights(&target::open_weights(path)?)),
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

fn of_weights(file: &WeightFile) -> Outcome {
    let measured = match with_bar("hashing", |progress| measure_file(file, true, progress)) {
        Ok(measured) => measured,
        Err(finding) => return Outcome::judged(vec![finding]),
    };
    let digests = |measured: &Option<Measured>| {
        let digests = measured.and_then(|measured| measured.digests);
        [digests.map(|both| both.bytes), digests.and_then(|both| both.logical)]
            .map(|digest| digest.as_ref().map(Digest::to_string))
    };
    let described = |(entry, measured): (&Entry, _)| {
        let [bytes, logical] = digests(measured);
        (
            entry.name.clone(),
            json!({"shape": entry.shape, "type": entry.type_name, "byte_sha256": bytes, "logical_f32_sha256": logical}),
        )
    };
    let lines = file.tensors.iter().zip(&measured).flat_map(|(entry, measured)| {
        let [bytes, logical] = digests(measured).map(|digest| digest.unwrap_or_else(|| "none".into()));
        [
            format!("{}  {}", entry.name, entry.type_text()),
            format!("  bytes    {bytes}"),
            format!("  logical  {logical}"),
        ]
    });
    let failed = file.findings.iter().any(|finding| matches!(finding.rule, "weights/not-weights" | "weights/header"));
    Outcome { findings: file.findings.clone(), failed, lines: lines.collect(), ..Outcome::default() }
        .with("tensors", object(file.tensors.iter().zip(&measured).map(described)))
}
