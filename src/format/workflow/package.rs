//! A package's folder, and keeping the paths that its files name inside it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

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
    /// The resolved folder, and in a Hugging Face cache its repository's `blobs`.
    roots: Vec<PathBuf>,
}

pub enum PathFault {
    Missing(String),
    Escapes(PathBuf),
}

/// Completes a sentence about the file.
impl std::fmt::Display for PathFault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Missing(why) => write!(f, "cannot be opened: {why}"),
            Self::Escapes(target) => write!(f, "leads outside the folder, to {}", target.display()),
        }
    }
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let root = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let snapshots = root.ancestors().skip(1).filter(|folder| folder.ends_with("snapshots"));
        let blobs = snapshots.filter_map(|folder| fs::canonicalize(folder.with_file_name("blobs")).ok());
        Self { path: path.to_owned(), roots: blobs.chain([root.clone()]).collect() }
    }

    /// The path with its links unresolved, which is how ONNX Runtime needs it in a Hugging Face cache.
    pub fn resolve(&self, relative: &Path) -> Result<PathBuf, PathFault> {
        let path = self.path.join(relative);
        let missing = |error: std::io::Error| PathFault::Missing(error.to_string());
        let target = fs::canonicalize(&path).map_err(missing)?;
        if !self.roots.iter().any(|root| target.starts_with(root)) {
            return Err(PathFault::Escapes(target));
        } else if !target.is_file() {
            return Err(PathFault::Missing("it is not a regular file".into()));
        }
        File::open(&target).map_err(missing)?;
        Ok(path)
    }
}
