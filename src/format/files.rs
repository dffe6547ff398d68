//! Mapping the files that we read, and writing so that no half-written file replaces a good one.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    ops::{Deref, Range},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use memmap2::Mmap;

use crate::finding::Finding;

/// One fault may map this much of a file, as a huge page.
const WINDOW: usize = 2 << 20;

/// A file that is read through its pages in the system's cache.
#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl Mapped {
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: the map is only read. Like any reader of mapped weights, we rely on nobody cutting the file meanwhile.
        Ok(Self(Arc::new(unsafe { Mmap::map(&open_regular(path)?)? })))
    }

    /// Lets go of each window that the range leaves behind, so that streaming a file does not count it all as our memory.
    pub fn visit<T>(&self, range: Range<usize>, read: impl FnOnce(&[u8]) -> T) -> T {
        let result = read(&self[range.clone()]);
        if range.start / WINDOW < range.end / WINDOW {
            self.release(range.start..range.end - range.end % WINDOW);
        }
        result
    }

    /// Lets go of every window that the range touches.
    pub fn release(&self, range: Range<usize>) {
        let (start, end) = (range.start - range.start % WINDOW, range.end.next_multiple_of(WINDOW).min(self.len()));
        #[cfg(unix)]
        // SAFETY: the pages of a read-only shared map come back from the file unchanged.
        let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        #[cfg(not(unix))]
        let _ = (start, end);
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Opening a pipe would wait for a writer.
fn open_regular(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn map(path: &Path) -> io::Result<Bytes> {
    Mapped::open(path).map(Bytes::from_owner)
}

/// For files that people edit while we run, and so must not be mapped. Stops one byte past the limit.
pub fn read(path: &Path, limit: usize) -> io::Result<Bytes> {
    let (file, limit) = (open_regular(path)?, limit as u64 + 1);
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(file.metadata()?.len().min(limit) as usize + 1)?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// A path that no shell has been at, with `~` for the home folder.
pub fn typed_path(typed: &Path) -> std::path::PathBuf {
    typed.strip_prefix("~").ok().zip(dirs::home_dir()).map_or(typed.to_owned(), |(rest, home)| home.join(rest))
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
