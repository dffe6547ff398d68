//! Going forwards, one operation at a time, until a goal is reached or a breakpoint holds.

use std::{sync::Arc, time::Instant};

use super::{Breakpoints, Condition, Debugger, Firing, Moment, Stop, Watch, condition::Scene};
use crate::{
    engine::run::{Invocation, Run},
    graph::workflow::{OpKind, Plan},
};

impl Debugger {
    pub(super) fn forward(&mut self, is_reached: impl Fn(&Moment) -> bool, watch: &mut Watch) -> Stop {
        let program = self.program().clone();
        let mut earlier = None;
        let seen = self.stopped_at.take();
        while !self.now.run.is_finished(&program.plan) {
            if let Some(stop) = self.breakpoint_here(&mut earlier)
                && seen != Some(self.now.ticks)
            {
                return stop;
            }
            let is_pause = program.plan.invoke_at(self.now.run.position).is_some();
            if is_pause && is_reached(&self.now) {
                return Stop::Paused;
            }
            watch(self);
            if let Err(stop) = self.step() {
                return stop;
            }
            if is_pause && let Some(stop) = self.breakpoint_after() {
                return stop;
            }
        }
        Stop::Finished
    }

    /// Does the work with this condition, or with none, in place of the user's breakpoints.
    pub(super) fn with_only(&mut self, condition: Option<Condition>, work: impl FnOnce(&mut Self) -> Stop) -> Stop {
        let conditions = Vec::from_iter(condition);
        self.overriding = Some(Breakpoints { conditions, ..Breakpoints::default() });
        let stop = work(self);
        self.overriding = None;
        stop
    }

    fn active_breakpoints(&self) -> &Breakpoints {
        self.overriding.as_ref().unwrap_or(&self.breakpoints)
    }

    /// `earlier` is the run at the pause before, kept only while a condition asks what has changed.
    pub(super) fn breakpoint_here(&self, earlier: &mut Option<Run>) -> Option<Stop> {
        let fired = self.condition_here(earlier);
        let plan = &self.program().plan;
        let steps = self.active_breakpoints().steps.iter().copied();
        let innermost = steps.filter(|&step| plan.steps[step].ops.start == self.now.run.position).max();
        innermost.map(Stop::Breakpoint).or(fired.map(Stop::Condition))
    }

    fn condition_here(&self, earlier: &mut Option<Run>) -> Option<Firing> {
        let plan = &self.program().plan;
        let Moment { run, last, .. } = &self.now;
        let conditions = &self.active_breakpoints().conditions;
        let mut scene = Scene { earlier: earlier.as_ref(), ..Scene::of(plan, run) };
        if run.position == plan.ops.len() {
            scene.done = last.as_deref();
            return conditions.iter().find_map(|condition| condition.fires_at_end(&scene));
        }
        plan.invoke_at(run.position)?;
        let mut asked = conditions.iter().filter(|condition| !condition.needs.is_asked_after);
        let fired = asked.find_map(|condition| condition.fires(&scene));
        *earlier = self.active_breakpoints().look_back().then(|| run.clone());
        fired
    }

    fn conditions_asked_after(&self) -> impl Iterator<Item = &Condition> {
        let conditions = &self.active_breakpoints().conditions;
        conditions.iter().filter(|condition| condition.needs.is_asked_after)
    }

    pub(super) fn breakpoint_after(&mut self) -> Option<Stop> {
        // Looking for an overflow takes long, and is not worth it without a condition.
        self.conditions_asked_after().next()?;
        let overflow = self.overflow_inside();
        let mut scene = Scene::of(&self.program().plan, &self.now.run);
        scene.done = Some(self.now.last.as_ref()?);
        scene.overflow = overflow.as_deref();
        let fired = self.conditions_asked_after().find_map(|condition| condition.fires(&scene));
        fired.map(Stop::Nonfinite)
    }

    /// Does one operation. An invocation that the history still has is taken from there.
    pub(super) fn step(&mut self) -> Result<(), Stop> {
        if self.interrupt().is_raised() {
            return Err(Stop::Interrupted);
        }
        let program = self.program().clone();
        let run = &self.now.run;
        if program.plan.invoke_at(run.position).is_some()
            && let Some(kept) = self.forks[self.current].history.after(run.invocations + 1)
        {
            self.now = kept.clone();
        } else {
            self.compute(&program.plan)?;
        }
        self.apply_edits();
        Ok(())
    }

    /// Does the next operation anew, and notes it in the moment.
    fn compute(&mut self, plan: &Plan) -> Result<(), Stop> {
        let run = &self.now.run;
        let op = plan.ops.get(run.position);
        let tested_depth = run.is_at_loop_test(plan).then_some(run.frames.len());
        let is_emit = op.is_some_and(|op| matches!(op.kind, OpKind::Emit(_)));
        let emit_started = is_emit.then(Instant::now);
        let invocation = self.advance(plan)?;
        self.now.ticks += 1;
        if let Some((op, done)) = op.zip(invocation) {
            self.now.note_invocation(op.step, done);
            if let Some(budget) = self.budget_of_each_fork() {
                self.forks[self.current].history.record(&mut self.now, budget);
            }
        } else if let Some((op, started)) = op.zip(emit_started) {
            self.now.timings[op.step].add(started.elapsed());
        } else if let Some(depth) = tested_depth {
            self.now.note_loop_test(depth);
        }
        Ok(())
    }

    fn advance(&mut self, plan: &Plan) -> Result<Option<Arc<Invocation>>, Stop> {
        if let Some(invoke) = plan.invoke_at(self.now.run.position) {
            let replaced = self.inner_edits();
            let done = if replaced.is_empty() {
                self.invocation_of_parent(plan)
            } else {
                Some(self.invoke_with(replaced).map_err(Stop::Failed)?)
            };
            if let Some(done) = done {
                self.now.run.take_outputs(invoke, &done);
                return Ok(Some(done));
            }
        }
        self.invoker.sessions.make_room(&self.now.run);
        self.invoker.spill.is_on = self.forks[self.current].history.is_heavy();
        self.now.run.advance(plan, &mut self.invoker).map_err(|error| {
            if self.interrupt().is_raised() {
                Stop::Interrupted
            } else {
                Stop::Failed(self.blame_optimisers(error))
            }
        })
    }
}
