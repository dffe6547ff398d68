//! `run`

mod report;
mod stopped;
mod targets;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use report::Report;
use stopped::Stopped;
pub use targets::refusal_before_opening;

use super::{CommandResult, Outcome, Usage, args::RunOptions, report::tell, signals};
use crate::{
    engine::{
        Interrupt,
        debugger::{Condition, Debugger, Goal, Stop, Stride},
        fold::Pin,
        headroom::HeadroomSurvey,
        open::{Target, open_pipeline},
        outputs,
        pipeline::Extent,
        recorder::Recorder,
    },
    finding::{Finding, Unchecked, accepted, printable},
    graph::workflow::Program,
    tensor::counted,
};

/// One run without the interface.
struct Headless<'a> {
    options: &'a RunOptions,
    debugger: Debugger,
    bar: ProgressBar,
    observers: Observers,
    report: Report,
    findings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
}

#[derive(Default)]
struct Observers {
    recorder: Option<Recorder>,
    headroom: Option<HeadroomSurvey>,
}

pub fn run(path: &Path, options: &RunOptions, pins: &[Pin], symbols: &[(String, usize)]) -> CommandResult {
    let Target::Pipeline(recognised) = Target::of(path)? else {
        let why = "only a package, an export or an ONNX model can be run; try `lineage-tui check` on it";
        return Err(Usage::unopenable(path, why));
    };
    let pipeline = match open_pipeline(&recognised, Extent::Files)? {
        Ok(pipeline) => pipeline,
        Err(findings) => return Ok(nothing_ran(findings)),
    };
    let program = pipeline.program().clone();
    let mut request = options.request();
    request.pins = pins.to_vec();
    request.symbols = symbols.to_vec();
    let findings = program.findings_for_run();

    let started = Instant::now();
    let bar = progress_bar();
    let interrupt = Interrupt::default();
    let raised = interrupt.clone();
    signals::on_termination(move || raised.raise(), || {});
    let paused = bar.clone();
    let announce = Arc::new(move |text: &str| paused.suspend(|| tell(text)));
    let mut debugger = Debugger::new(pipeline, options.runtime.settings(), interrupt, announce);
    debugger.breakpoints.conditions = conditions(options, &program)?;
    let start = accepted(&findings).then(|| debugger.start(&request));
    if let Some(refusal) = targets::refusal(options, &program.plan)? {
        return Ok(nothing_ran(refusal.findings));
    }
    let Some(start) = start else { return Ok(nothing_ran(findings)) };

    let mut headless = Headless {
        options,
        debugger,
        bar,
        observers: Observers::default(),
        report: Report::default(),
        findings,
        unchecked: Vec::new(),
    };
    let stop = start.and_then(|()| headless.drive()).unwrap_or_else(Stop::Failed);
    headless.report.elapsed = Some(started.elapsed());
    headless.bar.finish_and_clear();
    headless.conclude(&stop)
}

fn nothing_ran(findings: Vec<Finding>) -> Outcome {
    Outcome::of(&Report::default()).with_findings(findings)
}

/// A typo in one is wrong usage, and is found before anything runs.
pub fn conditions(options: &RunOptions, program: &Program) -> Result<Vec<Condition>, Usage> {
    let texts = options.conditions.iter().filter(|_| program.can_start());
    texts.map(|text| Condition::parse(text, &program.plan).map_err(|error| Usage(error.to_string()))).collect()
}

impl Observers {
    fn observe(&mut self, debugger: &Debugger) {
        if let Some(recorder) = &mut self.recorder {
            recorder.observe(debugger);
        }
        if let Some(survey) = &mut self.headroom {
            survey.observe(debugger);
        }
    }
}

impl Headless<'_> {
    fn drive(&mut self) -> Result<Stop, Finding> {
        let Self { options, debugger, bar, observers, .. } = self;
        // A provider that was asked for by name must be there, even if the run would invoke no graph.
        if debugger.sessions().settings.provider != "cpu" {
            debugger.sessions().runtime()?;
        }
        observers.recorder = options.record.as_ref().map(|file| Recorder::create(file, debugger, !options.no_tensors));
        observers.headroom = options.headroom.as_ref().map(|_| HeadroomSurvey::default());
        let is_shown = !bar.is_hidden();
        if is_shown {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let stop = debugger.go(Goal::Forward(Stride::All), |debugger| {
            observers.observe(debugger);
            if is_shown {
                show_progress(bar, debugger);
            }
        });
        observers.observe(debugger);
        Ok(stop)
    }

    fn conclude(mut self, stop: &Stop) -> CommandResult {
        self.findings.append(&mut self.debugger.invoker.warnings);
        let is_finished = matches!(stop, Stop::Finished);
        self.report.describe_run(&self.debugger.now.run);
        self.report.stopped = Stopped::of(&self.debugger, stop, &mut self.findings, &mut self.unchecked);
        if is_finished {
            self.take_outputs()?;
        }
        if let Some(recorder) = self.observers.recorder.take() {
            let summary = recorder.finish(&self.debugger.program().plan, &self.debugger.now.run, stop);
            self.note(summary);
        }
        if is_finished || self.debugger.now.run.invocations > 0 {
            self.take_headroom(is_finished);
        }
        let outcome = Outcome { failed: !is_finished, unchecked: self.unchecked, ..Outcome::of(&self.report) };
        Ok(outcome.with_findings(self.findings))
    }

    fn take_outputs(&mut self) -> Result<(), Usage> {
        let plan = &self.debugger.program().plan;
        let run = &self.debugger.now.run;
        let views = outputs::list(plan, run, usize::MAX, |_, slot| slot.joined());
        self.unchecked
            .extend(self.debugger.breakpoints.conditions.iter().filter_map(|condition| condition.unanswered(run)));
        if let Some(folder) = &self.options.out {
            let written = match outputs::write(plan, &views, folder) {
                // The files of rows, events and sequences have their names only now.
                Err(error) if error.is_wrong_target() => return Err(Usage(error.to_string())),
                written => written.map_err(Finding::from),
            };
            self.note(written.map(|count| format!("wrote {} to {}", counted(count, "file"), folder.display())));
        }
        self.report.outputs.0 = views;
        Ok(())
    }

    /// Writes the list too, unless nothing could be measured.
    fn take_headroom(&mut self, is_finished: bool) {
        let Some((survey, file)) = self.observers.headroom.take().zip(self.options.headroom.as_ref()) else { return };
        let headroom = survey.finish(is_finished);
        self.unchecked.extend(headroom.checks.unchecked.iter().cloned());
        self.findings.extend(headroom.warning());
        self.note(headroom.write(file).map(|()| format!("{}; the list is in {}", headroom.summary(), file.display())));
        self.report.describe_headroom(headroom);
    }

    fn note(&mut self, written: Result<String, Finding>) {
        match written {
            Ok(line) => self.report.written.push(line),
            Err(finding) => self.findings.push(finding),
        }
    }
}

fn show_progress(bar: &ProgressBar, debugger: &Debugger) {
    let run = &debugger.now.run;
    if let Some(frame) = run.frames.first() {
        bar.set_length(frame.limit);
        bar.set_position(frame.iteration);
    }
    if let Some(invoke) = debugger.program().plan.invoke_at(run.position) {
        bar.set_message(printable(&invoke.name).into_owned());
    }
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:30}] iteration {pos}/{len}  {elapsed}  {wide_msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style.progress_chars("=> "))
}
