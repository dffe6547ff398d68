//! A GGUF in several files, which llama.cpp finds by their names and checks by their `split.*` keys.

use std::path::{Path, PathBuf};

use super::{
    WeightFile, WeightSet,
    set::{fault, siblings},
};
use crate::finding::Finding;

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
        let is_named_so = file.is_gguf() && siblings(path).first().is_some_and(|first| first != path);
        if says_so || is_named_so {
            Self::gguf(path)
        } else {
            Self::of_file(file)
        }
    }

    /// `paths` goes with the files.
    fn split_faults(&self, paths: &[PathBuf]) -> Vec<Finding> {
        let first = &paths[0];
        let count = self.number("split.count").unwrap_or(1).max(1);
        if count == 1 && paths.len() == 1 {
            return Vec::new();
        }
        if count == 1 {
            return vec![fault(
                first,
                "is named as a split but does not say that it is one, so llama.cpp reads no other",
            )];
        }
        if count != paths.len() || !self.files[0].name.ends_with(&first_suffix(count)) {
            return vec![fault(
                first,
                format!("is one of {count} splits, which must keep names such as NAME{}", first_suffix(count)),
            )];
        }
        let mut faults = Vec::new();
        for (place, (path, file)) in paths.iter().zip(&self.files).enumerate() {
            match file.number("split.no") {
                None => faults.push(fault(path, "has no `split.no`, so it is not a split of this model")),
                Some(number) if number != place => {
                    let own = number.saturating_add(1);
                    faults.push(fault(
                        path,
                        format!("holds split {own} of {count}, so the splits are swapped or misnamed"),
                    ));
                }
                Some(_) => {}
            }
        }
        if !faults.is_empty() {
            return faults;
        }
        let miscounted = match self.number("split.tensors.count") {
            None => Some("does not say in `split.tensors.count` how many tensors its splits hold".to_owned()),
            Some(total) if total == self.len() => None,
            Some(total) => Some(format!("says that its splits hold {total} tensors, but they hold {}", self.len())),
        };
        self.repeated_tensor()
            .into_iter()
            .chain(miscounted.map(|what| fault(first, what)))
            .collect()
    }
}

/// llama.cpp derives the other names from exactly this ending.
fn first_suffix(count: usize) -> String {
    format!("-00001-of-{count:05}.gguf")
}
