//! `run`

mod describe;
mod targets;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use describe::{describe_headroom, describe_stop, summary};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};
pub use targets::refusal_before_opening;

use super::{CommandResult, Outcome, Usage, args::RunOptions, report::tell, signals, target};
use crate::{
    engine::{
        Interrupt,
        debugger::{Condition, Debugger, Goal, Stop, Stride},
        fold::Pin,
        outputs::{self, OutputView},
        probe::HeadroomSurvey,
        recorder::Recorder,
        run::{Invoker, Request},
    },
    finding::{Finding, accepted, printable},
    graph::workflow::Package,
    tensor::counted,
};

pub fn run(path: &Path, options: &RunOptions, pins: &[Pin], symbols: &[(String, usize)]) -> CommandResult {
    let package = match target::open_package(path)? {
        Some(Ok(package)) => Arc::new(package),
        Some(Err(findings)) => return Ok(nothing_ran(Outcome::judged(findings))),
        None => {
            return Err(target::unopenable(
                path,
                "only a package, an export or an ONNX model can be run; try `lineage-tui check` on it",
            ));
        }
    };
    let request = Request { pins: pins.to_vec(), symbols: symbols.to_vec(), ..options.request() };
    let (mut findings, started) = (package.findings_for_run(), Instant::now());
    let (interrupt, bar) = (Interrupt::default(), progress_bar());
    let (raised, paused) = (interrupt.clone(), bar.clone());
    signals::on_termination(move || raised.raise(), || {});
    let announce = Arc::new(move |text: &str| paused.suspend(|| tell(text)));
    let mut debugger =
        Debugger::new(Invoker::new(package.clone(), options.runtime.settings(), interrupt, announce), None);
    debugger.breakpoints.conditions = conditions(options, &package)?;
    let mut observers =
        Observers { recorder: None, headroom: options.headroom.as_ref().map(|_| HeadroomSurvey::default()) };
    let start = accepted(&findings).then(|| debugger.start(&request));
    if let Some(refusal) = targets::refusal(options, &package.plan)? {
        return Ok(nothing_ran(refusal));
    }
    let stop = start.map(|start| {
        start.and_then(|()| drive(&mut debugger, options, &bar, &mut observers)).unwrap_or_else(Stop::Failed)
    });
    let elapsed = started.elapsed();
    bar.finish_and_clear();
    findings.append(&mut debugger.invoker.warnings);

    let (run, is_finished) = (&debugger.now.run, matches!(stop, Some(Stop::Finished)));
    let outputs =
        if is_finished { outputs::list(&package.plan, run, usize::MAX, |_, slot| slot.joined()) } else { Vec::new() };
    let mut outcome = Outcome { lines: summary(&outputs), findings, ..Outcome::default() };
    if let Some(settings) = run.scheduler.as_ref().map(|scheduler| &scheduler.settings.list) {
        outcome.lines.splice(
            0..0,
            settings.iter().map(|setting| format!("{} = {} (from {})", setting.key, setting.text(), setting.origin)),
        );
        let described = settings
            .iter()
            .map(|setting| (setting.key.to_owned(), json!({"value": setting.value, "from": setting.origin})));
        outcome.fields.insert("scheduler".into(), described.collect());
    }
    let stopped = match &stop {
        Some(stop) => describe_stop(&debugger, stop, elapsed, &mut outcome),
        None => {
            outcome.lines.push("refused, so nothing ran".into());
            Value::Null
        }
    };
    if is_finished {
        outcome
            .unchecked
            .extend(debugger.breakpoints.conditions.iter().filter_map(|condition| condition.unanswered(run)));
    }
    let written = options.out.as_ref().filter(|_| is_finished).map(|folder| {
        outputs::write(&package.plan, &outputs, folder)
            .map(|count| format!("wrote {} to {}", counted(count, "file"), folder.display()))
    });
    let recorded =
        observers.recorder.zip(stop.as_ref()).map(|(recorder, stop)| recorder.finish(&package.plan, run, stop));
    let measured = observers
        .headroom
        .zip(options.headroom.as_ref())
        .filter(|_| is_finished || run.invocations > 0)
        .map(|(survey, file)| describe_headroom(&survey.finish(is_finished), file, &mut outcome));
    // The files of rows, events and sequences have their names only now.
    let written = match written {
        Some(Err(error)) if error.is_wrong_target() => return Err(Usage(error.to_string())),
        written => written.map(|result| result.map_err(Finding::from)),
    };
    for result in [written, recorded, measured].into_iter().flatten() {
        result.map_or_else(|finding| outcome.findings.push(finding), |line| outcome.lines.push(line));
    }
    let described = |view: &OutputView| {
        (view.name.clone(), json!({"dtype": view.tensor.dtype().name(), "shape": view.tensor.shape()}))
    };
    outcome.failed = !is_finished || !accepted(&outcome.findings);
    Ok(outcome
        .with("outputs", outputs.iter().map(described).collect::<Map<_, _>>())
        .with("invocations", run.invocations)
        .with("stopped", stopped))
}

fn nothing_ran(outcome: Outcome) -> Outcome {
    let outcome = outcome.line("refused, so nothing ran");
    outcome.with("outputs", Map::new()).with("invocations", 0).with("stopped", Value::Null)
}

/// A slip in one is wrong usage, and is found before anything runs.
pub fn conditions(options: &RunOptions, package: &Package) -> Result<Vec<Condition>, Usage> {
    let texts = options.conditions.iter().filter(|_| package.can_start());
    texts.map(|text| Condition::parse(text, &package.plan).map_err(Usage)).collect()
}

struct Observers {
    recorder: Option<Recorder>,
    headroom: Option<HeadroomSurvey>,
}

impl Observers {
    fn observe(&mut self, debugger: &Debugger) {
        self.recorder.iter_mut().for_each(|recorder| recorder.observe(debugger));
        self.headroom.iter_mut().for_each(|survey| survey.observe(debugger));
    }
}

fn drive(
    debugger: &mut Debugger,
    options: &RunOptions,
    bar: &ProgressBar,
    observers: &mut Observers,
) -> Result<Stop, Finding> {
    // A provider that was asked for by name must be there, even if the run would invoke no graph.
    if debugger.invoker.settings.provider != "cpu" {
        debugger.invoker.runtime()?;
    }
    observers.recorder = options.record.as_ref().map(|file| Recorder::create(file, debugger, !options.no_tensors));
    let (package, is_shown) = (debugger.package().clone(), !bar.is_hidden());
    if is_shown {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let stop = debugger.go(Goal::Forward(Stride::All), |debugger| {
        observers.observe(debugger);
        let run = &debugger.now.run;
        if let Some(frame) = run.frames.first().filter(|_| is_shown) {
            bar.set_length(frame.limit);
            bar.set_position(frame.iteration);
        }
        if let Some(invoke) = package.plan.invoke_at(run.position).filter(|_| is_shown) {
            bar.set_message(printable(&invoke.name).into_owned());
        }
    });
    observers.observe(debugger);
    Ok(stop)
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:30}] iteration {pos}/{len}  {elapsed}  {wide_msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style.progress_chars("=> "))
}
