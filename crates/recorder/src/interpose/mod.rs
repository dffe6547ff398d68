//! Seeing a program's use of ONNX Runtime's C API.
//!
//! Every client gets its functions from one table in the library. `loader` notices when that library is loaded, and
//! `table` puts our hooks in it. So it does not matter how the program finds the table, or which version it asks for.
//!
//! # Safety
//! A hook is called as the function that it stands for, and passes its arguments on unchanged. It reads only what
//! ONNX Runtime's own function reads.

mod adapters;
mod bindings;
mod handles;
mod loader;
mod options;
mod providers;
mod runs;
mod sessions;
mod site;
mod table;
mod values;

use std::{
    borrow::Cow,
    env,
    ffi::{CStr, OsStr, c_char},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{LazyLock, OnceLock},
};

use lineage_journal::{Error, FOLDER_VARIABLE};

use crate::{guard::guarded, recording::Recording};

/// Read as we are loaded, since the program may clear its environment.
static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os(FOLDER_VARIABLE).map(PathBuf::from));

/// `None` in a process that is not recorded.
fn recording() -> Option<&'static Recording> {
    static RECORDING: OnceLock<Option<Recording>> = OnceLock::new();
    RECORDING.get_or_init(|| Recording::open(FOLDER.as_ref()?).ok()).as_ref()
}

/// `None` if nothing is being recorded.
fn record<T>(work: impl FnOnce(&'static Recording) -> Result<T, Error>) -> Option<T> {
    let recording = recording()?;
    guarded(&recording.journal, || work(recording))
}

/// For work that only takes notes, and so cannot fail.
fn note<T>(work: impl FnOnce() -> T) -> Option<T> {
    record(|_| Ok(work()))
}

/// Empty for null, which ONNX Runtime is about to refuse.
unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

unsafe fn text_of<'a>(text: *const c_char) -> Cow<'a, str> {
    String::from_utf8_lossy(unsafe { bytes_of(text) })
}

unsafe fn path_of<'a>(text: *const c_char) -> &'a Path {
    Path::new(OsStr::from_bytes(unsafe { bytes_of(text) }))
}

/// Empty for null.
unsafe fn list_of<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    unsafe { std::slice::from_raw_parts(start, len) }
}
