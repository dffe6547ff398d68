//! The child's side: one request after another, until the parent is gone.

use std::{
    env,
    io::{self, Write},
    sync::mpsc::{self, Receiver},
    thread,
};

use signal_hook::low_level::exit;

use super::{CHILD_VARIABLE, Reply, Service, memory_limit};

/// In a child that was started for this service, serves it and ends the process. Otherwise does nothing.
pub fn serve_if_asked<S: Service>() {
    let is_child = env::var_os(CHILD_VARIABLE).is_some();
    if !is_child || env::args_os().nth(1).is_none_or(|name| name != S::NAME) {
        return;
    }
    forbid_core_dumps();
    let mut service = S::default();
    for request in requests() {
        _ = reply_to(&request, &mut service, &mut io::stdout());
    }
    exit(0);
}

/// A crash is an answer, and one search may get a hundred of them.
fn forbid_core_dumps() {
    #[cfg(unix)]
    // SAFETY: the limit outlives the call.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
    };
}

/// Our input closes when the parent ends. A thread of its own reads it, so that even work that hangs stops then.
fn requests() -> Receiver<String> {
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            _ = sender.send(line);
        }
        exit(0);
    });
    requests
}

pub(super) fn reply_to<S: Service>(request: &str, service: &mut S, output: &mut impl Write) -> io::Result<()> {
    let reply: Reply<S> = match serde_json::from_str(request) {
        Ok(request) => {
            if let Some(bytes) = S::MEMORY_LIMIT {
                memory_limit::set(bytes);
            }
            Ok(service.answer(request))
        }
        Err(error) => Err(error.to_string()),
    };
    let line = serde_json::to_string(&reply).expect("an answer is plain data");
    // A foreign library may have left a line of its own unfinished.
    writeln!(output, "\n{line}")
}
