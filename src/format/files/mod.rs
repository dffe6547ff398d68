//! Opening the files that we read, and telling what they are.

mod error;
mod inputs;
mod mapped;
mod receipt;
pub mod rules;
mod target;
mod write;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
pub use error::{WriteCause, WriteError, unwritable};
pub use inputs::{allow_replacing, is_same, mark_as_input};
pub use mapped::Mapped;
pub use target::{Content, MANIFEST_NAME, ONNX_EXTENSIONS, Target, check_writable, is_stream};
pub use write::{Batch, Sink, safe_name, write, write_as};

use crate::tensor::byte_size;

/// Opening a pipe would wait for a writer.
fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    mark_as_input(path);
    File::open(path)
}

pub fn map(path: &Path) -> io::Result<Bytes> {
    Mapped::open(path).map(Bytes::from_owner)
}

/// For files that people edit while we run, and so must not be mapped. One past the limit is refused unread.
pub fn read(path: &Path, limit: usize) -> io::Result<Bytes> {
    if fs::metadata(path)?.len() > limit as u64 {
        let why = format!("it is past the limit of {}", byte_size(limit as u64));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    read_start(path, limit)
}

pub fn read_start(path: &Path, most: usize) -> io::Result<Bytes> {
    let file = open_regular(path)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(file.metadata()?.len().min(most as u64) as usize + 1)?;
    file.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// A path that no shell has been at, with `~` for the home folder.
pub fn typed_path(typed: &Path) -> PathBuf {
    typed
        .strip_prefix("~")
        .ok()
        .zip(dirs::home_dir())
        .map_or(typed.to_owned(), |(rest, home)| home.join(rest))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

pub fn has_any_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|extension| has_extension(path, extension))
}

/// What a folder holds, in the order of the names. Empty if it cannot be listed.
pub fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Why a file has fewer bytes than it must. Each completes "it is".
#[derive(Debug, thiserror::Error)]
pub enum ShortFile {
    #[error("{0}")]
    Impostor(&'static str),
    #[error("cut short: it has {found} bytes of {needed}")]
    Cut { found: u64, needed: u64 },
}

pub fn check_length(bytes: &[u8], needed: u64) -> Result<(), ShortFile> {
    let found = bytes.len() as u64;
    if found >= needed {
        return Ok(());
    }
    Err(impostor(bytes).map_or(ShortFile::Cut { found, needed }, ShortFile::Impostor))
}

/// Says what a file is if it is one of the things that downloads leave in place of a model.
pub fn impostor(bytes: &[u8]) -> Option<&'static str> {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    if bytes.is_empty() {
        Some("an empty file")
    } else if start.starts_with(b"version https://git-lfs") {
        Some("a Git LFS pointer, not the file that it stands for; run `git lfs pull`")
    } else if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        Some("an HTML page; the download probably saved a login or error page")
    } else {
        None
    }
}
