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
    target::{self, Target},
};
use crate::app::{Opened, Tone};

pub fn open(path: &Path, options: &Interface, json: bool) -> CommandResult {
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal() && !json;
    let script = match &options.script {
        Some(file) => fs::read_to_string(file).map_err(|error| target::unopenable(file, error))?,
        None if has_terminal => String::new(),
        None => return check(&Check { path: path.into(), metadata_only: false }),
    };
    let driver = Driver::new(path, read(path)?, options, &script);
    if !has_terminal {
        return Ok(run_script(driver));
    }
    match terminal::run(driver, options) {
        Ok(()) => Ok(Outcome::default()),
        Err(error) => Ok(Outcome { failed: true, ..Outcome::default() }.line(format!("the terminal failed: {error}"))),
    }
}

fn read(path: &Path) -> Result<Opened, Usage> {
    let name = target::short_name(path);
    match Target::of(path)? {
        Target::Workflow(file) => {
            let package = target::open_metadata(&file)?.with_files();
            Ok(Opened { name, findings: package.findings(), package: Some(Arc::new(package)) })
        }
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
