//! `lineage-tui PATH`: the interface in a terminal, a script without one, or else `check`.

mod driver;
mod graphics;
#[cfg(unix)]
mod held_errors;
mod look;
mod opening;
mod screen;
mod terminal;

use std::{
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use driver::{Driver, Message};
pub use graphics::find_protocol;
pub use look::{colour_is_unwanted, look};
pub use screen::restore;

use super::{
    CommandResult, Outcome, Usage,
    args::{Check, Folding, Interface},
    check::check,
    target,
};
use crate::{
    app::{Opened, Tone},
    finding::Checks,
};

/// Reads the files again, for a reload.
type Opener = Arc<dyn Fn() -> Result<Opened, Usage> + Send + Sync>;

pub fn has_terminal(json: bool) -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && !json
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
        None if run.asks_for_run() => return super::run::run(path, run, &census.shapes, &census.dim),
        None => return check(&Check { path: path.into(), metadata_only: false, lineage: lineage.clone() }),
    };
    let opened = target::open(path, lineage)?;
    if let Some(package) = &opened.package {
        super::run::conditions(run, package)?;
        if let Some(refusal) = super::run::refusal_before_opening(run, package)? {
            return Ok(refusal);
        }
    }
    let script = [opening::commands(&opened, options, folding)?, script].concat();
    let (path, lineage) = (path.to_owned(), options.lineage.clone());
    show(opened, Arc::new(move || target::open(&path, &lineage)), options, script, has_terminal)
}

pub fn show(
    opened: Opened,
    opener: Opener,
    options: &Interface,
    script: Vec<String>,
    has_terminal: bool,
) -> CommandResult {
    let driver = Driver::new(opened, opener, options, script);
    if !has_terminal {
        return Ok(run_script(driver, &options.run.conditions));
    }
    match terminal::run(driver, options) {
        Ok(()) => Ok(Outcome::default()),
        Err(error) => Ok(Outcome { failed: true, ..Outcome::default() }.line(format!("the terminal failed: {error}"))),
    }
}

/// Prints what the message line would have shown, and how the run stands at the end.
fn run_script(mut driver: Driver, conditions: &[String]) -> Outcome {
    while !driver.has_quit && driver.app.is_busy() {
        driver.take_in();
    }
    let said = std::mem::take(&mut driver.app.said);
    let mut lines: Vec<_> = said.iter().map(|(text, _)| text.clone()).collect();
    lines.extend(driver.app.status().map(|(word, _, facts)| format!("{word}: {}", facts.join(", "))));
    let mut outcome = Outcome::judged(driver.app.findings.clone());
    let mut breaks = Checks::default();
    for condition in conditions {
        breaks.add(format_args!("--break {condition}"), driver.app.breakpoint_verdict(condition));
    }
    outcome.failed |= breaks.failed > 0;
    outcome.unchecked.extend(breaks.unchecked);
    let failed = driver.was_terminated || outcome.failed || said.iter().any(|(_, tone)| *tone == Tone::Bad);
    Outcome { failed, lines: lines.clone(), ..outcome }.with("messages", lines)
}
