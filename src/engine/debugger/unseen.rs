//! Seeing each invocation of a run once, although a watcher is called before every operation.

use std::sync::Arc;

use super::Debugger;
use crate::{
    engine::{probe::Call, run::Invocation},
    graph::workflow::ComponentId,
};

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

    /// [Takes](Self::take) the last invocation, and gives it if it is of a graph.
    pub fn take_call(&mut self, debugger: &Debugger) -> Option<(ComponentId, Call)> {
        let done = self.take(debugger)?;
        let program = debugger.program();
        Some((program.plan.invoke_at(done.op)?.component?, Call::of(program, done).ok()?))
    }

    pub fn has_taken_any(&self) -> bool {
        self.next > 0
    }
}
