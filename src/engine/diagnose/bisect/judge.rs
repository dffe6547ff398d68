//! Whether a case shows a fault: it runs on the trusted side and on the suspect, and what comes of it is weighed.

use std::sync::Arc;

use super::{BisectError, baseline::Baseline, case::Case, observation::Observation, ruling::Weighing, weigh::Weigher};
use crate::{
    engine::{
        context::Optimize,
        runtime::isolated::{Failure, IsolatedRuntime, SessionOptions},
    },
    graph::operators::Operators,
    tensor::{NamedTensors, compare::tolerance::providers},
};

#[derive(Clone)]
pub struct Sides {
    pub trusted: SessionOptions,
    pub suspect: SessionOptions,
}

pub struct Judge<'a> {
    pub isolated: &'a mut IsolatedRuntime,
    pub sides: Sides,
    /// A deviation up to this gets no further trials, and is unchecked if it needs them.
    pub skips_up_to: f64,
    /// The user's own, which need not be built again.
    graph: Arc<Operators>,
    /// Whether the trusted side has been seen to repeat its outputs.
    is_steady: bool,
    last_baseline: Option<Baseline>,
}

impl Sides {
    /// The start of a sentence about one side.
    fn describe(&self, side: &SessionOptions) -> String {
        if self.trusted.provider != self.suspect.provider {
            format!("on {},", side.provider)
        } else if side.optimize == Optimize::None {
            "with the optimisers off,".into()
        } else {
            "with the optimisers on,".into()
        }
    }
}

impl<'a> Judge<'a> {
    pub fn new(isolated: &'a mut IsolatedRuntime, sides: Sides, graph: &Arc<Operators>) -> Self {
        Self {
            isolated,
            sides,
            skips_up_to: 0.0,
            graph: graph.clone(),
            is_steady: false,
            last_baseline: None,
        }
    }

    pub fn observe(&mut self, case: &Case) -> Result<Observation, BisectError> {
        self.observe_with(case, &self.sides.suspect.clone())
    }

    /// With nothing taken from an earlier trial.
    pub fn observe_anew(&mut self, case: &Case) -> Result<Observation, BisectError> {
        self.last_baseline = None;
        self.observe(case)
    }

    pub fn observe_with(&mut self, case: &Case, suspect: &SessionOptions) -> Result<Observation, BisectError> {
        let mut baseline = match self.baseline_of(case)? {
            Ok(baseline) => baseline,
            Err(failure) => {
                let side = self.sides.describe(&self.sides.trusted);
                return Ok(Observation::of_trusted_failure(failure, &side));
            }
        };
        if suspect.provider != self.sides.trusted.provider {
            baseline.distrust_draws();
        }
        let observation = match case.run(self.isolated, suspect)? {
            Ok(outputs) => self.observe_outputs(&mut baseline, &outputs, suspect)?,
            Err(failure) => Observation::of_suspect_failure(failure, &self.sides.describe(suspect)),
        };
        self.last_baseline = Some(baseline);
        Ok(observation)
    }

    fn baseline_of(&mut self, case: &Case) -> Result<Result<Baseline, Failure>, BisectError> {
        if let Some(last) = self.last_baseline.take()
            && Arc::ptr_eq(&last.case.model, &case.model)
        {
            return Ok(Ok(last));
        }
        let outputs = match case.run(self.isolated, &self.sides.trusted)? {
            Ok(outputs) => outputs,
            Err(failure) => return Ok(Err(failure)),
        };
        let is_whole = Arc::ptr_eq(&self.graph.model, &case.model);
        let graph = if is_whole { self.graph.clone() } else { case.graph()? };
        Ok(Ok(Baseline::new(case.clone(), graph, outputs)))
    }

    fn observe_outputs(
        &mut self,
        baseline: &mut Baseline,
        outputs: &NamedTensors,
        suspect: &SessionOptions,
    ) -> Result<Observation, BisectError> {
        let side = self.sides.describe(suspect);
        let mut glance = Weighing::at_a_glance(baseline, outputs);
        let deviation = baseline.deviation(outputs);
        let is_suspicious = glance.has_fault() || deviation > providers::NOTICEABLE;
        let gets_close_look = is_suspicious && deviation > self.skips_up_to;
        if !gets_close_look {
            glance.leave_open(baseline);
            return Ok(Observation::of_weighing(glance, &side));
        }
        let trusted = &self.sides.trusted;
        let mut weigher = Weigher { isolated: self.isolated, trusted, suspect };
        if glance.has_fault() && !self.is_steady {
            self.is_steady = !weigher.repeat(baseline)?;
        }
        let mut observation = Observation::of_weighing(weigher.weigh(baseline, outputs)?, &side);
        observation.weighed = Some(deviation);
        Ok(observation)
    }
}
