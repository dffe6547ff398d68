//! Keeping a panic inside one piece of background work, so that it does not cost the user their open run.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicUsize, Ordering},
};

use super::rules::RUN_PANIC;
use crate::finding::Finding;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// How many pieces of contained work are under way, on any thread.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// Whatever `work` may have left half changed is the caller's to put back.
pub fn contained<T>(work: impl FnOnce() -> T) -> Result<T, Finding> {
    let was_inside = IS_INSIDE.replace(true);
    UNDER_WAY.fetch_add(1, Ordering::SeqCst);
    let ended = panic::catch_unwind(AssertUnwindSafe(work));
    UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
    IS_INSIDE.set(was_inside);
    ended.map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied());
        let message = format!("a bug in lineage-tui stopped this work: {}", text.unwrap_or("it panicked"));
        Finding::error(&RUN_PANIC, message).help("the run is still open; please report this".to_owned())
    })
}

/// Whether a panic on this thread will be caught. One of rayon's threads hands its panic to whoever gave it the work.
pub fn is_contained() -> bool {
    let is_lent = rayon::current_thread_index().is_some();
    IS_INSIDE.get() || (is_lent && UNDER_WAY.load(Ordering::SeqCst) > 0)
}

/// For a thread that others wait for: a panic that rayon hands to it must end the program, and not only the thread.
pub fn vital<T>(work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| panic!("work that the interface needs has panicked"))
}
