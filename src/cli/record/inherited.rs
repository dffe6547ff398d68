//! What we were started with, and Rust's runtime changes before `main`: it ignores SIGPIPE, and opens `/dev/null` in
//! place of a standard stream that is closed. A recorded program gets both as they were.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED_STREAMS: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: zeros are a valid `sigaction`, and the calls change nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        IGNORED_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (stream, is_closed) in (0..).zip(&CLOSED_STREAMS) {
            is_closed.store(libc::fcntl(stream, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// # Safety
/// For a child, between `fork` and `exec`.
pub unsafe fn restore() {
    if IGNORED_SIGPIPE.load(Relaxed) {
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    }
    for (stream, is_closed) in (0..).zip(&CLOSED_STREAMS) {
        if is_closed.load(Relaxed) {
            unsafe { libc::close(stream) };
        }
    }
}
