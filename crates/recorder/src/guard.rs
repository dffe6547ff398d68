//! Keeping our work from harming the program: no panic escapes, no hook runs inside another, and no `fork` copies a
//! lock of ours that is held.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::{
        Mutex, MutexGuard, Once, PoisonError, RwLock,
        atomic::{AtomicU32, Ordering},
    },
};

use lineage_journal::{Error, Journal};

/// All our work holds it for reading, and a fork for writing.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Zero until it is asked for, and again in a child. Asking the kernel would cost a tiny call a tenth of its time.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// For use inside [`contained`] work.
pub fn process_id() -> u32 {
    if PROCESS.load(Ordering::Relaxed) == 0 {
        PROCESS.store(std::process::id(), Ordering::Relaxed);
    }
    PROCESS.load(Ordering::Relaxed)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if the recording has ended, or ends because the work fails.
pub fn guarded<T>(journal: &Journal, work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
    if !journal.is_open() {
        return None;
    }
    match contained(work)? {
        Ok(Ok(result)) => return Some(result),
        Ok(Err(error)) => journal.stop(&error.to_string()),
        Err(_) => journal.stop("the recorder has a bug"),
    }
    None
}

/// `None` if this thread is in such work already.
pub fn contained<T>(work: impl FnOnce() -> T) -> Option<std::thread::Result<T>> {
    static PREPARED: Once = Once::new();
    if IS_INSIDE.replace(true) {
        return None;
    }
    PREPARED.call_once(|| {
        // Standard error is the program's. The hook is this library's alone, even in a Rust program.
        panic::set_hook(Box::new(|_| {}));
        #[cfg(unix)]
        fork::prepare();
    });
    let gate = GATE.read().unwrap_or_else(PoisonError::into_inner);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    drop(gate);
    IS_INSIDE.set(false);
    Some(result)
}

#[cfg(unix)]
mod fork {
    use std::{cell::Cell, mem::ManuallyDrop, sync::RwLockWriteGuard};

    use super::*;

    thread_local! {
        /// It has no destructor, so it can be used while the thread ends.
        static HELD: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
    }

    pub fn prepare() {
        // SAFETY: the handlers only take and release our own lock.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(in_child)) };
    }

    extern "C" fn before() {
        // A crash handler may fork from inside our work, and would wait for itself.
        if !IS_INSIDE.get() {
            HELD.set(Some(ManuallyDrop::new(GATE.write().unwrap_or_else(PoisonError::into_inner))));
        }
    }

    extern "C" fn in_child() {
        PROCESS.store(0, Ordering::Relaxed);
        after();
    }

    extern "C" fn after() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
}
