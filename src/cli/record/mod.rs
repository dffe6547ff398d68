//! `record`. Standard output and the exit status are the program's, so all of ours goes to standard error.

#[cfg(unix)]
mod inherited;
mod message;
#[cfg_attr(not(unix), path = "no_signals.rs")]
mod signals;

use std::{path::Path, process::Command};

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
    format::files::{self, Content},
};

pub fn record(arguments: &Record) -> CommandResult {
    if let Some(folder) = &arguments.end {
        let recording = Recording::resume(folder).map_err(|error| Usage(error.to_string()))?;
        let is_written = end(recording, arguments.failure.as_deref(), arguments);
        return Ok(Outcome { failed: !is_written, ..Outcome::default() });
    }
    for word in &arguments.command {
        files::mark_as_input(word.as_ref());
    }
    if let Err(error) = files::check_writable(&arguments.write, Content::Other) {
        return write_failure(error);
    }
    let recording = Recording::begin(&arguments.write, subject(arguments)).map_err(|error| Usage(error.to_string()))?;
    let Some((program, rest)) = arguments.command.split_first() else {
        return Ok(Outcome::default().printing(for_python(&recording)));
    };

    let status = match signals::stand_in_for(Command::new(program).args(rest).envs(recording.environment())) {
        Ok(status) => status,
        Err(error) => {
            _ = recording.end(None);
            return Err(Usage(format!("cannot start {}: {error}", program.display())));
        }
    };
    let failure = (!status.success()).then(|| format!("the program ended with {status}"));
    end(recording, failure.as_deref(), arguments);
    signals::end_as(status)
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
