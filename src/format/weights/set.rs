//! Weights in one file or in several: a checkpoint with its shards, or a GGUF with its splits.

use std::{
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Entry, WeightFile, rules::WEIGHTS_PARTS};
use crate::finding::{Finding, accepted, listed};

/// Of every fault in how the files of a set fit together.
const MAX_PARTS: usize = 9999;

#[derive(Default)]
pub struct WeightSet {
    pub files: Vec<WeightFile>,
    /// Each tensor as its file and its place there.
    places: Vec<(usize, usize)>,
    /// Those about the set as a whole. Each file has its own too.
    pub faults: Vec<Finding>,
    /// A checkpoint's `config.json`, or null.
    pub config: Value,
    /// The names of the weight files in a checkpoint's folder that are no part of it.
    pub unread: Vec<String>,
}

pub(super) fn fault(path: &Path, what: impl Display) -> Finding {
    Finding::error(&WEIGHTS_PARTS, format!("{} {what}", path.display())).about(path.display().to_string())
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
    let last: usize = count.parse().ok().filter(|&last| last <= MAX_PARTS)?;
    own.parse().ok().filter(|own| (1..=last).contains(own))?;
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
    pub(super) fn of_parts(paths: &[PathBuf], part: &str) -> Self {
        let mut set = Self::default();
        let (present, missing): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.exists());
        if let Some(first) = missing.first() {
            let names = listed(missing.iter().map(|path| file_name(path)));
            set.faults.push(fault(
                first,
                format!("is missing; of {} {part}s, these are not there: {names}", paths.len()),
            ));
        }
        for path in present {
            match WeightFile::open(path) {
                Ok(file) => set.add(file),
                Err(error) => set.faults.push(fault(path, format!("cannot be read: {error}"))),
            }
        }
        set
    }

    fn add(&mut self, file: WeightFile) {
        self.places.extend((0..file.tensors.len()).map(|at| (self.files.len(), at)));
        self.files.push(file);
    }

    /// The first tensor that two files both hold.
    pub(super) fn repeated_tensor(&self) -> Option<Finding> {
        let mut holders = HashMap::new();
        (0..self.len()).find_map(|tensor| {
            let name = &self.entry(tensor).name;
            let file = &self.file_of(tensor).name;
            let other = holders.insert(name, file).filter(|&other| other != file)?;
            Some(
                Finding::error(&WEIGHTS_PARTS, format!("the tensor `{name:.300}` is in both {other} and {file}"))
                    .about(name),
            )
        })
    }

    /// Whether every part is there, with a header that could be read.
    pub fn has_every_header(&self) -> bool {
        accepted(&self.faults) && self.files.iter().all(|file| file.fatal_finding().is_none())
    }

    /// Those of the set, then those of each file's header.
    pub fn findings(&self) -> Vec<Finding> {
        let of_files = self
            .files
            .iter()
            .flat_map(|file| file.findings.iter().map(|finding| self.within(file, finding.clone())));
        self.faults.iter().cloned().chain(of_files).collect()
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
        let format = self.files.iter().map(|file| &file.format).find(|format| !format.is_empty())?;
        Some(match self.files.len() {
            1 => format.clone(),
            count => format!("{format} in {count} files"),
        })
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

    pub fn why_unreadable(&self, tensor: usize) -> Option<String> {
        self.file_of(tensor).why_unreadable(self.entry(tensor))
    }

    /// Only the first split has the model's metadata.
    pub fn all_metadata(&self) -> &[(String, String)] {
        self.files.first().map_or(&[], |file| &file.metadata)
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
