//! Ending in good order when asked to.

/// Calls `stop` at the first interrupt, hang-up or request to terminate. At the second, calls `last_words` and exits.
#[cfg(unix)]
pub fn on_termination(stop: impl FnOnce() + Send + 'static, last_words: fn()) {
    use signal_hook::{consts::*, iterator::Signals};

    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT]) else { return };
    std::thread::spawn(move || {
        signals.forever().next();
        stop();
        let signal = signals.forever().next().unwrap_or(SIGTERM);
        last_words();
        signal_hook::low_level::exit(128 + signal);
    });
}

/// Elsewhere Ctrl-C reaches the interface as a key, and ends any other command at once.
#[cfg(not(unix))]
pub fn on_termination(_stop: impl FnOnce() + Send + 'static, _last_words: fn()) {}

/// Stops the whole job, as the terminal would have at Ctrl-Z, and returns at `fg`.
pub fn suspend() {
    #[cfg(unix)]
    // SAFETY: sending a signal touches no memory.
    let _ = unsafe { libc::kill(0, libc::SIGTSTP) };
}
