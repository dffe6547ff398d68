//! Fetching Microsoft's wheel with pip, and keeping the library that is in it.

use std::{
    fs::{self, File},
    io::{self, Cursor},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use crate::{engine::context::Interrupt, format::files::has_extension, tensor::Digest};

pub const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };
pub const VERSION: &str = "1.32.0";

/// The library does not need Python, so the same wheel serves whichever version runs pip, even one too old for it.
const WHEEL_TAGS: [&str; 3] = ["--python-version=3.12", "--implementation=cp", "--abi=cp312"];

/// The SHA-256 of each wheel of [`VERSION`] with those tags.
const WHEEL_DIGESTS: [&str; 5] = [
    "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8", // manylinux_2_28_x86_64
    "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054", // manylinux_2_28_aarch64
    "d52510bbbcc880c13b826f7d75cdf33ac5cf0bb864d960000fc29ce73f0cb83e", // macosx_14_0_arm64
    "efe7456952c243a05a53d5b8732953625144642c2f3989094277f6217f0c0c40", // win_amd64
    "64d394c69d561af3efd4d4f49dcac8f11d0ce135a20701c16d53b74056cd4cf8", // win_arm64
];

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{PYTHON} does not start: {0}")]
    NoPython(io::Error),
    #[error("{last_line}")]
    Pip { last_line: String },
    #[error("{name} has the SHA-256 {digest}, which is not that of a published wheel, so it was not used")]
    WrongDigest { name: String, digest: Digest },
    #[error("the wheel holds no library")]
    NoLibrary,
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Works in a folder of its own and renames each file into place, so two processes can do this at once.
pub fn fetch(cache: &Path, interrupt: &Interrupt) -> Result<PathBuf, FetchError> {
    fs::create_dir_all(cache)?;
    let work = tempfile::tempdir_in(cache)?;
    let wheel = read_verified(&download(work.path(), interrupt)?)?;
    for name in unpack(wheel, work.path())? {
        fs::rename(work.path().join(&name), cache.join(&name))?;
    }
    library_in(cache).ok_or(FetchError::NoLibrary)
}

fn download(folder: &Path, interrupt: &Interrupt) -> Result<PathBuf, FetchError> {
    let log = folder.join("pip.log");
    let mut pip = Command::new(PYTHON)
        .args([
            "-m",
            "pip",
            "download",
            "--disable-pip-version-check",
            "--no-deps",
            "--only-binary=:all:",
        ])
        .args(WHEEL_TAGS)
        .arg(format!("onnxruntime=={VERSION}"))
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?)
        .spawn()
        .map_err(FetchError::NoPython)?;
    while pip.try_wait()?.is_none() {
        if interrupt.is_raised() {
            pip.kill()?;
        }
        thread::sleep(Duration::from_millis(20));
    }
    let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    if let Some(wheel) = files.find(|path| has_extension(path, "whl")) {
        return Ok(wheel);
    }
    let log = fs::read_to_string(log)?;
    let last_line = log.lines().next_back().unwrap_or("pip gave no wheel");
    Err(FetchError::Pip { last_line: last_line.into() })
}

/// The library will run as our own code, and pip may be set up with any index.
fn read_verified(wheel: &Path) -> Result<Vec<u8>, FetchError> {
    let bytes = fs::read(wheel)?;
    let digest = Digest::of(&bytes);
    if WHEEL_DIGESTS.contains(&&*digest.to_string()) {
        return Ok(bytes);
    }
    Err(FetchError::WrongDigest {
        name: wheel.file_name().unwrap_or_default().to_string_lossy().into(),
        digest,
    })
}

fn is_library(name: &str) -> bool {
    name.starts_with("libonnxruntime.") || name == "onnxruntime.dll"
}

pub fn library_in(folder: &Path) -> Option<PathBuf> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    let library = entries.find(|entry| is_library(&entry.file_name().to_string_lossy()))?;
    Some(library.path())
}

/// Gives the files' names with the library last: once that is in the cache, another process takes the cache to be whole.
fn unpack(wheel: Vec<u8>, folder: &Path) -> Result<Vec<String>, FetchError> {
    let mut wheel = zip::ZipArchive::new(Cursor::new(wheel))?;
    let mut names = Vec::new();
    for index in 0..wheel.len() {
        let mut member = wheel.by_index(index)?;
        let Some(path) = member.enclosed_name() else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if is_library(&name) || name.contains("onnxruntime_providers_shared") {
            io::copy(&mut member, &mut File::create(folder.join(&name))?)?;
            names.push(name);
        }
    }
    names.sort_by_key(|name| is_library(name));
    Ok(names)
}
