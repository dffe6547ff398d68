//! Joins outputs and computes statistics, off the stepping path.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use super::{Report, Status};
use crate::{
    engine::{
        debugger::{DecodeError, Decoded, ForkView, Moment, Stop},
        run::{
            Slot, SlotKey,
            outputs::{self, OutputView},
        },
    },
    finding::Finding,
    graph::workflow::{ComponentId, Plan, Program, ValueId},
    tensor::Tensor,
};

/// A snapshot waits for the statistics of this many bytes. Those of larger tensors follow it.
const EAGER_BYTES: usize = 4 << 20;
/// During a move, a growing output is joined and summarised anew at this rate, as that takes a core from ONNX Runtime.
const GROWING_BYTES_PER_SECOND: f64 = 256e3;
/// A snapshot of a move waits this long for a later one, so that a move's end is not held up by a frame just before it.
const LINGER: Duration = Duration::from_millis(20);
/// A longer tensor that grows, such as a KV cache, is measured only when it is opened.
const MAX_GROWN: usize = 4096;
const EVENTS_SHOWN: usize = 100;

#[derive(Default)]
pub struct Snapshot {
    pub moment: Moment,
    pub status: Status,
    /// The graph that the next invocation must load first.
    pub to_load: Option<ComponentId>,
    /// How many of the orders sent so far this shows the result of.
    pub orders_done: u64,
    pub warnings: Vec<Finding>,
    /// The picture through the decoder, if that was asked for.
    pub decoded: Option<Result<Decoded, DecodeError>>,
    pub outputs: Vec<OutputView>,
    pub trends: Arc<Trends>,
    pub forks: Vec<ForkView>,
    /// The index of the current one.
    pub fork: usize,
}

/// For each value, its deviation at the ends of iterations, or its mean if it has one element or no spread.
pub type Trends = HashMap<ValueId, Vec<(u64, f64)>>;

impl Default for Status {
    fn default() -> Self {
        Self::Stopped(Stop::Paused)
    }
}

/// A fork's values at the end of an iteration.
pub struct Sample {
    pub fork: usize,
    /// Counted over all loops.
    pub iteration: u64,
    pub values: Vec<(ValueId, Tensor)>,
}

pub enum Work {
    Samples(Vec<Sample>),
    Show(Box<Snapshot>),
    /// A fork's trends become the first iterations of another's.
    Inherit {
        from: usize,
        to: usize,
        iterations: u64,
    },
    /// Goes out before any later snapshot.
    Pass(Report),
}

struct Presenter<'a> {
    plan: &'a Plan,
    report: &'a dyn Fn(Report),
    /// By fork.
    trends: HashMap<usize, Arc<Trends>>,
    joined: BTreeMap<SlotKey, Joined>,
    /// The tensors that have been sent without their statistics, the smallest last.
    backlog: Vec<Tensor>,
}

pub fn present(program: &Program, inbox: &Receiver<Work>, report: &dyn Fn(Report)) {
    let mut presenter = Presenter {
        plan: &program.plan,
        report,
        trends: HashMap::new(),
        joined: BTreeMap::new(),
        backlog: Vec::new(),
    };
    let mut reported = Instant::now();
    loop {
        let first = if presenter.backlog.is_empty() {
            inbox.recv().ok()
        } else {
            inbox.try_recv().ok()
        };
        if let Some(work) = first {
            presenter.take_in(work, inbox);
            continue;
        }
        let Some(tensor) = presenter.backlog.pop() else { return };
        tensor.summarize();
        if presenter.backlog.is_empty() || reported.elapsed() > Duration::from_millis(100) {
            report(Report::Summarized);
            reported = Instant::now();
        }
    }
}

