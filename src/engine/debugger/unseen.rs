//! Seeing each invocation of a run once, although a watcher is called before every operation.

use std::sync::Arc;

use super::Debugger;
use crate::engine::run::Invocation;

#[derive(Default)]
pub struct Unseen {
    /// The index of the first invocation that has not been taken.
    next: usize,
}

impl Unseen {
    /// The last invocation, unless it has been taken already.
    pub fn take<'a>(&mut self, debugger: &'a Debugger) -> Option<&'a Arc<Invocation>> {
        let done = debugger.now.last.as_ref().filter(|done| done.index >= self.next)?;
        self.next = done.index + 1;
        Some(done)
    }
}
