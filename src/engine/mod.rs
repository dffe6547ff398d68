//! Work on the graphs. Nothing here knows of a terminal.

pub mod debugger;
mod interrupt;
pub mod outputs;
pub mod run;
pub mod runtime;
pub mod worker;

pub use interrupt::Interrupt;
