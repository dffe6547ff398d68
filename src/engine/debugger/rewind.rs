//! Going backwards: each stretch between kept moments is gone through forwards, and its last stop is taken.

use super::{Condition, Debugger, Moment, Stop, Stride};

impl Debugger {
    pub(super) fn rewind(&mut self, stride: Stride, watch: &mut dyn FnMut(&mut Self)) -> Stop {
        let (present, depth) = (self.now.clone(), self.now.run.frames.len().max(1));
        // A condition on what has changed cannot fire at the first pause of a stretch, so stretches then overlap.
        let overlap = usize::from(self.breakpoints.conditions.iter().any(Condition::looks_back));
        let (mut end, mut upto) = (present.ticks, present.run.invocations);
        loop {
            self.restore(upto.saturating_sub(overlap));
            let (first, mut next_end) = (self.now.run.invocations, self.now.ticks);
            let mut note = |debugger: &mut Self| {
                if debugger.now.run.invocations < first + overlap {
                    next_end = debugger.now.ticks + 1;
                }
                watch(debugger);
            };
            match self.last_stop_before(end, stride, depth, &mut note) {
                Ok(Some((moment, stop))) => {
                    self.now = moment;
                    return stop;
                }
                Ok(None) if first > 0 => (end, upto) = (next_end, first + overlap - 1),
                Ok(None) => {
                    self.restore(0);
                    return self.forward(|_| true, watch);
                }
                Err(stop) => {
                    self.now = present;
                    return if let Stop::Failed(_) = stop {
                        stop
                    } else {
                        Stop::Interrupted
                    };
                }
            }
        }
    }

    fn last_stop_before(
        &mut self,
        end: u64,
        stride: Stride,
        depth: usize,
        watch: &mut dyn FnMut(&mut Self),
    ) -> Result<Option<(Moment, Stop)>, Stop> {
        let (program, mut earlier, mut found) = (self.program().clone(), None, None);
        let mut follows_invocation = true;
        while self.now.ticks < end && !self.now.run.is_finished(&program.plan) {
            let is_pause = program.plan.invoke_at(self.now.run.position).is_some();
            let is_reached = match stride {
                Stride::Invocation => is_pause,
                Stride::Iteration => is_pause && self.now.starts_iteration(depth),
                Stride::All => false,
            };
            let mut stop = self.breakpoint_here(&mut earlier);
            if stop.is_none() && follows_invocation && stride == Stride::All {
                stop = self.breakpoint_after();
            }
            if let Some(stop) = stop.or(is_reached.then_some(Stop::Paused)) {
                found = Some((self.now.clone(), stop));
            }
            watch(self);
            // The operation that leads to the end need not be done again.
            if self.now.ticks + 1 == end {
                break;
            }
            self.step()?;
            follows_invocation = is_pause;
        }
        Ok(found)
    }
}
