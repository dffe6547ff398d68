//! `record`. Standard output and the exit status are the program's, so all of ours goes to standard error.

#[cfg(unix)]
mod inherited;
mod message;
#[cfg_attr(not(unix), path = "no_signals.rs")]
mod signals;

use std::{
    ffi::OsString,
    io,
    path::Path,
    process::{Command, ExitStatus, Stdio},
};

use serde_json::json;

use super::{
    CommandResult,
    args::Record,
    report::{Outcome, Usage, tell, write_failure},
};
use crate::{
    engine::{
        record::program::{Ended, Limits, Recording, Subject},
        runtime::onnx::REPLAYED_CONFIG_KEYS,
    },
    finding::Printout,
    format::files::{self, Content, WriteError},
};

pub fn record(arguments: &Record) -> CommandResult {
    if let Some(folder) = &arguments.end {
        let recording = Recording::resume(folder).map_err(|error| Usage(error.to_string()))?;
        let is_written = end(recording, arguments.failure.as_deref(), arguments);
        return Ok(Outcome { failed: !is_written, ..Outcome::default() });
    }
    if let Err(error) = check_writable(arguments) {
        return write_failure(error);
    }
    let recording = Recording::begin(&arguments.write, subject(arguments)).map_err(|error| Usage(error.to_string()))?;
    if arguments.command.is_empty() {
        return Ok(Outcome::default().printing(for_python(&recording)));
    }
    let (recording, status) = run_program(recording, arguments, Stdio::inherit())?;
    end(recording, failure_of(status).as_deref(), arguments);
    signals::end_as(status)
}

/// Records a program, and comes back. With `is_quiet`, what the program prints goes to standard error.
pub fn for_diagnosis(command: &[OsString], file: &Path, is_kept: bool, is_quiet: bool) -> Result<(), Usage> {
    let arguments = &Record {
        write: file.into(),
        command: command.into(),
        ..Record::default()
    };
    check_writable(arguments).map_err(|error| Usage(error.to_string()))?;
    let recording = Recording::begin(file, subject(arguments)).map_err(|error| Usage(error.to_string()))?;
    let output = if is_quiet {
        io::stderr().into()
    } else {
        Stdio::inherit()
    };
    let (recording, status) = run_program(recording, arguments, output)?;
    signals::take_back();
    let failure = failure_of(status);
    match recording.end(failure.as_deref()) {
        Ok(Ended::Written(written)) if is_kept => {
            tell(&format!("lineage-tui: {}", message::of_written(&written, arguments)))
        }
        Ok(Ended::Written(_)) => failure.iter().for_each(|failure| tell(&format!("lineage-tui: {failure}"))),
        Ok(Ended::Nothing(seen)) => return Err(Usage(message::of_nothing(&seen, failure.as_deref(), arguments))),
        Err(error) => return Err(Usage(error.to_string())),
    }
    Ok(())
}

fn check_writable(arguments: &Record) -> Result<(), WriteError> {
    for word in &arguments.command {
        files::mark_as_input(word.as_ref());
    }
    files::check_writable(&arguments.write, Content::Other)
}

fn failure_of(status: ExitStatus) -> Option<String> {
    (!status.success()).then(|| format!("the program ended with {status}"))
}

fn run_program(recording: Recording, arguments: &Record, output: Stdio) -> Result<(Recording, ExitStatus), Usage> {
    let program = &arguments.command[0];
    let mut command = Command::new(program);
    command
        .args(&arguments.command[1..])
        .envs(recording.environment())
        .stdout(output);
    match signals::stand_in_for(&mut command) {
        Ok(status) => Ok((recording, status)),
        Err(error) => {
            _ = recording.end(None);
            Err(Usage(format!("cannot start {}: {error}", program.display())))
        }
    }
}

fn subject(arguments: &Record) -> Subject<'_> {
    let program = arguments.command.first().and_then(|program| Path::new(program).file_name());
    let name = program.map(|name| name.to_string_lossy().into_owned());
    Subject {
        name: name.or(arguments.begin.clone()).unwrap_or_default(),
        limits: Limits {
            only: arguments.only.clone(),
            last: arguments.last.map(usize::from),
            max_size: arguments.max_size.map(|size| size as u64),
        },
        export: arguments.export.as_deref(),
    }
}

/// What `lineage_tui.record` needs in order to record its own process.
fn for_python(recording: &Recording) -> Printout {
    Printout::json_of(&json!({
        "folder": recording.folder().to_string_lossy(),
        "library": recording.library().to_string_lossy(),
        "config_keys": REPLAYED_CONFIG_KEYS,
    }))
}

/// Gives whether there is a record now.
fn end(recording: Recording, failure: Option<&str>, arguments: &Record) -> bool {
    let ended = recording.end(failure);
    let message = match &ended {
        Ok(Ended::Written(written)) => message::of_written(written, arguments),
        Ok(Ended::Nothing(seen)) => message::of_nothing(seen, failure, arguments),
        Err(error) => error.to_string(),
    };
    tell(&format!("lineage-tui: {message}"));
    matches!(ended, Ok(Ended::Written(_)))
}
