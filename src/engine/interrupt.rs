//! Asking work on another thread to stop.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicBool, Ordering},
};

type Abort = Option<Box<dyn Fn() + Send>>;

#[derive(Clone, Default)]
pub struct Interrupt(Arc<(AtomicBool, Mutex<Abort>)>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.0.store(true, Ordering::SeqCst);
        if let Some(abort) = &*self.0.1.lock().unwrap_or_else(PoisonError::into_inner) {
            abort();
        }
    }

    pub fn clear(&self) {
        self.0.0.store(false, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.0.load(Ordering::SeqCst)
    }

    /// For work that cannot poll: `abort` is called if the interrupt is raised before `work` ends.
    pub fn during<T>(&self, abort: impl Fn() + Send + 'static, work: impl FnOnce() -> T) -> T {
        let set = |abort: Abort| *self.0.1.lock().unwrap_or_else(PoisonError::into_inner) = abort;
        set(Some(Box::new(abort)));
        if self.is_raised() {
            self.raise();
        }
        let result = work();
        set(None);
        result
    }
}
