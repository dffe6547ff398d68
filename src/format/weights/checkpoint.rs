//! A safetensors checkpoint: its shards, its index and its configuration.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    WeightSet,
    error::{PartFault, PartsError},
    set::{file_name, siblings},
};
use crate::format::{
    config,
    files::{has_any_extension, has_extension, mark_as_input, paths_in},
    workflow::leaves_package,
};

const INDEX: &str = "model.safetensors.index.json";
const INDEX_SUFFIX: &str = ".safetensors.index.json";
const RESULT_EXTENSIONS: [&str; 3] = ["run", "npy", "png"];
const PYTORCH_EXTENSIONS: [&str; 4] = ["bin", "pt", "pth", "ckpt"];

/// By tensor: the name of its shard.
type WeightMap = BTreeMap<String, String>;

/// Whether the path is an index of shards, or a folder that has one or any safetensors file.
pub fn is_checkpoint(path: &Path) -> bool {
    let is_index = |path: &Path| file_name(path).ends_with(INDEX_SUFFIX);
    is_index(path)
        || files_in(path)
            .iter()
            .any(|file| is_index(file) || has_extension(file, "safetensors"))
}

/// `model.safetensors` and its shards come before an adapter, or a copy under other names.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = paths_in(folder);
    files.sort_by_key(|file| !file_name(file).starts_with("model"));
    files
}

/// The tokenizer, the model card and the rest belong to the checkpoint, though we do not read them.
fn protect_files_in(folder: &Path) {
    // The folder of a file that is named without one is empty.
    for file in files_in(&Path::new(".").join(folder)) {
        if !has_any_extension(&file, &RESULT_EXTENSIONS) {
            mark_as_input(&file);
        }
    }
}

fn read_json<T>(path: &Path, parse: fn(&str) -> Result<T, config::ConfigError>) -> Result<T, PartsError> {
    config::read_text(path)
        .and_then(|text| parse(&text))
        .map_err(|cause| PartFault::Unreadable(cause).of(path))
}

fn read_index(index: &Path) -> Result<WeightMap, PartsError> {
    let mut listing = read_json(index, config::parse_table)?;
    let map: Option<WeightMap> = listing
        .get_mut("weight_map")
        .and_then(|map| serde_json::from_value(map.take()).ok());
    map.filter(|map| !map.is_empty() && !map.values().any(|shard| leaves_package(shard)))
        .ok_or_else(|| PartFault::NoWeightMap.of(index))
}

/// For a folder with no index.
fn shards_in(folder: &Path) -> Result<Vec<PathBuf>, PartsError> {
    let files = files_in(folder);
    if let Some(first) = files.iter().find(|file| has_extension(file, "safetensors")) {
        return Ok(siblings(first));
    }
    let pickle = files.iter().find(|file| has_any_extension(file, &PYTORCH_EXTENSIONS));
    Err(pickle.map_or_else(|| PartFault::NoSafetensors.of(folder), |pickle| PartFault::Pickle.of(pickle)))
}

/// Of a checkpoint that is named by its folder, its index or one of its files.
pub fn checkpoint_folder(path: &Path) -> PathBuf {
    if path.is_dir() {
        path.to_owned()
    } else {
        path.with_file_name("")
    }
}

impl WeightSet {
    /// From its folder, its index, or one of its files.
    pub fn checkpoint(path: &Path) -> Result<Self, PartsError> {
        let mut set = Self::of_shards(path)?;
        if has_any_extension(path, &PYTORCH_EXTENSIONS) && set.format().is_none() {
            return Err(PartFault::Pickle.of(path));
        }
        set.faults.extend(set.repeated_tensor(true));
        set.unread = set.other_safetensors_in(path);
        let folder = checkpoint_folder(path);
        let config = folder.join("config.json");
        if path.is_dir() || config.exists() {
            protect_files_in(&folder);
        }
        if config.exists() {
            match read_json(&config, config::parse) {
                Ok(config) => set.config = Value::Object(config),
                Err(error) => set.faults.push(error),
            }
        }
        Ok(set)
    }

    fn of_shards(path: &Path) -> Result<Self, PartsError> {
        let index = path.join(INDEX);
        match path.is_dir() {
            true if index.exists() => Self::of_index(&index),
            true => Ok(Self::of_parts(&shards_in(path)?, "shard")),
            false if has_extension(path, "json") => Self::of_index(path),
            false => Ok(Self::of_parts(&siblings(path), "shard")),
        }
    }

    fn other_safetensors_in(&self, folder: &Path) -> Vec<String> {
        let read: HashSet<_> = self.files.iter().map(|file| &file.name).collect();
        let files = files_in(folder).into_iter().filter(|file| has_extension(file, "safetensors"));
        files.map(|file| file_name(&file)).filter(|name| !read.contains(name)).collect()
    }

    fn of_index(index: &Path) -> Result<Self, PartsError> {
        let map = read_index(index)?;
        let shards: BTreeSet<_> = map.values().collect();
        let paths: Vec<_> = shards.into_iter().map(|shard| index.with_file_name("").join(shard)).collect();
        let mut set = Self::of_parts(&paths, "shard");
        if !set.has_every_header() {
            return Ok(set);
        }
        let held: HashSet<_> = set.entries().map(|entry| &entry.name).collect();
        let names: Vec<_> = map.into_keys().filter(|name| !held.contains(name)).collect();
        if !names.is_empty() {
            set.faults.push(PartFault::AbsentTensors { names }.of(index));
        }
        Ok(set)
    }
}
