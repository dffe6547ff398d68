//! `lineage-tui PATH`: the interface in a terminal, a script without one, or else `check`.

mod driver;
mod graphics;
#[cfg(unix)]
mod held_errors;
mod opening;
#[cfg(test)]
mod panics;
mod screen;
mod terminal;

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use driver::{Driver, Message};
pub use graphics::find_protocol;
pub use opening::read_lines;
pub use screen::restore;

use super::{
    CommandResult, Outcome,
    args::{Check, Folding, Interface, ShapeOptions, VariantOption},
    check::check,
    report::Report,
};
use crate::{
    app::Level,
    engine::{
        jobs::Job,
        open::{Opened, Opener},
    },
    finding::{Checks, accepted},
};

#[derive(serde::Serialize)]
struct ScriptReport {
    messages: Vec<String>,
}

impl Report for ScriptReport {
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
            return check(&Check {
                path: path.into(),
                metadata_only: false,
                variant,
                lineage: lineage.clone(),
            });
        }
    };
    let opener = lineage.opener(path, run.request());
    let opened = opener.open()?;
    if let Some(pipeline) = &opened.pipeline {
        super::run::conditions(run, pipeline.program())?;
        if let Some(refusal) = super::run::refusal_before_opening(run, &**pipeline)? {
            return Ok(refusal);
        }
    }
    let script = [opening::commands(&opened, options, folding)?, script].concat();
    show(opened, opener, options, script, has_terminal)
}

pub fn show(
    opened: Opened,
    opener: Opener,
    options: &Interface,
    script: Vec<String>,
    has_terminal: bool,
) -> CommandResult {
    let mut driver = Driver::new(opened, opener, options, script);
    if !has_terminal {
        return Ok(run_script(driver, &options.run.conditions));
    }
    match terminal::run(&mut driver, options) {
        Ok(()) => Ok(Outcome::default()),
        Err(error) => Ok(Outcome { failed: true, ..Outcome::default() }.line(format!("the terminal failed: {error}"))),
    }
}

/// Opens the interface on a job that is under way. Its verdict is the exit status, and leaving before it ends is no pass.
pub fn show_result(opener: Opener, options: &Interface, job: Job) -> CommandResult {
    let opened = opener.open()?;
    if !accepted(&opened.findings) {
        return Ok(Outcome::judged(opened.findings));
    }
    let mut driver = Driver::new(opened, opener, options, Vec::new());
    driver.begin(job);
    let shown = terminal::run(&mut driver, options);
    let unfinished = |why: String| Outcome { failed: true, ..Outcome::default() }.line(why);
    Ok(match (shown, driver.app.shell.conclusion.take()) {
        (Err(error), _) => unfinished(format!("the terminal failed: {error}")),
        (_, None) => unfinished("the comparison did not come to its end".into()),
        (_, Some((headline, checks))) => Outcome::default().line(headline).concluding(checks),
    })
}

/// Prints what the message line would have shown, and how the run stands at the end.
fn run_script(mut driver: Driver, conditions: &[String]) -> Outcome {
    while !driver.has_quit && driver.app.is_busy() {
        driver.take_in();
    }
    let app = &mut driver.app;
    let said = app.shell.messages.take_log();
    let mut messages: Vec<_> = said.iter().map(|message| message.text.clone()).collect();
    messages.extend(
        app.status()
            .map(|status| format!("{}: {}", status.word, status.facts.join(", "))),
    );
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
