//! Asking ONNX Runtime whether it loads a model.
//!
//! It is asked in a child process. A damaged model may crash it, and a large one takes memory that we want back.

use std::{
    env,
    io::{self, Read, Write},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use signal_hook::low_level::exit;

use crate::{
    engine::{
        runtime::onnx::{Runtime, Session, tidy},
        task::{Cancelled, Context, Optimize, Progress, Settings},
    },
    format::onnx::Model,
    graph::operators::Operators,
};

/// Makes this program the child. Its value is one of the two levels, and the only argument is the model's path.
const CHILD_VARIABLE: &str = "LINEAGE_TUI_TRY_LOAD";
const OPTIMISED: &str = "optimised";
const PLAIN: &str = "plain";
const TIME_LIMIT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(50);

/// Each text is the reason.
#[derive(Clone, Serialize, Deserialize)]
pub enum Loading {
    Loaded,
    Refused(String),
    /// The graph is valid, but the CPU provider cannot run one of its nodes.
    NoKernel(String),
    Crashed,
    NoRuntime(String),
    /// Something other than the model kept the child from answering.
    NoAnswer(String),
}

pub fn try_load(model: &Path, optimize: Optimize, progress: &Progress) -> Result<Loading, Cancelled> {
    let mut child = match spawn(model, optimize) {
        Ok(child) => child,
        Err(error) => return Ok(Loading::NoAnswer(format!("no process could be started to load it: {error}"))),
    };
    let output = await_output(&mut child, progress);
    if !matches!(output, Ok(Some(_))) {
        _ = child.kill();
    }
    // `wait` would close the child's input first, which tells it to stop.
    let _input = child.stdin.take();
    let status = child.wait();
    let Some(output) = output? else {
        return Ok(Loading::NoAnswer(format!(
            "ONNX Runtime had not loaded it after {} s",
            TIME_LIMIT.as_secs()
        )));
    };
    // ONNX Runtime may have printed something before the answer.
    let answer = String::from_utf8_lossy(&output)
        .lines()
        .last()
        .and_then(|line| serde_json::from_str(line).ok());
    Ok(match answer {
        Some(loading) => loading,
        None if status.is_ok_and(is_crash) => Loading::Crashed,
        None => Loading::NoAnswer("the process that loaded it was ended, perhaps for lack of memory".into()),
    })
}

fn spawn(model: &Path, optimize: Optimize) -> io::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command
        .env(CHILD_VARIABLE, if optimize == Optimize::None { PLAIN } else { OPTIMISED })
        .arg(model);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
}

/// `None` if the time ran out.
fn await_output(child: &mut Child, progress: &Progress) -> Result<Option<Vec<u8>>, Cancelled> {
    let mut pipe = child.stdout.take().expect("the child's output is piped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut output = Vec::new();
        _ = pipe.read_to_end(&mut output);
        _ = sender.send(output);
    });
    let start = Instant::now();
    while start.elapsed() < TIME_LIMIT {
        let received = receiver.recv_timeout(POLL);
        progress.check_cancelled()?;
        if received != Err(RecvTimeoutError::Timeout) {
            return Ok(Some(received.unwrap_or_default()));
        }
    }
    Ok(None)
}

#[cfg(unix)]
fn is_crash(status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;
    matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGABRT | libc::SIGFPE | libc::SIGILL))
}

/// Windows ends a crashed process with the code of its exception, whose top bit is set.
#[cfg(not(unix))]
fn is_crash(status: ExitStatus) -> bool {
    status.code().is_some_and(i32::is_negative)
}

/// In a child that [`try_load`] started, prints the answer and ends the process. Otherwise does nothing.
pub fn serve_if_child() {
    let Some(level) = env::var_os(CHILD_VARIABLE) else {
        return;
    };
    let path = env::args_os().nth(1).unwrap_or_default();
    // Our input closes when the parent ends, and then nobody wants the answer.
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        exit(1);
    });
    let loading = load_here(
        Path::new(&path),
        if level == PLAIN {
            Optimize::None
        } else {
            Optimize::Extended
        },
    );
    let answer = serde_json::to_string(&loading).expect("an answer is plain data");
    _ = writeln!(io::stdout(), "\n{answer}");
    exit(0);
}

fn load_here(path: &Path, optimize: Optimize) -> Loading {
    let settings = Settings {
        optimize,
        offline: true,
        is_frugal: true,
        threads: Some(1),
        ..Settings::default()
    };
    let context = Context::silent(settings, Progress::default());
    let runtime = match Runtime::get(&context) {
        Ok(runtime) => runtime,
        Err(finding) => return Loading::NoRuntime(finding.message.clone()),
    };
    let Ok(model) = Model::open(path).map(Arc::new) else {
        return Loading::NoAnswer("its file changed during the check".into());
    };
    // The process is about to end, and freeing a session takes a while.
    let load = |model: &Model| Session::try_load(runtime, model, &context).map(std::mem::forget);
    let Err(mut error) = load(&model) else {
        return Loading::Loaded;
    };
    // The original decides, and the copy only gives a clearer reason.
    if optimize == Optimize::None
        && let Ok(graph) = Operators::new(model.clone())
        && let Err(clearer) = load(&graph.inlined())
        && clearer.lacks_kernel() == error.lacks_kernel()
    {
        error = clearer;
    }
    let reason = tidy(&error.to_string());
    if error.lacks_kernel() {
        Loading::NoKernel(reason)
    } else {
        Loading::Refused(reason)
    }
}
