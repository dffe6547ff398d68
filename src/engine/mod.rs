//! Work on the graphs. Nothing here knows of a terminal.

pub mod check;
pub mod debugger;
pub mod diff;
pub mod fold;
pub mod headroom;
mod interrupt;
pub mod jobs;
pub mod open;
pub mod outputs;
pub mod pipeline;
pub mod probe;
mod progress;
mod random;
pub mod recorder;
pub mod run;
pub mod runtime;
pub mod trace;
pub mod weights;
pub mod worker;

pub use interrupt::Interrupt;
pub use progress::{Cancelled, Progress};
