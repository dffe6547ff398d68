//! The debugger on a thread of its own: it takes [`Order`]s and sends [`Report`]s.

mod presenter;
mod tasks;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

pub use presenter::Snapshot;
use presenter::{Sample, Work};
pub use tasks::Task;

use super::jobs::{Answer, JobError};
use crate::{
    engine::{
        context::{Context, Interrupt, Progress, Settings, contain::vital},
        debugger::{Breakpoints, Debugger, DecodeError, Decoded, Goal, Provenance, Stop},
        pipeline::{Pipeline, Request},
    },
    finding::Finding,
    graph::workflow::ValueId,
};

/// Each snapshot and its frame take a core from ONNX Runtime for a moment.
const REFRESH: Duration = Duration::from_millis(125);
/// Samples for sparklines thin out so that each doubling of the iterations adds this many.
const SAMPLES_PER_DOUBLING: u64 = 64;
/// Values of up to this many elements are sampled unasked, so that a watch has a past from the start.
const SMALL: usize = 1 << 16;

pub enum Order {
    Start(Request),
    Go(Goal),
    Breakpoints(Breakpoints),
    Watches(Vec<ValueId>),
    Decode(bool),
    Task(Task),
}

pub enum Report {
    Snapshot(Box<Snapshot>),
    /// More statistics are ready on tensors that were already sent.
    Summarized,
    Notice(String),
    /// How a task ended.
    Answer(Box<Result<Answer, JobError>>),
    /// A move has stopped at the breakpoint with this text.
    Fired(String),
    /// The run has reached its end with its breakpoints in force.
    RanThrough,
}

#[derive(Clone)]
pub enum Status {
    /// The inputs could not be bound.
    NotStarted(Finding),
    Running,
    Stopped(Stop),
}

/// Dropping it stops the work and ends the threads.
pub struct Worker {
    orders: Sender<(u64, Order)>,
    interrupt: Interrupt,
    sent: u64,
    pauses: Sender<u64>,
}

impl Worker {
    pub fn spawn(
        pipeline: Arc<dyn Pipeline>,
        settings: Settings,
        history_budget: usize,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        let (orders, inbox) = mpsc::channel();
        let (pauses, paused) = mpsc::channel();
        let interrupt = Interrupt::default();
        // Bounded, so that samples of large tensors cannot pile up faster than they are summarised.
        let (outbox, work) = mpsc::sync_channel(16);
        let report = Arc::new(report);
        let notify = report.clone();
        let program = pipeline.program().clone();
        thread::spawn(move || vital(|| presenter::present(&program, &work, &*report)));
        let announce = Arc::new(move |text: &str| notify(Report::Notice(text.into())));
        let context = Context::new(settings, Progress::with(interrupt.clone()), announce);
        let debugger = Debugger::new(pipeline, context).with_history(history_budget);
        thread::spawn(move || Stepper::new(inbox, paused, outbox).serve(debugger));
        Self { orders, interrupt, sent: 0, pauses }
    }

    pub fn send(&mut self, order: Order) {
        if matches!(order, Order::Start(_)) {
            self.pause();
        }
        self.sent += 1;
        _ = self.orders.send((self.sent, order));
    }

    /// Stops the run, and calls off the moves that are waiting.
    pub fn pause(&self) {
        _ = self.pauses.send(self.sent);
        self.interrupt.raise();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.pause();
    }
}

struct Stepper {
    inbox: Receiver<(u64, Order)>,
    /// Orders that came during a move and must wait for its end.
    waiting: VecDeque<(u64, Order)>,
    pauses: Receiver<u64>,
    paused_through: u64,
    outbox: SyncSender<Work>,
    status: Status,
    /// How many orders have been carried out.
    done: u64,
    published: Instant,
    /// Sent with the next snapshot: waking the presenter for each would take a core from ONNX Runtime.
    samples: Vec<Sample>,
    watches: Vec<ValueId>,
    decoding: bool,
    decoded: Option<Result<Decoded, DecodeError>>,
}

impl Stepper {
    fn new(inbox: Receiver<(u64, Order)>, pauses: Receiver<u64>, outbox: SyncSender<Work>) -> Self {
        Self {
            inbox,
            waiting: Default::default(),
            pauses,
            paused_through: 0,
            outbox,
            status: Status::Running,
            done: 0,
            published: Instant::now(),
            samples: Vec::new(),
            watches: Vec::new(),
            decoding: false,
            decoded: None,
        }
    }

    fn serve(mut self, mut debugger: Debugger) {
        while let Some((number, order)) = self.waiting.pop_front().or_else(|| self.inbox.recv().ok()) {
            debugger.interrupt().clear();
            self.paused_through = self.pauses.try_iter().last().unwrap_or(self.paused_through);
            if number <= self.paused_through {
                debugger.interrupt().raise();
            }
            let is_start = matches!(order, Order::Start(_));
            match debugger.contained(|debugger| self.obey(debugger, order)) {
                Ok(()) => {}
                Err(finding) if is_start => self.status = Status::NotStarted(finding),
                Err(finding) => self.status = Status::Stopped(Stop::Failed(finding.into())),
            }
            self.done = number;
            self.publish(&debugger);
        }
    }

