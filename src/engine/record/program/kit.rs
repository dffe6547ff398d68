//! The files that a program loads in order to record itself: the recorder, and our `sitecustomize` with its hooks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::Xxh3;

/// Empty on a system for which Rust makes no shared library.
const RECORDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder"));
const LIBRARY: &str = if cfg!(windows) {
    "lineage-recorder.dll"
} else {
    "liblineage-recorder.so"
};

macro_rules! python {
    ($file:literal) => {
        include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/python/lineage_tui/", $file))
    };
}

const FILES: [(&str, &[u8]); 8] = [
    (LIBRARY, RECORDER),
    ("site/sitecustomize.py", python!("_startup.py")),
    ("site/_lineage_tui_recorder/__init__.py", b""),
    ("site/_lineage_tui_recorder/_hooks.py", python!("_hooks.py")),
    ("site/_lineage_tui_recorder/_options.py", python!("_options.py")),
    ("site/_lineage_tui_recorder/_recorder.py", python!("_recorder.py")),
    ("site/_lineage_tui_recorder/_frames.py", python!("_frames.py")),
    ("site/_lineage_tui_recorder/_values.py", python!("_values.py")),
];

#[derive(Debug, thiserror::Error)]
pub enum KitError {
    #[error("this build of lineage-tui has no recorder, which needs a system with shared libraries")]
    NotBuilt,
    #[error("the recorder cannot be put in {}: {why}; set TMPDIR to another folder", folder.display())]
    Unusable { folder: PathBuf, why: io::Error },
}

pub struct Kit(PathBuf);

impl Kit {
    /// It goes in the cache, where a process that outlives the recording still finds it, and else in `fallback`.
    pub fn install(fallback: &Path) -> Result<Self, KitError> {
        if RECORDER.is_empty() {
            return Err(KitError::NotBuilt);
        }
        if let Some(Ok(kit)) = super::folders::cache().map(|cache| Self::install_in(&cache)) {
            return Ok(kit);
        }
        Self::install_in(fallback).map_err(|why| KitError::Unusable { folder: fallback.into(), why })
    }

    fn install_in(parent: &Path) -> io::Result<Self> {
        let mut contents = Xxh3::new();
        FILES.iter().for_each(|(_, bytes)| contents.update(bytes));
        let kit = Self(std::path::absolute(parent)?.join(format!("recorder-{:016x}", contents.digest())));
        // `LD_PRELOAD` is split at these, and `$` starts one of the loader's own variables.
        if cfg!(unix) && kit.0.to_string_lossy().contains([' ', ':', '$']) {
            return Err(io::Error::other("its path has a space, a colon or a dollar sign"));
        }
        for (name, bytes) in FILES {
            let path = kit.0.join(name);
            if fs::read(&path).ok().as_deref() != Some(bytes) {
                write_whole(&path, bytes)?;
            }
        }
        // SAFETY: it is our own library, and does nothing in a process that is not recorded.
        let loaded = unsafe { libloading::Library::new(kit.library()) };
        // A folder may forbid code, and the loader would then only print a warning in the program.
        std::mem::forget(loaded.map_err(io::Error::other)?);
        Ok(kit)
    }

    pub fn library(&self) -> PathBuf {
        self.0.join(LIBRARY)
    }

    /// The folder for `PYTHONPATH`.
    pub fn site(&self) -> PathBuf {
        self.0.join("site")
    }
}

/// Another recording may be loading the file meanwhile.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let temporary = path.with_added_extension(std::process::id().to_string());
    let written = fs::write(&temporary, bytes).and_then(|()| fs::rename(&temporary, path));
    written.inspect_err(|_| _ = fs::remove_file(&temporary))
}
