//! A whole run on the repaired graphs, where errors build up from one invocation to the next.

use std::fmt;

use serde::Serialize;

use super::{
    Repair,
    bench::{Bench, Candidate},
    score::decibels,
};
use crate::{
    engine::{
        debugger::{Goal, Stride},
        outputs::{self, OutputView},
    },
    finding::Finding,
    tensor::Distance,
};

#[derive(Clone, Serialize)]
pub struct RunOutput {
    pub name: String,
    pub equal: bool,
    /// Of floats that are not equal.
    pub snr: Option<f64>,
}

pub fn compare(repair: &Repair, expected: &[OutputView], bench: &Bench) -> Result<Vec<RunOutput>, Finding> {
    if expected.is_empty() {
        return Ok(Vec::new());
    }
    bench.progress.note("running the repaired graphs from start to end".into());
    let mut debugger = bench.debugger(&repair.pipeline, &bench.repaired);
    let mut candidates = Vec::new();
    for part in &repair.parts {
        let candidate = Candidate::of(part.remedy.source(), part.remedy.build(&part.kept)?)?;
        debugger.invoker.sessions.substitute(part.id, candidate.model.clone());
        candidates.push(candidate);
    }
    debugger.run_to(repair.samples.first(), Goal::Forward(Stride::All), |_| {})?;

    let actual = outputs::list(&debugger.program().plan, &debugger.now.run, 0, |_, slot| slot.joined());
    let pair = |expected: &OutputView| {
        let (actual, name) =
            (&actual.iter().find(|actual| actual.name == expected.name)?.tensor, expected.name.clone());
        let equal = *actual == expected.tensor;
        let is_comparable = !equal && actual.dtype().is_float() && actual.shape() == expected.tensor.shape();
        Some(RunOutput {
            name,
            equal,
            snr: is_comparable.then(|| Distance::between(&expected.tensor, actual).signal_to_noise()),
        })
    };
    let mut compared: Vec<_> = expected.iter().filter_map(pair).collect();
    // Once two texts diverge, nothing else of them can be compared.
    if repair.pipeline.language().is_some() {
        let tokens = compared
            .iter()
            .position(|output| output.name == crate::engine::pipeline::names::TOKENS);
        compared = tokens.map(|tokens| compared.swap_remove(tokens)).into_iter().collect();
    }
    Ok(compared)
}

impl RunOutput {
    pub fn is_finite(&self) -> bool {
        self.snr != Some(f64::NEG_INFINITY)
    }
}

impl fmt::Display for RunOutput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.snr {
            _ if self.equal => write!(f, "`{}` is the same", self.name),
            Some(snr) => write!(f, "`{}` is {}", self.name, decibels(snr)),
            None => write!(f, "`{}` differs", self.name),
        }
    }
}
