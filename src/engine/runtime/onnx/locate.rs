//! Finding the ONNX Runtime library.

use std::{
    env::{self, consts},
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use ort::environment::EnvironmentBuilder;

use super::{
    error::{LibraryError, RuntimeError},
    fetch::{PYTHON, VERSION, fetch, library_in},
};
use crate::engine::context::Context;

/// The working folder, which may be a stranger's package, is taken off the search path first.
const FIND_IN_PYTHON: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as util; \
    print(util.find_spec('onnxruntime').submodule_search_locations[0])";

pub struct Loaded {
    pub builder: EnvironmentBuilder,
    pub library: PathBuf,
    pub found_by: &'static str,
}

pub fn load(context: &Context) -> Result<Loaded, RuntimeError> {
    if let Some(path) = env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return open(path.into(), "ORT_DYLIB_PATH").map_err(|error| unusable("ORT_DYLIB_PATH", error));
    }
    let cache = dirs::cache_dir().map(|cache| cache.join("lineage-tui").join(format!("onnxruntime-{VERSION}")));
    if let Some(loaded) = open_installed(cache.as_deref()) {
        return Ok(loaded);
    }
    if context.settings.offline {
        return Err(LibraryError::Offline.into());
    }
    open_fetched(&cache.ok_or(LibraryError::NoCache)?, context)
}

/// The first that opens. Python is asked last, since it takes a while to start.
fn open_installed(cache: Option<&Path>) -> Option<Loaded> {
    let system_name = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let try_open = |path: Option<PathBuf>, found_by| open(path?, found_by).ok();
    try_open(library_of_environment(), "this Python environment")
        .or_else(|| try_open(cache.and_then(library_in), "the cache"))
        .or_else(|| open(format!("{system_name}.1").into(), "the system").ok())
        .or_else(|| open(system_name.into(), "the system").ok())
        .or_else(|| try_open(library_in(&python_package()?.join("capi")), "Python"))
}

fn open_fetched(cache: &Path, context: &Context) -> Result<Loaded, RuntimeError> {
    let folder = cache.display();
    context.announce(&format!("fetching ONNX Runtime {VERSION} (28 MB) with pip, once, into {folder}"));
    let fetched = fetch(cache, context.interrupt());
    if fetched.is_err() {
        context.check_cancelled()?;
    }
    let path = fetched.map_err(|error| LibraryError::Fetch(Arc::new(error)))?;
    open(path, "the cache").map_err(|error| unusable("the fetched ONNX Runtime", error))
}

fn unusable(library: &'static str, error: ort::LoadDynamicError) -> RuntimeError {
    LibraryError::Unusable { library, why: error.to_string() }.into()
}

fn open(path: PathBuf, found_by: &'static str) -> Result<Loaded, ort::LoadDynamicError> {
    // `ort` looks beside the program first, and we must know which file it took.
    let beside = env::current_exe().ok().and_then(|program| Some(program.parent()?.join(&path)));
    let library = beside.filter(|beside| beside.exists()).unwrap_or(path);
    let builder = ort::init_from(&library)?;
    Ok(Loaded { builder, library, found_by })
}

/// That of the environment into which pip has installed this program, as `bin/lineage-tui` or in `Scripts`.
fn library_of_environment() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let root = program.parent()?.parent()?;
    let entries = fs::read_dir(root.join("lib")).into_iter().flatten().flatten();
    let library_folders = entries.map(|entry| entry.path()).chain([root.join("Lib")]);
    let packages = library_folders
        .map(|folder| folder.join("site-packages"))
        .find(|packages| packages.join("lineage_tui").is_dir())?;
    library_in(&packages.join("onnxruntime/capi"))
}

fn python_package() -> Option<PathBuf> {
    let mut python = Command::new(PYTHON);
    let output = python.args(["-c", FIND_IN_PYTHON]).stdin(Stdio::null()).output().ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| printed.trim().into())
}
