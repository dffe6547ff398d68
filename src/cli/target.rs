//! Telling from a path what it holds.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Usage;
use crate::{
    format::{files::has_extension, workflow::find_metadata},
    graph::workflow::Package,
};

pub enum Target {
    /// The path of a package's metadata file.
    Workflow(PathBuf),
}

impl Target {
    pub fn of(path: &Path) -> Result<Self, Usage> {
        if fs::metadata(path).map_err(|error| unopenable(path, error))?.is_dir() {
            return find_metadata(path)
                .map(Self::Workflow)
                .ok_or_else(|| unopenable(path, "it has no inference_metadata.yaml, .yml or .json"));
        }
        let is_metadata = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("inference_metadata.json"));
        match () {
            () if is_metadata || has_extension(path, "yaml") || has_extension(path, "yml") => {
                Ok(Self::Workflow(path.into()))
            }
            () => Err(unopenable(
                path,
                "its name is not that of a package's metadata (.yaml, .yml, inference_metadata.json)",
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

/// The last part of the path, even of `.`.
pub fn short_name(path: &Path) -> String {
    let named = if path.file_name().is_some() { path.to_owned() } else { fs::canonicalize(path).unwrap_or_default() };
    named.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
