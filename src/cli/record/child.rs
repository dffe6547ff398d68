//! Standing in for the recorded program: it gets our signals, and we end as it does.

use std::{
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

/// While it lives, the signals that we get go to a child.
pub struct Forwarding(Arc<AtomicBool>);

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

pub fn forward_to(child: u32) -> Forwarding {
    let is_alive = Arc::new(AtomicBool::new(true));
    #[cfg(unix)]
    forward_while(child, is_alive.clone());
    #[cfg(not(unix))]
    let _ = child;
    Forwarding(is_alive)
}

#[cfg(unix)]
fn forward_while(child: u32, is_alive: Arc<AtomicBool>) {
    use signal_hook::{consts::*, iterator::Signals};

    let Ok(mut signals) = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2]) else {
        return;
    };
    std::thread::spawn(move || {
        for signal in signals.forever() {
            // SAFETY: none of these calls touches memory.
            unsafe {
                // The terminal sends Ctrl-C to its whole foreground group, so the child has had it.
                let is_typed =
                    matches!(signal, SIGINT | SIGQUIT) && (0..3).any(|fd| libc::tcgetpgrp(fd) == libc::getpgrp());
                if !is_typed && is_alive.load(Ordering::SeqCst) {
                    libc::kill(child as libc::pid_t, signal);
                }
            }
        }
    });
}

/// Ends as the child did, by the same signal or with the same status.
pub fn end_as(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        // SAFETY: the limit outlives the call. A core of ours would replace the child's.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    signal_hook::low_level::exit(status.code().unwrap_or(1))
}
