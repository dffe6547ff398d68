//! Weights in several files: a checkpoint with its shards, or a GGUF with its splits.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Entry, WeightFile};
use crate::{
    finding::{Finding, listed},
    format::{config, files::has_extension, workflow::leaves_package},
};

const INDEX: &str = "model.safetensors.index.json";
const MAX_PARTS: usize = 9999;

#[derive(Default)]
pub struct WeightSet {
    /// Each with its file's name.
    pub files: Vec<(String, WeightFile)>,
    /// Each tensor as its file and its place there.
    places: Vec<(usize, usize)>,
    /// A checkpoint's `config.json`, or null.
    pub config: Value,
}

fn fault(path: &Path, what: impl std::fmt::Display) -> Finding {
    Finding::error("trace/input", format!("{} {what}", path.display())).about(path.display().to_string())
}

fn read_json<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<T, Finding> {
    config::read_text(path).and_then(|text| parse(&text)).map_err(|why| fault(path, why))
}

/// All the parts that a name such as `model-00002-of-00003.gguf` implies, or else the path alone.
fn siblings(path: &Path) -> Vec<PathBuf> {
    let parts = || {
        let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
        let ((stem, own), extension) = (start.rsplit_once('-')?, path.extension()?.display());
        let (width, last) = (
            own.len(),
            count.parse().ok().filter(|last| (1..=MAX_PARTS).contains(last) && own.parse::<usize>().is_ok())?,
        );
        Some(
            (1..=last)
                .map(|part: usize| path.with_file_name(format!("{stem}-{part:0width$}-of-{count}.{extension}")))
                .collect(),
        )
    };
    parts().unwrap_or_else(|| vec![path.into()])
}

fn pytorch_fault(path: &Path) -> Finding {
    let help = "convert it in transformers: load it, then `save_pretrained(folder, safe_serialization=True)`";
    fault(path, "is a PyTorch checkpoint (a pickle), and only safetensors can be traced").help(help.to_owned())
}

fn is_pytorch(path: &Path) -> bool {
    ["bin", "pt", "pth", "ckpt"].iter().any(|extension| has_extension(path, extension))
}

impl WeightSet {
    /// From its folder, its index, or one of its files.
    pub fn checkpoint(path: &Path) -> Result<Self, Finding> {
        let folder = if path.is_dir() { path.to_owned() } else { path.with_file_name("") };
        let index = if has_extension(path, "json") { path.to_owned() } else { folder.join(INDEX) };
        let paths = if index == path || (path.is_dir() && index.exists()) {
            let listing = read_json(&index, config::parse_table)?;
            let names: BTreeSet<_> =
                listing["weight_map"].as_object().into_iter().flatten().filter_map(|(_, name)| name.as_str()).collect();
            if names.is_empty() || names.iter().any(|name| leaves_package(name)) {
                return Err(fault(&index, "has no `weight_map` of files in its own folder"));
            }
            names.into_iter().map(|name| folder.join(name)).collect()
        } else if path.is_dir() {
            let mut found: Vec<_> =
                fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
            // `model.safetensors` comes before an adapter, or a copy under other names.
            found.sort_by_key(|file| {
                (!file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"model")), file.clone())
            });
            match (
                found.iter().find(|file| has_extension(file, "safetensors")),
                found.iter().find(|file| is_pytorch(file)),
            ) {
                (Some(first), _) => siblings(first),
                (None, Some(pickle)) => return Err(pytorch_fault(pickle)),
                (None, None) => return Err(fault(path, "holds no .safetensors file")),
            }
        } else {
            siblings(path)
        };
        let config = Some(folder.join("config.json"))
            .filter(|config| config.exists())
            .map(|config| read_json(&config, config::parse).map(Value::Object))
            .transpose()?;
        Ok(Self { config: config.unwrap_or_default(), ..Self::open(&paths, "shard", false)? })
    }

    /// From any of its splits.
    pub fn gguf(path: &Path) -> Result<Self, Finding> {
        if path.is_dir() {
            return Err(fault(path, "is a folder, and the GGUF file comes second: trace CHECKPOINT MODEL.gguf"));
        }
        let set = Self::open(&siblings(path), "split", true)?;
        match (set.number("split.count"), set.number("split.tensors.count")) {
            (Some(count @ 2..), _) if count != set.files.len() => Err(fault(
                path,
                format!("is one of {count} splits, which must keep names such as NAME-00001-of-{count:05}.gguf"),
            )),
            (_, Some(count)) if count != set.len() => {
                Err(fault(path, format!("says that its splits hold {count} tensors, but they hold {}", set.len())))
            }
            _ => Ok(set),
        }
    }

    fn open(paths: &[PathBuf], part: &str, is_gguf: bool) -> Result<Self, Finding> {
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let missing: Vec<_> = paths.iter().filter(|path| !path.exists()).collect();
        if let Some(first) = missing.first() {
            return Err(fault(
                first,
                format!(
                    "is missing; of {} {part}s, these are not there: {}",
                    paths.len(),
                    listed(missing.iter().map(|path| name(path)))
                ),
            ));
        }
        let mut set = Self::default();
        for path in paths {
            let file = WeightFile::open(path).map_err(|error| fault(path, format!("cannot be read: {error}")))?;
            match file.findings.iter().find(|finding| finding.is_error()) {
                _ if file.format.is_empty() && is_pytorch(path) => return Err(pytorch_fault(path)),
                _ if !file.format.is_empty() && file.format.starts_with("GGUF") != is_gguf => {
                    return Err(fault(
                        path,
                        format!(
                            "is {}, so the arguments are in the wrong order: trace CHECKPOINT MODEL.gguf",
                            file.format
                        ),
                    ));
                }
                Some(finding) if file.tensors.is_empty() => return Err(finding.clone()),
                _ => set.places.extend((0..file.tensors.len()).map(|at| (set.files.len(), at))),
            }
            set.files.push((name(path), file));
        }
        Ok(set)
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn entry(&self, tensor: usize) -> &Entry {
        &self.file_of(tensor).1.tensors[self.places[tensor].1]
    }

    pub fn file_of(&self, tensor: usize) -> &(String, WeightFile) {
        &self.files[self.places[tensor].0]
    }

    /// Only the first split has the model's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.files.first()?.1.metadata.iter().find(|(other, _)| other == key).map(|(_, value)| &**value)
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.metadata(key)?.parse().ok()
    }

    /// A model with a vision tower keeps its sizes under `text_config`.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        self.config["text_config"].get(key).or(self.config.get(key))
    }
}
