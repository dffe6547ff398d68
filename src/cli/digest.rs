//! `digest`, which succeeds for any file that parses, even a refused one, unless it can hash none of its tensors.

use std::{collections::BTreeMap, path::Path};

use rayon::prelude::*;
use serde::{Serialize, Serializer};

use super::{CommandResult, Outcome, Usage, progress::with_bar};
use crate::{
    engine::{
        open,
        pipeline::Target,
        weights::{Digests, check_weights, hash_initializers},
    },
    finding::{Checks, Finding, Printable, Verdict, accepted},
    format::{
        manifest::digest_of,
        onnx::{Model, is_model_name},
        weights::{WeightSet, is_checkpoint},
    },
    graph::{
        lineage::{Lineage, rules::catalogue::header::NO_SUCH_ITEM},
        operators::rules::ONNX_UNREADABLE,
    },
    tensor::{byte_size, counted, dims},
};

const NO_DIGESTS: &str = "only a package, a manifest, a model or a weight file has digests";

#[derive(Serialize)]
#[serde(untagged)]
enum Report {
    Package {
        identity: Option<String>,
    },
    Manifest {
        manifest_sha256: String,
        /// `None` if the manifest is refused.
        #[serde(flatten)]
        parts: Option<ManifestParts>,
    },
    Tensors {
        #[serde(serialize_with = "as_object")]
        tensors: Named<HashedTensor>,
    },
}

/// In the order of the text.
type Named<T> = Vec<(String, T)>;

#[derive(Default, Serialize)]
struct ManifestParts {
    stored_payload_bytes: Option<u64>,
    #[serde(serialize_with = "as_object")]
    slices: Named<String>,
    #[serde(serialize_with = "as_object")]
    capability_bundles: Named<String>,
    #[serde(serialize_with = "as_object")]
    regime_bundles: Named<String>,
    #[serde(serialize_with = "as_object")]
    node_sha256: Named<String>,
    /// Whether `--stored` asked for the payload, so that the text leaves out the lists.
    #[serde(skip)]
    is_about_payload: bool,
}

/// A tensor of a weight file, or an initializer.
#[derive(Serialize)]
struct HashedTensor {
    shape: Vec<i128>,
    #[serde(rename = "type")]
    type_name: String,
    byte_sha256: Option<String>,
    logical_f32_sha256: Option<String>,
}

fn as_object<T: Serialize, S: Serializer>(items: &Named<T>, serializer: S) -> Result<S::Ok, S::Error> {
    let by_name: BTreeMap<_, _> = items.iter().map(|(name, item)| (name, item)).collect();
    by_name.serialize(serializer)
}

pub fn digest(path: &Path, stored: &[String]) -> CommandResult {
    let outcome = match Target::of(path)? {
        Target::Manifest => open::open_manifest(path)?.and_then(|lineage| of_manifest(&lineage, stored)),
        _ if !stored.is_empty() => return Err(Usage("--stored goes with a manifest".into())),
        Target::Pipeline(_) if is_model_name(path) => of_model(path),
        Target::Weights if is_checkpoint(path) => WeightSet::checkpoint(path)
            .map_err(Finding::from)
            .and_then(|set| of_weights(&set)),
        Target::Weights => of_weights(&WeightSet::of_file(open::open_weight_file(path)?)),
        Target::Pipeline(recognised) => {
            let metadata = recognised.metadata()?.ok_or_else(|| Usage::unopenable(path, NO_DIGESTS))?;
            let identity = metadata.identity;
            let failed = identity.is_none();
            let outcome = Outcome::of(&Report::Package { identity });
            Ok(Outcome { findings: metadata.findings, failed, ..outcome })
        }
    };
    Ok(outcome.unwrap_or_else(Outcome::refused))
}

fn of_manifest(lineage: &Lineage, stored: &[String]) -> Result<Outcome, Finding> {
    let mut findings = lineage.findings.clone();
    let mut checks = Checks::default();
    checks.add("the manifest", Verdict::Passed);
    let mut parts = None;
    if accepted(&findings) {
        let stored_payload_bytes = match lineage.stored_payload_bytes(stored) {
            Ok(bytes) => Some(bytes),
            Err(error) if stored.is_empty() => {
                findings.push(Finding::warning(&NO_SUCH_ITEM, error.to_string()));
                checks.add("the stored payload", Verdict::Unchecked(error.to_string()));
                None
            }
            Err(error) => return Err(Finding::error(&NO_SUCH_ITEM, error.to_string())),
        };
        let is_about_payload = !stored.is_empty();
        parts = Some(ManifestParts {
            stored_payload_bytes,
            is_about_payload,
            ..ManifestParts::of(lineage)
        });
    } else {
        let why = "the manifest is refused, so it has no other digests";
        checks.add("its nodes, slices and bundles", Verdict::Unchecked(why.into()));
    }
    let report = Report::Manifest { manifest_sha256: lineage.seal.to_string(), parts };
    Ok(Outcome { findings, ..Outcome::of(&report) }.concluding(checks))
}

