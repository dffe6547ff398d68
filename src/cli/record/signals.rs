//! Standing in for the recorded program: it gets each signal once, and we end as it does.
//!
//! A signal that is sent to us alone must be passed on. One that is sent to the whole job, as Ctrl-C is, has reached
//! the program already. The two look alike to us, so a witness in the same job says whether it got one too.

use std::{
    io::{self, Read, Write},
    mem,
    os::{
        fd::AsRawFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, ExitStatus},
    ptr, thread,
    time::Duration,
};

use libc::{c_int, pid_t, sigset_t};

use crate::cli::signals::all_signals;

/// These stop and continue us with the rest of the job, and the shell must see that.
const OF_JOB_CONTROL: [c_int; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];
/// A service manager signals the processes of a job one by one, so the witness may get its own a little later.
const PATIENCE_MILLISECONDS: u32 = 20;

/// Runs the program to its end. Any other thread must block all signals, or it would take some.
pub fn stand_in_for(program: &mut Command) -> io::Result<ExitStatus> {
    let mut awaited = all_signals();
    // SAFETY: the calls only read and write the sets. What the child does before `exec` is safe after a fork.
    unsafe {
        OF_JOB_CONTROL
            .iter()
            .for_each(|&signal| _ = libc::sigdelset(&mut awaited, signal));
        // They are blocked and not handled, so that the program inherits what is ignored, as under `nohup`.
        let mut inherited = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut inherited);
        // If this one were ignored, the program's status would be thrown away.
        let on_child = libc::signal(libc::SIGCHLD, do_nothing as *const () as libc::sighandler_t);
        program.pre_exec(move || {
            super::inherited::restore();
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &inherited, ptr::null_mut());
            Ok(())
        });
    }
    let mut witness = Witness::start()?;
    let mut child = program.spawn()?;
    let pid = child.id() as pid_t;
    // These may have reached the job before the program was in it.
    let mut early = pending();
    loop {
        let signal = take_one_of(&awaited);
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if signal == libc::SIGCHLD {
            continue;
        }
        // SAFETY: none of these takes a pointer.
        let is_in_our_job = unsafe { libc::getpgid(pid) == libc::getpgrp() };
        let was_early = remove(&mut early, signal);
        if witness.has_had(signal) && is_in_our_job && !was_early {
            // The witness has taken any more that came meanwhile as one with it.
            take_if_pending(signal);
        } else {
            unsafe { libc::kill(pid, signal) };
        }
    }
}

/// For going on with our own work once the program has ended. What was meant for the program is dropped.
pub fn take_back() {
    [libc::SIGINT, libc::SIGQUIT, libc::SIGCHLD]
        .into_iter()
        .for_each(|signal| _ = take_if_pending(signal));
    // SAFETY: the calls only read the set.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &all_signals(), ptr::null_mut());
    }
}

extern "C" fn do_nothing(_: c_int) {}

/// A child that does nothing, with its signals blocked. It ends when we do.
struct Witness(UnixStream);

impl Witness {
    fn start() -> io::Result<Self> {
        let (ours, its) = UnixStream::pair()?;
        // SAFETY: the only other thread waits for a crash and holds no lock, and the child never returns.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(ours);
                Self::answer(its);
                signal_hook::low_level::exit(0)
            }
            _ => Ok(Self(ours)),
        }
    }

    fn answer(mut questions: UnixStream) {
        // SAFETY: the name ends in a zero, and nothing here uses the descriptors.
        unsafe {
            // So that `pkill lineage-tui` is not taken for a signal to the job.
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
            // Whoever reads the program's output must not wait for this process.
            (0..3)
                .filter(|&stream| stream != questions.as_raw_fd())
                .for_each(|stream| _ = libc::close(stream));
        }
        let mut signal = [0];
        while questions.read_exact(&mut signal).is_ok() {
            let has_had_it = (0..PATIENCE_MILLISECONDS).any(|waited| {
                thread::sleep(Duration::from_millis(waited.min(1).into()));
                take_if_pending(signal[0].into())
            });
            _ = questions.write_all(&[has_had_it.into()]);
        }
    }

    fn has_had(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked = self.0.write_all(&[signal as u8]).and_then(|()| self.0.read_exact(&mut answer));
        if asked.is_err() {
            // The witness has been killed, and the failed write has raised this.
            take_if_pending(libc::SIGPIPE);
        }
        answer == [1]
    }
}

fn only(signal: c_int) -> sigset_t {
    // SAFETY: the calls fill in the set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        set
    }
}

/// Waits for one of these signals, which must be blocked.
fn take_one_of(signals: &sigset_t) -> c_int {
    let mut signal = libc::SIGCHLD;
    // SAFETY: the call only reads the set and writes the number.
    unsafe { libc::sigwait(signals, &mut signal) };
    signal
}

fn pending() -> sigset_t {
    // SAFETY: zeros are an empty set, which the call fills in.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigpending(&mut set);
        set
    }
}

/// Gives whether it was in the set.
fn remove(set: &mut sigset_t, signal: c_int) -> bool {
    // SAFETY: the calls only read and write the set.
    unsafe { libc::sigismember(set, signal) == 1 && libc::sigdelset(set, signal) == 0 }
}

fn take_if_pending(signal: c_int) -> bool {
    let is_pending = remove(&mut pending(), signal);
    if is_pending {
        take_one_of(&only(signal));
    }
    is_pending
}

/// Ends as the program did, by the same signal or with the same status.
pub fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: the limit and the set outlive the calls.
        unsafe {
            // A core of ours would replace the program's.
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only(signal), ptr::null_mut());
            libc::raise(signal);
        }
    }
    signal_hook::low_level::exit(status.code().unwrap_or(1))
}
