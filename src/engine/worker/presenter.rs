//! Joins outputs and computes statistics, off the stepping path.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use super::{Report, Status};
use crate::{
    engine::{
        debugger::{ForkView, Moment, Stop},
        outputs::{self, OutputView},
        run::{Slot, SlotKey},
    },
    finding::Finding,
    graph::workflow::{Package, Plan, ValueId},
    tensor::Tensor,
};

/// A snapshot waits for the statistics of this many bytes. Those of larger tensors follow it.
const EAGER_BYTES: usize = 4 << 20;
/// During a move, a growing output is joined and summarised anew at this rate, as that takes a core from ONNX Runtime.
const GROWING_BYTES_PER_SECOND: f64 = 256e3;
const EVENTS_SHOWN: usize = 100;

pub struct Snapshot {
    pub moment: Moment,
    pub status: Status,
    /// How many of the orders sent so far this shows the result of.
    pub orders_done: u64,
    pub warnings: Vec<Finding>,
    /// The picture through the package's decoder and the output that it would go to, if that was asked for.
    pub decoded: Option<Result<(usize, Tensor), String>>,
    pub outputs: Vec<OutputView>,
    pub trends: Arc<Trends>,
    pub forks: Vec<ForkView>,
    /// The index of the current one.
    pub fork: usize,
}

/// For each value, its deviation at the ends of iterations, or its mean if it has one element or no spread.
pub type Trends = HashMap<ValueId, Vec<(u64, f64)>>;

impl Default for Snapshot {
    fn default() -> Self {
        let (moment, warnings, outputs, trends, forks) = Default::default();
        Self {
            moment,
            status: Status::Stopped(Stop::Paused),
            orders_done: 0,
            warnings,
            decoded: None,
            outputs,
            trends,
            forks,
            fork: 0,
        }
    }
}

/// A fork's values at the end of an iteration, which is counted over all loops.
pub type Sample = (usize, u64, Vec<(ValueId, Tensor)>);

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

pub fn present(package: &Package, inbox: &Receiver<Work>, report: &dyn Fn(Report)) {
    let (mut trends, mut joined, mut backlog) =
        (HashMap::<usize, Arc<Trends>>::new(), BTreeMap::new(), Vec::<Tensor>::new());
    let mut reported = Instant::now();
    loop {
        let first = if backlog.is_empty() { inbox.recv().ok() } else { inbox.try_recv().ok() };
        if first.is_none() {
            let Some(tensor) = backlog.pop() else { return };
            tensor.summarize();
            if backlog.is_empty() || reported.elapsed() > Duration::from_millis(100) {
                report(Report::Summarized);
                reported = Instant::now();
            }
        }
        let mut latest = None;
        for work in first.into_iter().chain(inbox.try_iter().take(16)) {
            match work {
                Work::Samples(samples) => samples
                    .into_iter()
                    .for_each(|sample| record(Arc::make_mut(trends.entry(sample.0).or_default()), sample)),
                Work::Show(snapshot) => latest = Some(snapshot),
                Work::Inherit { from, to, iterations } => {
                    let mut shared = trends.get(&from).map(|trends| (**trends).clone()).unwrap_or_default();
                    shared.values_mut().for_each(|points| points.retain(|&(iteration, _)| iteration < iterations));
                    trends.insert(to, shared.into());
                }
                Work::Pass(passed) => report(passed),
            }
        }
        let Some(mut snapshot) = latest else { continue };
        snapshot.trends = trends.entry(snapshot.fork).or_default().clone();
        snapshot.outputs = join_outputs(&package.plan, &snapshot, &mut joined);
        backlog =
            tensors(&package.plan, &snapshot).filter(|tensor| tensor.ready_histogram().is_none()).cloned().collect();
        backlog.sort_by_key(|tensor| std::cmp::Reverse(tensor.bytes().len()));
        let mut spent = 0;
        while let Some(tensor) = backlog.pop_if(|tensor| spent + tensor.bytes().len() <= EAGER_BYTES) {
            spent += tensor.bytes().len();
            tensor.summarize();
        }
        report(Report::Snapshot(snapshot));
    }
}

fn record(trends: &mut Trends, (_, iteration, values): Sample) {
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
    let (earlier, is_running) = (std::mem::take(joined), matches!(snapshot.status, Status::Running));
    outputs::list(plan, &snapshot.moment.run, EVENTS_SHOWN, |key, slot| {
        let is_recent =
            |old: &Joined| old.at.elapsed().as_secs_f64() * GROWING_BYTES_PER_SECOND < old.tensor.bytes().len() as f64;
        let kept = earlier.get(&key).filter(|old| old.slot.is(slot) || (is_running && slot.grows() && is_recent(old)));
        let fresh = || Joined { slot: slot.clone(), tensor: slot.joined(), at: Instant::now() };
        joined.entry(key).or_insert(kept.cloned().unwrap_or_else(fresh)).tensor.clone()
    })
}

fn tensors<'a>(plan: &Plan, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Tensor> {
    let Moment { run, last, .. } = &snapshot.moment;
    ((0..plan.values.len()).filter_map(|id| run.value(id)))
        .chain(last.iter().flat_map(|last| last.inputs.iter().chain(&last.outputs)))
        .chain(snapshot.outputs.iter().map(|view| &view.tensor))
        .chain(snapshot.decoded.iter().flatten().map(|(_, tensor)| tensor))
}
