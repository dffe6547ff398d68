//! Work in a child process, so that a crash, a hang or a full heap is an answer and not our end.
//!
//! The child is this program, started again for a named [`Service`]. Each request and each answer is a line of JSON.

mod error;
mod memory_limit;
mod serve;

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    process::{self, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

pub use error::{ChildError, Death};
use serde::{Serialize, de::DeserializeOwned};
pub use serve::serve_if_asked;

use crate::engine::context::{Cancelled, Interrupt};

/// Makes this program a child, whose only argument is the name of its service.
const CHILD_VARIABLE: &str = "LINEAGE_TUI_CHILD";
/// How soon a wait for an answer notices that it is cancelled.
const POLL: Duration = Duration::from_millis(50);

/// A kind of work for a child process. Each is listed in `engine::serve_if_child`.
///
/// The value lives in the child, and holds what is kept from one request to the next.
pub trait Service: Default {
    const NAME: &str;
    /// The bytes by which the heap may grow for one request.
    const MEMORY_LIMIT: Option<usize> = None;

    type Request: Serialize + DeserializeOwned;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(&mut self, request: Self::Request) -> Self::Answer;
}

/// One line of the child's output. The error says why it could not read the request.
type Reply<S> = Result<<S as Service>::Answer, String>;

/// A process starts at the first request, and again at the next one after any failure. It ends when this is dropped.
pub struct Child<S: Service> {
    process: Option<Process<S>>,
    time_limit: Duration,
    interrupt: Option<Interrupt>,
    /// How long an answer is still waited for after an interrupt.
    grace: Duration,
    prepare: Box<Prepare>,
}

type Prepare = dyn Fn(&mut Command) -> io::Result<()> + Send + Sync;

struct Process<S: Service> {
    handle: process::Child,
    /// Kept apart from the handle, whose `wait` would close it and so end the child before it has died by itself.
    requests: ChildStdin,
    replies: Receiver<Reply<S>>,
}

impl<S: Service> Child<S> {
    /// The time limit is for each request.
    pub fn new(time_limit: Duration) -> Self {
        Self {
            process: None,
            time_limit,
            interrupt: None,
            grace: Duration::ZERO,
            prepare: Box::new(|_| Ok(())),
        }
    }

    /// Ctrl-C then reaches only us, so that the end of the child is not taken for a crash.
    pub fn cancelled_by(self, interrupt: &Interrupt) -> Self {
        Self { interrupt: Some(interrupt.clone()), ..self }
    }

    /// For a child that is costly to start again: an answer that comes this soon after an interrupt still counts.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// `prepare` has the last word on how each process is started.
    pub fn prepared_by(self, prepare: impl Fn(&mut Command) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { prepare: Box::new(prepare), ..self }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// The next request goes to a new process, which has kept nothing.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn ask(&mut self, request: &S::Request) -> Result<S::Answer, ChildError> {
        let interrupt = self.interrupt.clone();
        self.ask_unless(request, interrupt.as_ref())
    }

    /// For a child that several pieces of work share, each with an interrupt of its own.
    pub fn ask_unless(&mut self, request: &S::Request, interrupt: Option<&Interrupt>) -> Result<S::Answer, ChildError> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::spawn(self.interrupt.is_some(), &self.prepare)?,
        };
        process.send(request)?;
        let reply = self.await_reply(&mut process, interrupt)?;
        self.process = Some(process);
        reply.map_err(|why| ChildError::UnreadableRequest { why })
    }

    fn await_reply(&self, process: &mut Process<S>, interrupt: Option<&Interrupt>) -> Result<Reply<S>, ChildError> {
        let started = Instant::now();
        let mut interrupted = None;
        while started.elapsed() < self.time_limit {
            let received = process.replies.recv_timeout(POLL);
            if interrupt.is_some_and(Interrupt::is_raised)
                && interrupted.get_or_insert_with(Instant::now).elapsed() >= self.grace
            {
                return Err(Cancelled.into());
            }
            match received {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(ChildError::of_exit(process.handle.wait()?, S::MEMORY_LIMIT));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Err(ChildError::OutOfTime { limit: self.time_limit })
    }
}

impl<S: Service> Process<S> {
    fn spawn(is_shielded_from_ctrl_c: bool, prepare: &Prepare) -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.env(CHILD_VARIABLE, "1").arg(S::NAME);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if is_shielded_from_ctrl_c {
            #[cfg(unix)]
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        prepare(&mut command)?;
        let mut handle = command.spawn()?;
        let requests = handle.stdin.take().expect("the child's input is piped");
        let output = handle.stdout.take().expect("the child's output is piped");
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || replies_in(BufReader::new(output)).try_for_each(|reply| sender.send(reply).ok()));
        Ok(Self { handle, requests, replies })
    }

    fn send(&mut self, request: &S::Request) -> io::Result<()> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        self.requests.write_all(&line)
    }
}

impl<S: Service> Drop for Process<S> {
    fn drop(&mut self) {
        _ = self.handle.kill();
        _ = self.handle.wait();
    }
}

/// Other lines are skipped, since a foreign library may print some of its own.
fn replies_in<T: DeserializeOwned>(output: impl BufRead) -> impl Iterator<Item = T> {
    let lines = output.split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct RunningSum(u32);

    impl Service for RunningSum {
        const NAME: &str = "running-sum";
        type Request = u32;
        type Answer = u32;

        fn answer(&mut self, request: u32) -> u32 {
            self.0 += request;
            self.0
        }
    }

    #[test]
    fn answers_are_found_among_what_a_library_prints() {
        let mut service = RunningSum::default();
        let mut output = Vec::new();
        for request in ["2", "two", "3"] {
            output.extend(b"17\n\xff and no end of line");
            serve::reply_to(request, &mut service, &mut output).unwrap();
        }
        let answers: Vec<_> = replies_in::<Reply<RunningSum>>(&output[..]).map(Result::ok).collect();
        assert_eq!(answers, [Some(2), None, Some(5)]);
    }
}
