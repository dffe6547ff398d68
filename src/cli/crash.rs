//! Leaving the terminal usable and saying what happened, after a panic or a crash in any thread.

use std::{io, panic};

use super::interface;
use crate::engine::context::contain::is_contained;

pub fn prepare() {
    end_on_panic();
    #[cfg(unix)]
    fatal_signals::watch();
}

pub(super) fn end_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if is_contained() {
            // The interface holds standard error back until it ends.
            return report(info);
        }
        // The program ends, since the other threads would wait for this one for ever.
        let _no_more_frames = io::stdout().lock();
        interface::restore();
        report(info);
        signal_hook::low_level::exit(101);
    }));
}

#[cfg(unix)]
mod fatal_signals {
    use std::{
        io::{self, Read},
        mem,
        os::fd::IntoRawFd,
        ptr,
        sync::atomic::{AtomicI32, Ordering},
        thread,
    };

    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, c_int};
    use signal_hook::low_level::{emulate_default_handler, exit, signal_name};

    use crate::cli::{interface, report::tell, signals::all_signals};

    /// If the crashed thread holds a lock that the report needs, the program ends without one after this long.
    const PATIENCE_SECONDS: u32 = 3;

    static PIPE: AtomicI32 = AtomicI32::new(-1);

    /// Almost nothing may be called in a handler, so it wakes another thread and waits for the end.
    extern "C" fn hand_over(signal: c_int) {
        // SAFETY: these three calls are safe in a signal handler, and the byte outlives the write.
        unsafe {
            libc::alarm(PATIENCE_SECONDS);
            libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
            loop {
                libc::pause();
            }
        }
    }

    /// `record` waits for its signals on the main thread, and would miss one that this thread took: even its program's end.
    fn spawn_without_signals(work: impl FnOnce() + Send + 'static) {
        // SAFETY: zeros are a valid set, and the calls only read and write the two. A thread inherits the mask.
        unsafe {
            let mut before = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals(), &mut before);
            thread::spawn(work);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        }
    }

    pub fn watch() {
        let Ok((mut reader, writer)) = io::pipe() else { return };
        PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
        spawn_without_signals(move || {
            let mut signal = [0];
            if reader.read_exact(&mut signal).is_ok() {
                report(signal[0].into());
            }
        });
        for signal in [SIGBUS, SIGSEGV, SIGILL, SIGFPE, SIGABRT] {
            // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that these flags ask for.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = hand_over as extern "C" fn(c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }

    fn report(signal: c_int) {
        let _no_more_frames = io::stdout().lock();
        interface::restore();
        if signal == SIGBUS {
            tell("error: a model or weight file was cut short or became unreadable while it was open");
            tell("help: open it again once nothing is writing to it");
            exit(2);
        }
        tell(&format!("error: lineage-tui crashed with {}", signal_name(signal).unwrap_or("a signal")));
        tell("help: if a graph was running, try --optimize none, --provider cpu or another ONNX Runtime library");
        _ = emulate_default_handler(signal);
    }
}
