//! Work on the graphs. Nothing here knows of a terminal.

pub mod debugger;
mod interrupt;
pub mod jobs;
pub mod outputs;
mod progress;
pub mod run;
pub mod runtime;
pub mod weights;
pub mod worker;

pub use interrupt::Interrupt;
pub use progress::{Cancelled, Progress};
