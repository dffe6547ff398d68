//! Work on the graphs. Nothing here knows of a terminal.

pub mod catalogue;
pub mod census;
pub mod debugger;
pub mod diagnose;
pub mod jobs;
mod minimise;
pub mod open;
pub mod pipeline;
pub mod probe;
pub mod profile;
pub mod record;
pub mod repair;
pub mod run;
pub mod runtime;
pub mod task;
pub mod weights;
pub mod worker;
