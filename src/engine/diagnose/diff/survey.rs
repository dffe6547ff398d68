//! Running two models on every sample, for the figure of their task and for the sample on which they are furthest apart.

use std::iter::zip;

use serde_json::{Value, json};

use super::{
    Options,
    figure::{Figure, Tally},
    operand::{Operand, debugger},
};
use crate::{
    engine::{
        context::Cancelled,
        debugger::{Debugger, Stop},
        diagnose::DiagnosisError,
        pipeline::{Request, Samples, TaskAnswer},
        run::outputs::{self, OutputView},
    },
    tensor::compare::{Measure, Tolerance, compare},
};

#[derive(Default)]
pub struct Survey {
    figure: Option<Figure>,
    samples: usize,
    differing: usize,
    /// The label of the sample that is then compared step by step.
    furthest: String,
}

/// `None` if the run failed.
type Results = Option<(Vec<OutputView>, Option<TaskAnswer>)>;

fn results(debugger: &mut Debugger, request: &Request) -> Result<Results, DiagnosisError> {
    debugger.start(request).map_err(DiagnosisError::refused)?;
    match debugger.go_to_end(|_| {}) {
        Stop::Interrupted => Err(DiagnosisError::refused(Cancelled)),
        Stop::Finished => {
            let run = &debugger.now.run;
            let answer = debugger.pipeline.as_task().and_then(|task| task.answer(run));
            Ok(Some((outputs::all(&debugger.program().plan, run), answer)))
        }
        _ => Ok(None),
    }
}

/// Whether any output differs, and the largest relative error. One that cannot be measured is the largest.
fn distance(of_a: &[OutputView], of_b: &[OutputView], tolerance: Tolerance) -> (bool, f64) {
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
    pub fn take(sides: [&mut Operand; 2], prompts: &[String], options: &Options) -> Result<Self, DiagnosisError> {
        let [a, b] = sides;
        let (Some(of_a), Some(of_b)) = (&a.pipeline, &b.pipeline) else {
            return Ok(Self::default());
        };
        let have_tasks = of_a.as_task().is_some() && of_b.as_task().is_some();
        let samples = |request, pipeline| {
            Samples::of(request, prompts, pipeline).map_err(|why| DiagnosisError::usage(why.to_string()))
        };
        if of_a.as_token_generator().is_some() && !have_tasks {
            return Ok(Self::default());
        }
        let (for_a, for_b) = (samples(&a.request, &**of_a)?, samples(&b.request, &**of_b)?);
        let pairs: Vec<_> = zip(for_a.iter(), for_b.iter()).collect();
        let mut survey = Self { samples: pairs.len(), ..Self::default() };
        let mut furthest = ((false, -1.0), pairs[0]);
        if have_tasks || pairs.len() > 1 {
            let mut debuggers = [debugger(of_a, options.context)?, debugger(of_b, options.context)?];
            let mut tallies = Vec::new();
            options.context.progress.expect(pairs.len() as u64);
            for &pair in &pairs {
                let both =
                    results(&mut debuggers[0], &pair.0.request)?.zip(results(&mut debuggers[1], &pair.1.request)?);
                let apart = both
                    .as_ref()
                    .map_or((true, f64::INFINITY), |(a, b)| distance(&a.0, &b.0, options.tolerance));
                tallies.push(both.and_then(|(a, b)| Tally::of(&a.1?, &b.1?)));
                survey.differing += usize::from(apart.0);
                if apart > furthest.0 {
                    furthest = (apart, pair);
                }
                options.context.progress.advance(1).map_err(DiagnosisError::refused)?;
            }
            // A figure that left out the samples that failed would flatter.
            let tallies: Option<Vec<_>> = tallies.into_iter().collect();
            survey.figure = tallies.and_then(|all| all.into_iter().reduce(Tally::plus)?.figure());
        }
        let (_, (in_a, in_b)) = furthest;
        survey.furthest.clone_from(&in_a.label);
        (a.request, b.request) = (in_a.request.clone(), in_b.request.clone());
        Ok(survey)
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { figure, samples, differing, furthest } = self;
        let of_samples = format!("they differ on {differing} of {samples} samples; shown is the furthest, {furthest}");
        let figure = figure.iter().map(|figure| figure.sentence.clone());
        figure.chain((*samples > 1).then_some(of_samples)).collect()
    }

    pub fn fields(&self) -> Value {
        let Self { figure, samples, differing, furthest } = self;
        json!({
            "task": figure.as_ref().map(|figure| json!({"figure": figure.name, "value": figure.value})),
            "samples": (*samples > 1).then(|| json!({"count": samples, "differing": differing, "furthest": furthest})),
        })
    }
}
