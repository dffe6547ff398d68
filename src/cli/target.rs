//! Telling from a path what it holds.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Usage, args::LineageOptions};
use crate::{
    app::Opened,
    engine::fold::subjects,
    finding::Finding,
    format::{
        diffusers,
        files::has_extension,
        manifest,
        record::Record,
        weights::{WeightFile, WeightSet, is_checkpoint},
        workflow::{Folder, find_metadata},
    },
    graph::{lineage::Lineage, operators::Operators, workflow::Package},
};

pub enum Target {
    /// The path of a package's metadata file.
    Workflow(PathBuf),
    Manifest,
    /// A weight file, or the folder or index of a checkpoint.
    Weights,
    Model,
    /// The folder of a Stable Diffusion export.
    Export(PathBuf),
    Record,
}

impl Target {
    pub fn of(path: &Path) -> Result<Self, Usage> {
        if fs::metadata(path).map_err(|error| unopenable(path, error))?.is_dir() {
            let export = path.join(diffusers::INDEX).symlink_metadata().is_ok().then(|| Self::Export(path.into()));
            let checkpoint = || is_checkpoint(path).then_some(Self::Weights);
            let lacking =
                "it has no inference_metadata.yaml, .yml or .json, no model_index.json and no .safetensors file";
            return find_metadata(path)
                .map(Self::Workflow)
                .or(export)
                .or_else(checkpoint)
                .ok_or_else(|| unopenable(path, lacking));
        }
        let is_metadata = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("inference_metadata.json"));
        match () {
            () if is_metadata || has_extension(path, "yaml") || has_extension(path, "yml") => {
                Ok(Self::Workflow(path.into()))
            }
            () if has_extension(path, "onnx") || has_extension(path, "textproto") => Ok(Self::Model),
            () if path.ends_with(diffusers::INDEX) => Ok(Self::Export(path.with_file_name(""))),
            () if has_extension(path, "run") => Ok(Self::Record),
            () if is_checkpoint(path) => Ok(Self::Weights),
            () if has_extension(path, "json") => Ok(Self::Manifest),
            () if ["gguf", "safetensors", "ggml", "bin"].iter().any(|end| has_extension(path, end)) => {
                Ok(Self::Weights)
            }
            () => Err(unopenable(
                path,
                "files go by their names, and this is not .yaml, .yml, .json, .onnx, .run, .gguf or .safetensors",
            )),
        }
    }
}

pub fn unopenable(path: &Path, why: impl std::fmt::Display) -> Usage {
    Usage(format!("cannot open {}: {why}", path.display()))
}

pub fn open_metadata(file: &Path) -> Result<Package, Usage> {
    Package::open_metadata(file).map_err(|error| unopenable(file, error))
}

/// What can be run, or the findings that leave nothing to run. `None` for another kind of file.
pub fn open_package(path: &Path) -> Result<Option<Result<Package, Vec<Finding>>>, Usage> {
    Ok(match Target::of(path)? {
        Target::Workflow(file) => Some(Ok(open_metadata(&file)?.with_files())),
        Target::Export(folder) => Some(Package::of_export(&folder)),
        Target::Model => Some(Operators::open(path).and_then(|graph| Package::of_model(Arc::new(graph)))),
        Target::Manifest | Target::Weights | Target::Record => None,
    })
}

pub fn open_manifest(file: &Path) -> Result<Result<Lineage, Finding>, Usage> {
    Lineage::open(file).map_err(|error| unopenable(file, error))
}

/// A checkpoint with all its shards, or a GGUF with all its splits.
fn open_weights(path: &Path) -> Result<Result<WeightSet, Finding>, Usage> {
    if is_checkpoint(path) {
        return Ok(WeightSet::checkpoint(path));
    }
    Ok(Ok(WeightSet::around(path, open_weight_file(path)?)))
}

pub fn open_weight_file(file: &Path) -> Result<WeightFile, Usage> {
    WeightFile::open(file).map_err(|error| unopenable(file, error))
}

/// Reads the structure of whatever the path holds, and no weights.
pub fn open(path: &Path, options: &LineageOptions) -> Result<Opened, Usage> {
    let mut opened = Opened { name: short_name(path), ..Opened::default() };
    let manifest = match Target::of(path)? {
        _ if let Some(package) = open_package(path)? => match package {
            Ok(package) => {
                let own = Some(package.folder.path.join(manifest::FILE_NAME))
                    .filter(|own| !package.is_lone() && own.exists());
                opened.findings = package.findings();
                opened.subjects = subjects::of_package(&package, &mut opened.findings);
                opened
                    .subjects
                    .iter_mut()
                    .filter(|_| package.is_lone())
                    .for_each(|subject| subject.name = opened.name.clone());
                opened.package = Some(Arc::new(package));
                options.manifest.clone().or(own)
            }
            Err(findings) => return Ok(Opened { findings, ..opened }),
        },
        _ if options.manifest.is_some() => return Err(Usage("--manifest goes with a package".into())),
        Target::Manifest => Some(path.to_owned()),
        Target::Record => {
            let record = Record::open(path).map_err(|error| unopenable(path, error))?;
            (opened.findings, opened.record) = (record.findings.clone(), Some(Arc::new(record)));
            None
        }
        Target::Workflow(_) | Target::Export(_) | Target::Model => None,
        Target::Weights => {
            match open_weights(path)? {
                Ok(set) => {
                    opened.findings = set.findings();
                    opened.weights = Some(Arc::new(set));
                }
                Err(finding) => opened.findings.push(finding),
            }
            None
        }
    };
    match (&manifest, &options.artifacts) {
        (None, Some(_)) => return Err(Usage("--artifacts goes with a manifest, or a package that has one".into())),
        (_, Some(folder)) => {
            opened.artifacts =
                fs::read_dir(folder).map(|_| folder.clone()).map_err(|error| unopenable(folder, error))?
        }
        (Some(file), None) => opened.artifacts = Folder::new(&file.with_file_name("")).path,
        (None, None) => {}
    }
    match manifest.map(|file| open_manifest(&file)).transpose()? {
        Some(Ok(lineage)) => {
            opened.findings.extend(lineage.findings.iter().cloned());
            opened.lineage = Some(Arc::new(lineage));
        }
        Some(Err(finding)) => opened.findings.push(finding),
        None => {}
    }
    Ok(opened)
}

/// The last part of the path, even of `.`.
pub fn short_name(path: &Path) -> String {
    let named = if path.file_name().is_some() { path.to_owned() } else { fs::canonicalize(path).unwrap_or_default() };
    named.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
