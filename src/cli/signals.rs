//! Ending or stopping in good order when asked to.

/// Calls `stop` at the first signal that would end us. At the second, calls `last_words` and exits.
#[cfg(unix)]
pub fn on_termination(stop: impl FnOnce() + Send + 'static, last_words: fn()) {
    use signal_hook::{consts::*, iterator::Signals};

    // A batch system warns of a job's end by the last three. One that is ignored, as under `nohup`, stays so.
    let unless_ignored = [SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGQUIT].into_iter().chain(unless_ignored)) else {
        return;
    };
    std::thread::spawn(move || {
        signals.forever().next();
        stop();
        let signal = signals.forever().next().unwrap_or(SIGTERM);
        last_words();
        signal_hook::low_level::exit(128 + signal);
    });
}

#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and without a new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(unix)]
pub fn all_signals() -> libc::sigset_t {
    // SAFETY: the call fills in the set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        set
    }
}

/// Calls `stop` when the terminal on standard input goes away, whether or not a signal says so.
#[cfg(unix)]
pub fn on_lost_terminal(stop: impl FnOnce() + Send + 'static) {
    std::thread::spawn(move || {
        // A hang-up is reported even though no event is asked for.
        let mut terminal = libc::pollfd { fd: libc::STDIN_FILENO, events: 0, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        while unsafe { libc::poll(&mut terminal, 1, -1) } < 0 {
            if std::io::Error::last_os_error().kind() != std::io::ErrorKind::Interrupted {
                return;
            }
        }
        if terminal.revents & libc::POLLHUP != 0 {
            stop();
        }
    });
}

#[cfg(not(unix))]
pub fn on_lost_terminal(_stop: impl FnOnce() + Send + 'static) {}

/// Elsewhere Ctrl-C reaches the interface as a key, and ends any other command at once.
#[cfg(not(unix))]
pub fn on_termination(_stop: impl FnOnce() + Send + 'static, _last_words: fn()) {}

/// Calls `suspend` in place of stopping at SIGTSTP, so that the terminal can be restored first.
pub fn on_stop_request(suspend: impl Fn() + Send + 'static) {
    #[cfg(unix)]
    if let Ok(mut signals) = signal_hook::iterator::Signals::new([libc::SIGTSTP]) {
        std::thread::spawn(move || signals.forever().for_each(|_| suspend()));
    }
    #[cfg(not(unix))]
    let _ = suspend;
}

/// Stops as SIGTSTP does by default, and returns at `fg`.
pub fn suspend(whom: Suspension) {
    #[cfg(unix)]
    // SAFETY: a zeroed `sigaction` is the default action, and both outlive the calls.
    unsafe {
        let mut ours: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &std::mem::zeroed(), &mut ours);
        libc::kill(if whom == Suspension::Job { 0 } else { libc::getpid() }, libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &ours, std::ptr::null_mut());
    }
    #[cfg(not(unix))]
    let _ = whom;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Suspension {
    /// The whole job, as the terminal would stop it at Ctrl-Z.
    Job,
    Process,
}
