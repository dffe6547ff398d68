//! Finding the ONNX Runtime library, or fetching Microsoft's wheel once.

use std::{
    env::{self, consts},
    error::Error,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use ort::environment::EnvironmentBuilder;

use super::Announce;
use crate::{engine::Interrupt, finding::Finding};

const VERSION: &str = "1.32.0";
const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };
/// The working folder, which may be a stranger's package, is taken off the search path first.
const FIND_IN_PYTHON: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as util; \
    print(util.find_spec('onnxruntime').submodule_search_locations[0])";

type Loaded = (EnvironmentBuilder, PathBuf, &'static str);

pub fn load(offline: bool, interrupt: &Interrupt, announce: &Announce) -> Result<Loaded, Finding> {
    let failure = |message: String| {
        let help = format!(
            "run `{PYTHON} -m pip install onnxruntime=={VERSION}`, or set ORT_DYLIB_PATH to a library of 1.22 or later"
        );
        Finding::error("run/runtime", message).help(help)
    };
    let open = |path: PathBuf, found_by| ort::init_from(&path).map(|builder| (builder, path, found_by));
    if let Some(path) = env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return open(path.into(), "ORT_DYLIB_PATH")
            .map_err(|error| failure(format!("ORT_DYLIB_PATH cannot be used: {error}")));
    }
    let cache = dirs::cache_dir().map(|cache| cache.join("lineage-tui").join(format!("onnxruntime-{VERSION}")));
    let system = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let found = (cache.as_deref().and_then(library_in).and_then(|path| open(path, "the cache").ok()))
        .or_else(|| [format!("{system}.1"), system].into_iter().find_map(|name| open(name.into(), "the system").ok()))
        .or_else(|| open(library_in(&python_package()?.join("capi"))?, "Python").ok());
    match (found, cache) {
        (Some(loaded), _) => Ok(loaded),
        _ if offline => Err(failure("ONNX Runtime was not found, and --offline forbids fetching it".into())),
        (None, None) => {
            Err(failure("ONNX Runtime was not found, and there is no cache folder to fetch it into".into()))
        }
        (None, Some(cache)) => {
            announce(&format!("fetching ONNX Runtime {VERSION} (28 MB) with pip, once, into {}", cache.display()));
            let fetched = fetch(&cache, interrupt).and_then(|path| Ok(open(path, "the cache")?));
            fetched.map_err(|error| failure(format!("ONNX Runtime was not found, and fetching it failed: {error}")))
        }
    }
}

fn is_library(name: &str) -> bool {
    name.starts_with("libonnxruntime.") || name == "onnxruntime.dll"
}

fn library_in(folder: &Path) -> Option<PathBuf> {
    fs::read_dir(folder)
        .ok()?
        .flatten()
        .find(|entry| is_library(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
}

fn python_package() -> Option<PathBuf> {
    let output = Command::new(PYTHON).args(["-c", FIND_IN_PYTHON]).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Works in a folder of its own and renames each file into place, so two processes can do this at once.
fn fetch(cache: &Path, interrupt: &Interrupt) -> Result<PathBuf, Box<dyn Error>> {
    fs::create_dir_all(cache)?;
    let work = tempfile::tempdir_in(cache)?;
    let log = work.path().join("pip.log");
    let mut pip = Command::new(PYTHON)
        .args(["-m", "pip", "download", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:"])
        .arg(format!("onnxruntime=={VERSION}"))
        .current_dir(work.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?)
        .spawn()
        .map_err(|error| format!("{PYTHON} does not start: {error}"))?;
    while pip.try_wait()?.is_none() {
        if interrupt.is_raised() {
            pip.kill()?;
        }
        thread::sleep(Duration::from_millis(20));
    }
    let files = fs::read_dir(work.path())?.flatten().map(|entry| entry.path());
    let Some(wheel) = files.into_iter().find(|path| path.extension().is_some_and(|end| end == "whl")) else {
        return Err(fs::read_to_string(log)?.lines().next_back().unwrap_or("pip gave no wheel").into());
    };
    let mut wheel = zip::ZipArchive::new(File::open(wheel)?)?;
    let mut members = Vec::new();
    for index in 0..wheel.len() {
        let Some(path) = wheel.by_index(index)?.enclosed_name() else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if is_library(&name) || name.contains("onnxruntime_providers_shared") {
            members.push((is_library(&name), index, name));
        }
    }
    // The library goes last: once it is there, another process takes the cache to be whole.
    members.sort();
    for (_, index, name) in members {
        io::copy(&mut wheel.by_index(index)?, &mut File::create(work.path().join(&name))?)?;
        fs::rename(work.path().join(&name), cache.join(&name))?;
    }
    Ok(library_in(cache).ok_or("the wheel holds no library")?)
}
