//! Writing records: of our own runs, and of other programs.

pub mod python;
pub mod recorder;
