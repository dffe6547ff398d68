//! Finding llama.cpp's library. Nothing is loaded here.

use std::{
    env::{self, consts},
    fs,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use super::{LlamaError, error::VARIABLE};

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };
/// The working folder, which may be a stranger's, is taken off the search path first.
const FIND_IN_PYTHON: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as util; \
    print(util.find_spec('llama_cpp').submodule_search_locations[0])";
const TOOLS: [&str; 2] = ["llama-cli", "llama-server"];
/// Where the library lies in an installation, a Python package or llama.cpp's own folder after a build.
const SUBFOLDERS: [&str; 7] = ["", "lib", "lib64", "bin", "Library/bin", "build/bin", "llama"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/local",
    "/opt/homebrew",
    "/home/linuxbrew/.linuxbrew",
    "/usr",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
];

#[derive(Clone, PartialEq)]
pub struct Library {
    /// It is absolute.
    pub path: PathBuf,
    pub found_by: &'static str,
}

/// `named` is the user's choice. One that is named and absent is never replaced by another build.
pub fn locate(named: Option<&Path>) -> Result<Library, LlamaError> {
    let by_flag = named.map(|path| (path.to_owned(), "--llama-cpp"));
    let Some((path, named_by)) = by_flag.or_else(|| Some((variable(VARIABLE)?, VARIABLE))) else {
        return search().ok_or(LlamaError::NotFound);
    };
    let file = if path.is_file() {
        Some(path.clone())
    } else {
        library_under(&path)
    };
    match file {
        Some(file) => Ok(Library { path: path::absolute(file)?, found_by: named_by }),
        None => Err(LlamaError::Absent { path, named_by }),
    }
}

/// Python is asked last, since it takes a while to start.
fn search() -> Option<Library> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let own = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let loader_folders = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"].into_iter().flat_map(folders_in);
    first_under(environments.flat_map(with_packages), "the active environment")
        .or_else(|| first_under(own.into_iter().flat_map(with_packages), "this program's environment"))
        .or_else(|| first_under(folders_of_tools(), "llama.cpp's tools on the PATH"))
        .or_else(|| first_under(loader_folders, "the loader's path"))
        .or_else(|| first_under(SYSTEM_FOLDERS.map(PathBuf::from), "the system"))
        .or_else(|| first_under(python_package(), "Python's llama_cpp"))
}

/// A relative folder would mean the working one, which may be a stranger's.
fn first_under(folders: impl IntoIterator<Item = PathBuf>, found_by: &'static str) -> Option<Library> {
    let mut folders = folders.into_iter().filter(|folder| folder.is_absolute());
    Some(Library {
        path: folders.find_map(|folder| library_under(&folder))?,
        found_by,
    })
}

fn library_under(folder: &Path) -> Option<PathBuf> {
    let name = format!("{}llama{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    // Without its development package, a system has only the name with the version.
    let names = [name.clone(), format!("{name}.0")];
    let mut files = SUBFOLDERS
        .iter()
        .flat_map(|sub| names.iter().map(move |name| folder.join(sub).join(name)));
    files.find(|file| file.is_file())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn folders_in(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).collect()
}

/// The environment, and then wherever llama-cpp-python would lie in it.
fn with_packages(root: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(root.join("lib")).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    let folders = pythons.map(|entry| entry.path()).chain([root.join("Lib")]);
    let packages = folders.map(|folder| folder.join("site-packages/llama_cpp"));
    [root.clone()].into_iter().chain(packages).collect()
}

/// A release has the library beside its tools, and an installation in the folder above them.
fn folders_of_tools() -> Vec<PathBuf> {
    let folders = folders_in("PATH").into_iter().filter(|folder| folder.is_absolute());
    let tools = folders.flat_map(|folder| TOOLS.map(|tool| folder.join(format!("{tool}{}", consts::EXE_SUFFIX))));
    let around = |tool: PathBuf| Vec::from_iter(tool.ancestors().skip(1).take(2).map(Path::to_owned));
    tools.filter_map(|tool| fs::canonicalize(tool).ok()).flat_map(around).collect()
}

fn python_package() -> Option<PathBuf> {
    let mut python = Command::new(PYTHON);
    let output = python.args(["-c", FIND_IN_PYTHON]).stdin(Stdio::null()).output().ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| printed.trim().into())
}
