//! The one way to write files: never over an input, never half a file, and several files all or nothing.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use super::{has_extension, inputs::is_input};
use crate::finding::Finding;

const ONNX_EXTENSIONS: [&str; 4] = ["onnx", "textproto", "onnx_data", "data"];
const WEIGHT_EXTENSIONS: [&str; 9] = ["gguf", "ggml", "safetensors", "bin", "pt", "pth", "ckpt", "ort", "pb"];

/// What is being written, which decides what it may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// An ONNX model or its external data. It may replace another, unless that is an input.
    Onnx,
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: WriteCause,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteCause {
    #[error("that would replace a file that this command reads")]
    IsInput,
    #[error("that would replace a model or weight file with another kind of file")]
    IsModel,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl WriteError {
    pub fn new(path: &Path, cause: impl Into<WriteCause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }

    /// Whether the path itself is the mistake, and not the state of the disk.
    pub fn is_wrong_target(&self) -> bool {
        !matches!(self.cause, WriteCause::Io(_))
    }
}

impl From<WriteError> for Finding {
    fn from(error: WriteError) -> Self {
        unwritable(&error.path, error.cause)
    }
}

pub fn unwritable(path: &Path, why: impl Display) -> Finding {
    let name = path.display().to_string();
    Finding::error("file/unwritable", format!("cannot write {name}: {why}")).about(name)
}

/// Finds out before the work starts whether its result could be written. It leaves nothing behind.
pub fn check_writable(path: &Path, content: Content) -> Result<(), WriteError> {
    check_replaceable(path, content)?;
    if path.is_dir() {
        return Err(WriteError::new(path, io::Error::from(io::ErrorKind::IsADirectory)));
    }
    if is_stream(path) {
        return Ok(());
    }
    let nearest = folder_of(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest)
        .map(drop)
        .map_err(|error| WriteError::new(path, error))
}

fn check_replaceable(path: &Path, content: Content) -> Result<(), WriteError> {
    if is_input(path) {
        return Err(WriteError::new(path, WriteCause::IsInput));
    }
    let has_any = |extensions: &[&str]| extensions.iter().any(|extension| has_extension(path, extension));
    let is_protected = has_any(&WEIGHT_EXTENSIONS) || (content == Content::Other && has_any(&ONNX_EXTENSIONS));
    let has_data = fs::metadata(path).is_ok_and(|facts| facts.is_file() && facts.len() > 0);
    if has_data && (is_protected || starts_as_gguf(path)) {
        return Err(WriteError::new(path, WriteCause::IsModel));
    }
    Ok(())
}

/// Model caches keep GGUF files under names with no extension.
fn starts_as_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF"
}

/// A device, a pipe or `/dev/stdout`, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
    fs::metadata(path).is_ok_and(|facts| is_descriptor || !facts.is_file())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

pub type Sink<'a> = BufWriter<&'a File>;

/// Writes one file that is not a model.
pub fn write(path: &Path, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<(), WriteError> {
    let mut batch = Batch::default();
    batch.add(path, Content::Other, fill)?;
    batch.commit()
}

/// Files that belong together. Each is written beside its path, and none is in place before [`commit`](Self::commit).
#[derive(Default)]
pub struct Batch {
    staged: Vec<(TempPath, PathBuf)>,
}

impl Batch {
    /// Makes the folder if need be. A link will be replaced, and its target left alone.
    pub fn add(
        &mut self,
        path: &Path,
        content: Content,
        fill: impl FnOnce(&mut Sink) -> io::Result<()>,
    ) -> Result<(), WriteError> {
        check_replaceable(path, content)?;
        self.stage(path, fill).map_err(|error| WriteError::new(path, error))
    }

    fn stage(&mut self, path: &Path, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
        if is_stream(path) {
            return fill_file(&File::create(path)?, fill);
        }
        fs::create_dir_all(folder_of(path))?;
        let file = temporary_beside(path)?;
        fill_file(file.as_file(), fill)?;
        if let Ok(old) = fs::metadata(path) {
            // Some file systems have no permissions to set.
            _ = file.as_file().set_permissions(old.permissions());
            // A network or a compressing file system reports a full disk only now.
            file.as_file().sync_all()?;
        }
        self.staged.push((file.into_temp_path(), path.to_owned()));
        Ok(())
    }

    /// Renames every file into place. If one rename fails, the files that were there before come back.
    pub fn commit(self) -> Result<(), WriteError> {
        let count = self.staged.len();
        let mut placed = Vec::new();
        for (new, path) in self.staged {
            // Nothing can fail after the last rename, so that one needs no backup.
            let needs_backup = placed.len() + 1 < count;
            match place(new, &path, needs_backup) {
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
fn place(new: TempPath, path: &Path, needs_backup: bool) -> io::Result<Option<TempPath>> {
    if !needs_backup || path.symlink_metadata().is_err() {
        new.persist(path)?;
        return Ok(None);
    }
    let backup = temporary_beside(path)?.into_temp_path();
    fs::rename(path, &backup)?;
    match new.persist(path) {
        Ok(()) => Ok(Some(backup)),
        Err(failure) => {
            restore(Some(backup), path);
            Err(failure.error)
        }
    }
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
        fs::write(&old, "before").unwrap();
        let mut batch = Batch::default();
        for path in [&old, &new, &blocked] {
            batch.add(path, Content::Other, |sink| sink.write_all(b"after")).unwrap();
        }
        fs::create_dir(&blocked).unwrap();

        assert_eq!(batch.commit().unwrap_err().path, blocked);
        assert_eq!(fs::read_to_string(&old).unwrap(), "before");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
