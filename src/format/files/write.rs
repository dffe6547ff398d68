//! The one way to write files: never half a file, and several files all or nothing.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use super::{
    error::WriteError,
    target::{Content, Target, check_resolves, folder_of, is_stream},
};

pub type Sink<'a> = BufWriter<&'a File>;

/// Writes one file that the user named, and that is not a model.
pub fn write(path: &Path, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<(), WriteError> {
    write_as(path, Content::Other, fill)
}

pub fn write_as(
    path: &Path,
    content: Content,
    fill: impl FnOnce(&mut Sink) -> io::Result<()>,
) -> Result<(), WriteError> {
    let mut batch = Batch::new("", path);
    batch.add(path, content, fill)?;
    batch.commit()
}

/// Files that belong together. Each is written beside its path, and none is in place before [`commit`](Self::commit).
///
/// The default has no target. It is for a folder that is known to be empty, and leaves no receipt there.
#[derive(Default)]
pub struct Batch {
    target: Option<Target>,
    changes: Vec<Change>,
}

struct Change {
    path: PathBuf,
    /// Without it, the file is deleted.
    content: Option<TempPath>,
}

impl Batch {
    /// `target` is the file or folder that the user gave to the command.
    pub fn new(command: &'static str, target: &Path) -> Self {
        Self {
            target: Some(Target::new(command, target)),
            changes: Vec::new(),
        }
    }

    /// Makes the folder if need be. A link that the user named is replaced, and what it leads to is left alone.
    pub fn add(
        &mut self,
        path: &Path,
        content: Content,
        fill: impl FnOnce(&mut Sink) -> io::Result<()>,
    ) -> Result<(), WriteError> {
        self.check_replaceable(path, content)?;
        let failed = |error: io::Error| WriteError::new(path, error);
        if is_stream(path) {
            return File::create(path).and_then(|stream| fill_file(&stream, fill)).map_err(failed);
        }
        self.push(path, Some(stage(path, fill).map_err(failed)?))
    }

    /// Deletes a file of an earlier run, which would be taken for one of this run.
    pub fn remove(&mut self, path: &Path) -> Result<(), WriteError> {
        self.check_replaceable(path, Content::Other)?;
        self.push(path, None)
    }

    fn push(&mut self, path: &Path, content: Option<TempPath>) -> Result<(), WriteError> {
        if let Some(target) = &mut self.target {
            target.note(path, content.as_deref())?;
        }
        self.changes.push(Change { path: path.to_owned(), content });
        Ok(())
    }

    fn check_replaceable(&mut self, path: &Path, content: Content) -> Result<(), WriteError> {
        match &mut self.target {
            Some(target) => target.check_replaceable(path, content),
            None if path.exists() => Err(WriteError::new(path, io::Error::from(io::ErrorKind::AlreadyExists))),
            None => check_resolves(path),
        }
    }

    /// Renames every file into place. If one rename fails, the files that were there before come back.
    pub fn commit(mut self) -> Result<(), WriteError> {
        if let Some(receipt) = self.target.and_then(|target| target.receipt) {
            let staged = stage(&receipt.path, |sink| Ok(serde_json::to_writer_pretty(sink, &receipt)?));
            let staged = staged.map_err(|error| WriteError::new(&receipt.path, error))?;
            self.changes.push(Change { path: receipt.path, content: Some(staged) });
        }
        let count = self.changes.len();
        let mut placed = Vec::new();
        for Change { path, content } in self.changes {
            // Nothing can fail after the last rename, so that one needs no backup.
            let needs_backup = placed.len() + 1 < count;
            match place(content, &path, needs_backup) {
                Ok(backup) => placed.push((backup, path)),
                Err(error) => {
                    placed.into_iter().rev().for_each(|(backup, path)| restore(backup, &path));
                    return Err(WriteError::new(&path, error));
                }
            }
        }
        Ok(())
    }
}

/// Writes the file under a temporary name beside its path.
fn stage(path: &Path, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<TempPath> {
    fs::create_dir_all(folder_of(path))?;
    let file = temporary_beside(path)?;
    fill_file(file.as_file(), fill)?;
    if let Ok(old) = fs::metadata(path) {
        // Some file systems have no permissions to set.
        _ = file.as_file().set_permissions(old.permissions());
        // A network or a compressing file system reports a full disk only now.
        file.as_file().sync_all()?;
    }
    Ok(file.into_temp_path())
}

fn fill_file(file: &File, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let mut sink = BufWriter::new(file);
    fill(&mut sink)?;
    sink.flush()
}

/// Made by `File`, so that it gets the permissions of any new file and not those of a private one.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(folder_of(path), |path| File::create_new(path))
}

/// Gives the backup of the file that was there, which is deleted when it is dropped.
fn place(new: Option<TempPath>, path: &Path, needs_backup: bool) -> io::Result<Option<TempPath>> {
    let Some(new) = new else {
        return set_aside(path).map(Some);
    };
    if !needs_backup || path.symlink_metadata().is_err() {
        new.persist(path)?;
        return Ok(None);
    }
    let backup = set_aside(path)?;
    match new.persist(path) {
        Ok(()) => Ok(Some(backup)),
        Err(failure) => {
            restore(Some(backup), path);
            Err(failure.error)
        }
    }
}

fn set_aside(path: &Path) -> io::Result<TempPath> {
    let backup = temporary_beside(path)?.into_temp_path();
    fs::rename(path, &backup)?;
    Ok(backup)
}

fn restore(backup: Option<TempPath>, path: &Path) {
    let Some(backup) = backup else {
        _ = fs::remove_file(path);
        return;
    };
    if let Err(failure) = backup.persist(path) {
        // Under a temporary name is better than lost.
        _ = failure.path.keep();
    }
}

/// A name from a file as one path component. Different names stay different.
pub fn safe_name(name: &str) -> String {
    let mut safe = String::new();
    for (index, c) in name.char_indices() {
        if c.is_alphanumeric() || "_-+@ ".contains(c) || (c == '.' && index > 0) {
            safe.push(c);
        } else {
            safe.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_that_fails_brings_the_earlier_files_back() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new, blocked] = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        let mut earlier = Batch::new("test", folder.path());
        earlier.add(&old, Content::Other, |sink| sink.write_all(b"before")).unwrap();
        earlier.commit().unwrap();
        let mut batch = Batch::new("test", folder.path());
        for path in [&old, &new, &blocked] {
            batch.add(path, Content::Other, |sink| sink.write_all(b"after")).unwrap();
        }
        fs::create_dir(&blocked).unwrap();

        assert_eq!(batch.commit().unwrap_err().path, blocked);
        assert_eq!(fs::read_to_string(&old).unwrap(), "before");
        assert!(!new.exists());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3, "a temporary file is left");
    }
}
