//! Recording a Python program: the hook that it loads, and the record that is made of what the hook wrote.

mod appends;
mod hook;
mod models;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

pub use hook::{Hook, Limits};
use models::Head;
pub use models::Models;

use super::WRITTEN_BY;
use crate::format::{
    files::WriteError,
    record::{
        Call, End, Entry, Header, Port, Session, Writer,
        spool::{self, Process, Spooled, SpooledCall},
    },
};

const CALLS_AHEAD: usize = 16;

/// What a spool is to become.
pub struct Recording<'a> {
    pub spool: &'a Path,
    pub target: &'a Path,
    pub command: String,
    /// How the program ended, unless it ended well.
    pub failure: Option<String>,
    pub limits: &'a Limits,
    /// For the parts of a PyTorch module: the graph that was exported from it.
    pub export: Option<&'a Path>,
}

pub struct Written {
    pub path: PathBuf,
    pub calls: usize,
    /// Whether the recording ended before the program did.
    pub is_cut: bool,
    /// How many tensors the hook could not read.
    pub unseen: usize,
}

impl Recording<'_> {
    /// `None` if the program made no call, and then nothing is written.
    pub fn write(&self, models: &mut Models) -> Result<Option<Written>, WriteError> {
        let unwritable = |error: io::Error| WriteError::new(self.target, error);
        let processes = spool::processes(self.spool).map_err(unwritable)?;
        let total: usize = processes.iter().map(Process::call_count).sum();
        if total == 0 {
            return Ok(None);
        }
        let header = Header {
            program: WRITTEN_BY.into(),
            path: self.command.clone(),
            has_tensors: true,
            export: self.export.map(|path| path.display().to_string()),
            ..Header::default()
        };
        let mut head = Head { header, embedded: BTreeMap::new() };
        // Each process numbers its sessions from 0, and the record numbers them all together.
        let mut first_sessions = Vec::new();
        for process in &processes {
            first_sessions.push(head.header.sessions.len());
            for session in &process.sessions {
                models.add_session(session, &mut head);
            }
        }
        let sessions = head.header.sessions.clone();
        let mut writer = Writer::create(self.target, head.header, head.embedded)?;
        let calls = in_order(processes).map(|(process, call)| (first_sessions[process] + call.session, call));
        let dropped = total.saturating_sub(self.limits.last.unwrap_or(total));
        let written = thread::scope(|scope| {
            // The user is waiting, so one thread reads and digests while another writes.
            let (sender, ready) = mpsc::sync_channel(CALLS_AHEAD);
            let send = move |(session, call)| sender.send((session, summarised(call))).ok();
            scope.spawn(move || calls.skip(dropped).try_for_each(send));
            self.write_calls(&mut writer, ready.into_iter(), &sessions)
        });
        written.map(Some).map_err(unwritable)
    }

    fn write_calls(
        &self,
        writer: &mut Writer,
        calls: impl Iterator<Item = (usize, SpooledCall)>,
        sessions: &[Session],
    ) -> io::Result<Written> {
        let mut written = Written {
            path: PathBuf::new(),
            calls: 0,
            is_cut: spool::has_stopped(self.spool),
            unseen: 0,
        };
        for (session, call) in calls {
            if self.limits.max_size.is_some_and(|most| writer.len() > most) {
                written.is_cut = true;
                break;
            }
            // The program may well have finished this call, after the recording had stopped.
            if written.is_cut && call.end.is_none() {
                continue;
            }
            let entry = entry_of(writer, session, &sessions[session].component, call);
            let ports = entry.inputs.iter().chain(&entry.outputs);
            written.unseen += ports.filter(|port| port.is_unseen()).count();
            writer.invocation(entry)?;
            written.calls += 1;
        }
        let outcome = match &self.failure {
            _ if written.is_cut => "stopped: the recording ended before the program".into(),
            Some(failure) => format!("{}{failure}", End::FAILED),
            None => "finished".into(),
        };
        writer.finish(End {
            is_finished: self.failure.is_none() && !written.is_cut,
            outcome,
            outputs: Vec::new(),
        })?;
        Ok(Written { path: writer.path().into(), ..written })
    }
}

/// The calls of all processes as they began, each with the index of its process.
fn in_order(processes: Vec<Process>) -> impl Iterator<Item = (usize, SpooledCall)> {
    let mut queues: Vec<_> = processes.into_iter().map(Iterator::peekable).collect();
    std::iter::from_fn(move || {
        let starts = queues
            .iter_mut()
            .enumerate()
            .filter_map(|(index, queue)| Some((queue.peek()?.started, index)));
        let (_, earliest) = starts.min()?;
        Some((earliest, queues[earliest].next()?))
    })
}

/// A tensor keeps its digest and its statistics. Of one that has grown, the writer wants only those of the new rows.
fn summarised(call: SpooledCall) -> SpooledCall {
    let outputs = call.end.iter().flat_map(|end| &end.outputs);
    for (_, value) in call.inputs.iter().chain(outputs) {
        if let Spooled::Seen(tensor) = value
            && !tensor.is_grown()
        {
            tensor.digest();
            tensor.stats();
        }
    }
    call
}

fn entry_of(writer: &mut Writer, session: usize, component: &str, spooled: SpooledCall) -> Entry {
    let mut port = |(name, value): (String, Spooled)| match value {
        Spooled::Seen(tensor) => writer.port(&name, &name, &tensor),
        Spooled::Unseen { dtype, shape } => Port::unseen(&name, dtype, shape),
    };
    let inputs = spooled.inputs.into_iter().map(&mut port).collect();
    let mut microseconds = 0;
    let mut error = Some("the call never returned".into());
    let mut outputs = Vec::new();
    if let Some(end) = spooled.end {
        microseconds = end.microseconds;
        error = end.error;
        outputs = end.outputs.into_iter().map(port).collect();
    }
    let wanted = if error.is_some() { spooled.wanted } else { Vec::new() };
    Entry {
        component: component.into(),
        graph: None,
        call: Some(Call {
            session,
            site: spooled.site,
            thread: spooled.thread,
            error,
            wanted,
        }),
        iteration: Some(spooled.iteration),
        microseconds,
        inputs,
        outputs,
    }
}
