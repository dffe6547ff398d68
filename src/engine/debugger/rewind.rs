//! Going backwards: each stretch between kept moments is gone through forwards, and its last stop is taken.

use super::{Debugger, Moment, Stop, Stride, Watch};

/// A stop that lies in the past, with its moment.
type Found = (Moment, Stop);

impl Debugger {
    pub(super) fn rewind(&mut self, stride: Stride, watch: &mut Watch) -> Stop {
        let present = self.now.clone();
        match self.last_stop(stride, watch) {
            Ok(Some((moment, stop))) => {
                self.now = moment;
                stop
            }
            Ok(None) => {
                self.restore(0);
                self.forward(|_| true, watch)
            }
            Err(stop) => {
                self.now = present;
                stop
            }
        }
    }

    /// Tries one stretch after another, the latest first.
    fn last_stop(&mut self, stride: Stride, watch: &mut Watch) -> Result<Option<Found>, Stop> {
        let depth = self.now.loop_depth();
        // A condition on what has changed cannot fire at the first pause of a stretch, so stretches then overlap.
        let overlap = if self.breakpoints.look_back() { 1 } else { 0 };
        let mut end_tick = self.now.ticks;
        let mut latest_start = self.now.run.invocations.saturating_sub(overlap);
        loop {
            self.restore(latest_start);
            let start = self.now.run.invocations;
            let mut next_end_tick = self.now.ticks;
            let found = self.last_stop_before(end_tick, stride, depth, &mut |debugger| {
                if debugger.now.run.invocations < start + overlap {
                    next_end_tick = debugger.now.ticks + 1;
                }
                watch(debugger);
            })?;
            if found.is_some() || start == 0 {
                return Ok(found);
            }
            end_tick = next_end_tick;
            latest_start = start - 1;
        }
    }

    fn last_stop_before(
        &mut self,
        end_tick: u64,
        stride: Stride,
        depth: usize,
        watch: &mut Watch,
    ) -> Result<Option<Found>, Stop> {
        let program = self.program().clone();
        let mut earlier = None;
        let mut found = None;
        let mut follows_invocation = true;
        while self.now.ticks < end_tick && !self.now.run.is_finished(&program.plan) {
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
            if self.now.ticks + 1 == end_tick {
                break;
            }
            self.step()?;
            follows_invocation = is_pause;
        }
        Ok(found)
    }
}
