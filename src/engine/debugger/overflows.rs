//! Under emulation, `nonfinite` also looks inside each invocation.

use super::Debugger;
use crate::{engine::probe::Call, finding::Unchecked};

impl Debugger {
    /// Says which value of the last invocation has overflowed, if one has.
    pub(super) fn overflow_inside(&mut self) -> Option<String> {
        self.context().settings.emulation.filter(|_| !self.ignores_overflows)?;
        let context = self.context().uncounted();
        let program = self.pipeline.program();
        let done = self.now.last.as_ref()?;
        let invoke = program.plan.invoke_at(done.op)?;
        let call = Call::of(program, done).ok()?;
        let search = self.overflows.entry(invoke.component?).or_default();

        // Only an interrupt is an error, and the next step sees that too.
        let blame = search.find(&call, &context).ok()??;
        Some(format!("`{}` overflows inside {}", call.graph.values[blame.value].name, invoke.name))
    }

    /// The parts of graphs in which `nonfinite` could not look for an overflow.
    pub fn unsearched_for_overflow(&self) -> impl Iterator<Item = Unchecked> {
        self.overflows.values().flat_map(|search| search.unchecked.iter().cloned())
    }
}
