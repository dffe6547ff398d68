//! The environment that makes a program, and each of its children, record itself.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use lineage_journal::FOLDER_VARIABLE;

use super::Recording;

/// Whether the recorder sees the C API here. `crates/recorder/build.rs` has the same condition.
pub const SEES_C_API: bool = cfg!(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
));

const PATH_SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };

impl Recording {
    /// The variables to set. What the user has in them stays.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let library = self.kit.library();
        let mut variables = vec![
            (FOLDER_VARIABLE, self.folder().into()),
            (
                "PYTHONPATH",
                joined(Some(self.kit.site().into()), env::var_os("PYTHONPATH"), PATH_SEPARATOR),
            ),
        ];
        if SEES_C_API {
            // Ours comes last, so that a library of the user's that wraps the same functions still finds the next.
            variables.push(("LD_PRELOAD", joined(env::var_os("LD_PRELOAD"), Some(library.into()), ":")));
            // AddressSanitizer would refuse to start after any preloaded library.
            let link_order = Some("verify_asan_link_order=0".into());
            variables.push(("ASAN_OPTIONS", joined(link_order, env::var_os("ASAN_OPTIONS"), ":")));
        }
        variables
    }
}

fn joined(first: Option<OsString>, second: Option<OsString>, separator: &str) -> OsString {
    let parts: Vec<_> = [first, second].into_iter().flatten().filter(|part| !part.is_empty()).collect();
    parts.join(OsStr::new(separator))
}