    fn obey(&mut self, debugger: &mut Debugger, order: Order) {
        match order {
            Order::Start(request) => {
                self.decoded = None;
                _ = self.outbox.send(Work::Inherit {
                    from: 0,
                    to: debugger.current_fork(),
                    iterations: 0,
                });
                match debugger.start(&request) {
                    Ok(()) => self.go(debugger, Goal::Settle),
                    Err(error) => self.status = Status::NotStarted(error.into()),
                }
            }
            Order::Go(_) if matches!(self.status, Status::NotStarted(_)) => {}
            Order::Go(goal) => self.go(debugger, goal),
            Order::Task(task) => self.run_task(debugger, task),
            setting => {
                self.apply(debugger, &setting);
                if self.decoded.is_none() && !matches!(self.status, Status::NotStarted(_)) {
                    self.decode(debugger);
                }
            }
        }
    }

    fn apply(&mut self, debugger: &mut Debugger, order: &Order) {
        match order {
            Order::Breakpoints(breakpoints) => debugger.breakpoints.clone_from(breakpoints),
            Order::Watches(values) => self.watches.clone_from(values),
            Order::Decode(wanted) => {
                self.decoding = *wanted;
                self.decoded = None;
            }
            Order::Start(_) | Order::Go(_) | Order::Task(_) => {}
        }
    }

    fn go(&mut self, debugger: &mut Debugger, goal: Goal) {
        // The moment at which a move starts is on screen already.
        self.status = Status::Running;
        self.published = Instant::now();
        let stop = debugger.go(goal, |debugger| self.watch(debugger, matches!(goal, Goal::Forward(_))));
        if let Some(report) = report_of(debugger, goal, &stop) {
            _ = self.outbox.send(Work::Pass(report));
        }
        if goal != Goal::Settle {
            self.decode(debugger);
        }
        self.status = Status::Stopped(stop);
    }

    fn decode(&mut self, debugger: &mut Debugger) {
        self.decoded = self.decoding.then(|| debugger.decode());
        // What was decoded earlier would no longer be the picture of this moment.
        if debugger.interrupt().is_raised() {
            self.decoded = None;
        }
    }

    /// Called before each operation of a move.
    fn watch(&mut self, debugger: &mut Debugger, may_decode: bool) {
        while let Ok((number, order)) = self.inbox.try_recv() {
            self.apply(debugger, &order);
            self.waiting.push_back((number, order));
        }
        let plan = &debugger.program().plan;
        let run = &debugger.now.run;
        let timing = plan
            .invoke_at(run.position)
            .map(|_| debugger.now.timings[plan.ops[run.position].step]);
        // A call that is likely to be long is shown before it starts.
        let is_slow = timing.is_some_and(|timing| {
            timing.last > REFRESH || (timing.calls == 0 && self.published.elapsed() > REFRESH / 8)
        });
        let is_due = is_slow || debugger.sessions().next_to_load(run).is_some() || self.published.elapsed() > REFRESH;
        if run.is_at_loop_test(plan) {
            self.sample(debugger);
            if self.decoding && may_decode {
                self.decode(debugger);
            }
        }
        if is_due {
            self.publish(debugger);
        }
    }

    fn sample(&mut self, debugger: &Debugger) {
        let iteration = debugger.now.iterations;
        let stride = (iteration / SAMPLES_PER_DOUBLING + 1).next_power_of_two();
        if !iteration.is_multiple_of(stride) || debugger.now.provenance != Provenance::Original {
            return;
        }
        let plan = &debugger.program().plan;
        let is_asked = |id| self.watches.contains(&id) || plan.carries().any(|carry| carry.inside == id);
        let mut values = Vec::new();
        for (id, value) in plan.values.iter_enumerated() {
            let Some(tensor) = debugger.now.run.value(id) else {
                continue;
            };
            if !value.is_cache
                && !tensor.is_grown()
                && !tensor.shape().contains(&0)
                && (tensor.len() <= SMALL || is_asked(id))
            {
                values.push((id, tensor.clone()));
            }
        }
        self.samples.push(Sample { fork: debugger.current_fork(), iteration, values });
    }

    fn publish(&mut self, debugger: &Debugger) {
        self.published = Instant::now();
        _ = self.outbox.send(Work::Samples(std::mem::take(&mut self.samples)));
        _ = self.outbox.send(Work::Show(Box::new(Snapshot {
            forks: debugger.forks(),
            fork: debugger.current_fork(),
            moment: debugger.now.clone(),
            status: self.status.clone(),
            to_load: debugger.sessions().next_to_load(&debugger.now.run),
            orders_done: self.done,
            warnings: debugger.invoker.warnings.clone(),
            decoded: self.decoded.clone(),
            ..Snapshot::default()
        })));
    }
}

/// What must be known of a move even if a later snapshot takes the place of its own.
fn report_of(debugger: &Debugger, goal: Goal, stop: &Stop) -> Option<Report> {
    match (stop, goal) {
        (Stop::Condition(firing) | Stop::Nonfinite(firing), _) => Some(Report::Fired(firing.condition.clone())),
        (Stop::Breakpoint(step), _) => Some(Report::Fired(debugger.program().plan.steps[*step].label.clone())),
        (Stop::Finished, Goal::Forward(_) | Goal::Settle) => Some(Report::RanThrough),
        (Stop::Finished, Goal::FirstNonfinite) => {
            let is_original = debugger.now.provenance == Provenance::Original;
            let answer = Answer::AllFinite {
                invocations: debugger.now.run.invocations,
                is_original,
            };
            Some(Report::Answer(Ok(answer).into()))
        }
        _ => None,
    }
}
