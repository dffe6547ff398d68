//! From a path to something that runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Flag, Kind, Pipeline, Request, recognise, unrunnable::what_would_run};
use crate::{
    finding::{Finding, accepted, why_refused},
    format::{files::has_extension, weights::is_checkpoint},
};

const KNOWN_EXTENSIONS: &str = ".yaml, .yml, .json, .onnx, .run, .gguf or .safetensors";
const WEIGHT_EXTENSIONS: [&str; 4] = ["gguf", "safetensors", "ggml", "bin"];

/// What a path holds, going by names alone.
pub enum Target {
    Pipeline(Recognised),
    Manifest,
    /// A weight file, or the folder or index of a checkpoint. A GGUF is first of all this, though it also [runs](open).
    Weights,
}

/// A path that some kind of pipeline recognises.
pub struct Recognised {
    kind: &'static Kind,
    path: PathBuf,
}

/// What a workflow file says of itself, with none of its graphs read.
pub struct Metadata {
    /// `None` if the file does not parse.
    pub identity: Option<String>,
    pub findings: Vec<Finding>,
}

/// The path leaves nothing to judge. A file that is read and refused gives findings instead.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("cannot open {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot open {}: {}", .0.display(), what_would_run(.0))]
    UnknownFolder(PathBuf),
    #[error("cannot open {}: files go by their names, and this is not {KNOWN_EXTENSIONS}", .0.display())]
    UnknownFile(PathBuf),
    /// It holds a manifest or weights.
    #[error("cannot open {}: {}", .0.display(), what_would_run(.0))]
    NotRunnable(PathBuf),
    #[error("--manifest goes with a package")]
    StrayManifest,
    #[error("--artifacts goes with a manifest, or a package that has one")]
    StrayArtifacts,
    #[error("--checkpoint goes with a GGUF")]
    StrayCheckpoint,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Path(#[from] PathError),
    /// The findings leave nothing to run.
    #[error("{}", why_refused(.0))]
    Refused(Vec<Finding>),
}

pub type Opening = Result<Arc<dyn Pipeline>, OpenError>;

impl<E: Into<Finding>> From<E> for OpenError {
    fn from(error: E) -> Self {
        Self::Refused(vec![error.into()])
    }
}

impl OpenError {
    /// The findings that refuse what the path holds, if it could be read at all.
    pub fn into_findings(self) -> Result<Vec<Finding>, PathError> {
        match self {
            Self::Path(error) => Err(error),
            Self::Refused(findings) => Ok(findings),
        }
    }
}

pub fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> PathError {
    |cause| PathError::Unreadable { path: path.into(), cause }
}

impl Target {
    pub fn of(path: &Path) -> Result<Self, PathError> {
        let is_folder = fs::metadata(path).map_err(unreadable(path))?.is_dir();
        let holds_weights = !is_folder && WEIGHT_EXTENSIONS.iter().any(|extension| has_extension(path, extension));
        if holds_weights {
            Ok(Self::Weights)
        } else if let Some((kind, path)) = recognise(path) {
            Ok(Self::Pipeline(Recognised { kind, path }))
        } else if is_checkpoint(path) {
            Ok(Self::Weights)
        } else if is_folder {
            Err(PathError::UnknownFolder(path.into()))
        } else if has_extension(path, "json") {
            Ok(Self::Manifest)
        } else {
            Err(PathError::UnknownFile(path.into()))
        }
    }
}

impl Recognised {
    /// Unlike [`Target::of`], it takes a GGUF for what runs.
    pub fn of(path: &Path) -> Option<Self> {
        recognise(path).map(|(kind, path)| Self { kind, path })
    }

    pub fn flags(&self) -> &'static [&'static Flag] {
        self.kind.flags
    }

    pub fn open(&self, request: &Request) -> Opening {
        (self.kind.open)(&self.path, request)
    }

    /// `None` if its plan is built in, and so has no workflow file.
    pub fn metadata(&self) -> Result<Option<Metadata>, PathError> {
        self.kind.read_metadata.map(|read| read(&self.path)).transpose()
    }
}

/// A pipeline opens even if its findings forbid a run, so that it can be browsed.
pub fn open(path: &Path, request: &Request) -> Opening {
    Target::of(path)?;
    Recognised::of(path)
        .ok_or_else(|| PathError::NotRunnable(path.into()))?
        .open(request)
}

/// The same, for a caller that has no use for a pipeline that cannot run.
pub fn open_runnable(path: &Path, request: &Request) -> Opening {
    let pipeline = open(path, request)?;
    check_runnable(&*pipeline)?;
    Ok(pipeline)
}

pub fn check_runnable(pipeline: &dyn Pipeline) -> Result<(), OpenError> {
    let findings = pipeline.program().findings_for_run();
    if accepted(&findings) {
        Ok(())
    } else {
        Err(OpenError::Refused(findings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(file_name: &str, content: &str) -> OpenError {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(file_name);
        fs::write(&file, content).unwrap();
        open_runnable(&file, &Request::default()).err().unwrap()
    }

    #[test]
    fn a_path_that_does_not_run_is_told_from_one_that_is_refused() {
        assert!(matches!(refusal("a.safetensors", ""), OpenError::Path(PathError::NotRunnable(_))));
        assert!(matches!(refusal("a.txt", ""), OpenError::Path(PathError::UnknownFile(_))));
        assert!(!accepted(&refusal("a.yaml", "[").into_findings().unwrap()));
    }
}
