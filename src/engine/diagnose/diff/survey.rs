//! Running two models on every sample, for the figure of their task and the sample on which they are furthest apart.

use std::iter::zip;

use serde_json::{Value, json};

use super::{
    Options,
    figure::{Figure, Tally, other_names},
    operand::{Operand, debugger},
    push_new,
    rules::DIFF_NAMES,
};
use crate::{
    engine::{
        context::Cancelled,
        debugger::{Debugger, Stop},
        diagnose::DiagnosisError,
        pipeline::{Sample, Samples, TaskAnswer},
        run::outputs::{self, OutputView},
    },
    finding::{Checks, Finding, Unchecked, listed, quoted},
    tensor::compare::{Measure, Tolerance, compare},
};

#[derive(Default)]
pub struct Survey {
    figure: Option<Figure>,
    samples: usize,
    differing: usize,
    /// The label of the sample that is then compared step by step.
    furthest: String,
    /// Set if the folders read equal tensors differently.
    pub misnaming: Option<Finding>,
    /// Of all the runs.
    warnings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
}

/// Of a run that has finished.
struct Results {
    outputs: Vec<OutputView>,
    answer: Option<TaskAnswer>,
}

/// Whether any output differs, and the largest relative error. One that cannot be measured is the largest.
type Apart = (bool, f64);

fn distance(of_a: &[OutputView], of_b: &[OutputView], tolerance: Tolerance) -> Apart {
    let measure = |a: &OutputView| {
        let b = of_b.iter().find(|b| b.name == a.name)?;
        Some(compare(&b.tensor.contiguous(), &a.tensor.contiguous(), tolerance))
    };
    let measures: Vec<_> = of_a.iter().filter_map(measure).collect();
    let error = |measure: &Measure| match measure.distance() {
        Some(distance) if !distance.relative().is_nan() => distance.relative(),
        _ if matches!(measure, Measure::Equal) => 0.0,
        _ => f64::INFINITY,
    };
    (measures.iter().any(Measure::differs), measures.iter().map(error).fold(0.0, f64::max))
}

impl Survey {
    /// Leaves each side with the request of the furthest sample. Text models go through their prompts themselves.
    pub fn take([a, b]: [&mut Operand; 2], prompts: &[String], options: &Options) -> Result<Self, DiagnosisError> {
        let (Some(of_a), Some(of_b)) = (&a.pipeline, &b.pipeline) else {
            return Ok(Self::default());
        };
        let have_tasks = of_a.as_task().is_some() && of_b.as_task().is_some();
        if of_a.as_token_generator().is_some() && !have_tasks {
            return Ok(Self::default());
        }
        let samples = |request, pipeline| {
            Samples::of(request, prompts, pipeline).map_err(|why| DiagnosisError::usage(why.to_string()))
        };
        let (for_a, for_b) = (samples(&a.request, &**of_a)?, samples(&b.request, &**of_b)?);
        let pairs: Vec<_> = zip(for_a.iter(), for_b.iter()).collect();
        let mut survey = Self { samples: pairs.len(), ..Self::default() };
        if !for_a.passed_over.is_empty() {
            let files = listed(for_a.passed_over.iter().map(|file| file.display()));
            survey
                .unchecked
                .push(Unchecked::new(files, "we read neither these formats nor folders within a folder"));
        }
        let (in_a, in_b) = if have_tasks || pairs.len() > 1 {
            let debuggers = [debugger(of_a, options.context)?, debugger(of_b, options.context)?];
            pairs[survey.run_all(debuggers, &pairs, options)?]
        } else {
            pairs[0]
        };
        survey.furthest.clone_from(&in_a.label);
        (a.request, b.request) = (in_a.request.clone(), in_b.request.clone());
        Ok(survey)
    }

