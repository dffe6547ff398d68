//! `run`

mod display;
mod report;
mod stopped;
mod targets;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use display::Display;
use report::Report;
use stopped::Stopped;
pub use targets::refusal_before_opening;

use super::{
    CommandResult, Outcome, Usage,
    args::{RunOptions, ShapeOptions},
    report::tell,
    signals,
};
use crate::{
    engine::{
        context::{Context, Progress},
        debugger::{Condition, Debugger, Stop},
        diagnose::{DiagnosisError, Method, Survey},
        open::{Opened, Opener},
        pipeline::{self, Pipeline},
        record::recorder::Recorder,
        run::outputs::{self, OutputView},
    },
    finding::{Finding, Printout, Unchecked, accepted},
    graph::workflow::Program,
    tensor::counted,
};

/// One run without the interface.
struct Headless<'a> {
    path: &'a Path,
    options: &'a RunOptions,
    debugger: Debugger,
    recorder: Option<Recorder>,
    surveys: Vec<Box<dyn Survey>>,
}

pub fn run(path: &Path, options: &RunOptions, shapes: &ShapeOptions, json: bool) -> CommandResult {
    let opener = Opener {
        request: options.inputs.request_with(shapes),
        ..Opener::of(path)
    };
    let pipeline = match pipeline::open(path, &opener.request) {
        Ok(pipeline) => pipeline,
        Err(error) => return Ok(nothing_ran(error.into_findings()?)),
    };
    check_surveys_apply(options, &pipeline)?;
    let findings = pipeline.findings_for_run();

    let began = Instant::now();
    let mut display = Display::new(&*pipeline, json);
    let mut debugger = Debugger::new(pipeline.clone(), context(options, &display));
    debugger.breakpoints.conditions = conditions(options, pipeline.program())?;
    // Starting reads the inputs, which no target may replace.
    let started = accepted(&findings).then(|| debugger.start(&opener.request).map_err(Finding::from));
    if let Some(refusal) = targets::refusal(options, &pipeline.program().plan)? {
        return Ok(nothing_ran(refusal.findings));
    }
    let Some(started) = started else {
        return Ok(nothing_ran(findings));
    };
    let surveys = match begin_surveys(options, &opener) {
        Ok(surveys) => surveys,
        Err(error) => return Ok(nothing_ran(error.into_findings())),
    };

    let mut headless = Headless { path, options, debugger, recorder: None, surveys };
    let stop = started
        .and_then(|()| headless.drive(&mut display))
        .unwrap_or_else(|finding| Stop::Failed(finding.into()));
    headless.conclude(&stop, began.elapsed(), findings)
}

/// Ctrl-C cancels the work, and what it announces does not break the bar.
fn context(options: &RunOptions, display: &Display) -> Context {
    let progress = Progress::default();
    let interrupt = progress.interrupt.clone();
    signals::on_termination(move || interrupt.raise(), || {});
    let bar = display.bar.clone();
    Context::new(options.runtime.settings(), progress, Arc::new(move |text| bar.suspend(|| tell(text))))
}

fn check_surveys_apply(options: &RunOptions, pipeline: &Arc<dyn Pipeline>) -> Result<(), Usage> {
    let opened = Opened {
        pipeline: Some(pipeline.clone()),
        ..Opened::default()
    };
    for survey in &options.surveys.0 {
        let needs = &survey.diagnosis.about().needs;
        if !(needs.is_met)(&opened) {
            return Err(Usage(format!("--{} is for {}", survey.name(), needs.what)));
        }
    }
    Ok(())
}

fn begin_surveys(options: &RunOptions, opener: &Opener) -> Result<Vec<Box<dyn Survey>>, DiagnosisError> {
    let mut surveys = Vec::new();
    for flag in &options.surveys.0 {
        let inquiry = flag.inquiry(opener.clone());
        if let Method::Survey(begin) = inquiry.method() {
            surveys.push(begin(&inquiry.question)?);
        }
    }
    Ok(surveys)
}

