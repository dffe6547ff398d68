//! A safetensors checkpoint: its shards, its index and its configuration.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    WeightSet,
    set::{fault, file_name, siblings},
};
use crate::{
    finding::{Finding, listed},
    format::{
        config,
        files::{has_extension, mark_as_input},
        workflow::leaves_package,
    },
    tensor::counted,
};

const INDEX: &str = "model.safetensors.index.json";
const INDEX_SUFFIX: &str = ".safetensors.index.json";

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
    let mut files: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.sort_by_key(|file| (!file_name(file).starts_with("model"), file.clone()));
    files
}

/// The tokenizer, the model card and the rest belong to the checkpoint, though we do not read them.
fn protect_files_in(folder: &Path) {
    let is_a_result = |file: &Path| ["run", "npy", "png"].iter().any(|extension| has_extension(file, extension));
    // The folder of a file that is named without one is empty.
    for file in files_in(&Path::new(".").join(folder)) {
        if !is_a_result(&file) {
            mark_as_input(&file);
        }
    }
}

fn read_json<T>(path: &Path, parse: fn(&str) -> Result<T, config::ConfigError>) -> Result<T, Finding> {
    config::read_text(path)
        .and_then(|text| parse(&text))
        .map_err(|why| fault(path, why))
}

fn read_index(index: &Path) -> Result<WeightMap, Finding> {
    let mut listing = read_json(index, config::parse_table)?;
    let map: Option<WeightMap> = listing
        .get_mut("weight_map")
        .and_then(|map| serde_json::from_value(map.take()).ok());
    map.filter(|map| !map.is_empty() && !map.values().any(|shard| leaves_package(shard)))
        .ok_or_else(|| fault(index, "has no `weight_map` of files in its own folder"))
}

fn is_pytorch(path: &Path) -> bool {
    ["bin", "pt", "pth", "ckpt"]
        .iter()
        .any(|extension| has_extension(path, extension))
}

fn pytorch_fault(path: &Path) -> Finding {
    let help = "convert it in transformers: load it, then `save_pretrained(folder, safe_serialization=True)`";
    fault(path, "is a PyTorch checkpoint (a pickle), and only safetensors can be traced").help(help.to_owned())
}

/// For a folder with no index.
fn shards_in(folder: &Path) -> Result<Vec<PathBuf>, Finding> {
    let files = files_in(folder);
    if let Some(first) = files.iter().find(|file| has_extension(file, "safetensors")) {
        return Ok(siblings(first));
    }
    let pickle = files.iter().find(|file| is_pytorch(file));
    Err(pickle.map_or_else(|| fault(folder, "holds no .safetensors file"), |pickle| pytorch_fault(pickle)))
}

impl WeightSet {
    /// From its folder, its index, or one of its files.
    pub fn checkpoint(path: &Path) -> Result<Self, Finding> {
        let folder = if path.is_dir() {
            path.to_owned()
        } else {
            path.with_file_name("")
        };
        let index = if path.is_dir() {
            Some(folder.join(INDEX)).filter(|index| index.exists())
        } else {
            has_extension(path, "json").then(|| path.to_owned())
        };
        let mut set = match index {
            Some(index) => Self::of_index(&index)?,
            None if path.is_dir() => Self::of_parts(&shards_in(path)?, "shard"),
            None => Self::of_parts(&siblings(path), "shard"),
        };
        if is_pytorch(path) && set.format().is_none() {
            return Err(pytorch_fault(path));
        }
        // Loaders take one of the two without a word.
        set.faults.extend(set.repeated_tensor().map(Finding::lowered));
        let read: HashSet<_> = set.files.iter().map(|file| file.name.clone()).collect();
        let beside = files_in(path).into_iter().filter(|file| has_extension(file, "safetensors"));
        set.unread = beside
            .map(|file| file_name(&file))
            .filter(|name| !read.contains(name))
            .collect();
        let config = folder.join("config.json");
        if path.is_dir() || config.exists() {
            protect_files_in(&folder);
        }
        if config.exists() {
            match read_json(&config, config::parse) {
                Ok(config) => set.config = Value::Object(config),
                Err(finding) => set.faults.push(finding),
            }
        }
        Ok(set)
    }

    fn of_index(index: &Path) -> Result<Self, Finding> {
        let map = read_index(index)?;
        let shards: BTreeSet<_> = map.values().collect();
        let paths: Vec<_> = shards.into_iter().map(|shard| index.with_file_name("").join(shard)).collect();
        let mut set = Self::of_parts(&paths, "shard");
        if !set.has_every_header() {
            return Ok(set);
        }
        let held: HashSet<_> = set.entries().map(|entry| &entry.name).collect();
        let absent: Vec<_> = map.keys().filter(|name| !held.contains(name)).collect();
        if !absent.is_empty() {
            let what = format!("lists {} that no shard holds: {}", counted(absent.len(), "tensor"), listed(absent));
            set.faults.push(fault(index, what));
        }
        Ok(set)
    }
}
