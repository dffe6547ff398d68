//! Driving a run towards a goal, forwards or backwards. The interface and the headless `run` both go through here.

mod condition;
mod decode;
mod error;
mod fork_comparison;
mod forks;
mod forward;
mod history;
mod inner;
mod moment;
mod overflows;
mod rewind;
pub mod rules;
mod settings;
mod stop;
mod unseen;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

pub use condition::{Condition, Firing};
pub use decode::{DecodeError, Decoded};
pub use error::ForkError;
pub use fork_comparison::ForkComparison;
use forks::Fork;
pub use forks::{Change, ForkView};
use history::History;
pub use moment::{Moment, Provenance, Timing};
pub use stop::{Stop, Unfinished};
pub use unseen::Unseen;

use super::{
    context::{Context, Interrupt, contain},
    pipeline::{Pass, Pipeline, Request},
    probe::{Call, OverflowSearch},
    run::{Invocation, Invoker, RunError, Sessions},
};
use crate::{
    finding::Finding,
    graph::workflow::{ComponentId, Program, StepId},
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

impl Breakpoints {
    fn look_back(&self) -> bool {
        self.conditions.iter().any(|condition| condition.needs.looks_back)
    }
}

/// Called before each operation.
type Watch<'a> = dyn FnMut(&mut Debugger) + 'a;

pub struct Debugger {
    pub pipeline: Arc<dyn Pipeline>,
    pub invoker: Invoker,
    pub now: Moment,
    pub breakpoints: Breakpoints,
    /// What holds in place of the user's breakpoints during a search or a jump. The user may change theirs meanwhile.
    overriding: Option<Breakpoints>,
    forks: Vec<Fork>,
    /// The place of the current fork.
    current: usize,
    /// Shared by the forks. Without one, nothing is kept and the run only goes forwards.
    history_budget: Option<usize>,
    /// The tick of the last stop, whose breakpoints have been seen.
    stopped_at: Option<u64>,
    overflows: BTreeMap<ComponentId, OverflowSearch>,
    /// Whether `nonfinite` looks only at outputs, even under emulation.
    pub ignores_overflows: bool,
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
            overflows: BTreeMap::new(),
            ignores_overflows: false,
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
    pub fn start(&mut self, request: &Request) -> Result<(), RunError> {
        self.invoker.forget_warnings();
        self.invoker.warnings = self.emulation_warning().into_iter().chain(self.unknown_optimisers()?).collect();
        self.stopped_at = None;
        self.now = Moment::blank(&self.program().plan);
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
                let invocations = self.now.run.invocations;
                let iterations = self.now.iterations;
                let depth = self.now.loop_depth();
                // Before its loop, a language model's next iteration is the one that makes the first token.
                let is_before_tokens = self.pipeline.as_token_generator().is_some() && self.now.run.frames.is_empty();
                let iterations = iterations + u64::from(is_before_tokens);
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
        self.stopped_at = match stop {
            Stop::Nonfinite(_) => None,
            _ => Some(self.now.ticks),
        };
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
        self.start(request)?;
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

    /// `None` unless the invocation is of a decoder that llama.cpp runs.
    pub fn pass_of(&self, invocation: &Invocation) -> Option<Result<Pass, Finding>> {
        self.pipeline.as_foreign_decoder()?.pass_of(self.request(), invocation)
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

    fn budget_of_each_fork(&self) -> Option<usize> {
        Some(self.history_budget? / self.forks.len())
    }

    /// Goes to the last moment that is kept with at most this many invocations done.
    fn restore(&mut self, invocations: usize) {
        if let Some(kept) = self.forks[self.current].history.at_or_before(invocations) {
            self.now = kept.clone();
            self.stopped_at = None;
            self.apply_edits();
        }
    }
}
