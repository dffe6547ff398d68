//! `run`

mod report;
mod stopped;
mod targets;

use std::{
    io::Write,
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
    cli::args::ShapeOptions,
    engine::{
        debugger::{Condition, Debugger, Stop},
        diagnose::{DiagnosisError, Method, Survey},
        open::{Opened, Opener},
        pipeline::{self, Request, Stream},
        profile::{Profile, sampled::Sampled},
        record::recorder::Recorder,
        run::outputs,
        task::{Context, Interrupt, Progress},
    },
    finding::{Finding, Unchecked, accepted, printable},
    graph::workflow::Program,
    tensor::counted,
};

/// One run without the interface.
struct Headless<'a> {
    path: &'a Path,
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
    surveys: Vec<Box<dyn Survey>>,
    stream: Option<Stream>,
    sampled: Option<Sampled>,
}

pub fn run(path: &Path, options: &RunOptions, shapes: &ShapeOptions, json: bool) -> CommandResult {
    let request = options.inputs.request_with(shapes);
    let pipeline = match pipeline::open(path, &request) {
        Ok(pipeline) => pipeline,
        Err(error) => return Ok(nothing_ran(error.into_findings()?)),
    };
    let program = pipeline.program().clone();
    let findings = pipeline.findings_for_run();
    let generates_tokens = pipeline.as_token_generator().is_some();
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
    let stream = (!json && generates_tokens).then(Stream::default);

    let started = Instant::now();
    // The text shows the progress, and a bar would draw over it.
    let bar = if stream.is_some() {
        ProgressBar::hidden()
    } else {
        progress_bar()
    };
    let interrupt = Interrupt::default();
    let raised = interrupt.clone();
    signals::on_termination(move || raised.raise(), || {});
    let paused = bar.clone();
    let announce = Arc::new(move |text: &str| paused.suspend(|| tell(text)));
    let context = Context::new(options.runtime.settings(), Progress::with(interrupt), announce);
    let mut debugger = Debugger::new(pipeline, context);
    debugger.breakpoints.conditions = conditions(options, &program)?;
    let start = accepted(&findings).then(|| debugger.start(&request));
    if let Some(refusal) = targets::refusal(options, &program.plan)? {
        return Ok(nothing_ran(refusal.findings));
    }
    let Some(start) = start else {
        return Ok(nothing_ran(findings));
    };

    let surveys = match begin_surveys(options, path, &request) {
        Ok(surveys) => surveys,
        Err(error) => return Ok(nothing_ran(error.into_findings())),
    };

    let mut headless = Headless {
        path,
        options,
        debugger,
        bar,
        observers: Observers {
            stream,
            surveys,
            sampled: options.profile.then(Sampled::default),
            ..Observers::default()
        },
        report: Report::default(),
        findings,
        unchecked: Vec::new(),
    };
    let stop = start
        .and_then(|()| headless.drive())
        .unwrap_or_else(|finding| Stop::Failed(finding.into()));
    headless.report.elapsed = Some(started.elapsed());
    headless.bar.finish_and_clear();
    headless.conclude(&stop)
}

fn begin_surveys(options: &RunOptions, path: &Path, request: &Request) -> Result<Vec<Box<dyn Survey>>, DiagnosisError> {
    let mut surveys = Vec::new();
    for flag in &options.surveys.0 {
        let inquiry = flag.inquiry(Opener { request: request.clone(), ..Opener::of(path) });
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

impl Observers {
    fn observe(&mut self, debugger: &Debugger) {
        if let Some(recorder) = &mut self.recorder {
            recorder.observe(debugger);
        }
        for survey in &mut self.surveys {
            survey.observe(debugger);
        }
        if let Some(sampled) = &mut self.sampled {
            sampled.observe(debugger);
        }
        if let Some((stream, generator)) = self.stream.as_mut().zip(debugger.pipeline.as_token_generator()) {
            print_as_it_comes(&stream.advance(&debugger.now.run, generator));
        }
    }
}

impl Headless<'_> {
    fn drive(&mut self) -> Result<Stop, Finding> {
        let Self { options, debugger, bar, observers, .. } = self;
        // A provider that was asked for by name must be there, even if the run would invoke no graph.
        if debugger.sessions().context.settings.provider != "cpu" {
            debugger.sessions().runtime()?;
        }
        observers.recorder = options
            .record
            .as_ref()
            .map(|file| Recorder::create(file, debugger, !options.no_tensors));
        let is_shown = !bar.is_hidden();
        if is_shown {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let stop = debugger.go_to_end(|debugger| {
            observers.observe(debugger);
            if is_shown {
                show_progress(bar, debugger);
            }
        });
        if observers.stream.is_some() {
            print_as_it_comes("\n\n");
        }
        Ok(stop)
    }

    fn conclude(mut self, stop: &Stop) -> CommandResult {
        self.findings.append(&mut self.debugger.invoker.warnings);
        self.unchecked.extend_from_slice(self.debugger.now.run.setup.unchecked());
        let is_finished = matches!(stop, Stop::Finished);
        self.report.describe_run(&self.debugger);
        self.report.stopped = Stopped::of(&self.debugger, stop, &mut self.findings, &mut self.unchecked);
        if is_finished {
            self.take_outputs()?;
        }
        if let Some(recorder) = self.observers.recorder.take() {
            let summary = recorder.finish(&self.debugger.program().plan, &self.debugger.now.run, stop);
            self.note(summary.map_err(Finding::from));
        }
        if let Some(sampled) = self.observers.sampled.take().filter(|_| !matches!(stop, Stop::Interrupted)) {
            match Profile::take(&sampled, self.debugger.sessions()) {
                Ok(profile) => self.report.profile = Some(profile),
                Err(error) => self.findings.push(error.into()),
            }
        }
        let mut outcome = Outcome {
            failed: !is_finished,
            unchecked: self.unchecked,
            ..Outcome::of(&self.report)
        }
        .with_findings(self.findings);
        // The lines about files come last.
        let mut written = self.report.written;
        for survey in self.observers.surveys {
            match survey.finish(&mut self.debugger, stop) {
                Ok(mut diagnosed) => {
                    written.append(&mut diagnosed.written);
                    outcome = outcome.with_answer(diagnosed, self.path);
                }
                Err(DiagnosisError::RunUnfinished { leaves }) => outcome.unchecked.extend(leaves),
                Err(error) => outcome = outcome.with_findings(error.into_findings()),
            }
        }
        outcome.lines.extend(written);
        Ok(outcome)
    }

    fn take_outputs(&mut self) -> Result<(), Usage> {
        let plan = &self.debugger.program().plan;
        let run = &self.debugger.now.run;
        let views = outputs::all(plan, run);
        self.unchecked.extend(
            self.debugger
                .breakpoints
                .conditions
                .iter()
                .filter_map(|condition| condition.unanswered(run)),
        );
        self.unchecked.extend(self.debugger.unsearched_for_overflow());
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

    fn note(&mut self, written: Result<String, Finding>) {
        match written {
            Ok(line) => self.report.written.push(line),
            Err(finding) => self.findings.push(finding),
        }
    }
}

/// Line ends and tabs are the text's own. Any other control character is escaped.
fn print_as_it_comes(text: &str) {
    if text.is_empty() {
        return;
    }
    let escaped: String = text
        .chars()
        .map(|c| {
            if matches!(c, '\n' | '\t') {
                c.to_string()
            } else {
                printable(&c.to_string()).into_owned()
            }
        })
        .collect();
    let mut out = std::io::stdout().lock();
    _ = out.write_all(escaped.as_bytes()).and_then(|()| out.flush());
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
