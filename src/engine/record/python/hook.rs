//! The folder that makes any Python record itself: our `sitecustomize`, and the spool that it writes to.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{self, Path},
};

use tempfile::TempDir;

const PACKAGE: &str = "site/_lineage_tui_recorder";
const STARTUP: &str = include_str!("../../../../python/lineage_tui/_startup.py");
const MODULES: [(&str, &str); 8] = [
    ("__init__.py", ""),
    ("_equal.py", include_str!("../../../../python/lineage_tui/_equal.py")),
    ("_hooks.py", include_str!("../../../../python/lineage_tui/_hooks.py")),
    ("_mirror.py", include_str!("../../../../python/lineage_tui/_mirror.py")),
    ("_ports.py", include_str!("../../../../python/lineage_tui/_ports.py")),
    ("_sessions.py", include_str!("../../../../python/lineage_tui/_sessions.py")),
    ("_spool.py", include_str!("../../../../python/lineage_tui/_spool.py")),
    ("_tensors.py", include_str!("../../../../python/lineage_tui/_tensors.py")),
];

#[derive(serde::Serialize)]
pub struct Limits {
    /// The components to record; if none, all.
    pub only: Vec<String>,
    pub last: Option<usize>,
    pub max_size: Option<usize>,
}

/// Dropping it deletes the folder.
pub struct Hook(TempDir);

impl Hook {
    /// The spool goes beside the record, since a temporary folder is often small, or in memory.
    pub fn beside(record: &Path, limits: &Limits) -> io::Result<Self> {
        let folder = path::absolute(record)?.with_file_name("");
        fs::create_dir_all(&folder)?;
        let hook = Self(tempfile::Builder::new().prefix(".lineage-tui-").tempdir_in(folder)?);
        let package = hook.spool().join(PACKAGE);
        fs::create_dir_all(&package)?;
        for (name, source) in MODULES {
            fs::write(package.join(name), source)?;
        }
        fs::write(package.with_file_name("sitecustomize.py"), STARTUP)?;
        fs::write(hook.spool().join("limits.json"), serde_json::to_vec(limits)?)?;
        Ok(hook)
    }

    pub fn spool(&self) -> &Path {
        self.0.path()
    }

    /// The program's `PYTHONPATH`.
    pub fn python_path(&self) -> io::Result<OsString> {
        let own = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let folders = [self.spool().join("site")]
            .into_iter()
            .chain(own.iter().flat_map(env::split_paths));
        env::join_paths(folders).map_err(io::Error::other)
    }

    /// Whether any Python loaded the hook.
    pub fn saw_python(&self) -> bool {
        self.spool().join("python").exists()
    }

    pub fn saw_genai(&self) -> bool {
        self.spool().join("genai").exists()
    }
}