fn of_weights(set: &WeightSet) -> Result<Outcome, Finding> {
    let check = with_bar("hashing", |progress| check_weights(set, true, progress))?;
    let mut tensors = Vec::new();
    for (entry, measured) in set.entries().zip(&check.measured) {
        let digests = measured.and_then(|measured| measured.digests);
        tensors.push((entry.name.clone(), HashedTensor::new(&entry.shape, &entry.type_name, digests)));
    }
    // A tensor that `check` fails for its values has digests all the same.
    let passed = check.measured.iter().flatten().count();
    let failed = if set.has_every_header() { 0 } else { 1 };
    let outcome = tensor_outcome(tensors, Checks { passed, failed, ..check.checks });
    Ok(Outcome { findings: set.findings(), ..outcome })
}

fn of_model(path: &Path) -> Result<Outcome, Finding> {
    let model = Model::open(path).map_err(|why| {
        Finding::error(&ONNX_UNREADABLE, format!("{} cannot be read: {why}", path.display()))
            .about(path.display().to_string())
    })?;
    let mut checks = Checks::default();
    let mut tensors = Vec::new();
    for initializer in with_bar("hashing", |progress| hash_initializers(&model, progress))? {
        let verdict = match &initializer.digests {
            Ok(_) => Verdict::Passed,
            Err(error) => Verdict::Unchecked(error.to_string()),
        };
        checks.add(&initializer.name, verdict);
        let hashed = HashedTensor::new(&initializer.shape, &initializer.type_name, initializer.digests.ok());
        tensors.push((initializer.name, hashed));
    }
    Ok(tensor_outcome(tensors, checks))
}

fn tensor_outcome(tensors: Named<HashedTensor>, mut checks: Checks) -> Outcome {
    // An empty list is the whole answer for a file that has no tensors.
    if tensors.is_empty() {
        checks.add("the file", Verdict::Passed);
    }
    Outcome::of(&Report::Tensors { tensors }).concluding(checks)
}

impl Printable for Report {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::Package { identity } => Vec::from_iter(identity.clone()),
            Self::Manifest { manifest_sha256, parts } => {
                let mut lines = vec![format!("manifest  {manifest_sha256}")];
                lines.extend(parts.iter().flat_map(ManifestParts::lines));
                lines
            }
            Self::Tensors { tensors } => {
                let mut lines: Vec<_> = tensors.iter().flat_map(|(name, tensor)| tensor.lines(name)).collect();
                let hashed = tensors.iter().filter(|(_, tensor)| tensor.byte_sha256.is_some()).count();
                lines.push(format!("hashed {hashed} of {}", counted(tensors.len(), "tensor")));
                lines
            }
        }
    }
}

impl ManifestParts {
    fn of(lineage: &Lineage) -> Self {
        let nodes = lineage.manifest().nodes.par_iter();
        let nodes = nodes.map(|node| (node.node_id.to_string(), digest_of(node).to_string()));
        let sources: Vec<_> = lineage.sources().collect();
        let slices = sources.par_iter().map(|&source| lineage.slice(source));
        let slices = slices.map(|slice| (slice.source_tensor_name.to_owned(), slice.slice_sha256));
        let mut parts = Self {
            slices: slices.collect(),
            node_sha256: nodes.collect(),
            ..Self::default()
        };
        for ((operation, regime), digest) in lineage.bundles() {
            match regime {
                None => parts.capability_bundles.push((operation.to_owned(), digest.to_string())),
                Some(regime) => parts.regime_bundles.push((format!("{operation}/{regime}"), digest.to_string())),
            }
        }
        parts
    }

    fn lines(&self) -> Vec<String> {
        let payload_line = |bytes| format!("stored payload  {bytes} bytes ({})", byte_size(bytes));
        let mut lines = Vec::from_iter(self.stored_payload_bytes.map(payload_line));
        if self.is_about_payload {
            return lines;
        }
        for (kind, digests) in [
            ("slice", &self.slices),
            ("capability", &self.capability_bundles),
            ("regime", &self.regime_bundles),
            ("node", &self.node_sha256),
        ] {
            lines.extend(digests.iter().map(|(name, digest)| format!("{kind:<10}  {digest}  {name}")));
        }
        lines
    }
}

impl HashedTensor {
    fn new(shape: &[impl Copy + Into<i128>], type_name: &str, digests: Option<Digests>) -> Self {
        Self {
            shape: shape.iter().map(|&extent| extent.into()).collect(),
            type_name: type_name.to_owned(),
            byte_sha256: digests.map(|digests| digests.bytes.to_string()),
            logical_f32_sha256: digests.and_then(|digests| digests.logical).map(|hash| hash.to_string()),
        }
    }

    fn lines(&self, name: &str) -> [String; 3] {
        [
            format!("{name}  {}{}", self.type_name, dims(&self.shape)),
            format!("  bytes    {}", self.byte_sha256.as_deref().unwrap_or("none")),
            format!("  logical  {}", self.logical_f32_sha256.as_deref().unwrap_or("none")),
        ]
    }
}
