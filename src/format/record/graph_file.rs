//! The digests by which a record knows its graphs and their external weights.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_128;

use super::{GraphFile, Record, part_of};
use crate::{
    finding::listed,
    format::{files, onnx::Model},
    tensor::Digest,
};

/// Why a recorded graph cannot be had again.
#[derive(Debug, thiserror::Error)]
pub enum StaleGraph {
    #[error("{0} is gone, or has changed since it was recorded")]
    Graph(String),
    #[error(
        "the external weights of {path} have changed since it was recorded: {}",
        listed(locations)
    )]
    Weights { path: String, locations: Vec<String> },
}

impl Record {
    /// Where the graph may be: where it was, and beside the record under its name or its folder's.
    pub fn places_of(&self, file: &GraphFile) -> Vec<PathBuf> {
        let parts: Vec<_> = file
            .path
            .split(['/', '\\'])
            .filter(|part| !["", ".", ".."].contains(part))
            .collect();
        let beside = (1..=parts.len().min(3))
            .map(|count| Path::new(&self.name).with_file_name(PathBuf::from_iter(&parts[parts.len() - count..])));
        let mut places: Vec<_> = [PathBuf::from(&file.path)]
            .into_iter()
            .chain(beside)
            .filter(|place| place.is_file())
            .collect();
        places.dedup_by(|a, b| files::is_same(a, b));
        places
    }

    /// The model, from the first place that has its files as they were.
    pub fn reopen(&self, file: &GraphFile) -> Result<Model, StaleGraph> {
        let mut stale = StaleGraph::Graph(file.path.clone());
        if let Some((offset, len)) = file.embedded {
            return part_of(&self.bytes, offset, len)
                .filter(|bytes| Digest::of(bytes).to_string() == file.sha256)
                .and_then(|bytes| Model::from_bytes(Path::new(&file.path), bytes).ok())
                .ok_or(stale);
        }
        for model in self.places_of(file).into_iter().filter_map(|place| Model::open(&place).ok()) {
            match file.check(&model) {
                Ok(()) => return Ok(model),
                Err(why) => stale = why,
            }
        }
        Err(stale)
    }
}

impl GraphFile {
    pub fn of(model: &Model) -> Self {
        let bytes = model.without_file().cloned().or_else(|| files::map(&model.path).ok());
        // Empty for a file that cannot be read.
        let sha256 = bytes.map(|bytes| Digest::of(bytes).to_string()).unwrap_or_default();
        let path = path::absolute(&model.path).unwrap_or_default().display().to_string();
        Self {
            path,
            sha256,
            external: Some(external_digests(model)),
            embedded: None,
        }
    }

    /// Whether the model's files are as they were.
    pub fn check(&self, model: &Model) -> Result<(), StaleGraph> {
        let found = Self::of(model);
        if found.sha256 != self.sha256 {
            return Err(StaleGraph::Graph(found.path));
        }
        let locations = self.changed_weights(&found);
        if locations.is_empty() {
            Ok(())
        } else {
            Err(StaleGraph::Weights { path: found.path, locations })
        }
    }

    /// The files of external data that both have, with other contents.
    pub fn changed_weights(&self, other: &Self) -> Vec<String> {
        let (Some(ours), Some(theirs)) = (&self.external, &other.external) else {
            return Vec::new();
        };
        let has_changed =
            |&(location, digest): &(&String, &String)| theirs.get(location).is_some_and(|other| other != digest);
        ours.iter().filter(has_changed).map(|(location, _)| location.clone()).collect()
    }
}

/// Not SHA-256, which would add seconds for each gigabyte to every recorded run.
fn external_digests(model: &Model) -> BTreeMap<String, String> {
    let digest = |location| model.data_file(location).map(|bytes| format!("{:032x}", xxh3_128(&bytes)));
    let locations = model.data_files().into_iter();
    locations
        .map(|location| (location.to_owned(), digest(location).unwrap_or_default()))
        .collect()
}
