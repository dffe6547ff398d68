//! One point of a run, with what the debugger has noted on the way there.

use std::{sync::Arc, time::Duration};

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    engine::run::{Invocation, Run},
    graph::workflow::{Plan, StepId},
};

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
    pub timings: TiVec<StepId, Timing>,
    /// The latest invocation of each step.
    pub latest: TiVec<StepId, Option<Arc<Invocation>>>,
    pub provenance: Provenance,
    /// The loop tests passed, over all loops.
    pub iterations: u64,
    /// The operations done, which orders the moments of a fork.
    pub(super) ticks: u64,
    /// The depth of the outermost loop that was tested since the last invocation.
    pub(super) tested_depth: Option<usize>,
}

impl Timing {
    pub(super) fn add(&mut self, elapsed: Duration) {
        self.calls += 1;
        self.last = elapsed;
        self.total += elapsed;
    }
}

impl Moment {
    /// Nothing has run yet.
    pub(super) fn blank(plan: &Plan) -> Self {
        let steps = plan.steps.len();
        Self {
            timings: ti_vec![Timing::default(); steps],
            latest: ti_vec![None; steps],
            ..Self::default()
        }
    }

    pub(super) fn note_invocation(&mut self, step: StepId, done: Arc<Invocation>) {
        self.timings[step].add(done.elapsed);
        self.tested_depth = None;
        self.latest[step] = Some(done.clone());
        self.last = Some(done);
    }

    pub(super) fn note_loop_test(&mut self, depth: usize) {
        self.iterations += 1;
        self.tested_depth = Some(self.tested_depth.map_or(depth, |earlier| earlier.min(depth)));
    }

    /// How many loops the run is inside. Outside any, an iteration is one of an outermost loop.
    pub(super) fn loop_depth(&self) -> usize {
        self.run.frames.len().max(1)
    }

    pub(super) fn starts_iteration(&self, depth: usize) -> bool {
        self.tested_depth.is_some_and(|tested| tested <= depth)
    }
}
