//! The digests by which a record knows its graphs and their external weights.

use std::{
    collections::BTreeMap,
    path::{self, Path},
};

use xxhash_rust::xxh3::xxh3_128;

use super::GraphFile;
use crate::{
    finding::listed,
    format::{
        files,
        onnx::{Model, proto::TensorProto},
    },
    tensor::Digest,
};

/// Why a recorded graph cannot be had again.
#[derive(Debug, thiserror::Error)]
pub enum StaleGraph {
    #[error("{0} is gone, or has changed since it was recorded")]
    Graph(String),
    #[error("the external weights of {path} have changed since it was recorded: {}", listed(locations))]
    Weights { path: String, locations: Vec<String> },
}

impl GraphFile {
    pub fn of(model: &Model) -> Self {
        Self {
            path: path::absolute(&model.path).unwrap_or_default().display().to_string(),
            sha256: sha256_of(&model.path),
            external: Some(external_digests(model)),
        }
    }

    /// The model, if its files are as they were.
    pub fn reopen(&self) -> Result<Model, StaleGraph> {
        let path = Path::new(&self.path);
        let stale = || StaleGraph::Graph(self.path.clone());
        if sha256_of(path) != self.sha256 {
            return Err(stale());
        }
        let model = Model::open(path).map_err(|_| stale())?;
        let locations = self.changed_weights(&Self { external: Some(external_digests(&model)), ..self.clone() });
        if locations.is_empty() { Ok(model) } else { Err(StaleGraph::Weights { path: self.path.clone(), locations }) }
    }

    /// The files of external data that both have, with other contents.
    pub fn changed_weights(&self, other: &Self) -> Vec<String> {
        let (Some(ours), Some(theirs)) = (&self.external, &other.external) else { return Vec::new() };
        let has_changed =
            |&(location, digest): &(&String, &String)| theirs.get(location).is_some_and(|other| other != digest);
        ours.iter().filter(has_changed).map(|(location, _)| location.clone()).collect()
    }
}

/// Empty for a file that cannot be read.
fn sha256_of(path: &Path) -> String {
    files::map(path).map(|bytes| Digest::of(bytes).to_string()).unwrap_or_default()
}

/// Not SHA-256, which would add seconds for each gigabyte to every recorded run.
fn external_digests(model: &Model) -> BTreeMap<String, String> {
    let digest = |location: &str| {
        // A tensor with no type and no length reaches to the end of its file.
        let mut whole = TensorProto::default();
        whole.move_to(location, 0, 0);
        model.external_bytes(&whole).map(|bytes| format!("{:032x}", xxh3_128(&bytes))).unwrap_or_default()
    };
    model.data_files().into_iter().map(|location| (location.to_owned(), digest(location))).collect()
}
