//! Driving a run towards a goal, forwards or backwards. The interface and the headless `run` both go through here.

mod condition;
mod decode;
mod fork_comparison;
mod forks;
mod history;
mod inner;
mod moment;
mod optimisers;
mod overflows;
mod rewind;
pub mod rules;
mod stop;
mod unseen;

use std::{collections::HashSet, sync::Arc, time::Instant};

pub use condition::{Condition, Firing};
pub use decode::{DecodeError, Decoded};
pub use fork_comparison::ForkComparison;
use forks::Fork;
pub use forks::{Change, ForkError, ForkView};
use history::History;
pub use moment::{Moment, Provenance, Timing};
use overflows::Overflows;
pub use stop::{Stop, Unfinished};
use typed_index_collections::ti_vec;
pub use unseen::Unseen;

use super::{
    pipeline::{Pipeline, Request},
    probe::Call,
    run::{Invocation, Invoker, Run, RunError, Sessions},
    task::{Context, Interrupt, contain},
};
use crate::{
    finding::Finding,
    graph::workflow::{OpKind, Plan, Program, StepId},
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

#[derive(Clone, Default)]
pub struct Breakpoints {
    pub steps: HashSet<StepId>,
    pub conditions: Vec<Condition>,
}

pub struct Debugger {
    pub pipeline: Arc<dyn Pipeline>,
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
    overflows: Overflows,
}

impl Debugger {
    /// It keeps no history, and so goes only forwards.
    pub fn new(pipeline: Arc<dyn Pipeline>, context: Context) -> Self {
        Self {
            invoker: Invoker::new(Sessions::new(pipeline.program().clone(), context)),
            pipeline,
            now: Moment::default(),
            breakpoints: Breakpoints::default(),
            overriding: None,
            forks: vec![Fork::main()],
            current: 0,
            history_budget: None,
            stopped_at: None,
            overflows: Overflows::default(),
        }
    }

    pub fn with_history(self, budget: usize) -> Self {
        Self { history_budget: Some(budget), ..self }
    }

    pub fn program(&self) -> &Arc<Program> {
        self.pipeline.program()
    }

    pub fn sessions(&self) -> &Sessions {
        &self.invoker.sessions
    }

    pub fn context(&self) -> &Context {
        &self.invoker.sessions.context
    }

    pub fn interrupt(&self) -> &Interrupt {
        self.context().interrupt()
    }

    /// Begins the current fork anew. Sessions stay loaded.
    pub fn start(&mut self, request: &Request) -> Result<(), Finding> {
        let steps = self.program().plan.steps.len();
        self.invoker.forget_warnings();
        self.invoker.warnings = self.setting_warnings()?;
        self.stopped_at = None;
        self.now = Moment {
            timings: ti_vec![Timing::default(); steps],
            latest: ti_vec![None; steps],
            ..Moment::default()
        };
        let fork = &mut self.forks[self.current];
        fork.reset(request);
        self.now.run = self.pipeline.start(request, &mut self.invoker.warnings)?;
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

    /// Goes on to the end or a breakpoint. `watch` also sees the moment at which the run stops.
    pub fn go_to_end(&mut self, mut watch: impl FnMut(&mut Self)) -> Stop {
        let stop = self.go(Goal::Forward(Stride::All), &mut watch);
        watch(self);
        stop
    }

    /// Starts the request, and goes to the goal.
    pub fn run_to(&mut self, request: &Request, goal: Goal, watch: impl FnMut(&mut Self)) -> Result<(), Unfinished> {
        self.start(request).map_err(RunError::from)?;
        self.go(goal, watch).into_result().map(drop)
    }

    /// Runs the request from its start to its end.
    pub fn run(&mut self, request: &Request) -> Result<(), Unfinished> {
        self.run_to(request, Goal::Forward(Stride::All), |_| {})
    }

    /// The next invocation, if it is of a graph.
    pub fn next_call(&self) -> Option<Call> {
        let program = self.program();
        Call::of(program, &self.now.run.next_invocation(&program.plan)?).ok()
    }

    pub fn request(&self) -> &Request {
        &self.forks[self.current].request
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

    /// If the work panics, the run comes back to the present moment, with its history and its forks.
    pub fn contained<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T, Finding> {
        let present = self.now.clone();
        let fork = self.current;
        contain::contained(|| work(self)).inspect_err(|_| {
            self.now = present;
            self.current = fork;
            self.overriding = None;
        })
    }

    fn with_only(&mut self, condition: Option<Condition>, work: impl FnOnce(&mut Self) -> Stop) -> Stop {
        self.overriding = Some(Breakpoints {
            conditions: Vec::from_iter(condition),
            ..Breakpoints::default()
        });
        let stop = work(self);
        self.overriding = None;
        stop
    }

    fn active_breakpoints(&self) -> &Breakpoints {
        self.overriding.as_ref().unwrap_or(&self.breakpoints)
    }

    fn forward(&mut self, is_reached: impl Fn(&Moment) -> bool, watch: &mut dyn FnMut(&mut Self)) -> Stop {
        let program = self.program().clone();
        let mut earlier = None;
        let seen = self.stopped_at.take();
        while !self.now.run.is_finished(&program.plan) {
            let is_pause = program.plan.invoke_at(self.now.run.position).is_some();
            match self.breakpoint_here(&mut earlier) {
                Some(stop) if seen != Some(self.now.ticks) => return stop,
                _ if is_pause && is_reached(&self.now) => return Stop::Paused,
                _ => watch(self),
            }
            if let Err(stop) = self.step() {
                return stop;
            }
            if is_pause && let Some(stop) = self.breakpoint_after() {
                return stop;
            }
        }
        Stop::Finished
    }

    /// `earlier` is the run at the pause before, kept only while a condition asks what has changed.
    fn breakpoint_here(&self, earlier: &mut Option<Run>) -> Option<Stop> {
        let plan = &self.program().plan;
        let run = &self.now.run;
        let Breakpoints { steps, conditions } = self.active_breakpoints();
        let mut fired = None;
        if plan.invoke_at(run.position).is_some() {
            fired = conditions
                .iter()
                .find_map(|condition| condition.fires_before(plan, run, earlier.as_ref()));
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

    fn breakpoint_after(&mut self) -> Option<Stop> {
        let asks = self.active_breakpoints().conditions.iter().any(Condition::is_after);
        let overflow = if asks { self.overflow_inside() } else { None };
        let (plan, last) = (&self.program().plan, self.now.last.as_ref()?);
        self.active_breakpoints()
            .conditions
            .iter()
            .find_map(|condition| condition.fires_after(plan, &self.now.run, last, overflow.as_deref()))
            .map(Stop::Nonfinite)
    }

    /// Does one operation. An invocation that the history still has is taken from there.
    fn step(&mut self) -> Result<(), Stop> {
        if self.interrupt().is_raised() {
            return Err(Stop::Interrupted);
        }
        let program = self.program().clone();
        let plan = &program.plan;
        let position = self.now.run.position;
        if plan.invoke_at(position).is_some()
            && let Some(kept) = self.forks[self.current].history.after(self.now.run.invocations + 1)
        {
            self.now = kept.clone();
            self.apply_edits();
            return Ok(());
        }

        let op = plan.ops.get(position);
        let tested_depth = self.now.run.is_at_loop_test(plan).then_some(self.now.run.frames.len());
        let emit_started = op.filter(|op| matches!(op.kind, OpKind::Emit(_))).map(|_| Instant::now());
        let invocation = self.advance(plan)?;
        self.now.ticks += 1;
        match (op, invocation, emit_started, tested_depth) {
            (Some(op), Some(done), ..) => {
                self.now.note_invocation(op.step, done);
                if let Some(budget) = self.history_budget {
                    let share = budget / self.forks.len();
                    self.forks[self.current].history.record(&mut self.now, share);
                }
            }
            (Some(op), _, Some(started), _) => self.now.timings[op.step].add(started.elapsed()),
            (.., Some(depth)) => self.now.note_loop_test(depth),
            _ => {}
        }
        self.apply_edits();
        Ok(())
    }

    fn advance(&mut self, plan: &Plan) -> Result<Option<Arc<Invocation>>, Stop> {
        if let Some(invoke) = plan.invoke_at(self.now.run.position) {
            let replaced = self.inner_edits();
            let done = if replaced.is_empty() {
                self.invocation_of_parent(plan)
            } else {
                Some(self.invoke_with(replaced).map_err(|error| Stop::Failed(error.into()))?)
            };
            if let Some(done) = done {
                self.now.run.take_outputs(invoke, &done);
                return Ok(Some(done));
            }
        }
        let result = self.now.run.advance(plan, &mut self.invoker);
        result.map_err(|error| {
            if self.interrupt().is_raised() {
                Stop::Interrupted
            } else {
                Stop::Failed(self.blame_optimisers(error))
            }
        })
    }

    /// Goes to the last moment that is kept with at most this many invocations done.
    fn restore(&mut self, invocations: usize) {
        if let Some(kept) = self.forks[self.current].history.at_or_before(invocations) {
            (self.now, self.stopped_at) = (kept.clone(), None);
            self.apply_edits();
        }
    }
}
