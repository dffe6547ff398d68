//! `lineage-tui PATH`: the interface in a terminal, a script without one, or else `check`.

mod driver;
mod graphics;
mod terminal;

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use driver::{Driver, Message};
pub use graphics::find_protocol;
pub use terminal::{colour_is_unwanted, look};

use super::{
    CommandResult, Outcome, Usage,
    args::{Check, Interface},
    check::check,
    target,
};
use crate::app::{Opened, Tone};

/// Reads the files again, for a reload.
type Opener = Arc<dyn Fn() -> Result<Opened, Usage> + Send + Sync>;

pub fn has_terminal(json: bool) -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && !json
}

pub fn open(path: &Path, options: &Interface, json: bool) -> CommandResult {
    let has_terminal = has_terminal(json);
    let script = match &options.script {
        Some(file) => fs::read_to_string(file).map_err(|error| target::unopenable(file, error))?,
        None if has_terminal => String::new(),
        None => return check(&Check { path: path.into(), metadata_only: false, lineage: options.lineage.clone() }),
    };
    let opened = target::open(path, &options.lineage)?;
    opened.package.iter().try_for_each(|package| super::run::conditions(&options.run, package).map(drop))?;
    let (path, lineage) = (path.to_owned(), options.lineage.clone());
    show(opened, Arc::new(move || target::open(&path, &lineage)), options, &script, has_terminal)
}

pub fn show(opened: Opened, opener: Opener, options: &Interface, script: &str, has_terminal: bool) -> CommandResult {
    let driver = Driver::new(opened, opener, options, script);
    if !has_terminal {
        return Ok(run_script(driver));
    }
    match terminal::run(driver, options) {
        Ok(()) => Ok(Outcome::default()),
        Err(error) => Ok(Outcome { failed: true, ..Outcome::default() }.line(format!("the terminal failed: {error}"))),
    }
}

/// Prints what the message line would have shown, and how the run stands at the end.
fn run_script(mut driver: Driver) -> Outcome {
    let mut failed = false;
    while !driver.has_quit && driver.app.is_busy() {
        match driver.wait() {
            Message::App(event) => driver.handle(event),
            Message::Terminate => (driver.has_quit, failed) = (true, true),
            Message::Redraw => {}
        }
    }
    let said = std::mem::take(&mut driver.app.said);
    let mut lines: Vec<_> = said.iter().map(|(text, _)| text.clone()).collect();
    lines.extend(driver.app.status().map(|(word, _, facts)| format!("{word}: {}", facts.join(", "))));
    let outcome = Outcome::judged(driver.app.findings.clone());
    let failed = failed || outcome.failed || said.iter().any(|(_, tone)| *tone == Tone::Bad);
    Outcome { failed, lines: lines.clone(), ..outcome }.with("messages", lines)
}
