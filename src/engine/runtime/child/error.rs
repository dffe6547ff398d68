//! Why a child gave no answer. What that means depends on the service, so none of this is a finding by itself.

use std::{io, process::ExitStatus, time::Duration};

use super::memory_limit::OUT_OF_MEMORY;
use crate::{engine::context::Cancelled, tensor::byte_size};

#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    /// It could not be started, or not be given the request.
    #[error(transparent)]
    Unreachable(#[from] io::Error),
    #[error("{why}")]
    UnreadableRequest { why: String },
    #[error("it takes longer than the limit of {} s", limit.as_secs())]
    OutOfTime { limit: Duration },
    #[error("it needs memory past the limit of {}", byte_size(*limit as u64))]
    OutOfMemory { limit: usize },
    #[error("the process ends with {}", status.to_string().trim_end_matches(" (core dumped)"))]
    Died { death: Death, status: ExitStatus },
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    /// It ended itself, as it does after a panic.
    Exit,
    /// A bad access or instruction, an abort, or an overflow of the stack.
    Crash,
    /// As the system ends a process when memory runs out.
    Killed,
    OtherSignal,
}

impl ChildError {
    pub(super) fn of_exit(status: ExitStatus, memory_limit: Option<usize>) -> Self {
        match memory_limit {
            Some(limit) if status.code() == Some(OUT_OF_MEMORY) => Self::OutOfMemory { limit },
            _ => Self::Died { death: Death::of(status), status },
        }
    }
}

impl Death {
    #[cfg(unix)]
    fn of(status: ExitStatus) -> Self {
        match std::os::unix::process::ExitStatusExt::signal(&status) {
            None => Self::Exit,
            Some(libc::SIGSEGV | libc::SIGABRT | libc::SIGFPE | libc::SIGILL) => Self::Crash,
            Some(libc::SIGKILL) => Self::Killed,
            Some(_) => Self::OtherSignal,
        }
    }

    /// Windows ends a crashed process with the code of its exception, whose top bit is set.
    #[cfg(not(unix))]
    fn of(status: ExitStatus) -> Self {
        if status.code().is_some_and(i32::is_negative) {
            Self::Crash
        } else {
            Self::Exit
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_kill_is_not_taken_for_a_crash() {
        let death = |raw| Death::of(ExitStatus::from_raw(raw));
        assert_eq!(death(libc::SIGSEGV), Death::Crash);
        assert_eq!(death(libc::SIGKILL), Death::Killed);
        assert_eq!(death(libc::SIGTERM), Death::OtherSignal);
        assert_eq!(death(101 << 8), Death::Exit);
    }

    #[test]
    fn only_a_service_with_a_limit_runs_out_of_memory() {
        let status = ExitStatus::from_raw(OUT_OF_MEMORY << 8);
        assert!(matches!(ChildError::of_exit(status, Some(64)), ChildError::OutOfMemory { limit: 64 }));
        assert_eq!(ChildError::of_exit(status, None).to_string(), "the process ends with exit status: 70");
    }
}
