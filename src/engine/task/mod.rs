//! What long work is handed: its settings, a way to show progress, and a way to be cancelled.

pub mod contain;
mod context;
mod interrupt;
mod progress;
pub mod rules;
mod settings;

pub use context::Context;
pub use interrupt::Interrupt;
pub use progress::{Cancelled, Note, Progress};
pub use settings::{Log, Optimize, Settings};
