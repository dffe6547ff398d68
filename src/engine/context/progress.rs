//! How far a long job is, shared with whoever shows it and may call it off.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{Interrupt, rules::RUN_INTERRUPTED};
use crate::finding::{Finding, Unchecked};

#[derive(Clone, Default)]
pub struct Progress {
    done: Arc<AtomicU64>,
    total: Arc<AtomicU64>,
    /// What has been found so far.
    notes: Arc<Mutex<Vec<Note>>>,
    /// The latest that nobody has taken yet.
    interim: Arc<Mutex<Option<Listing>>>,
    pub interrupt: Interrupt,
}

/// All that a job has found so far.
pub struct Listing {
    pub findings: Vec<Finding>,
    /// A line for each thing that was found sound.
    pub passed: Vec<String>,
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone)]
pub struct Note {
    pub subject: String,
    /// What came of it, if it was a trial or a measurement.
    pub result: Option<String>,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.result {
            Some(result) => write!(f, "{}: {result}", self.subject),
            None => f.write_str(&self.subject),
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

impl Progress {
    pub fn with(interrupt: Interrupt) -> Self {
        Self { interrupt, ..Self::default() }
    }

    /// One that passes on an interrupt, but does not move this bar.
    pub fn uncounted(&self) -> Self {
        Self::with(self.interrupt.clone())
    }

    pub fn expect(&self, more: u64) {
        self.total.fetch_add(more, Relaxed);
    }

    pub fn advance(&self, amount: u64) -> Result<(), Cancelled> {
        self.done.fetch_add(amount, Relaxed);
        self.check_cancelled()
    }

    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        if self.interrupt.is_raised() {
            Err(Cancelled)
        } else {
            Ok(())
        }
    }

    fn locked_notes(&self) -> MutexGuard<'_, Vec<Note>> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, subject: String) {
        self.locked_notes().push(Note { subject, result: None });
    }

    pub fn note_result(&self, subject: String, result: impl Into<String>) {
        self.locked_notes().push(Note { subject, result: Some(result.into()) });
    }

    /// In place of all earlier notes. The first of these is shown first.
    pub fn show(&self, notes: impl DoubleEndedIterator<Item = Note>) {
        *self.locked_notes() = notes.rev().collect();
    }

    /// The newest first.
    pub fn notes(&self, most: usize) -> Vec<Note> {
        self.locked_notes().iter().rev().take(most).cloned().collect()
    }

    pub fn publish(&self, interim: Listing) {
        *self.interim.lock().unwrap_or_else(PoisonError::into_inner) = Some(interim);
    }

    pub fn take_interim(&self) -> Option<Listing> {
        self.interim.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn percent(&self) -> u64 {
        let done = self.done.load(Relaxed) as f64;
        let total = self.total.load(Relaxed).max(1) as f64;
        (done / total * 100.0).min(100.0) as u64
    }
}

impl Cancelled {
    /// For a command, which only a signal cancels. `activity` is a word such as `tracing`.
    pub fn during(self, activity: &str) -> Finding {
        Finding::error(&RUN_INTERRUPTED, format!("{activity} was stopped by a signal, so its work is unfinished"))
    }
}

impl From<Cancelled> for Finding {
    fn from(_: Cancelled) -> Self {
        Self::error(&RUN_INTERRUPTED, "the work was stopped before its end")
    }
}
