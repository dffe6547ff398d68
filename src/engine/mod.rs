//! Work on the graphs. Nothing here knows of a terminal.

pub mod check;
pub mod compare;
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
pub mod program;
mod progress;
mod random;
pub mod recorder;
pub mod run;
pub mod runtime;
pub mod text;
pub mod trace;
pub mod trace_onnx;
pub mod weights;
pub mod worker;

pub use interrupt::Interrupt;
pub use progress::{Cancelled, Progress};
