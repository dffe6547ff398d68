//! The measurement that a repair is judged by: its graphs as they are written, on every invocation of every sample.
//!
//! A search sees only a few invocations. None of its figures is reported.

use std::sync::Arc;

use super::{
    Repair,
    bench::{Bench, Candidate, run_call},
    feedback::Feedback,
    samples::{Sample, each_call},
    score::{Score, Scorer},
    whole_run::{self, RunOutput},
};
use crate::{
    engine::{debugger::Debugger, pipeline::Pipeline, probe::Call, task::Context},
    finding::Finding,
    format::onnx::Model,
    graph::workflow::ComponentId,
};

/// So many of the invocations that miss the target join the next search.
const MOST_MISSES: usize = 4;

/// What gives the outputs in full precision.
#[derive(Clone)]
pub struct Reference {
    pub pipeline: Arc<dyn Pipeline>,
    /// The float32 copies of graphs that are in half precision.
    pub widened: Vec<(ComponentId, Arc<Model>)>,
    /// Whether the repaired pipeline can make the same run.
    pub runs_alike: bool,
}

/// Each score is the worse of the two ways to run a float16 model.
#[derive(Default)]
pub struct Measured {
    pub fitted: Option<Score>,
    pub held_out: Option<Score>,
    /// The worst invocations that miss the target, with their figures. None is of a sample that was held out.
    pub misses: Vec<(f64, Call)>,
}

pub struct Verification {
    /// By part.
    pub parts: Vec<Measured>,
    /// The worst of each output.
    pub run: Vec<RunOutput>,
    /// The lowest figure of a whole run on a sample that was not held out.
    pub fitted_run: f64,
}

#[derive(Default)]
struct Scorers {
    fitted: Option<Scorer>,
    held_out: Option<Scorer>,
}

impl Reference {
    pub fn debugger(&self, bench: &Bench) -> Debugger {
        let mut debugger = Debugger::new(self.pipeline.clone(), bench.exact.clone());
        for (id, model) in &self.widened {
            debugger.invoker.sessions.substitute(*id, model.clone());
        }
        debugger
    }
}

impl Verification {
    pub fn of(repair: &Repair, bench: &Bench) -> Result<Self, Finding> {
        let candidates = repair
            .parts
            .iter()
            .map(|part| Candidate::of(part.remedy.source(), part.remedy.build(&part.kept)?))
            .collect::<Result<Vec<_>, _>>()?;
        let mut verification = Self {
            parts: repair.parts.iter().map(|_| Measured::default()).collect(),
            run: Vec::new(),
            fitted_run: f64::INFINITY,
        };
        verification.measure(repair, &candidates, &bench.repaired, bench)?;
        // Emulation rewrites a model, so it does not show that the model itself loads and runs.
        if bench.repaired.settings.emulation.is_some() {
            verification.measure(repair, &candidates, &bench.exact, bench)?;
        }
        Ok(verification)
    }

    fn measure(
        &mut self,
        repair: &Repair,
        candidates: &[Candidate],
        context: &Context,
        bench: &Bench,
    ) -> Result<(), Finding> {
        let mut exact = repair.reference.debugger(bench);
        let mut repaired = Debugger::new(repair.pipeline.clone(), context.clone());
        for (part, candidate) in repair.parts.iter().zip(candidates) {
            repaired.invoker.sessions.substitute(part.id, candidate.model.clone());
        }
        let is_unemulated_half = !repair.is_quantised() && context.settings.emulation.is_none();
        let manner = if is_unemulated_half { ", without emulation" } else { "" };

        let is_record = repair.reference.pipeline.as_replay().is_some();
        let mut scorers: Vec<_> = repair.parts.iter().map(|_| Scorers::default()).collect();
        bench.progress.expect(repair.samples.count() as u64);
        for sample in repair.samples.iter() {
            bench.progress.note(format!("verifying on {}{manner}", sample.label));
            let mut feedback = Feedback::default();
            each_call(&mut exact, sample, |component, call| {
                for (index, part) in repair.parts.iter().enumerate() {
                    if part.reference_id != component {
                        continue;
                    }
                    let session = repaired.invoker.sessions.get(part.id)?;
                    let place = format!("{}, on {}{manner}", call.title, sample.label);
                    let outputs = run_call(session, &call, &[], &bench.progress)?;
                    let scorer = Scorer::of_call(&call, &outputs).at(place.clone());
                    if is_record
                        && let Some(mut output) =
                            feedback.follow(component, &call, outputs, session, &bench.progress)?
                    {
                        output.place = format!("in {place}");
                        self.note_run(output, sample);
                    }
                    let score = scorer.score();
                    if !sample.is_held_out && !repair.target.is_met(&score) {
                        self.parts[index].note_miss(repair.target.figure(&score), &call);
                    }
                    scorers[index].of(sample).absorb(scorer);
                }
                Ok(())
            })?;
            if repair.reference.runs_alike && exact.now.run.invocations > 1 {
                for output in whole_run::compare(&exact, &mut repaired, sample, manner)? {
                    self.note_run(output, sample);
                }
            }
            bench.progress.advance(1)?;
        }

        let lower = |worst: &mut Option<Score>, scorer: Option<Scorer>| {
            let scores = worst.take().into_iter().chain(scorer.map(|scorer| scorer.score()));
            *worst = scores.min_by(|a, b| repair.target.figure(a).total_cmp(&repair.target.figure(b)));
        };
        for (measured, scorers) in self.parts.iter_mut().zip(scorers) {
            lower(&mut measured.fitted, scorers.fitted);
            lower(&mut measured.held_out, scorers.held_out);
        }
        Ok(())
    }

    fn note_run(&mut self, output: RunOutput, sample: &Sample) {
        if !sample.is_held_out {
            self.fitted_run = self.fitted_run.min(output.figure());
        }
        match self.run.iter_mut().find(|earlier| earlier.name == output.name) {
            Some(earlier) if output.is_worse_than(earlier) => *earlier = output,
            Some(_) => {}
            None => self.run.push(output),
        }
    }
}

impl Measured {
    fn note_miss(&mut self, figure: f64, call: &Call) {
        self.misses.push((figure, call.clone()));
        self.misses.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.misses.truncate(MOST_MISSES);
    }
}

impl Scorers {
    fn of(&mut self, sample: &Sample) -> &mut Scorer {
        if sample.is_held_out {
            &mut self.held_out
        } else {
            &mut self.fitted
        }
        .get_or_insert_default()
    }
}