fn nothing_ran(findings: Vec<Finding>) -> Outcome {
    Outcome::of(&Report::default()).with_findings(findings)
}

/// A typo in one is wrong usage, and is found before anything runs.
pub fn conditions(options: &RunOptions, program: &Program) -> Result<Vec<Condition>, Usage> {
    if !program.can_start() {
        return Ok(Vec::new());
    }
    options
        .conditions
        .iter()
        .map(|text| Condition::parse(text, &program.plan).map_err(|error| Usage(error.to_string())))
        .collect()
}

impl Headless<'_> {
    fn drive(&mut self, display: &mut Display) -> Result<Stop, Finding> {
        // A provider that was asked for by name must be there, even if the run would invoke no graph.
        if self.debugger.context().settings.provider != "cpu" {
            self.debugger.sessions().runtime()?;
        }
        if let Some(file) = &self.options.record {
            self.recorder = Some(Recorder::create(file, &self.debugger, !self.options.no_tensors));
        }
        Ok(display.follow(&mut self.debugger, |debugger| {
            if let Some(recorder) = &mut self.recorder {
                recorder.observe(debugger);
            }
            for survey in &mut self.surveys {
                survey.observe(debugger);
            }
        }))
    }

    fn conclude(mut self, stop: &Stop, elapsed: Duration, mut findings: Vec<Finding>) -> CommandResult {
        let is_finished = matches!(stop, Stop::Finished);
        findings.append(&mut self.debugger.invoker.warnings);
        let plan = &self.debugger.program().plan;
        let run = &self.debugger.now.run;
        let mut unchecked = run.setup.unchecked();
        unchecked.extend_from_slice(&self.debugger.invoker.unchecked);
        let mut report = Report::of_run(&self.debugger, elapsed);
        report.stopped = Stopped::of(&self.debugger, stop, &mut findings, &mut unchecked);
        if let (Stop::Failed(_), Some(replay)) = (stop, self.debugger.pipeline.as_replay()) {
            findings.extend(replay.recorded_nonfinite(run.invocations));
        }

        let mut outcome = Outcome {
            failed: !is_finished,
            unchecked,
            ..Outcome::default()
        }
        .with_findings(findings);
        if is_finished {
            outcome.unchecked.extend(self.unanswered_breakpoints());
            report.outputs.0 = outputs::all(plan, run);
            outcome = self.write_outputs(&report.outputs.0, outcome)?;
        }
        if let Some(recorder) = self.recorder {
            outcome = outcome.with_written(recorder.finish(plan, run, stop).map_err(DiagnosisError::refused));
        }
        outcome = outcome.printing(Printout::of(&report));
        for survey in self.surveys {
            match survey.finish(&mut self.debugger, stop) {
                Ok(diagnosed) => outcome = outcome.with_answer(diagnosed, self.path),
                Err(DiagnosisError::RunUnfinished { leaves }) => outcome.unchecked.extend(leaves),
                Err(error) => outcome = outcome.with_findings(error.into_findings()),
            }
        }
        Ok(outcome)
    }

    /// What `--break` was asked and could not tell, though the run has reached its end.
    fn unanswered_breakpoints(&self) -> impl Iterator<Item = Unchecked> {
        let conditions = self.debugger.breakpoints.conditions.iter();
        conditions
            .filter_map(|condition| condition.unanswered(&self.debugger.now.run))
            .chain(self.debugger.unsearched_for_overflow())
    }

    fn write_outputs(&self, views: &[OutputView], outcome: Outcome) -> CommandResult {
        let Some(folder) = &self.options.out else {
            return Ok(outcome);
        };
        match outputs::write(&self.debugger.program().plan, views, folder) {
            Ok(count) => {
                Ok(outcome.with_written(Ok(format!("wrote {} to {}", counted(count, "file"), folder.display()))))
            }
            // The files of rows, events and sequences have their names only now.
            Err(error) if error.is_wrong_target() => Err(Usage(error.to_string())),
            Err(error) => Ok(outcome.with_findings(vec![error.into()])),
        }
    }
}
