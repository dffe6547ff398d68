//! The measurement that a repair is judged by: its graphs as they are written, on every invocation of every sample.
//!
//! A search sees only a few invocations. None of its figures is reported.

use super::{
    Repair, RepairError, Substitutes, Target,
    bench::{Bench, Candidate, run_call},
    calls::each_call,
    feedback::Feedback,
    score::{Score, Scorer},
    substituting,
    timing::Times,
    whole_run::{self, RunOutput},
};
use crate::engine::{debugger::Debugger, pipeline::Sample, probe::Call};

/// So many of the invocations that miss the target join the next search.
const MOST_MISSES: usize = 4;

/// The score of one part on some of the samples.
#[derive(Default)]
pub struct Tally {
    /// The worse of the two ways to run a float16 model. `None` if none of these samples invokes the part.
    pub score: Option<Score>,
    /// Of the pass that is under way.
    scorer: Option<Scorer>,
}

#[derive(Default)]
pub struct Measured {
    pub fitted: Tally,
    pub held_out: Tally,
    /// The worst invocations that miss the target, each with its figure. None is of a sample that was held out.
    pub misses: Vec<(f64, Call)>,
    /// Float16 has none, since the CPU's say nothing of a GPU's.
    pub times: Option<Times>,
}

pub struct Verification {
    /// By part.
    pub parts: Vec<Measured>,
    /// Each output of a whole run, over the samples of the search.
    pub fitted_run: Vec<RunOutput>,
    pub held_out_run: Vec<RunOutput>,
}

impl Verification {
    pub fn of_choice(repair: &Repair, bench: &Bench) -> Result<Self, RepairError> {
        let mut candidates = Vec::new();
        let mut models = Substitutes::new();
        for part in &repair.parts {
            let candidate = Candidate::of(part.remedy.source(), part.build()?)?;
            models.insert(part.id, candidate.model.clone());
            // It holds the files that its model lies in.
            candidates.push(candidate);
        }
        Self::of(repair, &models, "verifying", bench)
    }

    /// Of the pipeline with these graphs in place of its own. `doing` is for the notes of progress.
    pub fn of(repair: &Repair, models: &Substitutes, doing: &str, bench: &Bench) -> Result<Self, RepairError> {
        let mut verification = Self {
            parts: repair.parts.iter().map(|_| Measured::default()).collect(),
            fitted_run: Vec::new(),
            held_out_run: Vec::new(),
        };
        let repaired = |context| substituting(&repair.pipeline, models, context);
        verification.pass(repair, repaired(&bench.repaired), (doing, ""), bench)?;
        // Emulation rewrites a model, so it does not show that the model itself loads and runs.
        if bench.repaired.settings.emulation.is_some() {
            verification.pass(repair, repaired(&bench.exact), (doing, ", without emulation"), bench)?;
        }
        Ok(verification)
    }

    /// One way of running the repaired graphs, over all the samples. `manner` follows a sample's name in a message.
    fn pass(
        &mut self,
        repair: &Repair,
        mut repaired: Debugger,
        (doing, manner): (&str, &str),
        bench: &Bench,
    ) -> Result<(), RepairError> {
        let mut exact = repair.exact_debugger(bench);
        bench.progress.expect(repair.samples.count() as u64);
        for sample in repair.samples.iter() {
            let on_sample = format!("on {}{manner}", sample.label);
            bench.progress.note(format!("{doing} {on_sample}"));
            let mut feedback = Feedback::default();
            each_call(&mut exact, sample, |component, call| {
                let place = format!("{}, {on_sample}", call.title);
                let parts = repair.parts.iter().enumerate();
                for (index, part) in parts.filter(|(_, part)| part.reference_id == component) {
                    let session = repaired.invoker.sessions.get(part.id)?;
                    let outputs = run_call(session, &call, &[], &bench.progress)?;
                    let scorer = Scorer::of_call(&call, &outputs).at(place.clone());
                    self.parts[index].note_call(&call, scorer, sample, part.target);
                    if repair.reference.has_recorded_inputs() {
                        let followed = feedback.follow(component, &call, outputs, session, &bench.progress)?;
                        followed
                            .into_iter()
                            .for_each(|output| self.note_run(output, format!("in {place}"), sample));
                    }
                }
                Ok(())
            })?;
            if repair.pipeline.runs_like(&*repair.reference) && exact.now.run.invocations > 1 {
                for output in whole_run::compare(&exact, &mut repaired, &sample.request)? {
                    self.note_run(output, on_sample.clone(), sample);
                }
            }
            bench.progress.advance(1)?;
        }
        for (part, measured) in repair.parts.iter().zip(&mut self.parts) {
            measured.fitted.end_pass(part.target);
            measured.held_out.end_pass(part.target);
            if repair.has_ladder() {
                let float = exact.invoker.sessions.get(part.reference_id)?;
                let own = repaired.invoker.sessions.get(part.id)?;
                measured.times = Some(part.workload.time(float, own, &bench.progress)?);
            }
        }
        Ok(())
    }

    fn note_run(&mut self, mut output: RunOutput, place: String, sample: &Sample) {
        output.place = place;
        let run = if sample.is_held_out {
            &mut self.held_out_run
        } else {
            &mut self.fitted_run
        };
        match run.iter_mut().find(|earlier| earlier.name == output.name) {
            Some(earlier) => earlier.absorb(output),
            None => run.push(output),
        }
    }

    /// Each output with the worse of its figures over the two sets of samples.
    pub fn worst_run(&self) -> Vec<RunOutput> {
        let mut run = self.fitted_run.clone();
        for output in &self.held_out_run {
            match run.iter_mut().find(|fitted| fitted.name == output.name) {
                Some(fitted) => fitted.lower_to(output),
                None => run.push(output.clone()),
            }
        }
        run
    }
}

impl Tally {
    fn end_pass(&mut self, target: Target) {
        let of_pass = self.scorer.take().map(|scorer| scorer.score());
        let scores = self.score.take().into_iter().chain(of_pass);
        self.score = scores.min_by(|a, b| target.margin(a).total_cmp(&target.margin(b)));
    }
}

impl Measured {
    fn note_call(&mut self, call: &Call, scorer: Scorer, sample: &Sample, target: Target) {
        if sample.is_held_out {
            return self.held_out.scorer.get_or_insert_default().absorb(scorer);
        }
        let score = scorer.score();
        self.fitted.scorer.get_or_insert_default().absorb(scorer);
        // A mean over the tokens is missed by no single invocation.
        if !target.without_logits().is_met(&score) {
            self.misses.push((target.figure(&score), call.clone()));
            self.misses.sort_by(|(a, _), (b, _)| a.total_cmp(b));
            self.misses.truncate(MOST_MISSES);
        }
    }
}
