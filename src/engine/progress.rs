//! How far a long job is, shared with whoever shows it and may call it off.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Interrupt;
use crate::finding::Finding;

#[derive(Clone, Default)]
pub struct Progress {
    /// Done, and in all.
    amounts: Arc<[AtomicU64; 2]>,
    /// What has been found so far, a line each.
    notes: Arc<Mutex<Vec<String>>>,
    pub interrupt: Interrupt,
}

#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

impl Progress {
    pub fn with(interrupt: Interrupt) -> Self {
        Self { interrupt, ..Self::default() }
    }

    pub fn expect(&self, more: u64) {
        self.amounts[1].fetch_add(more, Relaxed);
    }

    pub fn advance(&self, amount: u64) -> Result<(), Cancelled> {
        self.amounts[0].fetch_add(amount, Relaxed);
        if self.interrupt.is_raised() { Err(Cancelled) } else { Ok(()) }
    }

    pub fn note(&self, line: String) {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).push(line);
    }

    /// In place of all earlier notes. The first of these is shown first.
    pub fn show(&self, lines: impl DoubleEndedIterator<Item = String>) {
        *self.notes.lock().unwrap_or_else(PoisonError::into_inner) = lines.rev().collect();
    }

    /// The newest first.
    pub fn notes(&self, most: usize) -> Vec<String> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).iter().rev().take(most).cloned().collect()
    }

    pub fn percent(&self) -> u64 {
        (self.amounts[0].load(Relaxed) as f64 / self.amounts[1].load(Relaxed).max(1) as f64 * 100.0).min(100.0) as u64
    }
}

impl From<Cancelled> for Finding {
    fn from(_: Cancelled) -> Self {
        Self::error("run/interrupted", "the work was stopped before its end")
    }
}
