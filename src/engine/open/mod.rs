//! Telling from a path what it holds, and reading its structure. No weights are read.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    census::subjects::Subject,
    pipeline::{Legend, PathError, Pipeline, Recognised, Request, Target, unreadable},
};
use crate::{
    finding::{Finding, Unchecked},
    format::{
        record::Record,
        weights::{WeightFile, WeightSet, is_checkpoint},
        workflow::Folder,
    },
    graph::lineage::Lineage,
};

/// What a path turned out to hold.
#[derive(Default)]
pub struct Opened {
    pub name: String,
    pub findings: Vec<Finding>,
    pub pipeline: Option<Arc<dyn Pipeline>>,
    pub lineage: Option<Arc<Lineage>>,
    /// The folder in which the manifest's files are looked for.
    pub artifacts: PathBuf,
    pub weights: Option<Arc<WeightSet>>,
    pub record: Option<Arc<Record>>,
    /// The ONNX graphs.
    pub subjects: Vec<Subject>,
    /// Only the interface reads it.
    pub legend: Legend,
}

/// A path, with the flags that say how to open it.
#[derive(Clone, Default)]
pub struct Opener {
    pub path: PathBuf,
    pub request: Request,
    /// In place of a package's own.
    pub manifest: Option<PathBuf>,
    /// The folder of the manifest's files, if the user has named one.
    pub artifacts: Option<PathBuf>,
    /// The checkpoint that the interface traces a GGUF to.
    pub checkpoint: Option<PathBuf>,
}

/// What the interface shows. It is kept, so that the files can be read again.
#[derive(Clone)]
pub enum Source {
    Path(Opener),
    /// A GGUF beside the checkpoint that it claims to come from.
    Trace {
        checkpoint: PathBuf,
        converted: PathBuf,
    },
}

impl Source {
    pub fn name(&self) -> String {
        match self {
            Self::Path(opener) => short_name(&opener.path),
            Self::Trace { converted, .. } => short_name(converted),
        }
    }
}

pub fn open_manifest(file: &Path) -> Result<Result<Lineage, Finding>, PathError> {
    Lineage::open(file).map_err(unreadable(file))
}

pub fn open_weight_file(file: &Path) -> Result<WeightFile, PathError> {
    WeightFile::open(file).map_err(unreadable(file))
}

/// The last part of the path, even of `.`.
pub fn short_name(path: &Path) -> String {
    let named = if path.file_name().is_some() {
        path.to_owned()
    } else {
        fs::canonicalize(path).unwrap_or_default()
    };
    named.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

impl Opener {
    pub fn of(path: &Path) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub fn open(&self) -> Result<Opened, PathError> {
        let Self { path, request, artifacts, .. } = self;
        let mut opened = Opened { name: short_name(path), ..Opened::default() };
        let mut manifest = self.manifest.clone();
        match Target::of(path)? {
            Target::Pipeline(recognised) => match recognised.open(request) {
                Ok(pipeline) => {
                    manifest = manifest.or(pipeline.manifest_path().filter(|own| own.exists()));
                    opened.add_pipeline(pipeline);
                }
                Err(error) => return Ok(Opened { findings: error.into_findings()?, ..opened }),
            },
            _ if manifest.is_some() => return Err(PathError::StrayManifest),
            Target::Manifest => manifest = Some(path.to_owned()),
            Target::Weights => {
                opened.add_weights(path)?;
                // Why a file cannot be opened to run is among its findings already.
                if request.asks_for_run() {
                    opened.pipeline = Recognised::of(path).and_then(|recognised| recognised.open(request).ok());
                }
            }
        }
        match manifest {
            Some(file) => opened.add_manifest(&file, artifacts.as_deref())?,
            None if artifacts.is_some() => return Err(PathError::StrayArtifacts),
            None => {}
        }
        Ok(opened)
    }
}

impl Opened {
    fn add_pipeline(&mut self, pipeline: Arc<dyn Pipeline>) {
        self.findings.extend(pipeline.program().findings());
        if let Some(replay) = pipeline.as_replay() {
            let record = replay.record();
            self.findings
                .extend(record.findings.iter().cloned().chain(record.unfed_caches()));
            self.record = Some(record.clone());
            // A record is sound or not whatever has become of its models.
            self.subjects = pipeline.subjects(&mut Vec::new());
        } else {
            self.subjects = pipeline.subjects(&mut self.findings);
        }
        self.pipeline = Some(pipeline);
    }

    /// A checkpoint with all its shards, or a GGUF with all its splits.
    fn add_weights(&mut self, path: &Path) -> Result<(), PathError> {
        let set = if is_checkpoint(path) {
            WeightSet::checkpoint(path)
        } else {
            Ok(WeightSet::around(path, open_weight_file(path)?))
        };
        match set {
            Ok(set) => {
                self.findings = set.findings();
                self.weights = Some(set.into());
            }
            Err(error) => self.findings.push(error.into()),
        }
        Ok(())
    }

    fn add_manifest(&mut self, file: &Path, artifacts: Option<&Path>) -> Result<(), PathError> {
        self.artifacts = match artifacts {
            Some(folder) => fs::read_dir(folder).map(|_| folder.to_owned()).map_err(unreadable(folder))?,
            None => Folder::new(&file.with_file_name("")).path,
        };
        match open_manifest(file)? {
            Ok(lineage) => {
                self.findings.extend(lineage.findings.iter().cloned());
                self.lineage = Some(lineage.into());
            }
            Err(finding) => self.findings.push(finding),
        }
        Ok(())
    }

    /// A GGUF does, though it is opened to run only once it is given a prompt.
    pub fn runs(&self) -> bool {
        self.pipeline.is_some() || self.weights.as_ref().is_some_and(|set| set.is_gguf())
    }

    /// What `check` looks at past the structure, with `why` as the reason that it has not.
    pub fn contents_unchecked(&self, why: &str) -> Option<Unchecked> {
        if self.pipeline.is_some() && self.record.is_none() && self.weights.is_none() {
            return Some(Unchecked::new("whether the graphs load and their weights are finite", why));
        }
        self.record.as_ref().map(|_| Unchecked::new("the recorded tensors", why))
    }

    /// The bytes of a weight file or behind a manifest, with `why` as the reason that they have not been read.
    pub fn unverified(&self, why: &str) -> Option<Unchecked> {
        if self.lineage.is_some() {
            return Some(Unchecked::new("the files that the manifest describes", why));
        }
        self.weights
            .as_ref()?
            .format()
            .map(|_| Unchecked::new("the values of the tensors", why))
    }
}
