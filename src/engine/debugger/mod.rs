//! Driving a run towards a goal, forwards or backwards. The interface and the headless `run` both go through here.

mod compare;
mod condition;
mod forks;
mod history;
mod liveness;
mod rewind;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

pub use compare::Comparison;
pub use condition::{Condition, Firing};
use forks::Fork;
pub use forks::ForkView;
use history::History;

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
    Forward(Stride),
    Back(Stride),
    /// The pause after this many invocations, whatever breakpoints lie between.
    Seek(usize),
    /// From the start, the first invocation with an output that is not finite.
    FirstNonfinite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stride {
    Invocation,
    Iteration,
    All,
}

#[derive(Clone)]
pub enum Stop {
    Paused,
    Interrupted,
    Breakpoint(StepId),
    /// A condition holds before the next invocation, or at the end of the run.
    Condition(Firing),
    /// The same, for a condition on the outputs of the last invocation.
    Nonfinite(Firing),
    Finished,
    Failed(Finding),
}

#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub calls: u64,
    pub last: Duration,
    pub total: Duration,
}

/// How a moment stands to what the run first gave there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Provenance {
    #[default]
    Original,
    /// Recomputed, where the history had no room left for digests.
    Unchecked,
    /// Recomputed, and the invocation with this index gave other values.
    Differs(usize),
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
    pub provenance: Provenance,
    /// The loop tests passed, over all loops.
    pub iterations: u64,
    /// The operations done, which orders the moments of a fork.
    ticks: u64,
    /// The depth of the outermost loop that was tested since the last invocation.
    tested_depth: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Breakpoints {
    pub steps: HashSet<StepId>,
    pub conditions: Vec<Condition>,
}

pub struct Debugger {
    pub invoker: Invoker,
    pub now: Moment,
    pub breakpoints: Breakpoints,
    /// What holds in place of the user's breakpoints during a search or a jump. The user may change theirs meanwhile.
    overriding: Option<Breakpoints>,
    forks: Vec<Fork>,
    current: usize,
    /// Shared by the forks. Without one, nothing is kept and the run only goes forwards.
    history_budget: Option<usize>,
    /// The tick of the last stop, whose breakpoints have been seen.
    stopped_at: Option<u64>,
}

impl Debugger {
    pub fn new(invoker: Invoker, history_budget: Option<usize>) -> Self {
        let (now, breakpoints, forks) = (Moment::default(), Breakpoints::default(), vec![Fork::main()]);
        Self { invoker, now, breakpoints, overriding: None, forks, current: 0, history_budget, stopped_at: None }
    }

    pub fn package(&self) -> &Arc<Package> {
        &self.invoker.package
    }

    /// Begins the current fork anew. Sessions stay loaded.
    pub fn start(&mut self, request: &Request) -> Result<(), Finding> {
        let (package, fork) = (self.package().clone(), &mut self.forks[self.current]);
        self.invoker.forget_warnings();
        if fork.request != *request {
            fork.edits.clear();
        }
        (fork.request, fork.history, self.stopped_at) = (request.clone(), History::default(), None);
        let steps = package.plan.steps.len();
        self.now = Moment { timings: vec![Timing::default(); steps], latest: vec![None; steps], ..Moment::default() };
        self.now.run = Run::start(&package, request, &mut self.invoker.warnings)?;
        fork.history = History::starting_at(&self.now);
        self.apply_edits();
        Ok(())
    }

    /// Once at the goal, goes on to just before the next invocation. `watch` is called before each operation.
    pub fn go(&mut self, goal: Goal, mut watch: impl FnMut(&mut Self)) -> Stop {
        let stop = match goal {
            Goal::Settle => self.forward(|_| true, &mut watch),
            Goal::Forward(stride) => {
                let (invocations, iterations) = (self.now.run.invocations, self.now.iterations);
                let depth = self.now.run.frames.len().max(1);
                let is_reached = |now: &Moment| match stride {
                    Stride::Invocation => now.run.invocations > invocations,
                    Stride::Iteration => now.iterations > iterations && now.starts_iteration(depth),
                    Stride::All => false,
                };
                self.forward(is_reached, &mut watch)
            }
            Goal::Back(stride) => self.rewind(stride, &mut watch),
            Goal::Seek(target) => self.with_only(None, |debugger| {
                debugger.restore(target);
                debugger.forward(|now| now.run.invocations >= target, &mut watch)
            }),
            Goal::FirstNonfinite => self.with_only(Some(Condition::nonfinite()), |debugger| {
                debugger.restore(0);
                debugger.forward(|_| false, &mut watch)
            }),
        };
        // What stops after an invocation has not yet looked at the one that follows.
        self.stopped_at = (!matches!(stop, Stop::Nonfinite(_))).then_some(self.now.ticks);
        stop
    }

    /// Shows `watch` the whole run from its start, and comes back to the present moment.
    pub fn survey(&mut self, mut watch: impl FnMut(&mut Self)) -> Stop {
        let present = self.now.clone();
        self.restore(0);
        let stop = self.with_only(None, |debugger| debugger.forward(|_| false, &mut watch));
        watch(self);
        self.now = present;
        stop
    }

