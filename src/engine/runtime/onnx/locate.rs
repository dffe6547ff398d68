//! Finding the ONNX Runtime library.

use std::{
    env::{self, consts},
    path::PathBuf,
    process::{Command, Stdio},
};

use ort::environment::EnvironmentBuilder;

use super::fetch::{PYTHON, VERSION, fetch, library_in};
use crate::{
    engine::{runtime::rules::RUN_RUNTIME, task::Context},
    finding::Finding,
};

/// The working folder, which may be a stranger's package, is taken off the search path first.
const FIND_IN_PYTHON: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as util; \
    print(util.find_spec('onnxruntime').submodule_search_locations[0])";

pub struct Loaded {
    pub builder: EnvironmentBuilder,
    pub library: PathBuf,
    pub found_by: &'static str,
}

pub fn load(context: &Context) -> Result<Loaded, Finding> {
    let failure = |message: String| {
        let help = format!(
            "run `{PYTHON} -m pip install \"onnxruntime>=1.22\"`, or set ORT_DYLIB_PATH to a library of 1.22 or later"
        );
        Finding::error(&RUN_RUNTIME, message).help(help)
    };

    if let Some(path) = env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return open(path.into(), "ORT_DYLIB_PATH")
            .map_err(|error| failure(format!("ORT_DYLIB_PATH cannot be used: {error}")));
    }
    let cache = dirs::cache_dir().map(|cache| cache.join("lineage-tui").join(format!("onnxruntime-{VERSION}")));
    let system = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let found = library_of_environment()
        .and_then(|path| open(path, "this Python environment").ok())
        .or_else(|| {
            cache
                .as_deref()
                .and_then(library_in)
                .and_then(|path| open(path, "the cache").ok())
        })
        .or_else(|| {
            [format!("{system}.1"), system]
                .into_iter()
                .find_map(|name| open(name.into(), "the system").ok())
        })
        .or_else(|| open(library_in(&python_package()?.join("capi"))?, "Python").ok());
    match (found, cache) {
        (Some(loaded), _) => Ok(loaded),
        _ if context.settings.offline => {
            Err(failure("ONNX Runtime was not found, and --offline forbids fetching it".into()))
        }
        (None, None) => Err(failure(
            "ONNX Runtime was not found, and there is no cache folder to fetch it into".into(),
        )),
        (None, Some(cache)) => {
            context.announce(&format!(
                "fetching ONNX Runtime {VERSION} (28 MB) with pip, once, into {}",
                cache.display()
            ));
            let path = fetch(&cache, context.interrupt())
                .map_err(|error| failure(format!("ONNX Runtime was not found, and fetching it failed: {error}")))?;
            open(path, "the cache")
                .map_err(|error| failure(format!("the fetched ONNX Runtime cannot be used: {error}")))
        }
    }
}

fn open(path: PathBuf, found_by: &'static str) -> Result<Loaded, ort::LoadDynamicError> {
    // `ort` looks beside the program first, and we must know which file it took.
    let beside = env::current_exe().ok().and_then(|program| Some(program.parent()?.join(&path)));
    let library = beside.filter(|beside| beside.exists()).unwrap_or(path);
    Ok(Loaded {
        builder: ort::init_from(&library)?,
        library,
        found_by,
    })
}

/// That of the environment into which pip has installed this program, as `bin/lineage-tui` or in `Scripts`.
fn library_of_environment() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let root = program.parent()?.parent()?;
    let versions = std::fs::read_dir(root.join("lib"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut packages = versions.chain([root.join("Lib")]).map(|folder| folder.join("site-packages"));
    library_in(
        &packages
            .find(|folder| folder.join("lineage_tui").is_dir())?
            .join("onnxruntime/capi"),
    )
}

fn python_package() -> Option<PathBuf> {
    let output = Command::new(PYTHON)
        .args(["-c", FIND_IN_PYTHON])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
