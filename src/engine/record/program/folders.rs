//! The folders of a recording. None is the program's: it may list or empty its own.

use std::{
    env, fs, io,
    path::{self, PathBuf},
    time::Duration,
};

use tempfile::TempDir;

use crate::format::files;

const WORKING_PREFIX: &str = "recording-";
/// More than the files that all processes share take.
const NEEDED_BYTES: usize = 16 << 10;
/// A working folder that has not changed for so long was left by a recording that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// Our folder in the user's cache.
pub fn cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("lineage-tui"))
}

/// For what the processes share. It is in the cache if that has room, and else in the temporary folder.
pub fn working() -> io::Result<TempDir> {
    if let Some(cache) = cache() {
        sweep(&cache);
        if let Ok(folder) = with_room(WORKING_PREFIX, cache) {
            return Ok(folder);
        }
    }
    with_room("lineage-tui-", env::temp_dir())
}

/// For spare copies of models. The models that get deleted lie in the temporary folder too, so they can be linked.
pub fn spares() -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix("lineage-tui-")
        .tempdir_in(path::absolute(env::temp_dir())?)
}

fn with_room(prefix: &str, parent: PathBuf) -> io::Result<TempDir> {
    fs::create_dir_all(&parent)?;
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(path::absolute(parent)?)?;
    let trial = folder.path().join("room");
    fs::write(&trial, [0; NEEDED_BYTES])?;
    fs::remove_file(trial)?;
    Ok(folder)
}

fn sweep(cache: &path::Path) {
    for folder in files::paths_in(cache) {
        let is_working = folder
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(WORKING_PREFIX));
        let age = fs::metadata(&folder)
            .and_then(|metadata| metadata.modified())
            .map(|changed| changed.elapsed());
        if is_working && matches!(age, Ok(Ok(age)) if age > ABANDONED_AFTER) {
            _ = fs::remove_dir_all(folder);
        }
    }
}
