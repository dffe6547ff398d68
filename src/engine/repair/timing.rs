//! How long a graph takes, beside the float graph that it stands for.

use std::time::{Duration, Instant};

use super::{RepairError, bench::run_call};
use crate::engine::{context::Progress, probe::Call, runtime::onnx::Session};

/// The two take turns, so that a machine whose speed drifts treats them alike.
const TURNS: usize = 2;
/// In a turn, a call is made until one of these is reached. The other session's threads spin through its start.
const LONGEST_TURN: Duration = Duration::from_millis(200);
const MOST_RUNS: usize = 15;

/// Some calls, each with how many of one sample's invocations it stands for.
#[derive(Clone, Default)]
pub struct Workload(pub Vec<(Call, usize)>);

/// In seconds, for one sample.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub float: f64,
    pub own: f64,
}

impl Times {
    pub fn ratio(self) -> f64 {
        self.own / self.float
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            float: self.float + other.float,
            own: self.own + other.own,
        }
    }
}

fn fastest(session: &mut Session, call: &Call, progress: &Progress) -> Result<f64, RepairError> {
    let turn = Instant::now();
    let mut best = Duration::MAX;
    for _ in 0..MOST_RUNS {
        let start = Instant::now();
        run_call(session, call, &[], progress)?;
        best = best.min(start.elapsed());
        if turn.elapsed() > LONGEST_TURN {
            break;
        }
    }
    Ok(best.as_secs_f64())
}

impl Workload {
    pub fn time(&self, float: &mut Session, own: &mut Session, progress: &Progress) -> Result<Times, RepairError> {
        let mut times = Times::default();
        for (call, count) in &self.0 {
            let (mut of_float, mut of_own) = (f64::INFINITY, f64::INFINITY);
            for _ in 0..TURNS {
                of_float = of_float.min(fastest(float, call, progress)?);
                of_own = of_own.min(fastest(own, call, progress)?);
            }
            times = times.plus(Times {
                float: of_float * *count as f64,
                own: of_own * *count as f64,
            });
        }
        Ok(times)
    }
}
