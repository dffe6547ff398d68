//! Locks between processes. Nobody waits for one without end, since its holder may be stopped in a debugger.

use std::{
    fs::{File, TryLockError},
    path::Path,
    thread,
    time::Duration,
};

use crate::Error;

const POLL: Duration = Duration::from_micros(250);

pub struct Lock(File);

impl Lock {
    pub fn shared(path: &Path, patience: Duration) -> Result<Self, Error> {
        Self::take(path, patience, File::try_lock_shared)
    }

    pub fn exclusive(path: &Path, patience: Duration) -> Result<Self, Error> {
        Self::take(path, patience, File::try_lock)
    }

    fn take(path: &Path, patience: Duration, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Self, Error> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let mut outcome = Ok(());
        wait_until(patience, || {
            outcome = lock(&file);
            !matches!(outcome, Err(TryLockError::WouldBlock))
        });
        match outcome {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::HeldUp),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Drop for Lock {
    /// Closing would not be enough if the program has forked meanwhile.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Gives whether it came true. It counts its naps and not the time, which goes on while the whole job is stopped.
pub fn wait_until(patience: Duration, mut is_true: impl FnMut() -> bool) -> bool {
    for _ in 0..patience.as_micros() / POLL.as_micros() {
        if is_true() {
            return true;
        }
        thread::sleep(POLL);
    }
    is_true()
}
