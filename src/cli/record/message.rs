//! What `record` says when the program has ended.

use crate::{
    cli::args::Record,
    engine::record::program::{SEES_C_API, Seen, Written},
    finding::listed,
    tensor::counted,
};

pub fn of_written(written: &Written, arguments: &Record) -> String {
    let mut parts = vec![format!(
        "recorded {} in {}",
        counted(written.calls, "call"),
        written.path.display()
    )];
    if written.failed_sessions > 0 {
        parts.push(format!("{} failed to load", counted(written.failed_sessions, "session")));
    }
    if let Some(why) = &written.stopped {
        parts.push(format!("the program's later calls are not in it, since the recording stopped: {why}"));
    }
    if written.unseen > 0 {
        let tensors = counted(written.unseen, "tensor");
        parts.push(format!("{tensors} could not be read, and a call with such an input cannot be replayed"));
    }
    if !written.lost_models.is_empty() {
        let components = listed(&written.lost_models);
        parts.push(format!(
            "the model of {components} has no file and could not be kept, so a replay needs --model"
        ));
    }
    if !written.unmatched.is_empty() {
        parts.push(format!("no component was named {}", listed(&written.unmatched)));
    }
    if written.is_partial {
        parts.push(format!("the record is unfinished, so {} is kept as it was", arguments.write.display()));
    }
    parts.join("; ")
}

/// `failure` is how the program ended, unless it ended well.
pub fn of_nothing(seen: &Seen, failure: Option<&str>, arguments: &Record) -> String {
    if let Some(why) = &seen.stopped {
        return format!("nothing was written, since the recording stopped before the first call: {why}");
    }
    let first = failure.map(|failure| format!("{failure}, and ")).unwrap_or_default();
    format!(
        "{first}nothing was written, since no call to ONNX Runtime was seen{}",
        why_no_call(seen, arguments)
    )
}

fn why_no_call(seen: &Seen, arguments: &Record) -> String {
    if arguments.end.is_some() {
        return " through Python's `InferenceSession`".into();
    }
    if seen.runtime && !arguments.only.is_empty() {
        return " for a component that --only names".into();
    }
    if seen.runtime {
        return ", though the runtime was loaded".into();
    }
    let mut why = String::from(if SEES_C_API {
        ". No process was seen to load it as a shared library, \
         and a runtime that is statically linked cannot be recorded"
    } else {
        ". On this system only Python is recorded: other programs need Linux with glibc, on x86-64 or ARM64"
    });
    if !seen.python {
        why +=
            ". Nor is Python recorded under -I, -E or -S, or a program that is started with an environment of its own";
    }
    why
}
