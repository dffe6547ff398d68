//! Work on the graphs. Nothing here knows of a terminal.

pub mod bisect;
pub mod chat;
pub mod check;
pub mod compare;
pub mod contain;
pub mod debugger;
pub mod diff;
pub mod fold;
pub mod headroom;
mod interrupt;
pub mod jobs;
mod memory_limit;
mod minimise;
pub mod open;
pub mod optimised;
pub mod outputs;
pub mod pipeline;
pub mod probe;
pub mod profile;
pub mod program;
mod progress;
mod random;
pub mod recorder;
pub mod repair;
pub mod run;
pub mod runtime;
pub mod sampled;
pub mod text;
pub mod trace;
pub mod trace_onnx;
pub mod trial;
pub mod unrunnable;
pub mod weights;
pub mod worker;

pub use interrupt::Interrupt;
pub use progress::{Cancelled, Note, Progress};
