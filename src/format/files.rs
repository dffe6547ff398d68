//! Mapping the files that we read, and writing so that no half-written file replaces a good one.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use bytes::Bytes;

use crate::finding::Finding;

pub fn map(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the map is only read. Like any reader of mapped weights, we rely on nobody cutting the file meanwhile.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?)? }))
}

/// For files that people edit while we run, and so must not be mapped.
pub fn read(path: &Path) -> io::Result<Bytes> {
    map(path).map(|mapped| Bytes::copy_from_slice(&mapped))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Writes beside `path` and renames, making the folder if need be.
pub fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), Finding> {
    let attempt = || {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // Made by `File` so that it gets the permissions of any new file, not those of a private one.
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(file.as_file());
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.persist(path)?;
        io::Result::Ok(())
    };
    attempt().map_err(|error| {
        let name = path.display().to_string();
        Finding::error("file/unwritable", format!("cannot write {name}: {error}")).about(name)
    })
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