    fn with_only(&mut self, condition: Option<Condition>, work: impl FnOnce(&mut Self) -> Stop) -> Stop {
        self.overriding = Some(Breakpoints { conditions: Vec::from_iter(condition), ..Breakpoints::default() });
        let stop = work(self);
        self.overriding = None;
        stop
    }

    fn active_breakpoints(&self) -> &Breakpoints {
        self.overriding.as_ref().unwrap_or(&self.breakpoints)
    }

    fn forward(&mut self, is_reached: impl Fn(&Moment) -> bool, watch: &mut dyn FnMut(&mut Self)) -> Stop {
        let (package, mut earlier) = (self.package().clone(), None);
        let seen = self.stopped_at.take();
        while !self.now.run.is_finished(&package.plan) {
            let is_pause = package.plan.invoke_at(self.now.run.position).is_some();
            match self.breakpoint_here(&mut earlier).filter(|_| seen != Some(self.now.ticks)) {
                Some(stop) => return stop,
                None if is_pause && is_reached(&self.now) => return Stop::Paused,
                None => watch(self),
            }
            if let Some(stop) = self.step().err().or_else(|| is_pause.then(|| self.breakpoint_after())?) {
                return stop;
            }
        }
        Stop::Finished
    }

    /// `earlier` is the run at the pause before, kept only while a condition asks what has changed.
    fn breakpoint_here(&self, earlier: &mut Option<Run>) -> Option<Stop> {
        let (plan, run, Breakpoints { steps, conditions }) =
            (&self.package().plan, &self.now.run, self.active_breakpoints());
        let mut fired = None;
        if plan.invoke_at(run.position).is_some() {
            fired = conditions.iter().find_map(|condition| condition.fires_before(plan, run, earlier.as_ref()));
            *earlier = conditions.iter().any(Condition::looks_back).then(|| run.clone());
        } else if run.position == plan.ops.len() {
            fired = conditions.iter().find_map(|condition| {
                let on_values = condition.fires_at_end(plan, run, earlier.as_ref(), self.now.last.as_deref());
                on_values.or_else(|| condition.fires_on_outputs(plan, run))
            });
        }
        let step = steps.iter().filter(|&&step| plan.steps[step].ops.start == run.position).max();
        step.map(|&step| Stop::Breakpoint(step)).or(fired.map(Stop::Condition))
    }

    fn breakpoint_after(&self) -> Option<Stop> {
        let (plan, last) = (&self.package().plan, self.now.last.as_ref()?);
        self.active_breakpoints()
            .conditions
            .iter()
            .find_map(|condition| condition.fires_after(plan, &self.now.run, last))
            .map(Stop::Nonfinite)
    }

    /// Does one operation. An invocation that the history still has is taken from there.
    fn step(&mut self) -> Result<(), Stop> {
        let (package, now, share) =
            (self.invoker.package.clone(), &mut self.now, self.history_budget.map(|all| all / self.forks.len()));
        let (plan, position, history) = (&package.plan, now.run.position, &mut self.forks[self.current].history);
        if self.invoker.interrupt.is_raised() {
            return Err(Stop::Interrupted);
        } else if let Some(kept) = plan.invoke_at(position).and_then(|_| history.after(now.run.invocations + 1)) {
            *now = kept.clone();
            self.apply_edits();
            return Ok(());
        }
        let tested = now.run.is_at_loop_test(plan).then_some(now.run.frames.len());
        let started = plan.ops.get(position).filter(|op| matches!(op.kind, OpKind::Emit(_))).map(|_| Instant::now());
        let invocation = now.run.advance(plan, &mut self.invoker).map_err(|finding| {
            if self.invoker.interrupt.is_raised() { Stop::Interrupted } else { Stop::Failed(finding) }
        })?;
        if let Some(last) = invocation.as_ref().map(|done| done.elapsed).or(started.map(|started| started.elapsed())) {
            let timing = &mut now.timings[plan.ops[position].step];
            *timing = Timing { calls: timing.calls + 1, last, total: timing.total + last };
        }
        (now.ticks, now.iterations) = (now.ticks + 1, now.iterations + u64::from(tested.is_some()));
        now.tested_depth = now.tested_depth.into_iter().chain(tested).min().filter(|_| invocation.is_none());
        if invocation.is_some() {
            (now.latest[plan.ops[position].step], now.last) = (invocation.clone(), invocation);
            share.into_iter().for_each(|budget| history.record(now, budget));
        }
        self.apply_edits();
        Ok(())
    }

    /// Goes to the last moment that is kept with at most this many invocations done.
    fn restore(&mut self, invocations: usize) {
        if let Some(kept) = self.forks[self.current].history.at_or_before(invocations) {
            (self.now, self.stopped_at) = (kept.clone(), None);
            self.apply_edits();
        }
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
            run.advance(plan, &mut self.invoker)?;
            if let Some(picture) = picture(&run) {
                return Ok(picture);
            }
        }
        earlier.ok_or_else(|| "no picture is emitted after the loop".into())
    }
}

impl Moment {
    fn starts_iteration(&self, depth: usize) -> bool {
        self.tested_depth.is_some_and(|tested| tested <= depth)
    }
}
