//! Writing records: of our own runs, and of other programs.

pub mod program;
pub mod recorder;

/// What a record's header says that it was written by.
const WRITTEN_BY: &str = concat!("lineage-tui ", env!("CARGO_PKG_VERSION"));
