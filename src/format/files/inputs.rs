//! The files that this process has read, so that no writer can replace one.
//!
//! Every reader opens its file through this module's parent, so a new reader is protected without doing anything.

use std::{
    collections::BTreeSet,
    path::{self, Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

static INPUTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn inputs() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a file that is read in some other way, as ONNX Runtime reads a model's external data.
pub fn mark_as_input(path: &Path) {
    inputs().extend(path::absolute(path));
}

/// For the one file that a command may rewrite in place.
pub fn allow_replacing(path: &Path) {
    inputs().retain(|input| !is_same(input, path));
}

pub fn is_input(path: &Path) -> bool {
    path.is_file() && inputs().iter().any(|input| is_same(input, path))
}

/// Whether both exist and are one file or folder, through links of either kind.
pub fn is_same(a: &Path, b: &Path) -> bool {
    // Opening a pipe would wait for a writer.
    let can_open = |path: &Path| path.is_file() || path.is_dir();
    can_open(a) && can_open(b) && same_file::is_same_file(a, b).unwrap_or(false)
}
