//! Keeping standard error off the screen, since ONNX Runtime and its providers also write there past their logger.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, SeekFrom},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{Mutex, PoisonError},
};

use crate::cli::report::tell;

const SHOWN_BYTES: u64 = 8 << 10;

/// The real standard error, and the file that stands in for it.
static HELD: Mutex<Option<(OwnedFd, File)>> = Mutex::new(None);

fn redirect(to: impl AsFd) {
    // SAFETY: both descriptors are open, and standard error stays open.
    unsafe { libc::dup2(to.as_fd().as_raw_fd(), libc::STDERR_FILENO) };
}

pub fn hold() {
    if io::stderr().is_terminal()
        && let Ok(real) = io::stderr().as_fd().try_clone_to_owned()
        && let Ok(file) = tempfile::tempfile()
    {
        redirect(&file);
        *HELD.lock().unwrap_or_else(PoisonError::into_inner) = Some((real, file));
    }
}

/// Prints the end of what was written meanwhile.
pub fn release() {
    let Some((real, mut file)) = HELD.lock().unwrap_or_else(PoisonError::into_inner).take() else {
        return;
    };
    redirect(real);
    let start = file.stream_position().unwrap_or(0).saturating_sub(SHOWN_BYTES);
    let mut bytes = Vec::new();
    _ = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).lines().for_each(tell);
}
