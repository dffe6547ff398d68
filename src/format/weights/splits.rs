//! A GGUF in several files, which llama.cpp finds by their names and checks by their `split.*` keys.

use std::path::{Path, PathBuf};

use super::{
    Format, WeightFile, WeightSet,
    error::{PartFault, PartsError},
    set::siblings,
};

impl WeightSet {
    /// From any of its splits.
    pub fn gguf(path: &Path) -> Self {
        let paths = siblings(path);
        let mut set = Self::of_parts(&paths, "split");
        if set.has_every_header() {
            set.faults = set.split_faults(&paths);
        }
        set
    }

    /// The file, with the other splits if it is one.
    pub fn around(path: &Path, file: WeightFile) -> Self {
        let says_so = file.number("split.count").is_some_and(|count| count > 1);
        let is_gguf = file.format.is_some_and(Format::is_gguf);
        let is_named_so = is_gguf && siblings(path).first().is_some_and(|first| first != path);
        if says_so || is_named_so {
            Self::gguf(path)
        } else {
            Self::of_file(file)
        }
    }

    /// `paths` goes with the files.
    fn split_faults(&self, paths: &[PathBuf]) -> Vec<PartsError> {
        let first = &paths[0];
        let count = self.number("split.count").unwrap_or(1).max(1);
        if count == 1 {
            return Vec::from_iter((paths.len() > 1).then(|| PartFault::NotSplit.of(first)));
        }
        // llama.cpp derives the other names from exactly this ending.
        let ending = format!("-00001-of-{count:05}.gguf");
        if count != paths.len() || !self.files[0].name.ends_with(&ending) {
            return vec![PartFault::Renamed { count, ending }.of(first)];
        }
        let misnumbered = self.misnumbered_splits(paths);
        if !misnumbered.is_empty() {
            return misnumbered;
        }
        let mut faults = Vec::from_iter(self.repeated_tensor(false));
        let held = self.len();
        match self.number("split.tensors.count") {
            None => faults.push(PartFault::Uncounted.of(first)),
            Some(claimed) if claimed != held => faults.push(PartFault::Miscounted { claimed, held }.of(first)),
            Some(_) => {}
        }
        faults
    }

    fn misnumbered_splits(&self, paths: &[PathBuf]) -> Vec<PartsError> {
        let mut faults = Vec::new();
        for (place, (path, file)) in paths.iter().zip(&self.files).enumerate() {
            let fault = match file.number("split.no") {
                Some(index) if index == place => continue,
                Some(index) => PartFault::Swapped {
                    number: index.saturating_add(1),
                    count: paths.len(),
                },
                None => PartFault::Unnumbered,
            };
            faults.push(fault.of(path));
        }
        faults
    }
}
