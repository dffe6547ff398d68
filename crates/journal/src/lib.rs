//! A journal is the record of a program: version 3 of the format in `docs/records.md`.
//!
//! Any number of processes append frames to it, and it can be read at every moment. The recorder inside a program
//! writes the frames. The `lineage-tui` program begins the file, ends it, and reads it.

mod append;
mod control;
mod ending;
pub mod frames;
pub mod framing;
mod lock;
mod trim;
mod window;

use std::{io, path::PathBuf};

pub use append::{Journal, Turn};
pub use ending::Closed;
use serde::{Deserialize, Serialize};

/// The environment variable that gives a recorded process its working folder.
pub const FOLDER_VARIABLE: &str = "LINEAGE_TUI_RECORDING";

/// What all processes of one recording are told. It lies in their working folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The absolute path of the journal.
    pub file: PathBuf,
    /// Another way to the same file, in case the program deletes the first.
    pub held_at: Option<PathBuf>,
    /// The folder for spare copies of models.
    pub spares: Option<PathBuf>,
    pub limits: Limits,
    /// Whether every tensor is stored whole, so that equal tensors always have one id.
    pub stores_whole: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Limits {
    /// The components to record; if none, all.
    pub only: Vec<String>,
    pub last: Option<usize>,
    pub max_size: Option<u64>,
}

/// Why a frame was not written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the recording has ended")]
    Closed,
    #[error("it reached --max-size")]
    PastMaxSize,
    #[error("the record has been deleted or replaced")]
    Gone,
    #[error("another process of the program has held it up")]
    HeldUp,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}