impl Presenter<'_> {
    /// Of the snapshots that come close together, only the last is shown.
    fn take_in(&mut self, first: Work, inbox: &Receiver<Work>) {
        let deadline = Instant::now() + LINGER;
        let mut next = Some(first);
        let mut latest = None;
        while let Some(work) = next {
            match work {
                Work::Samples(samples) => {
                    for sample in samples {
                        record(Arc::make_mut(self.trends.entry(sample.fork).or_default()), sample);
                    }
                }
                Work::Show(snapshot) => latest = Some(snapshot),
                Work::Inherit { from, to, iterations } => {
                    let mut shared = self.trends.get(&from).map(|trends| (**trends).clone()).unwrap_or_default();
                    shared
                        .values_mut()
                        .for_each(|points| points.retain(|&(iteration, _)| iteration < iterations));
                    self.trends.insert(to, shared.into());
                }
                Work::Pass(passed) => (self.report)(passed),
            }
            let is_running = latest
                .as_ref()
                .is_some_and(|snapshot| matches!(snapshot.status, Status::Running));
            let left = deadline.checked_duration_since(Instant::now());
            next = left.and_then(|left| inbox.recv_timeout(if is_running { left } else { Duration::ZERO }).ok());
        }
        if let Some(snapshot) = latest {
            self.show(snapshot);
        }
    }

    fn show(&mut self, mut snapshot: Box<Snapshot>) {
        snapshot.trends = self.trends.entry(snapshot.fork).or_default().clone();
        snapshot.outputs = join_outputs(self.plan, &snapshot, &mut self.joined);
        self.backlog = tensors(self.plan, &snapshot)
            .filter(|tensor| tensor.ready_histogram().is_none() && (!tensor.is_grown() || tensor.len() <= MAX_GROWN))
            .cloned()
            .collect();
        self.backlog.sort_by_key(|tensor| std::cmp::Reverse(tensor.byte_len()));
        let mut eager = Vec::new();
        let mut spent = 0;
        while let Some(tensor) = self.backlog.pop_if(|tensor| spent + tensor.byte_len() <= EAGER_BYTES) {
            spent += tensor.byte_len();
            eager.push(tensor);
        }
        match snapshot.status {
            Status::Running => eager.iter().for_each(Tensor::summarize),
            // No core is needed for the run now. A thread of our own never waits behind a job, as one of a pool might.
            _ => thread::scope(|scope| {
                scope.spawn(|| eager.iter().for_each(|tensor| _ = tensor.digest()));
                eager.iter().for_each(|tensor| _ = tensor.histogram());
                eager.iter().rev().for_each(Tensor::summarize);
            }),
        }
        (self.report)(Report::Snapshot(snapshot));
    }
}

fn record(trends: &mut Trends, Sample { iteration, values, .. }: Sample) {
    for (id, tensor) in values {
        let points = trends.entry(id).or_default();
        // A stretch that is gone through again has its points already.
        if points.last().is_some_and(|&(last, _)| last >= iteration) {
            continue;
        }
        let stats = tensor.stats();
        let spread = if stats.deviation == 0.0 && !tensor.dtype().is_float() || tensor.len() == 1 {
            stats.mean
        } else {
            stats.deviation
        };
        points.push((iteration, if stats.nonfinite() > 0 { f64::NAN } else { spread }));
    }
}

#[derive(Clone)]
struct Joined {
    slot: Slot,
    tensor: Tensor,
    at: Instant,
}

/// Joins only the slots that have changed since the last time.
fn join_outputs(plan: &Plan, snapshot: &Snapshot, joined: &mut BTreeMap<SlotKey, Joined>) -> Vec<OutputView> {
    let earlier = std::mem::take(joined);
    let is_running = matches!(snapshot.status, Status::Running);
    outputs::list(plan, &snapshot.moment.run, EVENTS_SHOWN, |key, slot| {
        let is_recent =
            |old: &Joined| old.at.elapsed().as_secs_f64() * GROWING_BYTES_PER_SECOND < old.tensor.byte_len() as f64;
        let kept = earlier
            .get(&key)
            .filter(|old| old.slot.is(slot) || (is_running && slot.grows() && is_recent(old)));
        let fresh = || Joined {
            slot: slot.clone(),
            tensor: slot.joined(),
            at: Instant::now(),
        };
        joined.entry(key).or_insert(kept.cloned().unwrap_or_else(fresh)).tensor.clone()
    })
}

fn tensors<'a>(plan: &Plan, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Tensor> {
    let Moment { run, last, .. } = &snapshot.moment;
    plan.values
        .keys()
        .filter_map(|id| run.value(id))
        .chain(last.iter().flat_map(|last| last.inputs.iter().chain(&last.outputs)))
        .chain(snapshot.outputs.iter().map(|view| &view.tensor))
        .chain(snapshot.decoded.iter().flatten().map(|decoded| &decoded.tensor))
}
