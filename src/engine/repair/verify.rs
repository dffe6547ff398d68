//! The measurement that a repair is judged by: its graphs as they are written, on every invocation of every sample.
//!
//! A search sees only a few invocations. None of its figures is reported.

use std::sync::Arc;

use super::{
    Repair, RepairError, Target,
    bench::{Bench, Candidate, run_call},
    calls::each_call,
    feedback::Feedback,
    samples::Sample,
    score::{Score, Scorer},
    whole_run::{self, RunOutput},
};
use crate::{
    engine::{debugger::Debugger, pipeline::Pipeline, probe::Call, task::Context},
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

/// Something of the samples that a choice is fitted on, and of those that are held out. Either may have none.
#[derive(Default)]
pub struct Split<T> {
    pub fitted: Option<T>,
    pub held_out: Option<T>,
}

pub struct Miss {
    figure: f64,
    pub call: Call,
}

#[derive(Default)]
pub struct Measured {
    /// Each is the worse of the two ways to run a float16 model.
    pub scores: Split<Score>,
    /// The worst invocations that miss the target. None is of a sample that was held out.
    pub misses: Vec<Miss>,
}

pub struct Verification {
    /// By part.
    pub parts: Vec<Measured>,
    /// The worst of each output.
    pub run: Vec<RunOutput>,
    /// The lowest figure of a whole run on a sample that was not held out.
    pub fitted_run: f64,
}

/// One way of running the repaired graphs, over all the samples.
struct Pass<'a> {
    repair: &'a Repair,
    verification: &'a mut Verification,
    repaired: Debugger,
    /// What follows the name of a sample in a message.
    manner: &'static str,
    /// By part.
    scorers: Vec<Split<Scorer>>,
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
    pub fn of(repair: &Repair, bench: &Bench) -> Result<Self, RepairError> {
        let candidates = repair
            .parts
            .iter()
            .map(|part| Candidate::of(part.remedy.source(), part.build()?))
            .collect::<Result<Vec<_>, _>>()?;
        let mut verification = Self {
            parts: repair.parts.iter().map(|_| Measured::default()).collect(),
            run: Vec::new(),
            fitted_run: f64::INFINITY,
        };
        let mut measure = |context: &Context, manner| {
            let mut repaired = Debugger::new(repair.pipeline.clone(), context.clone());
            for (part, candidate) in repair.parts.iter().zip(&candidates) {
                repaired.invoker.sessions.substitute(part.id, candidate.model.clone());
            }
            let scorers = repair.parts.iter().map(|_| Split::default()).collect();
            Pass {
                repair,
                verification: &mut verification,
                repaired,
                manner,
                scorers,
            }
            .run(bench)
        };
        measure(&bench.repaired, "")?;
        // Emulation rewrites a model, so it does not show that the model itself loads and runs.
        if bench.repaired.settings.emulation.is_some() {
            measure(&bench.exact, ", without emulation")?;
        }
        Ok(verification)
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

impl Pass<'_> {
    fn run(mut self, bench: &Bench) -> Result<(), RepairError> {
        let repair = self.repair;
        let mut exact = repair.reference.debugger(bench);
        bench.progress.expect(repair.samples.count() as u64);
        for sample in repair.samples.iter() {
            let place = format!("on {}{}", sample.label, self.manner);
            bench.progress.note(format!("verifying {place}"));
            let mut feedback = Feedback::default();
            each_call(&mut exact, sample, |component, call| {
                self.measure_call(component, &call, sample, &mut feedback, bench)
            })?;
            if repair.reference.runs_alike && exact.now.run.invocations > 1 {
                for output in whole_run::compare(&exact, &mut self.repaired, &sample.request)? {
                    self.verification.note_run(output.at(place.clone()), sample);
                }
            }
            bench.progress.advance(1)?;
        }
        for (measured, scorers) in self.verification.parts.iter_mut().zip(self.scorers) {
            keep_worse(&mut measured.scores.fitted, scorers.fitted, repair.target);
            keep_worse(&mut measured.scores.held_out, scorers.held_out, repair.target);
        }
        Ok(())
    }

    /// Runs an invocation of the reference on each repaired graph that stands for its component.
    fn measure_call(
        &mut self,
        component: ComponentId,
        call: &Call,
        sample: &Sample,
        feedback: &mut Feedback,
        bench: &Bench,
    ) -> Result<(), RepairError> {
        let Repair { parts, target, reference, .. } = self.repair;
        let place = format!("{}, on {}{}", call.title, sample.label, self.manner);
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| part.reference_id == component) {
            let session = self.repaired.invoker.sessions.get(part.id)?;
            let outputs = run_call(session, call, &[], &bench.progress)?;
            let scorer = Scorer::of_call(call, &outputs).at(place.clone());
            if reference.pipeline.has_recorded_inputs()
                && let Some(output) = feedback.follow(component, call, outputs, session, &bench.progress)?
            {
                self.verification.note_run(output.at(format!("in {place}")), sample);
            }
            let score = scorer.score();
            if !sample.is_held_out && !target.is_met(&score) {
                self.verification.parts[index].note_miss(target.figure(&score), call);
            }
            let Split { fitted, held_out } = &mut self.scorers[index];
            let total = if sample.is_held_out { held_out } else { fitted };
            total.get_or_insert_default().absorb(scorer);
        }
        Ok(())
    }
}

fn keep_worse(worst: &mut Option<Score>, scorer: Option<Scorer>, target: Target) {
    let scores = worst.take().into_iter().chain(scorer.map(|scorer| scorer.score()));
    *worst = scores.min_by(|a, b| target.figure(a).total_cmp(&target.figure(b)));
}

impl Measured {
    fn note_miss(&mut self, figure: f64, call: &Call) {
        self.misses.push(Miss { figure, call: call.clone() });
        self.misses.sort_by(|a, b| a.figure.total_cmp(&b.figure));
        self.misses.truncate(MOST_MISSES);
    }
}
