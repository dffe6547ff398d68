//! Asking work on another thread to stop.

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering},
};

type Abort = Box<dyn Fn() + Send>;

#[derive(Clone, Default)]
pub struct Interrupt {
    is_raised: Arc<AtomicBool>,
    /// Stops the call that is under way, if that cannot poll.
    abort: Arc<Mutex<Option<Abort>>>,
}

impl Interrupt {
    pub fn raise(&self) {
        self.is_raised.store(true, Ordering::SeqCst);
        if let Some(abort) = &*self.locked_abort() {
            abort();
        }
    }

    pub fn clear(&self) {
        self.is_raised.store(false, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::SeqCst)
    }

    /// For work that cannot poll: `abort` is called if the interrupt is raised before `work` ends.
    pub fn during<T>(&self, abort: impl Fn() + Send + 'static, work: impl FnOnce() -> T) -> T {
        *self.locked_abort() = Some(Box::new(abort));
        if self.is_raised() {
            self.raise();
        }
        let result = work();
        *self.locked_abort() = None;
        result
    }

    fn locked_abort(&self) -> MutexGuard<'_, Option<Abort>> {
        self.abort.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
