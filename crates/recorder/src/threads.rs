//! Work on threads of our own. They end before the work returns, so the program meets none of them.

use std::{
    sync::{LazyLock, Mutex},
    thread,
};

use crate::guard::lock;

/// Below this a thread costs more than it saves.
const LEAST_SHARED_BYTES: usize = 4 << 20;
/// More do not read memory any faster.
const MOST_THREADS: usize = 4;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Hashing a long cache takes milliseconds, in which the other cores would stand idle. `bytes` is about how much the
/// work reads.
pub fn map<T: Send, R: Send>(items: Vec<T>, bytes: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let count = items.len();
    if bytes < LEAST_SHARED_BYTES {
        return items.into_iter().map(work).collect();
    }
    let waiting = Mutex::new(items.into_iter().enumerate());
    let results = Mutex::new(Vec::with_capacity(count));
    let take_items = || {
        for (index, item) in std::iter::from_fn(|| lock(&waiting).next()) {
            let result = work(item);
            lock(&results).push((index, result));
        }
    };
    with_helpers(CORES.min(MOST_THREADS).min(count) - 1, &take_items, take_items);
    let mut results = std::mem::take(&mut *lock(&results));
    assert_eq!(results.len(), count, "a helper has panicked");
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// For work that needs a deep stack, which the program's thread may lack. `None` if no thread can be started.
#[cfg(interposes)]
pub fn on_own_stack<T: Send>(work: impl Fn() -> T + Sync) -> Option<T> {
    let result = Mutex::new(None);
    with_helpers(1, &|| *lock(&result) = Some(work()), || {});
    lock(&result).take()
}

type Work<'a> = &'a (dyn Fn() + Sync);

/// Runs `help` on so many threads, or on as many as can be started, while this one does its `own` work.
///
/// They are not Rust's threads, which take the loader's lock as they start. A program that makes a call in a library's
/// constructor holds that lock, and would wait for them for ever.
#[cfg(unix)]
fn with_helpers(count: usize, help: Work, own: impl FnOnce()) {
    use std::{ffi::c_void, mem, panic, ptr};

    struct Joining(Vec<libc::pthread_t>);

    impl Drop for Joining {
        fn drop(&mut self) {
            // SAFETY: each was started here, and is joined once.
            self.0
                .iter()
                .for_each(|&thread| _ = unsafe { libc::pthread_join(thread, ptr::null_mut()) });
        }
    }

    extern "C" fn start(help: *mut c_void) -> *mut c_void {
        // SAFETY: the work outlives the thread, which is joined even if ours panics.
        _ = panic::catch_unwind(panic::AssertUnwindSafe(unsafe { *help.cast::<Work>() }));
        ptr::null_mut()
    }

    let mut helpers = Joining(Vec::new());
    // SAFETY: zeros are a valid set and a valid handle, and the calls only read and write those.
    unsafe {
        // They inherit the mask, and so never take a signal that was meant for the program's own threads.
        let mut all = mem::zeroed();
        let mut before = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        for _ in 0..count {
            let mut thread = mem::zeroed();
            if libc::pthread_create(&mut thread, ptr::null(), start, (&raw const help).cast_mut().cast()) == 0 {
                helpers.0.push(thread);
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    own();
}

#[cfg(not(unix))]
fn with_helpers(_count: usize, _help: Work, own: impl FnOnce()) {
    own();
}
