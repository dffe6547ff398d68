//! `record`. Standard output and the exit status are the program's, so all of ours goes to standard error.

mod child;

use std::{
    io,
    process::{Command, ExitStatus},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use super::{
    CommandResult,
    args::Record,
    report::{Outcome, Usage, tell, write_failure},
};
use crate::{
    engine::record::python::{Hook, Limits, Models, Recording, Written},
    format::files::{self, Content},
    tensor::counted,
};

/// How often the spool is looked at for new models.
const POLL: Duration = Duration::from_millis(200);

pub fn record(arguments: &Record) -> CommandResult {
    for word in &arguments.command {
        files::mark_as_input(word.as_ref());
    }
    if let Err(error) = files::check_writable(&arguments.write, Content::Other) {
        return write_failure(error);
    }
    let limits = Limits {
        only: arguments.only.clone(),
        last: arguments.last.map(usize::from),
        max_size: arguments.max_size,
    };
    let words: Vec<_> = arguments.command.iter().map(|word| word.to_string_lossy()).collect();
    let recording = |spool, failure| Recording {
        spool,
        target: &arguments.write,
        command: words.join(" "),
        failure,
        limits: &limits,
        export: arguments.export.as_deref(),
    };
    let mut models = Models::default();
    if let Some(spool) = &arguments.from_spool {
        let is_written = write(&recording(spool, arguments.failure.clone()), &mut models, "");
        return Ok(Outcome { failed: !is_written, ..Outcome::default() });
    }

    let hook = Hook::beside(&arguments.write, &limits).map_err(|error| Usage::unopenable(&arguments.write, error))?;
    let status =
        run(arguments, &hook, &mut models).map_err(|error| Usage(format!("cannot start {}: {error}", words[0])))?;
    let failure = (!status.success()).then(|| format!("the program ended with {status}"));
    write(&recording(hook.spool(), failure), &mut models, why_no_call(&hook, &limits));
    drop(hook);
    child::end_as(status)
}

/// ONNX Runtime's threads wait for each other, so a core that we take from one of them slows them all.
fn give_way() {
    #[cfg(unix)]
    // SAFETY: it takes no pointer. On Linux it changes this thread alone.
    unsafe {
        libc::nice(19)
    };
}

fn run(arguments: &Record, hook: &Hook, models: &mut Models) -> io::Result<ExitStatus> {
    let mut program = Command::new(&arguments.command[0])
        .args(&arguments.command[1..])
        .env("PYTHONPATH", hook.python_path()?)
        .spawn()?;
    let forwarding = child::forward_to(program.id());
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            give_way();
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                models.read_ahead(hook.spool());
            }
        });
        let status = program.wait();
        drop(forwarding);
        drop(running);
        status
    })
}

fn why_no_call(hook: &Hook, limits: &Limits) -> &'static str {
    if !hook.saw_python() {
        ". No Python loaded the recorder: -I, -E and -S keep it out, and a program in C++ or another language has none"
    } else if hook.saw_genai() {
        ". onnxruntime-genai calls the runtime from its own library; open its model folder with `lineage-tui FOLDER`"
    } else if !limits.only.is_empty() {
        " for a component that --only names"
    } else {
        " through Python's `InferenceSession`"
    }
}

/// Gives whether there is a record now.
fn write(recording: &Recording, models: &mut Models, why_no_call: &str) -> bool {
    let written = recording.write(models);
    let message = match &written {
        Ok(Some(written)) => summary(recording, written),
        Ok(None) => format!("nothing was written, since no call to ONNX Runtime was seen{why_no_call}"),
        Err(error) => error.to_string(),
    };
    tell(&format!("lineage-tui: {message}"));
    matches!(written, Ok(Some(_)))
}

fn summary(recording: &Recording, written: &Written) -> String {
    let mut summary = format!("recorded {} in {}", counted(written.calls, "call"), written.path.display());
    if written.is_cut {
        summary += "; the program's later calls are not in it";
    }
    if written.unseen > 0 {
        summary += &format!(
            "; {} could not be read, so their calls cannot be replayed",
            counted(written.unseen, "tensor")
        );
    }
    if written.path != recording.target {
        summary += &format!("; the program did not finish, so {} is kept as it was", recording.target.display());
    }
    summary
}
