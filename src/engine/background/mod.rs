//! The interface's work, which is done on other threads so that it never waits.

pub mod jobs;
pub mod worker;
