//! A package's folder, and keeping the paths that its files name inside it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

const SHARED_BLOBS_MARKER: &str = ".huggingface-shared-blobs";

pub fn find_metadata(folder: &Path) -> Option<PathBuf> {
    ["yaml", "yml", "json"]
        .iter()
        .map(|end| folder.join(format!("inference_metadata.{end}")))
        .find(|path| path.exists())
}

/// Whether a path is blank, absolute or climbs out, on any system.
pub fn leaves_package(path: &str) -> bool {
    let mut depth = 0;
    let climbs = path.split(['/', '\\']).any(|part| {
        depth += match part {
            ".." => -1,
            "." | "" => 0,
            _ => 1,
        };
        depth < 0
    });
    climbs || path.trim().is_empty() || path.starts_with(['/', '\\']) || path.get(1..2) == Some(":")
}

#[derive(Clone, Debug)]
pub struct Folder {
    /// As the user named it, links unresolved.
    pub path: PathBuf,
    /// With links resolved.
    root: PathBuf,
    /// In a Hugging Face cache, the folders that its files are links into.
    blobs: Vec<PathBuf>,
}

/// Each completes a sentence about the file.
#[derive(Debug, thiserror::Error)]
pub enum PathFault {
    #[error("cannot be opened: {0}")]
    Missing(String),
    #[error("leads outside the folder, to {}", .0.display())]
    Escapes(PathBuf),
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        let path = if path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            path
        };
        let root = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let snapshots = root.ancestors().skip(1).filter(|folder| folder.ends_with("snapshots"));
        let blobs = snapshots.filter_map(Path::parent).flat_map(blob_folders).collect();
        Self { path: path.to_owned(), root, blobs }
    }

    /// A link counts, even one that leads nowhere.
    pub fn has(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }

    pub fn is_in_hub_cache(&self) -> bool {
        !self.blobs.is_empty()
    }

    /// The path with its links unresolved, which is how ONNX Runtime needs it in a Hugging Face cache.
    pub fn resolve(&self, relative: &Path) -> Result<PathBuf, PathFault> {
        let path = self.path.join(relative);
        let missing = |error: std::io::Error| PathFault::Missing(error.to_string());
        let target = fs::canonicalize(&path).map_err(missing)?;
        if !self.blobs.iter().chain([&self.root]).any(|root| target.starts_with(root)) {
            return Err(PathFault::Escapes(target));
        }
        if !target.is_file() {
            return Err(PathFault::Missing("it is not a regular file".into()));
        }
        File::open(&target).map_err(missing)?;
        Ok(path)
    }
}

/// A repository's own `blobs`, and the store beside the repository that newer versions of `huggingface_hub` share.
fn blob_folders(repository: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let store = repository.with_file_name("blobs");
    let is_shared = store.join(SHARED_BLOBS_MARKER).is_file();
    [repository.join("blobs")]
        .into_iter()
        .chain(is_shared.then_some(store))
        .filter_map(|folder| fs::canonicalize(folder).ok())
}
