//! Weights in one file or in several: a checkpoint with its shards, or a GGUF with its splits.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Entry, Format, Keys, WeightFile,
    error::{PartFault, PartsError},
};
use crate::finding::Finding;

const MAX_PARTS: usize = 9999;

#[derive(Default)]
pub struct WeightSet {
    pub files: Vec<WeightFile>,
    /// Each tensor as its file and its place there.
    places: Vec<(usize, usize)>,
    /// Those about the set as a whole. Each file has its own too.
    pub faults: Vec<PartsError>,
    /// A checkpoint's `config.json`, or null.
    pub config: Value,
    /// The names of the weight files in a checkpoint's folder that are no part of it.
    pub unread: Vec<String>,
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// All the parts that a name such as `model-00002-of-00003.gguf` implies, or else the path alone.
pub(super) fn siblings(path: &Path) -> Vec<PathBuf> {
    numbered_parts(path).unwrap_or_else(|| vec![path.into()])
}

fn numbered_parts(path: &Path) -> Option<Vec<PathBuf>> {
    let extension = path.extension()?.display();
    let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    let (stem, own) = start.rsplit_once('-')?;
    let last: usize = count.parse().ok()?;
    if last > MAX_PARTS || !(1..=last).contains(&own.parse::<usize>().ok()?) {
        return None;
    }
    let width = own.len();
    Some(
        (1..=last)
            .map(|part| path.with_file_name(format!("{stem}-{part:0width$}-of-{count}.{extension}")))
            .collect(),
    )
}

impl WeightSet {
    pub fn of_file(file: WeightFile) -> Self {
        let mut set = Self::default();
        set.add(file);
        set
    }

    /// Opens those that are there. `part` is what one of them is called.
    pub(super) fn of_parts(paths: &[PathBuf], part: &'static str) -> Self {
        let mut set = Self::default();
        let (present, missing): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.exists());
        if let Some(&first) = missing.first() {
            let names = missing.iter().map(|path| file_name(path)).collect();
            set.faults
                .push(PartFault::Missing { part, count: paths.len(), names }.of(first));
        }
        for path in present {
            match WeightFile::open(path) {
                Ok(file) => set.add(file),
                Err(error) => set.faults.push(PartFault::Unreadable(error.into()).of(path)),
            }
        }
        set
    }

    fn add(&mut self, file: WeightFile) {
        self.places.extend((0..file.tensors.len()).map(|at| (self.files.len(), at)));
        self.files.push(file);
    }

    /// The first tensor that two files both hold.
    pub(super) fn repeated_tensor(&self, is_tolerated: bool) -> Option<PartsError> {
        let mut holders = HashMap::new();
        (0..self.len()).find_map(|tensor| {
            let name = &self.entry(tensor).name;
            let file = &self.file_of(tensor).name;
            let other = holders.insert(name, file).filter(|&other| other != file)?;
            Some(PartsError::RepeatedTensor {
                name: name.clone(),
                first: other.clone(),
                second: file.clone(),
                is_tolerated,
            })
        })
    }

    /// Whether every part is there, with a header that could be read.
    pub fn has_every_header(&self) -> bool {
        self.faults.iter().all(PartsError::is_tolerated) && self.files.iter().all(|file| file.has_header)
    }

    /// Those of the set, then those of each file's header.
    pub fn findings(&self) -> Vec<Finding> {
        let of_files = self
            .files
            .iter()
            .flat_map(|file| file.findings.iter().map(|finding| self.within(file, finding.clone())));
        self.faults.iter().map(PartsError::finding).chain(of_files).collect()
    }

    /// Names the file in a finding about it, if there are several.
    pub fn within(&self, file: &WeightFile, mut finding: Finding) -> Finding {
        if self.files.len() > 1 && !finding.message.contains(&file.name) {
            finding.message = format!("in {}, {}", file.name, finding.message);
        }
        finding
    }

    /// `GGUF version 3`, or `safetensors in 3 files`. `None` if no file is of either format.
    pub fn format(&self) -> Option<String> {
        let format = self.first_format()?;
        Some(match self.files.len() {
            1 => format.to_string(),
            count => format!("{format} in {count} files"),
        })
    }

    /// That of the first file that is of either format.
    fn first_format(&self) -> Option<Format> {
        self.files.iter().find_map(|file| file.format)
    }

    pub fn is_gguf(&self) -> bool {
        self.first_format().is_some_and(Format::is_gguf)
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.files.iter().flat_map(|file| &file.tensors)
    }

    pub fn entry(&self, tensor: usize) -> &Entry {
        &self.file_of(tensor).tensors[self.places[tensor].1]
    }

    pub fn file_of(&self, tensor: usize) -> &WeightFile {
        &self.files[self.places[tensor].0]
    }

    /// `None` if its file ends before the tensor does.
    pub fn bytes(&self, tensor: usize) -> Option<&[u8]> {
        self.file_of(tensor).bytes_of(self.entry(tensor))
    }

    /// Why the tensor's values cannot be read, if they cannot.
    pub fn why_unreadable(&self, tensor: usize) -> Option<String> {
        let entry = self.entry(tensor);
        if entry.codec.is_none() {
            return Some(format!("we cannot decode its type, {}", entry.type_name));
        }
        self.bytes(tensor).is_none().then(|| "the file ends before it does".into())
    }

    /// Only the first split has the model's metadata.
    pub fn all_metadata(&self) -> &[(String, String)] {
        self.files.first().map_or(&[], |file| &file.metadata)
    }

    /// Of a GGUF. Only its first split has those of the model.
    pub fn keys(&self) -> Keys {
        self.files.first().map(WeightFile::keys).unwrap_or_default()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.files.first()?.value_of(key)
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.files.first()?.number(key)
    }

    /// A model with a vision tower keeps its sizes under `text_config`.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        self.config["text_config"].get(key).or(self.config.get(key))
    }
}
