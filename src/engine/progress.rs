//! How far a long job is, shared with whoever shows it and may call it off.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Interrupt;

#[derive(Clone, Default)]
pub struct Progress {
    /// Done, and in all.
    amounts: Arc<[AtomicU64; 2]>,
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

    pub fn percent(&self) -> u64 {
        (self.amounts[0].load(Relaxed) as f64 / self.amounts[1].load(Relaxed).max(1) as f64 * 100.0).min(100.0) as u64
    }
}
