//! Driving a run towards a goal. The interface and the headless `run` both go through here.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::run::{Invocation, Invoker, Request, Run};
use crate::{
    finding::Finding,
    graph::workflow::{OpKind, Package, StepId},
    tensor::Tensor,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The next invocation, without running it.
    Settle,
    Invocation,
    Iteration,
    End,
}

#[derive(Clone)]
pub enum Stop {
    Paused,
    Interrupted,
    Breakpoint(StepId),
    Finished,
    Failed(Finding),
}

#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub calls: u64,
    pub last: Duration,
    pub total: Duration,
}

/// All that is known at one point of a run.
#[derive(Clone, Default)]
pub struct Moment {
    pub run: Run,
    pub last: Option<Arc<Invocation>>,
    /// By step.
    pub timings: Vec<Timing>,
    /// By step: its latest invocation.
    pub latest: Vec<Option<Arc<Invocation>>>,
}

pub struct Debugger {
    pub invoker: Invoker,
    pub now: Moment,
    pub breakpoints: HashSet<StepId>,
}

impl Debugger {
    pub fn new(invoker: Invoker) -> Self {
        Self { invoker, now: Moment::default(), breakpoints: HashSet::new() }
    }

    pub fn package(&self) -> &Arc<Package> {
        &self.invoker.package
    }

    /// Goes to the beginning with new inputs. Sessions stay loaded.
    pub fn start(&mut self, request: &Request) -> Result<(), Finding> {
        let package = self.package().clone();
        self.invoker.forget_warnings();
        let steps = package.plan.steps.len();
        self.now = Moment { timings: vec![Timing::default(); steps], latest: vec![None; steps], ..Moment::default() };
        self.now.run = Run::start(&package, request, &mut self.invoker.warnings)?;
        Ok(())
    }

    /// Once at the goal, goes on to just before the next invocation. `watch` is called before each operation.
    pub fn go(&mut self, goal: Goal, mut watch: impl FnMut(&mut Self)) -> Stop {
        let package = self.package().clone();
        let (plan, depth) = (&package.plan, self.now.run.frames.len().max(1));
        let (mut reached, mut moved) = (goal == Goal::Settle, false);
        while !self.now.run.is_finished(plan) {
            let position = self.now.run.position;
            // The breakpoint at which we stand has been seen.
            if let Some(&step) =
                self.breakpoints.iter().filter(|&&step| moved && plan.steps[step].ops.start == position).max()
            {
                return Stop::Breakpoint(step);
            } else if reached && plan.invoke_at(position).is_some() {
                return Stop::Paused;
            }
            watch(self);
            if self.invoker.interrupt.is_raised() {
                return Stop::Interrupted;
            }
            let ends_iteration = self.now.run.is_at_loop_test(plan) && self.now.run.frames.len() <= depth;
            let started =
                plan.ops.get(position).filter(|op| matches!(op.kind, OpKind::Emit(_))).map(|_| Instant::now());
            let invocation = match self.now.run.advance(plan, &mut self.invoker) {
                Ok(invocation) => invocation,
                Err(_) if self.invoker.interrupt.is_raised() => return Stop::Interrupted,
                Err(finding) => return Stop::Failed(finding),
            };
            if let Some(last) =
                invocation.as_ref().map(|done| done.elapsed).or(started.map(|started| started.elapsed()))
            {
                let timing = &mut self.now.timings[plan.ops[position].step];
                *timing = Timing { calls: timing.calls + 1, last, total: timing.total + last };
            }
            moved = true;
            reached |=
                (goal == Goal::Invocation && invocation.is_some()) || (goal == Goal::Iteration && ends_iteration);
            if let Some(done) = invocation {
                self.now.latest[plan.ops[position].step] = Some(done.clone());
                self.now.last = Some(done);
            }
        }
        Stop::Finished
    }

    /// The picture that the run would give if its loops ended now, and the output that it goes to.
    pub fn decode(&mut self) -> Result<(usize, Tensor), String> {
        let package = self.package().clone();
        let (plan, mut run) = (&package.plan, self.now.run.clone());
        let is_picture = |output: usize| matches!(plan.outputs[output].output.role, "image" | "video");
        let picture = |run: &Run| {
            run.slots.iter().find(|(key, _)| is_picture(key.output)).map(|(key, slot)| (key.output, slot.joined()))
        };
        if !(0..plan.outputs.len()).any(is_picture) {
            return Err("the workflow has no image output to decode to".into());
        }
        let earlier = picture(&run);
        run.slots.clear();
        run.leave_loop(plan);
        while !run.is_finished(plan) && !self.invoker.interrupt.is_raised() {
            if run.is_at_loop_test(plan) {
                run.leave_loop(plan);
            }
            run.advance(plan, &mut self.invoker).map_err(|finding| finding.message.clone())?;
            if let Some(picture) = picture(&run) {
                return Ok(picture);
            }
        }
        earlier.ok_or_else(|| "no picture is emitted after the loop".into())
    }
}
