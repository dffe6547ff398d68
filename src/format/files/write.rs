//! Writing so that no half-written file replaces a good one.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use crate::finding::Finding;

/// Writes beside `path` and renames, making the folder if need be. A link is replaced, and its target left alone.
pub fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), Finding> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer).and_then(|()| writer.flush())
    };
    let written = if is_stream(path) { File::create(path).and_then(|file| fill(&file)) } else { replace(path, fill) };
    written.map_err(|error| unwritable(path, error))
}

/// A device, a pipe or `/dev/stdout`, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
    fs::metadata(path).is_ok_and(|facts| is_descriptor || !facts.is_file())
}

fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // Made by `File` so that it gets the permissions of any new file, not those of a private one.
    let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    fill(file.as_file())?;
    if let Ok(old) = fs::metadata(path) {
        // Some file systems have no permissions to set.
        _ = file.as_file().set_permissions(old.permissions());
        // A network or a compressing file system reports a full disk only now.
        file.as_file().sync_all()?;
    }
    file.persist(path).map(drop).map_err(Into::into)
}

pub fn unwritable(path: &Path, why: impl Display) -> Finding {
    let name = path.display().to_string();
    Finding::error("file/unwritable", format!("cannot write {name}: {why}")).about(name)
}

/// Refuses to write over one of the files that are being read.
pub fn spare(path: &Path, read: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(), Finding> {
    if path.exists() && read.into_iter().any(|other| is_same(path, other.as_ref())) {
        return Err(unwritable(path, "that would replace a file of the model being read"));
    }
    Ok(())
}

pub fn is_same(a: &Path, b: &Path) -> bool {
    fs::canonicalize(a).is_ok_and(|a| fs::canonicalize(b).is_ok_and(|b| a == b))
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
