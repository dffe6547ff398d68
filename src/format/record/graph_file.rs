//! The digests by which a record knows its graphs and their external weights.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::{GraphFile, Record, part_of};
use crate::{
    finding::listed,
    format::{files, onnx::Model},
    tensor::Digest,
};

/// Ends the path of a model that is in the record. No file has such a name.
pub(super) const AS_LOADED: &str = " (as loaded)";

/// Why a recorded graph cannot be had again.
#[derive(Debug, thiserror::Error)]
pub enum StaleGraph {
    #[error("{0} is gone, or has changed since it was recorded")]
    Graph(String),
    #[error("its model in the record is damaged")]
    Damaged,
    #[error("the recorder could not read its model, which was built in memory or came through a pipe")]
    Unread,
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
            .chain(file.spare.iter().map(PathBuf::from))
            .filter(|place| place.is_file())
            .collect();
        places.dedup_by(|a, b| files::is_same(a, b));
        places
    }

    /// The model, from the first place that has its files as they were.
    pub fn reopen(&self, file: &GraphFile) -> Result<Model, StaleGraph> {
        if file.sha256.is_empty() {
            return Err(StaleGraph::Unread);
        }
        let mut stale = StaleGraph::Graph(file.path.clone());
        if file.embedded.is_some() {
            let model = self.embedded_model(file).ok_or(StaleGraph::Damaged)?;
            return match file.check(&model) {
                Ok(()) => Ok(model),
                Err(StaleGraph::Graph(_)) => Err(StaleGraph::Damaged),
                Err(why) => Err(why),
            };
        }
        for model in self.places_of(file).iter().filter_map(|place| self.open_at(file, place)) {
            match file.check(&model) {
                Ok(()) => return Ok(model),
                Err(why) => stale = why,
            }
        }
        Err(stale)
    }

    /// Opens one of its places, and checks no digest.
    pub fn open_at(&self, file: &GraphFile, place: &Path) -> Option<Model> {
        let Some(folder) = &file.data_folder else {
            return Model::open(place).ok();
        };
        self.model_in(Path::new(folder), file, files::map(place).ok()?)
    }

    fn embedded_model(&self, file: &GraphFile) -> Option<Model> {
        let (offset, len) = file.embedded?;
        let own_folder = Path::new(&file.path).with_file_name("");
        let folder = file.data_folder.as_ref().map_or(own_folder, PathBuf::from);
        self.model_in(&folder, file, part_of(&self.bytes, offset, len)?)
    }

    /// A model with no file of its own. Its external data are in the folder, or else beside the record.
    fn model_in(&self, folder: &Path, file: &GraphFile, bytes: Bytes) -> Option<Model> {
        let mut locations = file.external.iter().flat_map(BTreeMap::keys);
        let mut name = Path::new(&file.path).file_name()?.to_string_lossy().into_owned();
        if !name.ends_with(AS_LOADED) {
            name += AS_LOADED;
        }
        let path = if locations.all(|location| folder.join(location).is_file()) {
            folder.join(name)
        } else {
            Path::new(&self.name).with_file_name(name)
        };
        Model::from_bytes(&path, bytes).ok()
    }

    /// The bytes of a model in ONNX Runtime's own `.ort` format, which only it can read.
    pub fn reopen_ort_format(&self, file: &GraphFile) -> Option<Bytes> {
        let embedded = file.embedded.and_then(|(offset, len)| part_of(&self.bytes, offset, len));
        let in_places = self.places_of(file).into_iter().filter_map(|place| files::map(&place).ok());
        let mut candidates = embedded.into_iter().chain(in_places);
        candidates.find(|bytes| is_ort_format(bytes) && Digest::of(bytes).to_string() == file.sha256)
    }
}

/// It is a FlatBuffer, whose identifier follows the first offset.
fn is_ort_format(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"ORTM")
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
            ..Self::default()
        }
    }

    pub fn of_ort_format(path: &Path, bytes: &[u8]) -> Self {
        Self {
            path: path.display().to_string(),
            sha256: Digest::of(bytes).to_string(),
            external: Some(BTreeMap::new()),
            ..Self::default()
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
