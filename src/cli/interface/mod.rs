//! `lineage-tui PATH`: the interface in a terminal, a script without one, or else `check`.

mod driver;
mod graphics;
#[cfg(unix)]
mod held_errors;
mod inbox;
mod opening;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod waiting;

use std::{
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use driver::Driver;
pub use graphics::find_protocol;
use inbox::{Inbox, Message};
pub use screen::restore;
use terminal::Console;
use waiting::{Read, read_in_terminal};

use super::{
    CommandResult, Outcome,
    args::{Folding, Interface, ShapeOptions, VariantOption},
};
use crate::{
    app::Level,
    engine::{
        background::jobs::{Loaded, load},
        context::Settings,
        diagnose::{Inquiry, Question, check::Check, trace::gguf::GgufTrace},
        open::{Opener, Source},
    },
    finding::{Checks, Printable, accepted},
};

#[derive(serde::Serialize)]
struct ScriptReport {
    messages: Vec<String>,
}

impl Printable for ScriptReport {
    fn lines(&self) -> Vec<String> {
        self.messages.clone()
    }
}

pub fn has_terminal(json: bool) -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && !json
        && super::look::variable("TERM").as_deref() != Some("dumb")
}

pub fn open(path: &Path, options: &Interface, folding: &Folding, json: bool) -> CommandResult {
    let has_terminal = has_terminal(json);
    let Interface { run, census, lineage, .. } = options;
    let script = match &options.script {
        Some(file) => opening::read_script(file)?,
        None if has_terminal => Vec::new(),
        None if options.checkpoint.is_some() => Vec::from_iter(run.asks_for_run().then(|| "continue".into())),
        None if folding.is_asked() || (run.asks_for_run() && lineage.artifacts.is_some()) => {
            Vec::from_iter(run.asks_for_run().then(|| "continue".into()))
        }
        None if run.asks_for_run() => {
            let shapes = ShapeOptions {
                pin: census.shapes.clone(),
                dim: census.dim.clone(),
            };
            return super::run::run(path, run, &shapes, json);
        }
        None => {
            let variant = VariantOption {
                variant: run.request().variant().map(str::to_owned),
            };
            let question = Question {
                opener: lineage.opener(path, variant.request()),
                ..Question::default()
            };
            return super::answer::answer(&Inquiry { diagnosis: &Check, question }, path, Settings::default());
        }
    };
    let source = Source::Path(Opener {
        checkpoint: options.checkpoint.clone(),
        ..lineage.opener(path, run.request())
    });
    let drive = |loaded: Loaded, inbox, console| {
        if let Some(pipeline) = &loaded.opened.pipeline {
            super::run::conditions(run, pipeline.program())?;
            if let Some(refusal) = super::run::refusal_before_opening(run, &**pipeline)? {
                return Ok(refusal);
            }
        }
        let script = [opening::commands(&loaded.opened, options, folding)?, script].concat();
        let mut driver = Driver::new(loaded, source.clone(), options, script, inbox);
        if !has_terminal {
            return Ok(run_script(driver, &run.conditions));
        }
        Ok(terminal::run(&mut driver, options, console).map_or_else(terminal_failure, |()| Outcome::default()))
    };
    if has_terminal {
        once_read(&source, options, drive)
    } else {
        drive(load(&source)?, Inbox::open(), None)
    }
}

/// Reads the source behind a first frame, and goes on unless the user has left meanwhile.
fn once_read(
    source: &Source,
    options: &Interface,
    go_on: impl FnOnce(Loaded, Inbox, Option<Console>) -> CommandResult,
) -> CommandResult {
    let mut inbox = Inbox::open();
    match read_in_terminal(source, options, &mut inbox) {
        Ok(Some(Read { loaded, console })) => go_on(loaded?, inbox, console),
        Ok(None) => Ok(failure(format!("left before {} had been read", source.name()))),
        Err(error) => Ok(terminal_failure(error)),
    }
}

fn failure(why: String) -> Outcome {
    Outcome { failed: true, ..Outcome::default() }.line(why)
}

fn terminal_failure(error: io::Error) -> Outcome {
    failure(format!("the terminal failed: {error}"))
}

/// Opens the interface on a question that is under way. Its verdict is the exit status, and leaving before that is no pass.
pub fn browse(source: Source, options: &Interface, inquiry: Inquiry) -> CommandResult {
    once_read(&source, options, |loaded, inbox, console| {
        let trace = loaded.trace.clone();
        if trace.is_none() && !accepted(&loaded.opened.findings) {
            return Ok(Outcome::judged(loaded.opened.findings));
        }
        let mut driver = Driver::new(loaded, source.clone(), options, Vec::new(), inbox);
        // The Trace tab starts its own work.
        if trace.is_none() {
            driver.begin(inquiry);
        }
        Ok(terminal::run(&mut driver, options, console).map_or_else(terminal_failure, |()| verdict(driver, trace)))
    })
}

/// How the question stood when the user left.
fn verdict(mut driver: Driver, trace: Option<Arc<GgufTrace>>) -> Outcome {
    if let Some(trace) = trace {
        let is_unfinished = (0..trace.gguf().len()).any(|tensor| trace.outcome(tensor).is_none());
        let outcome = Outcome { failed: is_unfinished, ..Outcome::default() };
        return outcome.line(trace.headline()).concluding(trace.checks());
    }
    match driver.app.shell.conclusion.take() {
        Some((headline, checks)) => Outcome::default().line(headline).concluding(checks),
        None => failure("the comparison did not come to its end".into()),
    }
}

/// Prints what the message line would have shown, and how the run stands at the end.
fn run_script(mut driver: Driver, conditions: &[String]) -> Outcome {
    while !driver.has_quit && driver.app.is_busy() {
        driver.take_in();
    }
    let app = &mut driver.app;
    let said = app.shell.messages.take_log();
    let mut messages: Vec<_> = said.iter().map(|message| message.text.clone()).collect();
    messages.extend(app.status().map(|status| match status.facts.is_empty() {
        true => status.word,
        false => format!("{}: {}", status.word, status.facts.join(", ")),
    }));
    let mut breaks = Checks::default();
    for condition in conditions {
        breaks.add(format_args!("--break {condition}"), app.breakpoint_verdict(condition));
    }
    let findings = app.shell.findings.all().to_vec();
    let failed = driver.was_terminated || breaks.failed > 0 || said.iter().any(|message| message.level == Level::Error);
    Outcome {
        failed,
        unchecked: breaks.unchecked,
        ..Outcome::of(&ScriptReport { messages })
    }
    .with_findings(findings)
}