    /// Gives the place of the furthest pair.
    fn run_all(
        &mut self,
        [mut a, mut b]: [Debugger; 2],
        pairs: &[(&Sample, &Sample)],
        options: &Options,
    ) -> Result<usize, DiagnosisError> {
        let progress = &options.context.progress;
        progress.expect(pairs.len() as u64);
        let mut furthest = ((false, -1.0), 0);
        let mut tallies = Vec::new();
        for (place, &(in_a, in_b)) in pairs.iter().enumerate() {
            let both = self.run(&mut a, in_a)?.zip(self.run(&mut b, in_b)?);
            let apart = both
                .as_ref()
                .map_or((true, f64::INFINITY), |(a, b)| distance(&a.outputs, &b.outputs, options.tolerance));
            let answers = both.and_then(|(a, b)| a.answer.zip(b.answer));
            let names = answers
                .as_ref()
                .and_then(|(a, b)| if apart.0 { None } else { other_names(a, b) });
            if let Some([of_a, of_b]) = &names {
                let message = format!(
                    "on {} the tensors agree, but A reads them as {} and B as {}",
                    in_a.label,
                    quoted(of_a),
                    quoted(of_b)
                );
                self.misnaming.get_or_insert(Finding::error(&DIFF_NAMES, message));
            }
            tallies.push(answers.and_then(|(a, b)| Tally::of(&a, &b)));
            self.differing += usize::from(apart.0 || names.is_some());
            if apart > furthest.0 {
                furthest = (apart, place);
            }
            progress.advance(1).map_err(DiagnosisError::refused)?;
        }
        // A figure that left out the samples that failed would flatter.
        let tallies: Option<Vec<_>> = tallies.into_iter().collect();
        self.figure = tallies.and_then(|all| all.into_iter().reduce(Tally::plus)?.figure());
        Ok(furthest.1)
    }

    /// `None` if the run fails.
    fn run(&mut self, debugger: &mut Debugger, sample: &Sample) -> Result<Option<Results>, DiagnosisError> {
        debugger.start(&sample.request).map_err(DiagnosisError::refused)?;
        let stop = debugger.go_to_end(|_| {});
        self.warnings.append(&mut debugger.invoker.warnings);
        let run = &debugger.now.run;
        push_new(&mut self.unchecked, run.setup.unchecked());
        match stop {
            Stop::Interrupted => return Err(DiagnosisError::refused(Cancelled)),
            Stop::Finished => {}
            _ => return Ok(None),
        }
        let outputs = outputs::all(&debugger.program().plan, run);
        let has_nan = |view: &&OutputView| view.tensor.dtype().is_float() && view.tensor.contiguous().stats().nans > 0;
        if let Some(view) = outputs.iter().find(has_nan) {
            push_new(
                &mut self.unchecked,
                [Unchecked::new(
                    format!("`{}`", view.name),
                    format!("it has NaN on {}", sample.label),
                )],
            );
        }
        Ok(Some(Results {
            outputs,
            answer: debugger.pipeline.as_task().and_then(|task| task.answer(run)),
        }))
    }

    /// Adds what the comparison of one sample has not seen.
    pub fn add_to(&self, findings: &mut Vec<Finding>, checks: &mut Checks) {
        for finding in self.warnings.iter().chain(&self.misnaming) {
            if findings.iter().all(|known| known.message != finding.message) {
                findings.push(finding.clone());
            }
        }
        checks.failed += usize::from(self.misnaming.is_some());
        push_new(&mut checks.unchecked, self.unchecked.iter().cloned());
    }

    pub(super) fn figure(&self) -> Option<&Figure> {
        self.figure.as_ref()
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { figure, samples, differing, furthest, .. } = self;
        let of_samples = match differing {
            0 => format!("none of the {samples} samples differs"),
            _ => format!("they differ on {differing} of {samples} samples; shown is the furthest, {furthest}"),
        };
        let figure = figure.iter().map(|figure| figure.sentence.clone());
        figure.chain((*samples > 1).then_some(of_samples)).collect()
    }

    pub fn fields(&self) -> Value {
        let Self { figure, samples, differing, furthest, .. } = self;
        json!({
            "task": figure.as_ref().map(|figure| json!({"figure": figure.name, "value": figure.value})),
            "samples": (*samples > 1).then(|| json!({"count": samples, "differing": differing, "furthest": furthest})),
        })
    }
}
